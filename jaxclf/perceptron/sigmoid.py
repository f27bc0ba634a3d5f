"""The sigmoid perceptron: one differentiable unit, trained on squared error."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxclf import mlp
from jaxclf.core.arguments import check_init, known_classes
from jaxclf.core.arrays import as_leaf, namespace
from jaxclf.core.data import labelled, positive
from jaxclf.core.discrete import refuse_derivatives
from jaxclf.core.info import Info, flag_invalid
from jaxclf.core.invalid import nan_unless
from jaxclf.core.members import Members
from jaxclf.core.mesh import accepts_mesh
from jaxclf.linear.model import LinearModel

__all__ = ["fit_sigmoid", "sigmoid_loss"]

_NO_DERIVATIVE = (
    "fit_sigmoid has no derivative through its default line search. Pass an optimizer without "
    "one, such as optax.adam, or differentiate jc.linear.fit_logistic."
)


def sigmoid_loss(model: LinearModel, X: Any, y: Any, sample_weight: Any = None) -> jax.Array:
    """Σᵢ weightᵢ·(yᵢ - σᵢ)², with σᵢ = sigmoid(w·xᵢ + b) and y 0 or 1 for the two classes.

    Its gradient in w is -2 Σᵢ weightᵢ·(yᵢ - σᵢ)·σᵢ·(1 - σᵢ)·xᵢ.
    """
    data = labelled(X, y, sample_weight, model.classes)
    Members.binary(data)
    errors = data.y - jax.nn.sigmoid(model.scores(data.X))
    return nan_unless(data.valid, (jnp.asarray(data.weight) * errors**2).sum())


@accepts_mesh
def fit_sigmoid(
    X: Any,
    y: Any,
    *,
    l1: Any = None,
    l2: Any = 0.0,
    optimizer: Any = None,
    epochs: int = 5000,
    batch_size: int | None = None,
    tol: Any = 1e-7,
    sample_weight: Any = None,
    classes: Any = None,
    init: LinearModel | None = None,
    **options: Any,
) -> tuple[LinearModel, Info]:
    """Find a local minimum of `sigmoid_loss` + l1·‖w‖₁ + ½·l2·‖w‖², for two classes.

    This is a network without a hidden layer, started at zero. The optimizer sees the loss divided
    by the total weight; by default it is L-BFGS, or Adam with `l1` or minibatches. `options` are
    those of `jc.mlp.fit`: `key`, `patience`, `validation`, `progress` and so on.

    >>> import jaxclf as jc
    >>> model, _ = jc.perceptron.fit_sigmoid([[0.0], [1.0], [2.0], [3.0]], [0, 0, 1, 1], l2=0.1)
    >>> round(float(-model.b / model.w[0]), 2)
    1.5
    """
    import optax

    data = labelled(X, y, sample_weight, known_classes(classes, init))
    Members.binary(data)
    positive("l2", l2, zero=True)
    if l1 is not None:
        positive("l1", l1, zero=True)
    if optimizer is None and l1 is None and batch_size is None:
        optimizer = Partial(optax.lbfgs)
        data, l2, init = refuse_derivatives(_NO_DERIVATIVE, (data, l2, init))
    else:
        options.setdefault("patience", 200)  # Momentum overshoots for many updates in a row.
    if optimizer is None:
        optimizer = Partial(_clipped_adam)
    w, b = np.zeros(data.X.shape[1]), np.zeros(())
    if init is not None:
        check_init(init, LinearModel, data)
        w, b = (namespace(init).asarray(leaf) for leaf in (init.w, init.b))
    total = data.weight.sum()
    network, info = mlp.fit(
        data.X,
        y,
        init=mlp.Network((w[:, None],), (b[None],), classes=data.classes),
        loss="squared",
        l1=None if l1 is None else l1 / total,
        l2=l2 / total,
        optimizer=optimizer,
        epochs=epochs,
        batch_size=batch_size,
        tol=tol,
        sample_weight=None if sample_weight is None else data.weight,
        **options,
    )
    xp = namespace(network)
    w, b = (as_leaf(xp.asarray(part[0])[..., 0]) for part in (network.weights, network.biases))
    history = info.history | {"loss": info.history["loss"] * total}
    info = dataclasses.replace(
        info, objective=namespace(info).asarray(info.objective) * total, history=history
    )
    return LinearModel(w, b, data.classes, probabilistic=True), flag_invalid(info, data.valid)


def _clipped_adam() -> Any:
    import optax

    # Adam alone would remember the gradient of one wild cell for thousands of updates.
    return optax.chain(optax.clip(1.0), optax.adam(0.03))
