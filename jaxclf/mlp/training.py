"""Training a network by backpropagation."""

import dataclasses
import itertools
import numbers
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arguments import check_choice, check_init, known_classes
from jaxclf.core.arrays import (
    Array,
    is_traced,
    working_dtype,
)
from jaxclf.core.data import Data, positive, require
from jaxclf.core.info import Info, Status, conclude
from jaxclf.core.mesh import accepts_mesh
from jaxclf.core.sparse import dense
from jaxclf.mlp import network
from jaxclf.mlp.frame import Frame, Resumption
from jaxclf.mlp.losses import batch_error, batch_loss, checked_data
from jaxclf.mlp.network import Activation, Network
from jaxclf.mlp.stream import minimize_stream
from jaxclf.solvers.descent import Descent, minimize
from jaxclf.solvers.descent.optimizers import needs_all_rows

__all__ = ["fit", "fit_stream"]

_BATCH = 200
_SHAPE = ("hidden", "head", "activation")


@accepts_mesh
def fit(
    X: Any,
    y: Any,
    *,
    key: Array | None = None,
    hidden: int | Sequence[int] | None = None,
    head: str | None = None,
    activation: Activation | None = None,
    optimizer: Any = None,
    epochs: int = 1000,
    batch_size: Any = "auto",
    loss: str | None = None,
    l2: Any = None,
    l1: Any = None,
    dropout: Any = None,
    tol: Any = 1e-4,
    patience: int = 10,
    validation: Any = None,
    monitor: str = "loss",
    shuffle: bool = True,
    centre: Any = True,
    sample_weight: Any = None,
    classes: Any = None,
    init: Network | None = None,
    optimizer_state: Any = None,
    progress: bool = False,
) -> tuple[Network, Info]:
    """Minimise the weighted mean loss of the rows, plus ½·l2·Σ‖W‖² and l1·Σ‖W‖₁.

    Args:
        X: (n, d), dense or sparse.
        y: (n,) labels; (n, k) of 0 and 1 for "multilabel"; (n,) or (n, k) for "regression".
        key: draws the first weights, the batches and the dropout; by default `jax.random.key(0)`.
        hidden: the width of each hidden layer; by default (100,).
        head: by default "binary", "softmax" or "multilabel", as `y` suggests.
        activation: by default "relu". See `Network`.
        optimizer: any optax transformation; by default `optax.adam(1e-3)`.
        batch_size: None for all rows at once; by default that for L-BFGS and line searches, and
            otherwise 200.
        loss: "cross_entropy" or "squared". See `jc.mlp.loss`.
        l2: by default 1e-4, times the variance of a regression's targets; 3e-3 for "multilabel".
        dropout: the probability that a hidden unit is dropped in training.
        tol, patience: stop after `patience` epochs that did not lower the loss by `tol` (times the
            variance of the targets in a regression). `tol=None` runs all epochs, without a warning.
        validation: a share of the rows to hold out, or `(X, y)`, or `(X, y, sample_weight)`.
            Training then watches their "loss" or "error" (`monitor`) and returns the best weights.
        centre: train around the middle of `X`, with steps that suit any feature of extreme spread;
            or around a given point. False takes the steps in the coordinates of `X` itself.
        init: a network to continue; it sets `hidden`, `head` and `activation`.
        optimizer_state: `info.history["optimizer_state"]` of the fit that gave `init`. Training
            goes on in that fit's coordinates, so batches may be as small as one row.

    Returns:
        The network and its `Info`, whose history has the "loss" (and "validation") of each epoch.

    >>> import jax, jaxclf as jc
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], ["no", "yes", "yes", "no"]
    >>> model, info = jc.mlp.fit(X, y, key=jax.random.key(0))
    >>> jc.predict(model, X).tolist()
    ['no', 'yes', 'yes', 'no']
    """
    check_choice("monitor", monitor, ("loss", "error"))
    head = head or getattr(init, "head", None)
    data = checked_data(X, y, sample_weight, head, known_classes(classes, init))
    key = jax.random.key(0) if key is None else key
    model = _first_network(data, key, hidden, head, activation, init)
    valid = (
        data.valid
        & _check_penalties(l2, l1, dropout)
        & positive("patience", patience, infinite=True)
    )
    valid &= tol is None or positive("tol", tol, zero=True)

    if batch_size == "auto":
        batch_size = None if optimizer is not None and needs_all_rows(optimizer, model) else _BATCH
    data, held_out = _hold_out(data, validation, model, key)
    frame = Frame.around(
        data,
        model,
        centre,
        optimizer_state,
        weighted=sample_weight is not None,
        penalised=_is_penalised(l2, l1),
    )
    if held_out is not None:
        valid &= held_out.valid
        held_out = frame.rows(held_out, None)
    result = minimize(
        batch_loss,
        frame.enter(model, fresh=init is None),
        *frame.rows(data, batch_size),
        frame.settings(model, l2, dropout, loss),
        optimizer=_or_adam(optimizer),
        epochs=epochs,
        batch_size=batch_size,
        key=key,
        shuffle=shuffle,
        l1=frame.strengths(l1, model),
        atol=0.0 if tol is None else tol * frame.variance,
        patience=None if tol is None else patience,
        validation=held_out,
        monitor=batch_error if monitor == "error" else None,
        ordinary=frame.ordinary_loss(model),
        optimizer_state=_own_state(optimizer_state),
        progress=progress,
    )
    return frame.leave(result.params), _conclude(result, frame, valid, on_budget=tol is None)


def fit_stream(
    batches: Iterable[tuple[Any, ...]],
    *,
    key: Array | None = None,
    hidden: int | Sequence[int] | None = None,
    head: str | None = None,
    activation: Activation | None = None,
    optimizer: Any = None,
    loss: str | None = None,
    l2: Any = None,
    dropout: Any = None,
    classes: Any = None,
    init: Network | None = None,
    optimizer_state: Any = None,
) -> tuple[Network, Info]:
    """Make one update for each `(X, y)` or `(X, y, sample_weight)` that `batches` yields.

    The other arguments are those of `fit`. Pass `classes` if the first batch may lack one.
    """
    batches, head = iter(batches), head or getattr(init, "head", None)
    if (first := next(batches, None)) is None:
        raise ValueError("batches is empty.")
    data = _checked_batch(first, head, known_classes(classes, init))
    key = jax.random.key(0) if key is None else key
    model = _first_network(data, key, hidden, head, activation, init)
    _check_penalties(l2, None, dropout)
    frame = Frame.around(
        data, model, True, optimizer_state, weighted=True, penalised=_is_penalised(l2, None)
    )

    def rows(batch: tuple[Any, ...]) -> tuple[Any, Array]:
        data = _checked_batch(batch, model.head, model.classes)
        return frame.rows(dataclasses.replace(data, X=dense(data.X)), None)

    result = minimize_stream(
        batch_loss,
        frame.enter(model, fresh=init is None),
        map(rows, itertools.chain([first], batches)),
        frame.settings(model, l2, dropout, loss),
        optimizer=_or_adam(optimizer),
        key=key,
        ordinary=frame.ordinary_loss(model),
        optimizer_state=_own_state(optimizer_state),
    )
    return frame.leave(result.params), _conclude(result, frame, True, on_budget=True)


def _first_network(
    data: Data, key: Array, hidden: Any, head: Any, activation: Any, init: Network | None
) -> Network:
    widths = None if hidden is None else tuple(np.atleast_1d(hidden).tolist())
    if init is not None:
        check_init(init, Network, data)
        found = (tuple(len(b) for b in init.biases[:-1]), init.head, init.activation)
        for name, asked, own in zip(_SHAPE, (widths, head, activation), found, strict=True):
            if asked not in (None, own):
                raise ValueError(f"{name} is {asked!r}, but that of init is {own!r}.")
        model = init
    else:
        if data.classes is None:
            head, outputs = head or "multilabel", int(np.prod(data.y.shape[1:]))
        else:
            head = head or ("binary" if len(data.classes) == 2 else "softmax")
            outputs = len(data.classes) if head == "softmax" else 1
        sizes = (data.X.shape[1], *((100,) if widths is None else widths), outputs)
        model = network.init(
            key, sizes, activation=activation or "relu", head=head, classes=data.classes,
            dtype=working_dtype(data.X),
        )  # fmt: skip
    if model.activation in ("sign", "step"):
        raise ValueError(
            f"{model.activation!r} units cannot be trained: their derivative is zero everywhere. "
            "Train 'tanh' or 'sigmoid' units, or set the weights of a Network by hand."
        )
    return dataclasses.replace(model, vector=data.y.ndim == 1)


def _check_penalties(l2: Any, l1: Any, dropout: Any) -> Any:
    valid = (l2 is None or positive("l2", l2, zero=True)) & (
        l1 is None or positive("l1", l1, zero=True)
    )
    if dropout is None:
        return valid
    return valid & require((dropout >= 0) & (dropout < 1), f"dropout must be in [0, 1): {dropout}.")


def _checked_batch(batch: tuple[Any, ...], head: str | None, classes: Any) -> Data:
    if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
        raise ValueError("A batch, or validation data, must be (X, y) or (X, y, sample_weight).")
    X, y, weight = (*batch, None)[:3]
    return checked_data(X, y, weight, head, classes)


def _hold_out(data: Data, validation: Any, model: Network, key: Array) -> tuple[Data, Any]:
    """The rows to train on, and those to watch."""
    if validation is None:
        return data, None
    if not isinstance(validation, numbers.Real):
        return data, _checked_batch(validation, model.head, model.classes)
    count = int(np.ceil(float(validation) * (n := len(data.weight))))
    require(0 < count < n, f"validation={validation} must leave rows on both sides, of {n}.")
    order: Array = jax.random.permutation(jax.random.fold_in(key, 2**31 - 1), n)
    columns = (data.X, data.y, data.weight)
    if is_traced(order, data):
        columns = (jnp.asarray(dense(data.X)), jnp.asarray(data.y), jnp.asarray(data.weight))
    else:
        order = np.asarray(order)

    def part(rows: Array) -> Data:
        X, y, weight = (column[rows] for column in columns)
        valid = require(weight.any(), "sample_weight is zero on one side of the validation split.")
        return Data(X, y, weight, valid, data.classes)

    return part(order[count:]), part(order[:count])


def _is_penalised(l2: Any, l1: Any) -> bool:
    return l1 is not None or is_traced(l2) or l2 != 0


def _own_state(state: Any) -> Any:
    return state.optimizer if isinstance(state, Resumption) else state


def _or_adam(optimizer: Any) -> Any:
    import optax

    return jax.tree_util.Partial(optax.adam, 1e-3) if optimizer is None else optimizer


def _conclude(result: Descent, frame: Frame, valid: Any, on_budget: bool) -> Info:
    state = Resumption(result.optimizer_state, frame.origin, frame.unit)
    history = result.info.history | {"optimizer_state": state}
    info = dataclasses.replace(result.info, history=history)
    # Whoever asks for a fixed number of updates needs no warning that they were all made.
    if on_budget and not is_traced(info, valid) and int(info.status) == Status.MAX_STEPS:
        return info
    return conclude(info, valid)
