"""Each row's rounding allowance, and whether the working-set solver should go on.

`CONVERGED` here says that the carried gap met its goal; `certificate.py` has the last word.
"""

from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp

from jaxclf.core.arrays import Array
from jaxclf.core.fuse import fused
from jaxclf.core.info import Status, first_status
from jaxclf.core.primitives import maxima, totals
from jaxclf.kernels.rounding import Rounding
from jaxclf.solvers.qp.box import margin_between, midpoint
from jaxclf.solvers.qp.state import QP, State

# A gap this far under the allowance is rounding alone.
_NOISE_SHARE = 0.01
_HOPELESS = 10  # No certificate will come of a rounding error of this many times tol.
# The steps, for any size and for each row, spent on going further than LIBSVM's rule does.
_PATIENCE, _PATIENCE_PER_ROW = 200_000, 50
# With fewer free variables, a derivative is spoilt by any one that should be at its bound.
_MANY_FREE = 400


class _Tally(NamedTuple):
    """Counts of variables; βᵀKβ; Σ|βᵢ|·sizeᵢ; and the sums of `Rounding.moments`."""

    behind: Array
    moved: Array
    endless: Array
    free: Array
    curvature: Array
    reach: Array
    plain: Array
    weighted: Array


def judge(qp: QP, before: State, state: State) -> State:
    """`state` with its allowances, its status and its next goal."""
    rounding = qp.kernel.rounding(qp.points)._replace(hidden=None)
    # One kernel compiles faster than many, but cannot hold an exchange between devices.
    allowance, current, goal, status = (_judge if qp.shards.axes else fused(_judge))(
        replace(qp, kernel=None, points=None, start=None),  # type: ignore[arg-type]
        rounding,
        (before.applied, before.residual),
        replace(state, cache=None, age=None, allowance=None),  # type: ignore[arg-type]
    )
    if not qp.kernel.bounded:
        allowance = jnp.full_like(allowance, jnp.inf)
    return replace(state, current=current, allowance=allowance, goal=goal, status=status)


def _judge(
    qp: QP, rounding: Rounding, before: tuple[Array, ...], state: State
) -> tuple[Array, ...]:
    tol, futile, shards, gap = qp.tol, jnp.bool_(False), qp.shards, state.residual
    overdue = state.steps > _PATIENCE + _PATIENCE_PER_ROW * len(state.beta) * shards.devices
    if qp.box.by_margin:
        # The margin is the unit in which the scores will be read. It is known only to the gap.
        floor, ceiling = qp.box.extremes(state.beta, state.residuals)
        unit = jnp.maximum(margin_between(midpoint(shards.max(floor), -shards.max(-ceiling))), gap)
        futile = (unit < tol) & overdue
        tol *= jnp.minimum(unit / 8, 1)
    tally = shards.sum(_tally(qp, rounding, state, before[0]))
    allowance = _allowances(qp.box.target, rounding, state, tally)
    worst = shards.max(maxima(jnp.where(state.beta == 0, 0, abs(allowance)))[0])
    likely = worst * jnp.fmin(state.overlap, 1)
    if gap.dtype == jnp.float32:  # Unless float64 comes next, it gets a fair try first.
        futile |= (likely > _HOPELESS * tol) & (qp.provisional | overdue)

    extra = qp.unit
    if qp.differentiated is not None:
        extra *= jnp.where(qp.differentiated, jnp.clip(tally.free / _MANY_FREE, 0.1, 1) ** 2, 1)
    # Leave room for the allowance at both ends of the gap. If that is much, leave room only for the
    # error that the rows at the margin will have once they are computed afresh.
    share = jnp.maximum(0.92 - 2 * worst / tol, jnp.clip(0.95 - 3 * likely / tol, 0.05, 0.55))
    share = jnp.where(overdue, share, jnp.minimum(share, extra)).astype(gap.dtype)
    goal = jnp.fmax(share * tol, _NOISE_SHARE * worst)

    # With no bounds, 4·curvature / ‖β‖₁² is the squared distance between two points of the
    # classes' convex hulls, and a gap under 2 would mean that the classes are already separated.
    distance = tally.curvature / tally.reach / tally.reach
    touching = distance <= max(64 * jnp.finfo(gap.dtype).eps, 1e-12)
    touching |= (tally.reach == 0) & (state.steps > 0)
    stalled = (tally.moved == 0) & (gap == before[1])
    status = first_status(
        (~jnp.isfinite(worst + tally.curvature + gap), Status.OVERFLOW),
        (tally.behind > 0, Status.RUNNING),
        ((tally.endless > 0) & touching & (gap > 1.99), Status.NOT_SEPARABLE),
        (gap <= goal, Status.CONVERGED),
        (state.steps >= qp.max_steps, Status.MAX_STEPS),
        (stalled & (gap <= 100 * worst), Status.IMPRECISE),
        (stalled | futile, Status.STALLED),
    )
    return allowance, tally.behind == 0, 0.95 * goal, status


def _tally(qp: QP, rounding: Rounding, state: State, last: Array) -> _Tally:
    box, beta, applied = qp.box, state.beta, state.applied
    plain, weighted = rounding.moments(beta)
    if qp.cancelled is not None:
        plain += rounding.moments(qp.cancelled)[0]
    counts = beta != applied, beta != last, jnp.isinf(box.upper - box.lower), box.is_free(beta)
    reach = jnp.where(beta == 0, 0, abs(beta) * rounding.size)
    return _Tally(*totals(*counts, beta * (box.target - state.residuals), reach, plain, weighted))


def _allowances(target: Array, rounding: Rounding, state: State, tally: _Tally) -> Array:
    """A bound on the error of each row's residual."""
    variance = rounding.largest_variance(tally.plain + state.travel, tally.weighted)
    # Each update rounds the residual itself, and there is at most one for every four steps.
    updates = state.steps.astype(target.dtype) / 4
    drift = (abs(target) + abs(state.residuals)) * (2 + jnp.sqrt(updates) / 2)
    error = rounding.error(variance, target - state.residuals) + drift
    return jnp.finfo(target.dtype).eps * error
