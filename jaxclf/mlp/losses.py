"""What a network minimises, and the targets of each head."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arguments import check_choice
from jaxclf.core.arrays import Array, lenient, namespace
from jaxclf.core.data import Data, require
from jaxclf.core.fit import Task
from jaxclf.core.invalid import nan_unless
from jaxclf.core.origin import shifted_bias
from jaxclf.core.pytree import pytree, static
from jaxclf.core.sparse import dense
from jaxclf.core.tasks import checked
from jaxclf.core.types import Key, Labels, Matrix, Scalar, Vector
from jaxclf.mlp.network import HEADS, Network, forward

__all__ = [
    "Terms",
    "batch_error",
    "batch_loss",
    "checked_data",
    "loss",
    "rescaled",
    "resolve_loss",
    "task_of",
]


@pytree
class Terms:
    """The fixed part of the loss. `origin` is subtracted from rows that could not be centred.

    The first weights are divided by `unit`, if there is one, before they are used or penalised.
    """

    l2: Scalar
    dropout: Scalar | None
    origin: Array | None
    unit: Array | None
    loss: str = static()


@lenient()
def loss(
    model: Network,
    X: Matrix,
    y: Labels,
    *,
    sample_weight: Vector | None = None,
    loss: str | None = None,
    l2: Scalar = 0.0,
    dropout: Scalar | None = None,
    key: Key | None = None,
) -> jax.Array:
    """Σᵢ weightᵢ·ℓ(f(xᵢ), yᵢ) / Σᵢ weightᵢ + ½·l2·Σ‖W‖², as a pure function for `jax.grad`.

    f is the output after the head's sigmoid or softmax.

    Args:
        model: a network.
        X: (n, d) rows, dense or sparse.
        y: (n,) labels; (n, k) of 0 and 1 for "multilabel"; (n,) or (n, k) for "regression".
        sample_weight: (n,) non-negative; by default ones.
        loss: ℓ. "cross_entropy", the default for classes, is -log f(x) at the true class, summed
            over the labels of "multilabel". "squared" is Σₖ (yₖ - fₖ(x))², with y 0 or 1 for each
            class.
        l2: the penalty on the weights; the biases have none.
        dropout: the probability that a hidden unit is dropped, if there is a `key`.
        key: draws the dropout.

    Returns:
        A scalar; NaN if traced input is invalid.

    >>> import jaxclf as jc
    >>> undecided = jc.mlp.Network([[[0.0]]], [[0.0]])
    >>> float(jc.mlp.loss(undecided, [[1.0], [2.0]], [0, 1], loss="squared"))
    0.25
    """
    data = checked_data(X, y, sample_weight, model.head, model.classes)
    terms = Terms(l2, dropout, None, None, resolve_loss(loss, model.head))
    share = data.weight / data.weight.sum()
    return nan_unless(data.valid, batch_loss(model, (dense(data.X), data.y), share, terms, key))


def resolve_loss(loss: str | None, head: str) -> str:
    """The loss asked for, if the head has it, or else the head's default."""
    choices = ("squared",) if head == "regression" else ("cross_entropy", "squared")
    check_choice(f"loss of a {head} head", loss := loss or choices[0], choices)
    return loss


def task_of(y: Any, head: str | None) -> Task:
    """What `y` holds for this head. Without one, a matrix is taken to be multilabel."""
    labels = np.ndim(y) != 2 if head is None else head in ("binary", "softmax")
    return "labels" if labels else "targets"


def checked_data(X: Any, y: Any, sample_weight: Any, head: str | None, classes: Any) -> Data:
    """Rows with class codes, or with real targets for a regression or multilabel head."""
    if head is not None:
        check_choice("head", head, HEADS)
    data = checked(task_of(y, head), X, dense(y), sample_weight, classes)
    if data.classes is not None or head == "regression":
        return data
    message = "A multilabel y is a matrix of 0 and 1; for real targets pass head='regression'."
    valid = require(data.y.ndim == 2, message) & require((data.y == 0) | (data.y == 1), message)
    return data.requiring(valid)


def batch_loss(model: Network, rows: Any, weight: Array, terms: Terms, key: Any) -> jax.Array:
    """The loss in the form that `solvers.descent` takes."""
    model = rescaled(model, terms.unit)
    outputs, targets = _outputs_and_targets(model, rows, terms, key)
    if terms.loss == "squared":
        if model.head != "regression":
            outputs = (
                jax.nn.softmax(outputs) if model.head == "softmax" else jax.nn.sigmoid(outputs)
            )
        losses = (targets - outputs) ** 2
    elif model.head == "softmax":
        losses = -targets * jax.nn.log_softmax(outputs)
    else:
        losses = jax.nn.softplus((1 - 2 * targets) * outputs)
    penalty = sum((w**2).sum() for w in model.weights)
    return (weight[:, None] * losses).sum() + terms.l2 / 2 * penalty


def batch_error(model: Network, rows: Any, weight: Array, terms: Terms, key: Any) -> Array:
    """The weight of the rows with any wrong label, or the mean squared error of a regression."""
    model = rescaled(model, terms.unit)
    outputs, targets = _outputs_and_targets(model, rows, terms, key)
    if model.head == "regression":
        errors = ((outputs - targets) ** 2).mean(1)
    elif model.head == "softmax":
        errors = outputs.argmax(1) != targets.argmax(1)
    else:
        errors = ((outputs > 0) != (targets > 0)).any(1)
    return (weight * errors).sum()


def rescaled(model: Network, unit: Array | None) -> Network:
    """The network that scores features of this (d,) `unit` as `model` scores those of unit 1."""
    if unit is None:
        return model
    first = namespace(model, unit).asarray(model.weights[0]) / unit[:, None]
    return dataclasses.replace(model, weights=(first, *model.weights[1:]))


def _outputs_and_targets(model: Network, rows: Any, terms: Terms, key: Any) -> Any:
    X, y = rows
    if terms.origin is not None:
        first = shifted_bias(model.weights[0], model.biases[0], -terms.origin)
        model = dataclasses.replace(model, biases=(first, *model.biases[1:]))
    outputs = forward(model, X, terms.dropout, key)[-1]
    if model.head == "softmax":
        return outputs, jax.nn.one_hot(y.astype(int), outputs.shape[1], dtype=outputs.dtype)
    if y.size != outputs.size:
        raise ValueError(f"y has shape {y.shape}, but the network has {outputs.shape[1]} outputs.")
    return outputs, jnp.asarray(y, outputs.dtype).reshape(outputs.shape)
