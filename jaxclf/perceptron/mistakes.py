"""The perceptron's rule, one row at a time, in one compiled loop.

On a mistake w ← w + rate·(y - ŷ)·x. The inner loop only scores rows, until it meets a mistake; the
outer loop corrects it. Two things that would touch all of w at every row are kept lazily:

- The average of w over T rows is w - lag / T, where `lag` sums each update times its time.
- A penalty is a running scale and a running soft threshold: the true w is scale·shrink(w, cut).
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxclf.core.arrays import Array
from jaxclf.core.fuse import fused_loop
from jaxclf.core.info import Status, first_status
from jaxclf.core.primitives import totals
from jaxclf.core.pytree import pytree, static
from jaxclf.core.sparse_rows import SparseRows
from jaxclf.solvers.batches import shuffled
from jaxclf.solvers.sequential import add, load, repeat, sequential, store, when

__all__ = ["BLOCK", "Linear", "Presentation", "State", "init", "step"]

#: Entries of a sparse row that are read at once.
BLOCK = 16
_PARTIAL_SUMS = 8
_WORK_PER_STEP = 2**28
_SMALLEST_SCALE = 1e-3


class Linear(NamedTuple):
    """w is (m, d), or (d, m) for sparse rows; b is (m,). Two classes have m = 1."""

    w: Array
    b: Array


@pytree
class Presentation:
    """Rows, padded to a multiple of 8 with weight zero, and settings.

    Attributes:
        rate: a pytree that is called with the rows seen so far.
        bias: the constant feature, 1 or 0.
        penalty: (l1, l2) or None.
        time: rows seen before this fit.
        keep: "last", "average" or "best".
        recorded: the number of updates after which to record the weights.
    """

    X: Any
    target: Array
    weight: Array
    n_rows: Array
    start: Linear
    rate: Partial
    bias: Array
    penalty: tuple[Array, Array] | None
    time: Array
    key: Array | None
    epochs: Array
    patience: Array
    tol: Array
    keep: str = static()
    recorded: int = static()
    history_size: int = static()


class _Learner(NamedTuple):
    """What a mistake changes. `path` has the weights after each recorded update."""

    now: Linear
    lag: Linear | None
    path: Linear | None
    updates: Array
    mistakes: Array


class _Clock(NamedTuple):
    """What every row changes. Without a penalty there is no `scale` or `cut`."""

    time: Array
    scale: Array | None
    cut: Array | None


class _Place(NamedTuple):
    """The next row's position in the epoch, how much of its weight is used, and the rows seen."""

    position: Array
    used: Array
    time: Array


class _Scan(NamedTuple):
    """A search for the next mistake; the last three fields are of the row before `position`."""

    position: Array
    clock: _Clock
    used: Array
    left: Array
    guess: Array
    wrong: Array


class State(NamedTuple):
    """After `steps` epochs, and the rows up to `place` of the next.

    Attributes:
        result: the model to return.
        lowest, waited: the least mistakes in an epoch, and the epochs since they fell by `tol`.
        fewest: the errors of `result` on all rows, if the best weights are kept.
        history, residual: the weight of the mistakes in each epoch, and in the last.
    """

    learner: _Learner
    place: _Place
    result: Linear
    lowest: Array
    waited: Array
    fewest: Array
    history: Array
    status: Array
    steps: Array
    residual: Array


def init(problem: Presentation) -> State:
    start, count = problem.start, jnp.int32(0)
    zero = jnp.zeros((), start.w.dtype)
    lag = path = None
    if problem.keep == "average" and problem.penalty is None:
        lag = jax.tree.map(jnp.zeros_like, start)
    if problem.recorded:
        path = jax.tree.map(lambda a: jnp.repeat(a[None], problem.recorded + 1, 0), start)
    infinite = zero + jnp.inf
    return State(
        learner=_Learner(start, lag, path, updates=count, mistakes=zero),
        place=_Place(position=jnp.uint32(0), used=zero, time=zero),
        result=start,
        lowest=infinite,
        waited=count,
        fewest=infinite,
        history=jnp.full(problem.history_size, jnp.nan, zero.dtype),
        status=jnp.int32(Status.RUNNING),
        steps=count,
        residual=zero,
    )


def step(problem: Presentation, state: State) -> State:
    """An epoch, or a part of a long one."""
    size, order, end = len(problem.weight), None, jnp.uint32(problem.n_rows)
    if problem.key is not None:
        batch = functools.partial(shuffled, problem.key, state.steps, batches=size // 8, size=8)
        order = jax.vmap(batch)(jnp.arange(size // 8))
        order, end = order.ravel().astype(np.uint32), jnp.uint32(size)
    width = problem.X.longest if isinstance(problem.X, SparseRows) else problem.X.shape[1]
    affordable_rows = _WORK_PER_STEP // (width * len(problem.start.b)) + 1
    stop = jnp.minimum(state.place.position + affordable_rows, end)
    problem = dataclasses.replace(problem, key=None)
    learner, place = _present(problem, order, state.learner, state.place, stop)
    state = state._replace(learner=learner, place=place)
    return jax.lax.cond(place.position == end, _end_epoch, lambda _, state: state, problem, state)


@sequential
def _present(
    problem: Presentation, order: Any, learner: _Learner, place: _Place, stop: Array
) -> tuple[_Learner, _Place]:
    """Present the rows up to `stop`, or until the lazy penalty must be applied.

    A row of weight 3 is presented three times over; of weight ½, once at half the rate.
    """

    def row_at(position: Array) -> Array:
        return position if order is None else order[position]

    def unfinished(position: Array, clock: _Clock) -> Array:
        return (position < stop) & (clock.scale is None or clock.scale > _SMALLEST_SCALE)

    def correct_next_mistake(carry: Any) -> Any:
        position, clock, used, learner = carry

        def next_row(scan: _Scan) -> _Scan:
            row, clock = row_at(scan.position), _tick(problem, scan.clock, scan.left)
            left = problem.weight[row] - scan.used
            guess = _guess(problem.X, row, learner.now, clock)
            wrong = (guess != problem.target[row]) & (left > 0)
            return _Scan(scan.position + 1, clock, jnp.zeros_like(used), left, guess, wrong)

        first = _Scan(
            position,
            clock,
            used,
            left=jnp.zeros_like(used),
            guess=jnp.uint32(0),
            wrong=jnp.bool(False),
        )
        position, clock, _, left, guess, wrong = fused_loop(
            lambda scan: ~scan.wrong & unfinished(scan.position, scan.clock), next_row, first
        )
        row, portion = row_at(position - 1), jnp.minimum(left, 1)
        again = wrong & (left > 1)  # The same row has weight left, so it comes next too.
        learner = _update(problem, row, learner, clock, guess, portion * wrong)
        clock = _tick(problem, clock, jnp.where(wrong, portion, left))
        used = again * (problem.weight[row] - left + 1)
        return position - again, clock, used, learner

    position, used, time = place
    lazy = (None, None) if problem.penalty is None else (jnp.ones_like(time), jnp.zeros_like(time))
    position, clock, used, learner = fused_loop(
        lambda carry: unfinished(*carry[:2]),
        correct_next_mistake,
        (position, _Clock(time, *lazy), used, learner),
    )
    return learner._replace(now=_settled(learner.now, clock)), _Place(position, used, clock.time)


def _update(
    problem: Presentation,
    row: Array,
    learner: _Learner,
    clock: _Clock,
    guess: Array,
    portion: Array,
) -> _Learner:
    now, lag, path, updates, mistakes = learner
    target, size = problem.target[row].astype(np.uint32), portion * _rate(problem, clock)
    if len(now.b) == 1:
        moves = [(np.uint32(0), jnp.where(target == 1, 2 * size, -2 * size))]
    else:
        moves = [(target, size), (guess, -size)]
    for output, amount in moves:
        now = _add_row(problem, row, now, output, amount, clock)
        if lag is not None:
            lag = _add_row(problem, row, lag, output, amount * clock.time, clock)
    if path is not None:
        path = when(
            (portion > 0) & (updates < problem.recorded),
            lambda path: jax.tree.map(
                lambda a, b: store(a, updates + 1, b), path, _settled(now, clock)
            ),
            path,
        )
    return _Learner(now, lag, path, updates + (portion > 0), mistakes + portion)


def _rate(problem: Presentation, clock: _Clock) -> Array:
    return jnp.asarray(problem.rate(problem.time + clock.time), clock.time.dtype)


def _tick(problem: Presentation, clock: _Clock, weight: Array) -> _Clock:
    """Let `weight` rows pass, each with a proximal step w ← shrink(w, rate·l1) / (1 + rate·l2)."""
    if problem.penalty is None:
        return clock._replace(time=clock.time + weight)
    l1, l2 = (strength * weight * _rate(problem, clock) for strength in problem.penalty)
    return _Clock(clock.time + weight, clock.scale / (1 + l2), clock.cut + l1 / clock.scale)


def _true_weights(stored: Array, clock: _Clock) -> Array:
    if clock.cut is None:
        return stored
    return clock.scale * (stored - jnp.clip(stored, -clock.cut, clock.cut))


def _increase(stored: Array, change: Array, clock: _Clock) -> Array:
    """What to store so that the true weights grow by `change`."""
    if clock.cut is None:
        return stored + change
    unscaled = (_true_weights(stored, clock) + change) / clock.scale
    return unscaled + jnp.sign(unscaled) * clock.cut


def _settled(linear: Linear, clock: _Clock) -> Linear:
    """With the lazy penalty applied."""
    return Linear(_true_weights(linear.w, clock), linear.b)


def _guess(X: Any, row: Array, linear: Linear, clock: _Clock) -> Array:
    scores = (_sparse_scores if isinstance(X, SparseRows) else _dense_scores)(X, row, linear, clock)
    return (scores[0] >= 0 if len(scores) == 1 else scores.argmax()).astype(np.uint32)


def _dense_scores(X: Array, row: Array, linear: Linear, clock: _Clock) -> Array:
    # One running sum would wait for each addition to finish.
    terms = _true_weights(linear.w, clock) * X[row]
    part = X.shape[1] // _PARTIAL_SUMS
    *parts, rest = jnp.split(terms, part * np.arange(1, _PARTIAL_SUMS + 1), axis=1)
    halves = tuple(functools.reduce(jnp.add, parts[first::2]) for first in (0, 1))
    return sum((*totals(*halves), *rest.T), linear.b)


def _sparse_scores(X: SparseRows, row: Array, linear: Linear, clock: _Clock) -> Array:
    def add_block(scores: Array, columns: Array, values: Array) -> Array:
        terms = [
            value * _true_weights(load(linear.w, column), clock)
            for column, value in zip(columns, values, strict=True)
        ]
        return scores + sum(sum(terms[first::4]) for first in range(4))

    return _over_blocks(X, row, add_block, linear.b)


def _over_blocks(X: SparseRows, row: Array, function: Any, result: Array) -> Array:
    """Fold `function(result, columns, values)` over a row's entries, padded with zeros."""
    end = X.starts[row + 1]

    def next_block(carry: Any) -> Any:
        start, result = carry
        columns, values = (
            jax.lax.dynamic_slice_in_dim(a, start, BLOCK) for a in (X.columns, X.values)
        )
        values = values * (start + jnp.arange(BLOCK, dtype=np.uint32) < end).astype(np.int32)
        return start + BLOCK, function(result, columns, values)

    if X.longest <= BLOCK:
        return next_block((X.starts[row], result))[1]
    return fused_loop(lambda carry: carry[0] < end, next_block, (X.starts[row], result))[1]


def _add_row(
    problem: Presentation, row: Array, linear: Linear, output: Array, amount: Array, clock: _Clock
) -> Linear:
    X, b = problem.X, add(linear.b, output, amount * problem.bias)
    if not isinstance(X, SparseRows):
        moved = _increase(linear.w[output], amount * X[row], clock)
        return Linear(store(linear.w, output, moved), b)

    def add_block(w: Array, columns: Array, values: Array) -> Array:
        for column, value in zip(columns, values, strict=True):
            moved = _increase(load(w, (column, output)), amount * value, clock)
            w = store(w, (column, output), moved)
        return w

    return Linear(_over_blocks(X, row, add_block, linear.w), b)


@sequential
def _errors(problem: Presentation, linear: Linear) -> Array:
    """The weight of the rows that `linear` gets wrong."""
    zero = jnp.zeros((), linear.w.dtype)

    def count(row: Array, errors: Array) -> Array:
        guess = _guess(problem.X, row, linear, _Clock(zero, None, None))
        return errors + problem.weight[row] * (guess != problem.target[row])

    return repeat(problem.n_rows, count, zero)


def _end_epoch(problem: Presentation, state: State) -> State:
    now, lag, _, _, mistakes = state.learner
    result, fewest, steps = now, state.fewest, state.steps + 1
    if problem.keep == "best":
        errors = _errors(problem, now)
        result = jax.tree.map(functools.partial(jnp.where, errors <= fewest), now, state.result)
        fewest = jnp.minimum(errors, fewest)
    elif lag is not None:
        result = jax.tree.map(lambda now, lag: now - lag / state.place.time, now, lag)
    elif problem.keep == "average":
        result = jax.tree.map(lambda now, mean: mean + (now - mean) / steps, now, state.result)
    waited = jnp.where(mistakes < state.lowest - problem.tol, 0, state.waited + 1)
    status = first_status(
        (~jnp.isfinite((now.w**2).sum() + now.b.sum()), Status.OVERFLOW),
        (mistakes == 0, Status.CONVERGED),
        (waited >= problem.patience, Status.STALLED),
        (steps >= problem.epochs, Status.MAX_STEPS),
    )
    return State(
        learner=state.learner._replace(mistakes=jnp.zeros_like(mistakes)),
        place=state.place._replace(position=jnp.uint32(0)),
        result=result,
        lowest=jnp.minimum(state.lowest, mistakes),
        waited=waited,
        fewest=fewest,
        history=state.history.at[state.steps].set(mistakes),
        status=status,
        steps=steps,
        residual=mistakes,
    )
