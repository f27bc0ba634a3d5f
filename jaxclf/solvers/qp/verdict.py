"""Each row's rounding allowance, and whether the working-set solver should go on.

`CONVERGED` here says that the carried gap met its goal; `certificate.py` has the last word.
"""

from dataclasses import replace

import jax.numpy as jnp

from jaxclf.core.arrays import Array
from jaxclf.core.fuse import fused
from jaxclf.core.info import Status, first_status
from jaxclf.kernels.rounding import Rounding
from jaxclf.solvers.primitives import maxima, totals
from jaxclf.solvers.qp.box import Box, margin_between, midpoint
from jaxclf.solvers.qp.state import QP, State

# A gap this far under the allowance is rounding alone.
_NOISE_SHARE = 0.01
_HOPELESS = 10  # No certificate will come of a rounding error of this many times tol.
# The steps, for any size and for each row, spent on going further than LIBSVM's rule does.
_PATIENCE, _PATIENCE_PER_ROW = 200_000, 50
# With fewer free variables, a derivative is spoilt by any one that should be at its bound.
_MANY_FREE = 400


def judge(qp: QP, before: State, state: State) -> State:
    """`state` with its allowances, its status and its next goal."""
    tol, futile, shards = qp.tol, jnp.bool_(False), qp.shards
    patience = _PATIENCE + _PATIENCE_PER_ROW * len(qp.points) * shards.devices
    if qp.box.group is not None:
        # The margin is the unit in which the scores will be read. It is known only to the gap.
        floor, ceiling = qp.box.extremes(state.beta, state.residuals)
        margin = margin_between(midpoint(shards.max(floor), -shards.max(-ceiling)))
        unit = jnp.maximum(margin, state.residual)
        futile = (unit < tol) & (state.steps > patience)
        tol *= jnp.minimum(unit / 8, 1)
    rounding = qp.kernel.rounding(qp.points)
    vectors = state.beta, state.applied, before.applied, state.residuals, qp.cancelled
    tallies = shards.sum(_tally(qp.box, rounding, *vectors))
    allowance, worst = _allowances(
        qp.box.target, rounding, state.beta, state.residuals, tallies, state.travel, state.steps
    )
    progress = state.residual, before.residual, before.judged, state.steps, qp.max_steps
    extra = qp.unit
    if qp.differentiated is not None:
        extra *= jnp.where(qp.differentiated, jnp.clip(tallies[3] / _MANY_FREE, 0.1, 1) ** 2, 1)
    aim = jnp.where(state.steps > patience, tol, tol * extra).astype(allowance.dtype)
    worst = shards.max(worst)
    if qp.provisional:
        futile |= worst * jnp.fmin(state.overlap, 1) > _HOPELESS * tol
    current, goal, status = _verdict(tol, aim, worst, state.overlap, tallies, *progress, futile)
    if not qp.kernel.bounded:
        allowance = jnp.full_like(allowance, jnp.inf)
    return replace(
        state,
        current=current,
        allowance=allowance,
        goal=goal,
        status=status,
        judged=jnp.bool_(True),
    )


@fused
def _tally(
    box: Box,
    rounding: Rounding,
    beta: Array,
    applied: Array,
    last: Array,
    residuals: Array,
    cancelled: Array | None,
) -> tuple[Array, ...]:
    endless, curvature = jnp.isinf(box.upper - box.lower), beta * (box.target - residuals)
    reach = jnp.where(beta == 0, 0, abs(beta) * rounding.size)
    plain, weighted = rounding.moments(beta)
    if cancelled is not None:
        plain += rounding.moments(cancelled)[0]
    counts = beta != applied, beta != last, endless, box.is_free(beta)
    return totals(*counts, curvature, reach, plain, weighted)


@fused
def _allowances(
    target: Array,
    rounding: Rounding,
    beta: Array,
    residuals: Array,
    tallies: tuple[Array, ...],
    travel: Array,
    steps: Array,
) -> tuple[Array, Array]:
    """A bound on the error of each row's residual, and the largest among the support vectors."""
    plain, weighted = tallies[-2:]
    variance = rounding.largest_variance(plain + travel, weighted)
    # Each update rounds the residual itself, and there is at most one for every four steps.
    drift = (abs(target) + abs(residuals)) * (2 + jnp.sqrt(steps.astype(beta.dtype)) / 4)
    allowance = jnp.finfo(beta.dtype).eps * (rounding.error(variance, target - residuals) + drift)
    return allowance, maxima(jnp.where(beta == 0, 0, abs(allowance)), beta)[0]


@fused
def _verdict(
    tol: Array,
    aim: Array,
    allowance: Array,
    overlap: Array,
    tallies: tuple[Array, ...],
    gap: Array,
    last_gap: Array,
    judged: Array,
    steps: Array,
    max_steps: Array,
    futile: Array,
) -> tuple[Array, ...]:
    behind, moved, endless, _, curvature, reach = tallies[:6]
    # With no bounds, 4·curvature / ‖β‖₁² is the squared distance between two points of the
    # classes' convex hulls, and a gap under 2 would mean that the classes are already separated.
    touching = curvature / reach / reach <= max(64 * jnp.finfo(gap.dtype).eps, 1e-12)
    touching |= (reach == 0) & (steps > 0)
    # Leave room for the allowance at both ends of the gap. If that is much, leave room only for the
    # error that the rows at the margin will have once they are computed afresh.
    afresh = jnp.clip(0.95 - 3 * jnp.fmin(overlap, 1) * allowance / tol, 0.05, 0.45)
    share = jnp.maximum(0.92 - 2 * allowance / tol, afresh)
    goal = jnp.fmax(jnp.minimum(share * tol, aim), _NOISE_SHARE * allowance)
    stalled = (moved == 0) & (gap == last_gap) & judged
    status = first_status(
        (~jnp.isfinite(allowance + curvature + gap), Status.OVERFLOW),
        (behind > 0, Status.RUNNING),
        ((endless > 0) & touching & (gap > 1.99), Status.NOT_SEPARABLE),
        (gap <= goal, Status.CONVERGED),
        (steps >= max_steps, Status.MAX_STEPS),
        (stalled & (gap <= 100 * allowance), Status.IMPRECISE),
        (stalled | futile, Status.STALLED),
    )
    return behind == 0, 0.95 * goal, status
