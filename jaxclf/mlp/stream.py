"""Descent on batches that an iterator yields, one compiled update at a time."""

import functools
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from jaxclf.core.arrays import Array, bucket, pad_rows
from jaxclf.core.compiled import compiled
from jaxclf.core.info import Info, Status
from jaxclf.core.types import Key, Optimizer
from jaxclf.solvers.descent import Descent, Loss
from jaxclf.solvers.descent.epochs import EXPLODED
from jaxclf.solvers.descent.optimizers import as_builder, start
from jaxclf.solvers.descent.update import Objective, all_finite, update

__all__ = ["minimize_stream"]


def minimize_stream(
    loss: Loss,
    params: Any,
    batches: Iterable[tuple[tuple[Any, ...], Array]],
    fixed: Any = None,
    *,
    optimizer: Optimizer,
    key: Key | None = None,
    ordinary: Array = 1.0,
    optimizer_state: Any = None,
) -> Descent:
    """Make one update for each `(rows, weight)` of `batches`, which may differ in length.

    Only one batch is held at a time. The history has each batch's loss before its update, and
    the status is `MAX_STEPS` unless the loss diverged.
    """
    objective = Objective(fixed, as_builder(optimizer, params), key, None, loss)
    if optimizer_state is None:
        optimizer_state = start(objective.optimizer, params)
    losses: list[float] = []
    status, first_params = Status.MAX_STEPS, params
    for count, (rows, weight) in enumerate(batches):
        size = bucket(len(weight), 16)
        batch = jax.tree.map(functools.partial(pad_rows, rows=size), (rows, weight))
        params, optimizer_state, value = update(objective, params, optimizer_state, *batch, count)
        losses.append(float(value))
        if not losses[-1] <= EXPLODED * max(abs(losses[0]), ordinary):
            # A wild row has a large loss under the first parameters too.
            ordinary = max(ordinary, abs(float(_evaluate(objective, first_params, *batch))))
            if not losses[-1] <= EXPLODED * ordinary or np.isinf(ordinary):
                status = Status.DIVERGED
                break
    if not losses:
        raise ValueError("batches is empty.")
    if not all_finite(params):
        status = Status.DIVERGED
    history = np.array(losses)
    change = history[-2:][0] - history[-1]
    info = Info(np.int32(status), np.int32(len(losses)), change, history[-1], {"loss": history})
    return Descent(params, info, optimizer_state)


@compiled
def _evaluate(objective: Objective, params: Any, rows: Any, weight: Array) -> Array:
    return objective(params, rows, weight, objective.key)
