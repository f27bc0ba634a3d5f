"""A series of box QPs that share one whole kernel matrix, each started from the one before it."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxclf.core.arrays import Array, map_tiles
from jaxclf.core.info import Status, first_status
from jaxclf.core.pytree import pytree
from jaxclf.kernels.base import Kernel
from jaxclf.solvers.primitives import at, chunks_in, largest_first, overwrite, put, take, totals
from jaxclf.solvers.qp.box import Box
from jaxclf.solvers.qp.pivoting import finish_block
from jaxclf.solvers.qp.smo import solve_block
from jaxclf.solvers.qp.working_set import WorkingSet

__all__ = ["Path", "State", "init", "step"]

_BLOCK = 256
_STEPS_PER_VARIABLE = 4  # Of SMO on a block; if those are not enough, as many of pivoting follow.
_GRAM_TILE, _READ = 128, 8


@pytree
class Path:
    """The first `count` rows of (stages, n) `lower` and `upper` are the bounds of a stage each.

    A stage's bounds are `growth` ≥ 1 times those of the stage before it. Growth 0 starts afresh.
    Everything is float64, so that residuals can be carried from stage to stage.
    """

    kernel: Kernel
    points: Array
    target: Array
    lower: Array
    upper: Array
    growth: Array
    count: Array
    tol: Array


class Outcome(NamedTuple):
    """What each stage ended with. One that is not `solved` overflowed, or ran out of rounds."""

    beta: Array
    residuals: Array
    solved: Array


@pytree
class State:
    """Stage number `steps`, after `rounds` blocks. `cache` is K; ε·`scale` bounds its error."""

    cache: Array
    scale: Array
    beta: Array
    residuals: Array
    chosen: WorkingSet
    rounds: Array
    outcomes: Outcome
    steps: Array
    status: Array

    @property
    def residual(self) -> Array:
        return self.chosen.gap


def init(path: Path) -> State:
    zeros, (stages, n), zero = jnp.zeros_like(path.lower), path.lower.shape, jnp.int32(0)
    K = map_tiles(
        lambda _, tile: path.kernel.matrix(tile, path.points), path.points, min(_GRAM_TILE, n)
    )
    chosen = WorkingSet.spread_over(n, min(_BLOCK, n), jnp.full((), 2, K.dtype))
    outcomes = Outcome(zeros, zeros, jnp.zeros(stages, bool))
    rounding = path.kernel.rounding(path.points)
    largest = (rounding.size**2).max() if path.kernel.bounded else abs(K).max()
    scale = largest * (16 + 2 * rounding.relative.max())
    return State(K, scale, zeros[0], path.target, chosen, zero, outcomes, zero, first_status())


def step(path: Path, state: State) -> State:
    """Solve one block; if that ends the stage, record it and set out on the next."""
    stage, rows = state.steps, state.chosen.rows
    box = Box(path.target, at(path.lower, stage), at(path.upper, stage))
    before = take(state.beta, rows)
    after = _solve_block(state, box[rows], before, path.tol)
    beta = put(state.beta, rows, after)
    residuals = _subtract(state.residuals, state.cache, rows, after - before)
    chosen = state.chosen.renewed(box, beta, residuals)

    length, gain, curvature = totals(
        abs(beta), beta * path.target, beta * (path.target - residuals)
    )
    # This bounds the rounding of every row's residual; a stage that it does not clear is unsolved.
    precise = jnp.finfo(beta.dtype).eps * state.scale * length < path.tol / 64
    reached = chosen.gap <= path.tol * 31 / 32
    solved = reached & precise & jnp.isfinite(curvature)
    ended = reached | jnp.isnan(chosen.gap) | ~precise | (state.rounds > 100 + len(beta) // 4)
    # Both β and growth·β are feasible in the next stage; start from the one that is better there.
    growth = solved * at(path.growth, stage + 1)
    factor = jnp.where(2 * gain > (1 + growth) * curvature, growth, jnp.minimum(growth, 1))
    start, first_residuals = _scaled(path, stage, beta, residuals, factor)
    outcome = Outcome(beta, residuals, solved)
    return replace(
        state,
        beta=jnp.where(ended, start, beta),
        residuals=jnp.where(ended, first_residuals, residuals),
        chosen=replace(chosen, gap=jnp.where(ended, 2, chosen.gap)),
        rounds=jnp.where(ended, 0, state.rounds + 1),
        outcomes=jax.tree.map(
            lambda a, new: overwrite(a, stage, new[None]), state.outcomes, outcome
        ),
        steps=stage + ended,
        status=first_status((stage + ended == path.count, Status.CONVERGED)),
    )


def _solve_block(state: State, box: Box, beta: Array, tol: Array) -> Array:
    rows = state.chosen.rows
    K = state.cache.at[rows[:, None], rows].get(
        mode="promise_in_bounds", wrap_negative_indices=False
    )
    residuals, limit = take(state.residuals, rows), jnp.int32(_STEPS_PER_VARIABLE * len(rows))
    rough, fine = (jnp.maximum(0.7 * tol, share * state.residual) for share in (0.1, 0.01))
    moved, steps = solve_block(K, box, beta, residuals, rough, limit)
    return finish_block(K, box, beta, moved, residuals, fine, limit * (steps == limit))[0]


def _subtract(residuals: Array, K: Array, rows: Array, change: Array) -> Array:
    """`residuals - change @ K[rows]`, reading only the rows that moved."""
    order = largest_first(change != 0, len(rows)).reshape(-1, _READ)

    def read(index: Array, total: Array) -> Array:
        scales, which = take(change, at(order, index)), take(rows, at(order, index))
        return total - sum(scales[k] * at(K, which[k]) for k in range(_READ))

    return jax.lax.fori_loop(0, chunks_in(totals(change != 0, change)[0], _READ), read, residuals)


def _scaled(
    path: Path, stage: Array, beta: Array, residuals: Array, factor: Array
) -> tuple[Array, Array]:
    """factor·β and its residuals. A variable that grows with its bound lands on it exactly."""
    grown = jnp.where(beta == at(path.lower, stage), at(path.lower, stage + 1), factor * beta)
    grown = jnp.where(beta == at(path.upper, stage), at(path.upper, stage + 1), grown)
    start = jnp.where(factor > 1, grown, jnp.where(factor > 0, beta, 0))
    return start, path.target - jnp.where(factor > 0, factor * (path.target - residuals), 0)
