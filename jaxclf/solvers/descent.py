"""The training loop of every model that takes `optimizer=`: `jax.grad` and any optax optimizer.

A loss is a module-level function `loss(params, rows, weight, fixed, key)` that returns
Σᵢ weightᵢ·ℓ(params, rowᵢ) + penalty(params). In a minibatch the weights are scaled up so that
this estimates the loss of all rows. `fixed` is any pytree that the loss needs besides, and `key`
is a fresh random key, or None where there is none or nothing is being trained.
"""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, bucket, is_staged, is_traced, namespace, pad_rows
from jaxclf.core.info import Info, Status, first_status
from jaxclf.core.loop import solve
from jaxclf.core.mesh import shard_rows
from jaxclf.core.pytree import pytree, static
from jaxclf.solvers.batches import shuffled
from jaxclf.solvers.closures import take_apart
from jaxclf.solvers.starts import check_count
from jaxclf.solvers.update import Loss, Objective, start_optimizer, update

__all__ = ["Descent", "Loss", "minimize", "minimize_stream", "needs_all_rows"]

# Multiples of the loss at the start that count as divergence: at any time, and at the end.
_EXPLODED, _WORSENED = 1e6, 3.0
# Rows times parameters between two chances to interrupt a concrete fit.
_WORK_PER_STEP = 2**32


class Descent(NamedTuple):
    """The result. `info.history` has the "loss" of each epoch, and the "validation" loss."""

    params: Any
    info: Info
    optimizer_state: Any


def minimize(
    loss: Loss,
    params: Any,
    rows: tuple[Any, ...],
    weight: Array,
    fixed: Any = None,
    *,
    optimizer: Any,
    epochs: int,
    batch_size: int | None = None,
    key: Array | None = None,
    shuffle: bool = True,
    l1: Any = None,
    tol: Any = 0.0,
    atol: Any = 0.0,
    patience: Any = None,
    validation: tuple[tuple[Any, ...], Array] | None = None,
    monitor: Loss | None = None,
    keep_best: bool = False,
    ordinary: Any = 1.0,
    optimizer_state: Any = None,
    progress: bool = False,
) -> Descent:
    """Minimise `loss` from `params`. The caller passes the result's `info` to `conclude`.

    Derivatives of the result go through the iterations, so an exact model should stop them.

    Args:
        rows: arrays with a row for each weight; they may be padded beyond that if `batch_size`
            is given, and may then be `SparseRows` too. A full batch gets them as they are.
        weight: (n,), in the type to compute in.
        batch_size: None for one update per epoch, on all rows. An epoch visits each row once.
        key: shuffles the minibatches (if `shuffle`), and is passed on to the loss.
        l1: a strength for each leaf of `params`; adds Σ l1·‖leaf‖₁ to the loss, with exact zeros.
        tol, atol, patience: converged means `patience` epochs in a row that did not lower the best
            loss by `atol + tol * |best|`. With `patience=None` all epochs run, to `MAX_STEPS`.
        validation: `(rows, weight)` on which `monitor` (by default the loss) is watched instead.
        keep_best: return the parameters of the best epoch, not the last. Validation implies it.
        ordinary: a loss that is no sign of divergence, however good the start was.
        optimizer_state: from an earlier result, to continue it.
    """
    check_count("epochs", epochs)
    if batch_size is not None:
        check_count("batch_size", batch_size)
    objective = Objective(fixed, _parts(optimizer), key, l1, loss)
    batch_size = batch_size and min(batch_size, bucket(len(weight)))
    problem = _Problem(
        objective, params, optimizer_state, rows, weight, len(weight), epochs, tol, atol,
        np.inf if patience is None else patience, validation,
        monitor or loss, batch_size, shuffle and key is not None,
        keep_best or validation is not None, epochs,
    )  # fmt: skip
    if is_staged(problem):
        state = _solve_differentiably(problem)
    else:
        state = solve(_init, _step, problem := _in_buckets(problem), progress=progress)
    history, objective = state.history, state.loss
    if not is_traced(state):
        history = {name: np.asarray(curve)[: int(state.steps)] for name, curve in history.items()}
    if problem.keep_best:
        params, objective = state.best
    status = _judged(problem, state, objective, history["loss"], ordinary)
    info = Info(status, state.steps, state.residual, objective, history)
    return Descent(params if problem.keep_best else state.params, info, state.optimizer_state)


def minimize_stream(
    loss: Loss,
    params: Any,
    batches: Iterable[tuple[tuple[Any, ...], Array]],
    fixed: Any = None,
    *,
    optimizer: Any,
    key: Array | None = None,
    ordinary: Any = 1.0,
    optimizer_state: Any = None,
) -> Descent:
    """Make one update for each `(rows, weight)` of `batches`, which may differ in length.

    Only one batch is held at a time. The history has each batch's loss before its update, and
    the status is `MAX_STEPS` unless the loss diverged.
    """
    objective = Objective(fixed, _parts(optimizer), key, None, loss)
    if optimizer_state is None:
        optimizer_state = start_optimizer(objective, params)
    losses: list[float] = []
    status, start = Status.MAX_STEPS, params
    for count, (rows, weight) in enumerate(batches):
        size = bucket(len(weight), 16)
        batch = jax.tree.map(functools.partial(pad_rows, rows=size), (rows, weight))
        params, optimizer_state, value = update(objective, params, optimizer_state, *batch, count)
        losses.append(float(value))
        if not losses[-1] <= _EXPLODED * max(abs(losses[0]), ordinary):
            # A wild row has a large loss under the first parameters too.
            ordinary = max(ordinary, abs(float(_evaluate(objective, start, *batch))))
            if not losses[-1] <= _EXPLODED * ordinary or np.isinf(ordinary):
                status = Status.DIVERGED
                break
    if not losses:
        raise ValueError("batches is empty.")
    if not _all_finite(params):
        status = Status.DIVERGED
    history = np.array(losses)
    change = history[-2:][0] - history[-1]
    info = Info(np.int32(status), np.int32(len(losses)), change, history[-1], {"loss": history})
    return Descent(params, info, optimizer_state)


def needs_all_rows(optimizer: Any, params: Any) -> bool:
    """Whether it searches a line or compares gradients, which a change of batch would mislead."""
    import optax

    kinds = (
        optax.ScaleByLBFGSState,
        optax.ScaleByZoomLinesearchState,
        optax.ScaleByBacktrackingLinesearchState,
    )
    objective = Objective(None, _parts(optimizer), None, None, None)  # type: ignore[arg-type]
    state = start_optimizer.eval_shape(objective, params)
    parts = jax.tree.leaves(state, is_leaf=lambda part: isinstance(part, kinds))
    return any(isinstance(part, kinds) for part in parts)


@pytree
class _Problem:
    objective: Objective
    params: Any
    optimizer_state: Any
    rows: tuple[Any, ...]
    weight: Array
    n_rows: Any
    epochs: Any
    tol: Any
    atol: Any
    patience: Any
    validation: Any
    monitor: Loss = static()
    batch_size: int | None = static()
    shuffle: bool = static()
    keep_best: bool = static()
    history_size: int = static()
    #: Minibatches in one step; None for a whole epoch of unpadded rows.
    stride: int | None = static(default=None)

    @property
    def length(self) -> Any:
        """The rows without padding; static if there is none."""
        return self.n_rows if self.stride else len(self.weight)

    @property
    def batches(self) -> Any:
        return -(-self.length // self.batch_size)


@pytree
class _State:
    params: Any
    optimizer_state: Any
    best: Any
    history: dict[str, Array]
    loss: Array
    loss_sum: Array
    first_loss: Array
    lowest: Array
    waited: Array
    batch: Array
    status: Array
    steps: Array
    residual: Array


def _parts(optimizer: Any) -> Any:
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise ValueError(
            f"optimizer must be an optax transformation, like optax.adam(1e-3), not {optimizer!r}."
        )
    return take_apart(optimizer)


def _in_buckets(problem: _Problem) -> _Problem:
    """The same problem in shapes that other numbers of rows and epochs share."""
    problem = dataclasses.replace(problem, history_size=bucket(problem.epochs, 1024))
    if problem.batch_size is None:
        return problem
    size = sum(np.size(leaf) for leaf in jax.tree.leaves(problem.params))
    return dataclasses.replace(
        problem,
        weight=pad_rows(problem.weight, bucket(problem.n_rows)),
        stride=max(1, _WORK_PER_STEP // (size * problem.batch_size)),
    )


@jax.custom_jvp
def _solve_differentiably(problem: _Problem) -> _State:
    return solve(_init, _step, problem)


@_solve_differentiably.defjvp
def _solve_jvp(primals: Any, tangents: Any) -> Any:
    return jax.jvp(_unrolled, primals, tangents)


@jax.jit
def _unrolled(problem: _Problem) -> _State:
    """The same steps in a loop of fixed length, which reverse mode needs."""
    objective = dataclasses.replace(problem.objective, differentiated=True)
    problem = dataclasses.replace(problem, objective=objective)

    @jax.checkpoint
    def epoch(_: Any, state: _State) -> _State:
        running = state.status == Status.RUNNING.value
        return jax.lax.cond(running, _step, lambda _, state: state, problem, state)

    return jax.lax.fori_loop(0, problem.history_size, epoch, _init(problem))


def _init(problem: _Problem) -> _State:
    zero, count = jnp.zeros((), problem.weight.dtype), jnp.int32(0)
    optimizer_state = problem.optimizer_state
    if optimizer_state is None:
        optimizer_state = start_optimizer(problem.objective, problem.params)
    curves = ["loss"] if problem.validation is None else ["loss", "validation"]
    history = {name: jnp.full(problem.history_size, jnp.nan, zero.dtype) for name in curves}
    best = (problem.params, zero) if problem.keep_best else None
    return _State(
        problem.params, optimizer_state, best, history, zero, zero, zero, zero + jnp.inf,
        count, count, jnp.int32(Status.RUNNING), count, zero,
    )  # fmt: skip


def _step(problem: _Problem, state: _State) -> _State:
    """An epoch, or `stride` minibatches of a long one."""
    if (size := problem.batch_size) is None:
        state = _learn(problem, state, problem.rows, problem.weight, state.steps)
        after = problem.objective(state.params, problem.rows, problem.weight, None)
        return _end_epoch(problem, state, after)

    batches, epoch = problem.batches, state.steps

    def learn(batch: Array, state: _State) -> _State:
        index = batch * size + jnp.arange(size)
        if problem.shuffle:
            index = shuffled(problem.objective.key, epoch, batch, batches, size)
        return _learn(problem, state, *_minibatch(problem, index), epoch * batches + batch)

    def end_epoch(state: _State) -> _State:
        return _end_epoch(problem, state, state.loss_sum / batches)

    if problem.stride is None:
        return end_epoch(jax.lax.fori_loop(0, batches, learn, state))
    stop = jnp.minimum(state.batch + problem.stride, batches).astype(jnp.int32)
    state = dataclasses.replace(jax.lax.fori_loop(state.batch, stop, learn, state), batch=stop)
    return jax.lax.cond(stop == batches, end_epoch, lambda state: state, state)


def _minibatch(problem: _Problem, index: Array) -> tuple[Any, Array]:
    """The rows at `index`, and weights by which their loss estimates that of all rows."""
    present, index = index < problem.length, jnp.minimum(index, problem.length - 1)
    weight = problem.weight[index] * present * problem.batches
    return shard_rows((tuple(array[index] for array in problem.rows), weight))


def _learn(problem: _Problem, state: _State, rows: Any, weight: Array, count: Array) -> _State:
    params, optimizer_state, value = update(
        problem.objective, state.params, state.optimizer_state, rows, weight, count
    )
    value = value.astype(state.loss.dtype)
    return dataclasses.replace(
        state,
        params=params,
        optimizer_state=optimizer_state,
        loss_sum=state.loss_sum + value,
        first_loss=jnp.where(count == 0, value, state.first_loss),
    )


def _end_epoch(problem: _Problem, state: _State, loss: Array) -> _State:
    loss = watched = loss.astype(state.loss.dtype)
    history = {"loss": state.history["loss"].at[state.steps].set(loss)}
    if problem.validation is not None:
        rows, weight = problem.validation
        watched = problem.monitor(state.params, rows, weight, problem.objective.fixed, None)
        watched = watched.astype(loss.dtype)
        history["validation"] = state.history["validation"].at[state.steps].set(watched)
    gain = (state.lowest - watched).astype(loss.dtype)
    best = state.best
    if problem.keep_best:
        best = jax.tree.map(functools.partial(jnp.where, gain > 0), (state.params, loss), best)
    waited = jnp.where(gain > problem.atol + problem.tol * abs(watched), 0, state.waited + 1)
    settled, spent = waited >= problem.patience, state.steps + 1 >= problem.epochs

    status = first_status(
        (~(jnp.isfinite(loss) & _all_finite(state.params)), Status.DIVERGED),
        (settled, Status.CONVERGED),
        (spent, Status.MAX_STEPS),
    )
    return _State(
        state.params, state.optimizer_state, best, history, loss, jnp.zeros_like(loss),
        state.first_loss, jnp.minimum(state.lowest, watched), waited, jnp.int32(0), status,
        state.steps + 1, jnp.maximum(gain, 0),
    )  # fmt: skip


def _judged(problem: _Problem, state: _State, last: Array, curve: Array, ordinary: Any) -> Array:
    """The status, or `DIVERGED` if the loss rose far above that of the start on all rows."""
    xp = namespace(state, last, ordinary)
    peak = xp.where(curve > 0, curve, 0).max()
    excess = xp.maximum(peak / _EXPLODED, xp.asarray(last) / _WORSENED)
    first = xp.asarray(state.first_loss)
    # The pass over all rows is needed only to clear a fit that looks bad beside its first batch.
    if problem.batch_size and (is_traced(excess) or excess > max(abs(first), ordinary)):
        first = xp.maximum(abs(first), abs(xp.asarray(_starting_loss(problem))))
    diverged = excess > xp.maximum(abs(first), ordinary)
    return xp.where(diverged, np.int32(Status.DIVERGED), state.status)


@jax.jit
def _starting_loss(problem: _Problem) -> Array:
    problem, size = jax.lax.stop_gradient(problem), problem.batch_size or 0

    def add(batch: Array, total: Array) -> Array:
        rows, weight = _minibatch(problem, batch * size + jnp.arange(size))
        value = problem.objective(problem.params, rows, weight, problem.objective.key)
        return total + (value / problem.batches).astype(total.dtype)

    return jax.lax.fori_loop(0, problem.batches, add, jnp.zeros((), problem.weight.dtype))


@jax.jit
def _evaluate(objective: Objective, params: Any, rows: Any, weight: Array) -> Array:
    return objective(params, rows, weight, objective.key)


@jax.jit
def _all_finite(params: Any) -> Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(params)]).all()
