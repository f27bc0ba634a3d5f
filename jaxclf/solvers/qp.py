"""A working-set solver for the box QP, in three levels.

SMO solves a *block* of variables. Blocks are drawn from an *active set*, whose residuals are
updated from cached kernel rows after each block. All other rows are updated only once the active
set is solved, and only by its net change. Small or wide problems are one active set.
"""

import os
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxclf.core.arrays import Array, matmul
from jaxclf.core.info import Status, first_status
from jaxclf.core.pytree import pytree, static
from jaxclf.kernels.base import Kernel
from jaxclf.kernels.products import weighted_sum
from jaxclf.solvers.box import Box, midpoint
from jaxclf.solvers.primitives import at, chunks_in, largest_first, put, scramble, take, totals
from jaxclf.solvers.row_cache import RowCache
from jaxclf.solvers.smo import solve_block
from jaxclf.solvers.working_set import WorkingSet

P = dict(q=0, inner=0.1, outer=0.05, M=4096, wide=100, S=0, lim=4, B=0)
P.update(eval(f"dict({os.environ.get('P', '')})"))

# A step does about this many multiply-adds at each level, so that a fit can be interrupted.
_STEP_WORK = 4e10
_ENTRY_WORK = 40  # What a kernel value costs beyond its inner product.
_CATCH_UP_ROWS = 128
_AUDITED_ROWS = 32


class Sizes(NamedTuple):
    """Variables in a block and in the active set; rows in the cache, and in one batch of them."""

    block: int
    active: int
    cache: int
    batch: int

    @classmethod
    def of(cls, rows: int, width: int, cache_entries: int) -> "Sizes":
        """The sizes for (rows, width) points, where `rows` is a `bucket` size."""
        wanted = P["S"] or min(max(rows // 4, 512), 4096)
        # Where a kernel value costs far more than a memory read, cache whole rows if they fit.
        whole = rows <= P["M"] or (width >= P["wide"] and 0.75 * wanted * rows <= cache_entries)
        active = rows if whole else P["M"]
        cache = min(wanted if whole else active, active, cache_entries // active)
        block = P["q"] or (256 if active <= 2048 else 512)
        batch = P["B"] or (32 if active <= 4096 else 64)
        return cls(min(block, rows), active, max(cache // batch, 1) * batch, batch)


@pytree
class QP:
    """A `Box` with K = kernel(points, points), started from the feasible `start`, or from zero."""

    kernel: Kernel
    points: Array
    box: Box
    start: Array | None
    tol: Array
    max_steps: Array
    sizes: Sizes = static()

    @property
    def is_one_active_set(self) -> bool:
        return self.sizes.active == len(self.points)


@pytree
class State:
    """The solver's state.

    Attributes:
        applied: the β that `residuals` are true for; it catches up with `beta`.
        chosen: the next active set, or the next block if there is one active set.
        rounding: the estimated rounding error of a residual.
        steps: pairs moved by SMO.
    """

    beta: Array
    applied: Array
    residuals: Array
    chosen: WorkingSet
    cache: RowCache
    rounding: Array
    steps: Array
    status: Array

    @property
    def residual(self) -> Array:
        return self.chosen.gap


def init(qp: QP) -> State:
    zeros, sizes = jnp.zeros_like(qp.box.target), qp.sizes
    first = sizes.block if qp.is_one_active_set else sizes.active
    return State(
        beta=zeros if qp.start is None else qp.start,
        applied=zeros,
        residuals=qp.box.target,
        chosen=WorkingSet.spread_over(len(zeros), first, jnp.full((), 2, zeros.dtype)),
        cache=RowCache.empty(sizes.cache, sizes.active, sizes.batch, zeros.dtype),
        rounding=jnp.asarray(qp.tol / 100, zeros.dtype),
        steps=jnp.int32(0),
        status=first_status(),
    )


def step(qp: QP, state: State) -> State:
    """Work on the active set for a while, bring the other rows up to date, and judge the result."""
    tol = _tolerance(qp, state)
    room = tol - 2 * state.rounding
    goal = 0.9 * jnp.where(room > 0.1 * tol, room, 2 * state.rounding)
    if qp.is_one_active_set:
        after = _solve_active(qp, state if qp.start is None else _catch_up(qp, state), goal)
    else:
        after = _catch_up(
            qp, _solve_part(qp, state, jnp.maximum(goal, P["outer"] * state.residual))
        )
        after = replace(after, chosen=after.chosen.renewed(qp.box, after.beta, after.residuals))
    return _judge(qp, state, after)


def _tolerance(qp: QP, state: State) -> Array:
    """With two groups, the distance between their biases is the unit in which scores matter."""
    if qp.box.group is None:
        return qp.tol
    biases = midpoint(*qp.box.extremes(state.beta, state.residuals))
    return qp.tol * jnp.clip((biases[0] - biases[1]) / 16, 1e-4, 1)


def _solve_part(qp: QP, state: State, goal: Array) -> State:
    """Solve the active set as a problem of its own."""
    rows = state.chosen.rows
    part = replace(qp, points=take(qp.points, rows), box=qp.box[rows])
    inner = replace(
        state,
        beta=take(state.beta, rows),
        residuals=take(state.residuals, rows),
        chosen=WorkingSet.spread_over(len(rows), qp.sizes.block, state.residual),
        cache=state.cache.cleared(),
    )
    inner = _solve_blocks(part, inner, goal, _is_current(state))
    return replace(
        state, beta=put(state.beta, rows, inner.beta), cache=inner.cache, steps=inner.steps
    )


def _solve_active(qp: QP, state: State, goal: Array) -> State:
    current = qp.start is None or _is_current(state)
    state = _solve_blocks(qp, state, goal, current)
    return replace(state, applied=jnp.where(current, state.beta, state.applied))


def _is_current(state: State) -> Array:
    return totals(state.beta != state.applied, state.beta)[0] == 0


def _solve_blocks(qp: QP, state: State, goal: Array, allowed: Array) -> State:
    """Solve block after block until the gap is under `goal`, or a step's work is done."""
    (n, width), size = qp.points.shape, qp.sizes.block

    def solve_one(carry: tuple[State, Array, Array]) -> tuple[State, Array, Array]:
        state, work, _ = carry
        rows = state.chosen.rows
        points, before = take(qp.points, rows), take(state.beta, rows)
        after, steps = solve_block(
            qp.kernel.matrix(points, points),
            qp.box[rows],
            before,
            take(state.residuals, rows),
            jnp.maximum(0.7 * goal, P["inner"] * state.residual),
            jnp.minimum(P["lim"] * size, qp.max_steps - state.steps),
        )
        beta = put(state.beta, rows, after)
        residuals, cache, batches = state.cache.subtract(
            state.residuals, qp.kernel, qp.points, rows, after - before, state.chosen.urgency
        )
        chosen = state.chosen.renewed(qp.box, beta, residuals)
        state = replace(
            state,
            beta=beta,
            residuals=residuals,
            chosen=chosen,
            cache=cache,
            steps=state.steps + steps,
        )
        work += (width + _ENTRY_WORK) * (n * qp.sizes.batch * jnp.float32(batches) + size**2)
        work += size * (10.0 * n + 170 * jnp.float32(steps))
        return state, work, (chosen.gap > goal) & (work < _STEP_WORK)

    return jax.lax.while_loop(lambda carry: carry[2], solve_one, (state, jnp.float32(0), allowed))[
        0
    ]


def _catch_up(qp: QP, state: State) -> State:
    """Subtract the kernel rows of variables that moved from all residuals, a step's worth."""
    n, width = qp.points.shape
    size = min(_CATCH_UP_ROWS, n)
    chunks = max(min(int(_STEP_WORK / n / (width + _ENTRY_WORK)), qp.sizes.active) // size, 1)
    change = state.beta - state.applied
    # In a mixed order the terms cancel as they come, which keeps the partial sums small.
    rows = largest_first((change != 0) + scramble(n), chunks * size)
    count = jnp.minimum(totals(change != 0, change)[0], len(rows))

    def subtract(index: Array, residuals: Array) -> Array:
        chunk = at(rows.reshape(chunks, size), index)
        K = qp.kernel.matrix(qp.points, take(qp.points, chunk))
        return residuals - weighted_sum(K, take(change, chunk))

    residuals = jax.lax.fori_loop(0, chunks_in(count, size), subtract, state.residuals)
    applied = put(state.applied, rows, take(state.beta, rows))
    return replace(state, residuals=residuals, applied=applied)


def _judge(qp: QP, before: State, state: State) -> State:
    """Set the status. The gap counts as met only with room for the rounding on both its ends."""
    rounding, scale = _audit(qp, state)
    gap, beta, tol = state.residual, state.beta, _tolerance(qp, state)
    behind, moved, endless, curvature, length = totals(
        beta != state.applied,
        beta != before.applied,
        jnp.isinf(qp.box.upper - qp.box.lower),
        beta * (qp.box.target - state.residuals),
        abs(beta),
    )
    # With no bounds, 4·curvature / length² is the squared distance between two points of the
    # classes' convex hulls, and a gap under 2 would mean that the classes are already separated.
    touching = curvature <= max(8 * jnp.finfo(beta.dtype).eps, 1e-10) * scale * length**2
    status = first_status(
        (~jnp.isfinite(rounding + curvature), Status.OVERFLOW),
        (behind > 0, Status.RUNNING),
        (gap + 2 * rounding <= tol, Status.CONVERGED),
        ((endless > 0) & (length > 0) & touching & (gap > 1.99), Status.NOT_SEPARABLE),
        ((gap <= 2 * rounding) & (2 * rounding >= 0.9 * tol), Status.IMPRECISE),
        (state.steps >= qp.max_steps, Status.MAX_STEPS),
        ((moved == 0) & (gap == before.residual) & (rounding == before.rounding), Status.STALLED),
    )
    return replace(state, rounding=rounding, status=status)


def _audit(qp: QP, state: State) -> tuple[Array, Array]:
    """The rounding error of a residual, and the size of a kernel value.

    Some rows at the margin are computed afresh. That shows the error which the updates gathered,
    but not that of the kernel values themselves, which the kernel estimates.
    """
    rows = state.chosen.rows[:: len(state.chosen.rows) // _AUDITED_ROWS]
    K = qp.kernel.matrix(take(qp.points, rows), qp.points)
    errors = jnp.finfo(K.dtype).eps / 2 * qp.kernel.rounding(qp.points).astype(K.dtype)
    # Whole parts add up exactly, which keeps the audit's own rounding out of its finding.
    terms = K * state.applied
    whole = jnp.floor(terms + 0.5)
    drift = abs(take(qp.box.target - state.residuals, rows) - whole.sum(1) - (terms - whole).sum(1))
    sizes = jnp.sqrt(matmul(K * K, jnp.stack([state.applied, state.applied * errors], 1) ** 2))
    noise = take(errors, rows) * sizes[:, 0] + sizes[:, 1]
    return 1.25 * jnp.maximum(drift, noise).max(), abs(K).max()
