"""The solver: epochs of optax updates, until the watched loss stops falling.

A fit has diverged if its loss or its parameters are not finite, or if its loss rose far above that
of the start. The first minibatch stands in for the start; a fit that looks bad beside it is only
`suspect`, and `judge` then measures the start on all rows.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp

from jaxclf.core.arrays import Array
from jaxclf.core.compiled import compiled
from jaxclf.core.info import Status, first_status
from jaxclf.core.mesh import shard_rows
from jaxclf.core.pytree import pytree, static
from jaxclf.solvers.batches import shuffled
from jaxclf.solvers.descent.optimizers import start
from jaxclf.solvers.descent.update import Loss, Objective, all_finite, update

__all__ = ["EXPLODED", "State", "Training", "init", "judge", "step"]

#: Multiples of the loss at the start that count as divergence: at any time, and at the end.
EXPLODED, _WORSENED = 1e6, 3.0


@pytree
class Training:
    """The arguments of `minimize`. `weight` may be padded beyond `n_rows` if there is a stride."""

    objective: Objective
    params: Any
    optimizer_state: Any
    rows: tuple[Any, ...]
    weight: Array
    n_rows: Array
    epochs: Array
    tol: Array
    atol: Array
    patience: Array
    ordinary: Array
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
class State:
    """After `steps` epochs, and `batch` minibatches of the next.

    Attributes:
        best: the parameters and the loss of the best epoch, if they are kept.
        loss, loss_sum: that of the last epoch, and the sum over this one's minibatches.
        first_loss, peak: that before the first update, and the highest of any epoch.
        lowest, waited: the lowest watched loss, and the epochs since it last fell by enough.
        residual: by how much the last epoch lowered it.
    """

    params: Any
    optimizer_state: Any
    best: Any
    history: dict[str, Array]
    loss: Array
    loss_sum: Array
    first_loss: Array
    peak: Array
    suspect: Array
    lowest: Array
    waited: Array
    batch: Array
    status: Array
    steps: Array
    residual: Array


def init(training: Training) -> State:
    zero, count = jnp.zeros((), training.weight.dtype), jnp.int32(0)
    optimizer_state = training.optimizer_state
    if optimizer_state is None:
        optimizer_state = start(training.objective.optimizer, training.params)
    curves = ["loss"] if training.validation is None else ["loss", "validation"]
    return State(
        params=training.params,
        optimizer_state=optimizer_state,
        best=(training.params, zero) if training.keep_best else None,
        history={name: jnp.full(training.history_size, jnp.nan, zero.dtype) for name in curves},
        loss=zero,
        loss_sum=zero,
        first_loss=zero,
        peak=zero,
        suspect=jnp.bool(False),
        lowest=zero + jnp.inf,
        waited=count,
        batch=count,
        status=jnp.int32(Status.RUNNING),
        steps=count,
        residual=zero,
    )


def step(training: Training, state: State) -> State:
    """An epoch, or `stride` minibatches of a long one."""
    if (size := training.batch_size) is None:
        state = _learn(training, state, training.rows, training.weight, state.steps)
        after = training.objective(state.params, training.rows, training.weight, None)
        return _end_epoch(training, state, after)

    batches, epoch = training.batches, state.steps

    def learn(batch: Array, state: State) -> State:
        index = batch * size + jnp.arange(size)
        if training.shuffle:
            index = shuffled(training.objective.key, epoch, batch, batches, size)
        return _learn(training, state, *_minibatch(training, index), epoch * batches + batch)

    def end_epoch(state: State) -> State:
        return _end_epoch(training, state, state.loss_sum / batches)

    if training.stride is None:
        return end_epoch(jax.lax.fori_loop(0, batches, learn, state))
    stop = jnp.minimum(state.batch + training.stride, batches).astype(jnp.int32)
    state = dataclasses.replace(jax.lax.fori_loop(state.batch, stop, learn, state), batch=stop)
    return jax.lax.cond(stop == batches, end_epoch, lambda state: state, state)


def _minibatch(training: Training, index: Array) -> tuple[Any, Array]:
    """The rows at `index`, and weights by which their loss estimates that of all rows."""
    present, index = index < training.length, jnp.minimum(index, training.length - 1)
    weight = training.weight[index] * present * training.batches
    return shard_rows((tuple(array[index] for array in training.rows), weight))


def _learn(training: Training, state: State, rows: Any, weight: Array, count: Array) -> State:
    params, optimizer_state, value = update(
        training.objective, state.params, state.optimizer_state, rows, weight, count
    )
    value = value.astype(state.loss.dtype)
    return dataclasses.replace(
        state,
        params=params,
        optimizer_state=optimizer_state,
        loss_sum=state.loss_sum + value,
        first_loss=jnp.where(count == 0, value, state.first_loss),
    )


def _end_epoch(training: Training, state: State, loss: Array) -> State:
    loss = watched = loss.astype(state.loss.dtype)
    history = {"loss": state.history["loss"].at[state.steps].set(loss)}
    if training.validation is not None:
        rows, weight = training.validation
        watched = training.monitor(state.params, rows, weight, training.objective.fixed, None)
        watched = watched.astype(loss.dtype)
        history["validation"] = state.history["validation"].at[state.steps].set(watched)
    gain = (state.lowest - watched).astype(loss.dtype)
    best = state.best
    if training.keep_best:
        best = jax.tree.map(functools.partial(jnp.where, gain > 0), (state.params, loss), best)
    waited = jnp.where(gain > training.atol + training.tol * abs(watched), 0, state.waited + 1)
    state = dataclasses.replace(
        state,
        best=best,
        history=history,
        loss=loss,
        loss_sum=jnp.zeros_like(loss),
        peak=jnp.where(loss > state.peak, loss, state.peak),
        lowest=jnp.minimum(state.lowest, watched),
        waited=waited,
        batch=jnp.int32(0),
        status=first_status(
            (~(jnp.isfinite(loss) & all_finite(state.params)), Status.DIVERGED),
            (waited >= training.patience, Status.CONVERGED),
            (state.steps + 1 >= training.epochs, Status.MAX_STEPS),
        ),
        steps=state.steps + 1,
        residual=jnp.maximum(gain, 0),
    )
    return dataclasses.replace(state, suspect=_rose_far(training, state, state.first_loss))


@compiled
def judge(training: Training, state: State) -> Array:
    """The status of a suspect fit: `DIVERGED`, unless the start was as bad on all rows."""
    if training.batch_size is None:
        return jnp.int32(Status.DIVERGED)
    training, state = jax.lax.stop_gradient((training, state))
    size, objective = training.batch_size, training.objective

    def add_batch(batch: Array, total: Array) -> Array:
        rows, weight = _minibatch(training, batch * size + jnp.arange(size))
        value = objective(training.params, rows, weight, objective.key)
        return total + (value / training.batches).astype(total.dtype)

    first = jax.lax.fori_loop(0, training.batches, add_batch, jnp.zeros_like(state.loss))
    return jnp.where(_rose_far(training, state, first), jnp.int32(Status.DIVERGED), state.status)


def _rose_far(training: Training, state: State, first: Array) -> Array:
    last = state.best[1] if training.keep_best else state.loss
    excess = jnp.maximum(state.peak / EXPLODED, last / _WORSENED)
    return excess > jnp.maximum(abs(first), training.ordinary)
