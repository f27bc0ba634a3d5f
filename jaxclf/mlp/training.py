"""Training a given network by backpropagation: on all rows in epochs, or on a stream of batches."""

import dataclasses
import numbers
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

from jaxclf.core.arrays import Array, on_host
from jaxclf.core.data import Data, require
from jaxclf.core.info import Info, flag_invalid
from jaxclf.core.sparse import dense
from jaxclf.core.sparse_rows import indexable
from jaxclf.core.types import Key, Optimizer, Scalar
from jaxclf.mlp.frame import Frame, Resumption
from jaxclf.mlp.losses import batch_error, batch_loss, checked_data
from jaxclf.mlp.network import Network
from jaxclf.mlp.settings import Settings
from jaxclf.mlp.stream import minimize_stream
from jaxclf.solvers.descent import Descent, minimize
from jaxclf.solvers.descent.optimizers import needs_all_rows

__all__ = ["checked_batch", "key_or_default", "train", "train_on_stream"]

_BATCH = 200
_RATE = 1e-3
_SPLIT_STREAM = 2**31 - 1  # Folded into the key; updates count up from 0 and never reach it.


def train(
    data: Data,
    model: Network,
    settings: Settings,
    *,
    fresh: bool,
    optimizer: Optimizer | None,
    epochs: int,
    batch_size: Any,
    loss: str | None,
    l2: Scalar | None,
    l1: Scalar | None,
    dropout: Scalar | None,
    tol: Scalar | None,
    patience: Scalar | None,
) -> tuple[Network, Info]:
    """Train with the options of `jc.mlp.fit`. A `fresh` model was drawn for centred rows."""
    key = key_or_default(settings.key)
    if batch_size == "auto":
        batch_size = None if optimizer is not None and needs_all_rows(optimizer, model) else _BATCH
    data, held_out = _hold_out(data, settings.validation, model, key)
    frame = Frame.around(data, model, settings.centre, settings.optimizer_state, l2=l2, l1=l1)
    result = minimize(
        batch_loss,
        frame.enter(model, fresh),
        *frame.rows(data, batch_size),
        frame.terms(model, l2, dropout, loss),
        optimizer=_or_adam(optimizer),
        epochs=epochs,
        batch_size=batch_size,
        key=key,
        shuffle=settings.shuffle,
        l1=frame.strengths(l1, model),
        atol=0.0 if tol is None else tol * frame.variance,
        patience=None if tol is None else patience,
        validation=None if held_out is None else frame.rows(held_out, None),
        monitor=batch_error if settings.monitor == "error" else None,
        ordinary=frame.ordinary_loss(model),
        optimizer_state=_own_state(settings.optimizer_state),
        progress=settings.progress,
    )
    model, info = _read(result, frame, model)
    return model, info if held_out is None else flag_invalid(info, data.valid & held_out.valid)


def train_on_stream(
    first: Data,
    batches: Iterable[tuple[Any, ...]],
    model: Network,
    settings: Settings,
    *,
    fresh: bool,
    optimizer: Optimizer | None,
    loss: str | None,
    l2: Scalar | None,
    dropout: Scalar | None,
) -> tuple[Network, Info]:
    """One update for each of `batches`, in coordinates that suit the `first` of them."""
    frame = Frame.around(first, model, True, settings.optimizer_state, l2=l2, l1=None)

    def rows(batch: tuple[Any, ...]) -> tuple[Any, Array]:
        data = checked_batch(batch, model.head, model.classes)
        return frame.rows(dataclasses.replace(data, X=dense(data.X)), None)

    result = minimize_stream(
        batch_loss,
        frame.enter(model, fresh),
        map(rows, batches),
        frame.terms(model, l2, dropout, loss),
        optimizer=_or_adam(optimizer),
        key=key_or_default(settings.key),
        ordinary=frame.ordinary_loss(model),
        optimizer_state=_own_state(settings.optimizer_state),
    )
    return _read(result, frame, model)


def key_or_default(key: Key | None) -> Key:
    return jax.random.key(0) if key is None else key


def checked_batch(batch: tuple[Any, ...], head: str | None, classes: Any) -> Data:
    if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
        raise ValueError("A batch, or validation data, must be (X, y) or (X, y, sample_weight).")
    X, y, weight = (*batch, None)[:3]
    return checked_data(X, y, weight, head, classes)


def _hold_out(data: Data, validation: Any, model: Network, key: Key) -> tuple[Data, Data | None]:
    """The rows to train on, and those to watch."""
    if validation is None:
        return data, None
    if not isinstance(validation, numbers.Real):
        return data, checked_batch(validation, model.head, model.classes)
    n = len(data.weight)
    count = int(np.ceil(float(validation) * n))
    require(0 < count < n, f"validation={validation} must leave rows on both sides, of {n}.")
    order = on_host(jax.random.permutation(jax.random.fold_in(key, _SPLIT_STREAM), n))
    columns = [indexable(column, order) for column in (data.X, data.y, data.weight)]

    def part(rows: Array) -> Data:
        X, y, weight = (column[rows] for column in columns)
        valid = require(weight.any(), "sample_weight is zero on one side of the validation split.")
        return Data(X, y, weight, valid, data.classes)

    return part(order[count:]), part(order[:count])


def _own_state(state: Any) -> Any:
    return state.optimizer if isinstance(state, Resumption) else state


def _or_adam(optimizer: Optimizer | None) -> Optimizer:
    import optax

    return Partial(optax.adam, _RATE) if optimizer is None else optimizer


def _read(result: Descent, frame: Frame, start: Network) -> tuple[Network, Info]:
    state = Resumption(result.optimizer_state, frame.origin, frame.unit)
    history = result.info.history | {"optimizer_state": state}
    return frame.leave(result.params, start), dataclasses.replace(result.info, history=history)
