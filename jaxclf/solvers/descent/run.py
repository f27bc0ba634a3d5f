"""`minimize`: stating the problem for the solver in `epochs`, and reading its last state."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax

from jaxclf.core.arguments import check_count
from jaxclf.core.arrays import Array, bucket, lenient, pad_rows
from jaxclf.core.info import Info
from jaxclf.core.types import Key, Optimizer, Scalar
from jaxclf.core.unrolled import filled, only_if, solve_differentiably
from jaxclf.solvers.descent.epochs import Training, init, judge, step
from jaxclf.solvers.descent.optimizers import as_builder, captures
from jaxclf.solvers.descent.update import Loss, Objective

__all__ = ["Descent", "minimize"]

# Rows times parameters between two chances to interrupt a concrete fit.
_WORK_PER_STEP = 2**32


class Descent(NamedTuple):
    """The result. `info.history` has the "loss" of each epoch, and the "validation" loss."""

    params: Any
    info: Info
    optimizer_state: Any


@lenient()
def minimize(
    loss: Loss,
    params: Any,
    rows: tuple[Any, ...],
    weight: Array,
    fixed: Any = None,
    *,
    optimizer: Optimizer,
    epochs: int,
    batch_size: int | None = None,
    key: Key | None = None,
    shuffle: bool = True,
    l1: Any = None,
    tol: Scalar = 0.0,
    atol: Scalar = 0.0,
    patience: Scalar | None = None,
    validation: tuple[tuple[Any, ...], Array] | None = None,
    monitor: Loss | None = None,
    keep_best: bool = False,
    ordinary: Scalar = 1.0,
    optimizer_state: Any = None,
    progress: bool = False,
) -> Descent:
    """Minimise `loss` from `params` by optax updates. Trouble is only reported in the status.

    Derivatives of the result go through the iterations, so an exact model should stop them.

    Args:
        loss: `loss(params, rows, weight, fixed, key)`, the weighted sum over rows plus any penalty.
        params: a pytree of real arrays.
        rows: arrays with a row for each weight; they may be padded beyond that if `batch_size`
            is given, and may then be `SparseRows` too. A full batch gets them as they are.
        weight: (n,), in the type to compute in.
        fixed: any pytree that the loss needs besides.
        optimizer: an optax transformation, or a `jax.tree_util.Partial` that builds one.
        epochs: the most passes over the rows.
        batch_size: None for one update per epoch, on all rows. An epoch visits each row once.
        key: shuffles the minibatches (if `shuffle`), and is passed on to the loss.
        l1: a strength for each leaf of `params`; adds Σ l1·‖leaf‖₁ to the loss, with exact zeros.
        tol, atol, patience: converged means `patience` epochs in a row that did not lower the best
            loss by `atol + tol * |best|`. With `patience=None` all epochs run, to `MAX_STEPS`.
        validation: `(rows, weight)` on which `monitor` (by default the loss) is watched instead.
        keep_best: return the parameters of the best epoch, not the last. Validation implies it.
        ordinary: a loss that is no sign of divergence, however good the start was.
        optimizer_state: from an earlier result, to continue it.
        progress: report on standard error.

    Returns:
        The parameters, an `Info` whose steps are epochs, and the optimizer's state.

    >>> import numpy as np, optax
    >>> def squared(centre, rows, weight, fixed, key):
    ...     return (weight * (rows[0] - centre) ** 2).sum()
    >>> rows, weight = (np.float32([1, 3]),), np.float32([0.5, 0.5])
    >>> result = minimize(squared, np.float32(0), rows, weight, optimizer=optax.sgd(0.5), epochs=1)
    >>> float(result.params)
    2.0
    """
    check_count("epochs", epochs)
    if batch_size is not None:
        check_count("batch_size", batch_size)
    builder = as_builder(optimizer, params)
    training = Training(
        objective=Objective(fixed, builder, key, l1, loss),
        params=params,
        optimizer_state=optimizer_state,
        rows=rows,
        weight=weight,
        n_rows=len(weight),
        epochs=epochs,
        tol=tol,
        atol=atol,
        patience=math.inf if patience is None else patience,
        ordinary=ordinary,
        validation=validation,
        monitor=monitor or loss,
        batch_size=batch_size and min(batch_size, bucket(len(weight))),
        shuffle=shuffle and key is not None,
        keep_best=keep_best or validation is not None,
        history_size=epochs,
    )
    training, state = solve_differentiably(
        init,
        step,
        training,
        most_steps=epochs,
        if_concrete=_in_buckets,
        if_differentiated=_differentiated,
        captures=captures(builder),
        progress=progress,
    )
    params, objective = state.best if training.keep_best else (state.params, state.loss)
    status = only_if(state.suspect, lambda: judge(training, state), state.status)
    history = {name: filled(curve, state.steps) for name, curve in state.history.items()}
    info = Info(status, state.steps, state.residual, objective, history)
    return Descent(params, info, state.optimizer_state)


def _in_buckets(training: Training) -> Training:
    """The same problem in shapes that other numbers of rows and epochs share."""
    training = dataclasses.replace(training, history_size=bucket(training.epochs, 1024))
    if training.batch_size is None:
        return training
    size = sum(math.prod(jax.typeof(leaf).shape) for leaf in jax.tree.leaves(training.params))
    return dataclasses.replace(
        training,
        weight=pad_rows(training.weight, bucket(training.n_rows)),
        stride=max(1, _WORK_PER_STEP // (size * training.batch_size)),
    )


def _differentiated(training: Training) -> Training:
    objective = dataclasses.replace(training.objective, differentiated=True)
    return dataclasses.replace(training, objective=objective)
