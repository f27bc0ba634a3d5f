"""The fits of a network: from their options to the network that training starts with."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np

from jaxclf.core.advice import speaking_for
from jaxclf.core.arguments import check_init, known_classes
from jaxclf.core.arrays import lenient, working_dtype
from jaxclf.core.data import Data
from jaxclf.core.driver import driven
from jaxclf.core.fit import Options, Task
from jaxclf.core.info import Info, conclude
from jaxclf.core.types import Key, Labels, Optimizer, Scalar
from jaxclf.mlp import network
from jaxclf.mlp.losses import checked_data, task_of
from jaxclf.mlp.network import Activation, Network
from jaxclf.mlp.settings import CHECKS, NETWORK_FIT, Settings
from jaxclf.mlp.training import checked_batch, key_or_default, train, train_on_stream
from jaxclf.solvers.remedies import descent_remedies

__all__ = ["fit", "fit_stream"]

_HIDDEN = (100,)


def _head(head: str | None, init: Any) -> str | None:
    return head or getattr(init, "head", None)


def _task(y: Any, options: Options) -> Task:
    return task_of(y, _head(options.get("head"), options.get("init")))


def _read(X: Any, y: Any, weight: Any, classes: Any, options: Options) -> Data:
    head, init = options.get("head"), options.get("init")
    return checked_data(X, y, weight, _head(head, init), known_classes(classes, init))


@driven(_task, reader=_read, **NETWORK_FIT)
def fit(
    data: Data,
    *,
    hidden: int | Sequence[int] | None = None,
    head: str | None = None,
    activation: Activation | None = None,
    optimizer: Optimizer | None = None,
    epochs: int = 1000,
    batch_size: int | Literal["auto"] | None = "auto",
    loss: str | None = None,
    l2: Scalar | None = None,
    l1: Scalar | None = None,
    dropout: Scalar | None = None,
    tol: Scalar | None = 1e-4,
    patience: Scalar = 10,
    init: Network | None = None,
    settings: Settings,
) -> tuple[Network, Info]:
    """Train a multi-layer perceptron by backpropagation.

        minimise  Σᵢ weightᵢ·ℓ(f(xᵢ), yᵢ) / Σᵢ weightᵢ + ½·l2·Σ‖W‖² + l1·Σ‖W‖₁

    Args:
        X: (n, d) rows, dense or sparse.
        y: (n,) labels; (n, k) of 0 and 1 for "multilabel"; (n,) or (n, k) for "regression".
        hidden: the width of each hidden layer; by default (100,).
        head: by default "binary", "softmax" or "multilabel", as `y` suggests.
        activation: by default "relu". See `Network`.
        optimizer: any optax transformation; by default `optax.adam(1e-3)`. Given as
            `jax.tree_util.Partial(optax.adam, rate)`, a new rate compiles nothing.
        epochs: the most passes over the rows.
        batch_size: None for all rows at once; by default that for L-BFGS and line searches, and
            otherwise 200.
        loss: ℓ, "cross_entropy" or "squared". See `jc.mlp.loss`.
        l2: by default 1e-4, times the variance of a regression's targets; 3e-3 for "multilabel".
        l1: none by default. It leaves exact zeros.
        dropout: the probability that a hidden unit is dropped in training.
        tol, patience: stop after `patience` epochs that did not lower the loss by `tol` (times the
            variance of the targets in a regression). `tol=None` runs all epochs, without a warning.
        init: a network to continue; it sets `hidden`, `head` and `activation`.

    Returns:
        The network and its `Info`, whose history has the "loss" (and "validation") of each epoch.

    References:
        Rumelhart, Hinton and Williams, Learning representations by back-propagating errors, 1986.

    >>> import jax, jaxclf as jc
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], ["no", "yes", "yes", "no"]
    >>> model, info = jc.mlp.fit(X, y, key=jax.random.key(0))
    >>> jc.predict(model, X).tolist()
    ['no', 'yes', 'yes', 'no']
    """
    return train(
        data,
        _first_network(data, settings.key, hidden, head, activation, init),
        settings,
        fresh=init is None,
        optimizer=optimizer,
        epochs=epochs,
        batch_size=batch_size,
        loss=loss,
        l2=l2,
        l1=l1,
        dropout=dropout,
        tol=tol,
        patience=patience,
    )


@lenient()
def fit_stream(
    batches: Iterable[tuple[Any, ...]],
    *,
    key: Key | None = None,
    hidden: int | Sequence[int] | None = None,
    head: str | None = None,
    activation: Activation | None = None,
    optimizer: Optimizer | None = None,
    loss: str | None = None,
    l2: Scalar | None = None,
    dropout: Scalar | None = None,
    classes: Labels | None = None,
    init: Network | None = None,
    optimizer_state: Any = None,
) -> tuple[Network, Info]:
    """Make one update for each batch of an iterator, holding only that batch.

        w ← w + optimizer(∇ loss(w; batch))

    Args:
        batches: yields concrete `(X, y)` or `(X, y, sample_weight)`, of any lengths.
        key, hidden, head, activation, optimizer, loss, l2, dropout: as in `fit`.
        classes: all the labels, if the first batch may lack one.
        init, optimizer_state: as in `fit`, to continue a network.

    Returns:
        The network and its `Info`, whose steps are batches and whose history has the "loss" of
        each before its update. The status is `MAX_STEPS`, without a warning.

    >>> import jaxclf as jc
    >>> batches = (([[0.0], [1.0]], ["no", "yes"]) for _ in range(3))
    >>> model, info = jc.mlp.fit_stream(batches, hidden=2)
    >>> int(info.steps), model.classes
    (3, ('no', 'yes'))
    """
    for name, value in ("l2", l2), ("dropout", dropout):
        CHECKS[name](name, value)
    batches = iter(batches)
    if (first := next(batches, None)) is None:
        raise ValueError("batches is empty.")
    data = checked_batch(first, _head(head, init), known_classes(classes, init))
    model, info = train_on_stream(
        data,
        itertools.chain([first], batches),
        _first_network(data, key, hidden, head, activation, init),
        Settings(key=key, optimizer_state=optimizer_state),
        fresh=init is None,
        optimizer=optimizer,
        loss=loss,
        l2=l2,
        dropout=dropout,
    )
    with speaking_for((), descent_remedies({})):
        return model, conclude(info, ends_at_limit=True)


def _first_network(
    data: Data, key: Key | None, hidden: Any, head: Any, activation: Any, init: Network | None
) -> Network:
    widths = None if hidden is None else tuple(np.atleast_1d(hidden).tolist())
    if init is None:
        model = _random_network(data, key_or_default(key), widths, head, activation)
    else:
        check_init(init, Network, data)
        _check_agrees("hidden", widths, tuple(len(b) for b in init.biases[:-1]))
        _check_agrees("head", head, init.head)
        _check_agrees("activation", activation, init.activation)
        model = init
    if model.activation in ("sign", "step"):
        raise ValueError(
            f"{model.activation!r} units cannot be trained: their derivative is zero everywhere. "
            "Train 'tanh' or 'sigmoid' units, or set the weights of a Network by hand."
        )
    # Any other network keeps its structure, so that it can be the carry of a `lax.scan`.
    if model.head == "regression" and len(model.biases[-1]) == 1:
        return dataclasses.replace(model, vector=data.y.ndim == 1)
    return model


def _random_network(data: Data, key: Key, widths: Any, head: Any, activation: Any) -> Network:
    if data.classes is None:
        head, outputs = head or "multilabel", math.prod(data.y.shape[1:])
    else:
        head = head or ("binary" if len(data.classes) == 2 else "softmax")
        outputs = len(data.classes) if head == "softmax" else 1
    return network.init(
        key,
        (data.X.shape[1], *(_HIDDEN if widths is None else widths), outputs),
        activation=activation or "relu",
        head=head,
        classes=data.classes,
        dtype=working_dtype(data.X),
    )


def _check_agrees(name: str, asked: Any, own: Any) -> None:
    if asked not in (None, own):
        raise ValueError(f"{name} is {asked!r}, but that of init is {own!r}.")
