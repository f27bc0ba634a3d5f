"""A working-set solver for the box QP, in three levels.

SMO solves a *block* of variables. Blocks are drawn from an *active set*, whose residuals are
updated from cached kernel rows after each block. All other rows are updated only once the active
set is solved, and only by its net change. Small or wide problems are one active set.

Across devices, each chooses its share of the active set from its own rows, all solve that set, and
each updates its own rows. Only the active set is exchanged.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array
from jaxclf.core.fuse import fused
from jaxclf.core.info import first_status
from jaxclf.core.platform import platform
from jaxclf.core.primitives import PASS, at, put, scramble, take, totals, weighted_rows
from jaxclf.kernels.products import weighted_sum
from jaxclf.solvers.qp.box import Box
from jaxclf.solvers.qp.pivoting import finish_block
from jaxclf.solvers.qp.row_cache import RowCache
from jaxclf.solvers.qp.shards import ONE_DEVICE
from jaxclf.solvers.qp.smo import solve_block
from jaxclf.solvers.qp.state import QP, Sizes, State
from jaxclf.solvers.qp.verdict import judge
from jaxclf.solvers.qp.working_set import choose, gap_of

__all__ = ["QP", "Sizes", "State", "init", "step"]

_ENTRY_WORK = 40  # What a kernel value costs beyond its inner product.
_WORK_PER_ENTRY = 2400.0  # The most work in a step, for each entry of the kernel matrix.
_UPDATE_WORK = 10.0  # What reading a cached kernel value into a residual costs.
_SMO_WORK = 50.0  # What an SMO step costs for each variable of its block.
_CATCH_UP_ROWS = 128
_SWEEPS = 16  # The most SMO steps on a block, for each of its variables.
# The share of the whole problem's gap to which SMO, pivoting and an active set are taken.
_BLOCK_SHARE, _PIVOT_SHARE, _ACTIVE_SHARE = 0.1, 0.01, 0.05


def init(qp: QP) -> State:
    zeros, sizes = jnp.zeros_like(qp.box.target), qp.sizes
    return State(
        beta=zeros if qp.start is None else qp.start,
        applied=zeros,
        current=jnp.bool_(qp.start is None),
        residuals=qp.box.target,
        residual=jnp.full((), 2, zeros.dtype),
        age=jnp.zeros(len(zeros), jnp.int32),
        cache=RowCache.empty(sizes.cache, sizes.active, sizes.batch, zeros.dtype),
        allowance=zeros,
        overlap=jnp.ones((), zeros.dtype),
        travel=jnp.zeros((), zeros.dtype),
        # On a small problem more digits cost next to nothing, and derivatives need them.
        goal=(0.02 if len(zeros) <= 256 else 0.88) * qp.tol * qp.unit,
        steps=jnp.int32(0),
        status=first_status(),
    )


def step(qp: QP, state: State) -> State:
    """Work on the active set for a while, bring the other rows up to date, and judge the result."""
    if not qp.is_one_active_set:
        after = _catch_up(qp, _solve_active_set(qp, state))
        gap = gap_of(qp.box, after.beta, after.residuals, qp.shards)
        return judge(qp, state, replace(after, residual=gap))
    after = state
    if qp.start is not None:
        after = _catch_up(qp, state)
        after = replace(after, current=(after.beta == after.applied).all())
    after = _solve_blocks(qp, after)
    applied = (
        after.beta if qp.start is None else jnp.where(after.current, after.beta, after.applied)
    )
    return judge(qp, state, replace(after, applied=applied))


def _solve_active_set(qp: QP, state: State) -> State:
    """Solve the active set as a problem of its own."""
    size, point = qp.sizes.active // qp.shards.devices, (state.beta, state.residuals)
    rows, age, _, violators = choose(size, qp.box, *point, state.age, qp.shards, state.steps)
    box, beta, residuals = _pick(qp.box, state.beta, state.residuals, rows)
    points, beta, residuals, shared = qp.shards.gather(
        (take(qp.points, rows), beta, residuals, replace(box, epsilon=None))
    )
    part = replace(qp, points=points, box=replace(shared, epsilon=box.epsilon), shards=ONE_DEVICE)
    # With room to spare, the set is likely to hold every row that will matter.
    share = _ACTIVE_SHARE * (qp.shards.sum(violators) > qp.sizes.active // 8)
    inner = replace(
        state,
        beta=beta,
        residuals=residuals,
        age=jnp.zeros(len(beta), jnp.int32),
        cache=state.cache.cleared(),
        goal=jnp.maximum(state.goal, share * gap_of(part.box, beta, residuals)),
    )
    inner = _solve_blocks(part, inner)
    beta = put(state.beta, rows, qp.shards.own(inner.beta))
    return replace(
        state,
        beta=beta,
        age=age,
        cache=inner.cache,
        steps=inner.steps,
        travel=inner.travel,
        overlap=inner.overlap,
    )


def _solve_blocks(qp: QP, state: State) -> State:
    """Solve block after block until the gap is under the goal, or a step's work is done."""
    (n, width), size = qp.points.shape, qp.sizes.block
    # Judging a small problem is cheap, and shows early when its goal is lost in rounding.
    budget = min(platform().step_work, _WORK_PER_ENTRY * n**2)
    # Pivoting fuses itself, behind a branch that a fused kernel cannot hold.
    solve = _solve_block if qp.points.dtype == jnp.float64 else fused(_solve_block)
    whole = qp.kernel.all_pairs(qp.points) if size == n else None

    def solve_one(carry: tuple[State, Array, Array]) -> tuple[State, Array, Array]:
        state, work, _ = carry
        K, rows, age = whole, jnp.arange(n), state.age
        if whole is None:
            rows, age, urgency, _ = choose(size, qp.box, state.beta, state.residuals, age)
            K = state.cache.block(qp.kernel, qp.points, rows)
        limits = state.goal, state.steps, qp.max_steps
        after, change, steps, travel, overlap = solve(
            K, qp.box, state.beta, state.residuals, rows, state.travel, *limits
        )
        beta = put(state.beta, rows, after)
        if whole is None:
            residuals, cache, batches = state.cache.subtract(
                state.residuals, qp.kernel, qp.points, rows, change, urgency
            )
        else:
            residuals, cache, batches = state.residuals - _product(K, change), state.cache, 0
        gap, moving = gap_of(qp.box, beta, residuals), steps > state.steps
        kernel_values = n * qp.sizes.batch * jnp.float32(batches) + size**2
        work += (width + _ENTRY_WORK) * kernel_values + _UPDATE_WORK * n * size
        work += _SMO_WORK * size * jnp.float32(steps - state.steps)
        state = replace(
            state, beta=beta, residuals=residuals, residual=gap, age=age, cache=cache, steps=steps
        )
        state = replace(state, travel=travel, overlap=overlap)
        return state, work, moving & (gap > state.goal) & (work < budget)

    start = state, jnp.float32(0), state.current
    return jax.lax.while_loop(lambda carry: carry[2], solve_one, start)[0]


def _solve_block(
    K: Array,
    box: Box,
    beta: Array,
    residuals: Array,
    rows: Array,
    travel: Array,
    goal: Array,
    steps: Array,
    max_steps: Array,
) -> tuple[Array, ...]:
    """The variables `rows` and their change, and the next steps, travel and overlap."""
    whole, (box, before, residuals) = box, _pick(box, beta, residuals, rows)
    # A block of all variables is taken much further, but not into the rounding of its residuals.
    gap = gap_of(box, before, residuals) * (1 if len(rows) < len(beta) else 1e-3)
    rough, fine = (jnp.maximum(0.7 * goal, share * gap) for share in (_BLOCK_SHARE, _PIVOT_SHARE))
    limit = jnp.minimum(_SWEEPS * len(rows), max_steps - steps)
    after, taken = solve_block(K, box, before, residuals, rough, limit)
    if K.dtype == jnp.float64:
        cost = len(rows) // 4 + 1
        # An exact optimum of some free variables is no use while many others are held still.
        crawls = (taken == limit) & (whole.is_free(beta).sum() <= len(rows))
        pivots = crawls * jnp.minimum(limit, (max_steps - steps - taken) // cost)
        after, pivots = finish_block(K, box, before, after, residuals, fine, pivots)
        taken += cost * pivots
    change, diagonal = after - before, abs(jnp.diagonal(K))
    moved, trace = totals(jnp.where(change == 0, 0, change * diagonal * change), diagonal)
    sample = K[:: len(K) // 8 + 1].ravel()
    plain, squared = (each / len(sample) for each in totals(abs(sample), sample * sample))
    overlap = (plain + jnp.sqrt(squared)) / 2 / (trace / len(K))
    return after, change, steps + taken, travel + moved, overlap


def _product(K: Array, vector: Array) -> Array:
    """Of a symmetric block."""
    if not platform().is_cpu or len(K) % PASS:
        return weighted_sum(K, vector)

    @fused
    def product(K: Array, vector: Array, rows: Array) -> Array:
        return weighted_rows(
            lambda row: at(K, row), rows, take(vector, rows), jnp.zeros_like(vector)
        )

    # In a mixed order the terms cancel as they come, which keeps the partial sums small.
    return product(K, vector, np.argsort(np.arange(len(K)) * 0.618034 % 1).astype(np.int32))


@fused
def _pick(box: Box, beta: Array, residuals: Array, rows: Array) -> tuple[Box, Array, Array]:
    return box[rows], take(beta, rows), take(residuals, rows)


def _catch_up(qp: QP, state: State) -> State:
    """Subtract the kernel rows of variables that moved from all residuals, a step's worth."""
    n, width = qp.points.shape
    size = min(max(_CATCH_UP_ROWS, qp.sizes.batch), n)
    affordable = min(int(platform().step_work / n / (width + _ENTRY_WORK)), qp.sizes.active)
    count = max(affordable // qp.shards.devices // size, 1) * size
    # In a mixed order the terms cancel as they come, which keeps the partial sums small.
    moved, rows = jax.lax.top_k((state.beta != state.applied) * (1 + scramble(n)), count)
    points, change, order = qp.points, state.beta - state.applied, rows
    if qp.shards.axes:
        points, change, moved = qp.shards.gather((take(points, rows), take(change, rows), moved))
        moved, order = jax.lax.top_k(moved, len(moved))

    def subtract(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        index, residuals = carry
        chunk = at(order.reshape(-1, size), index)
        terms = qp.kernel.combination(qp.points, take(points, chunk), take(change, chunk))
        return index + 1, residuals - terms

    _, residuals = jax.lax.while_loop(
        lambda carry: (carry[0] * size < len(moved)) & (at(moved, carry[0] * size) >= 1),
        subtract,
        (jnp.int32(0), state.residuals),
    )
    applied = put(state.applied, rows, take(state.beta, rows))
    return replace(state, residuals=residuals, applied=applied)
