"""When Newton's method stops: a cheap estimate says when to try, and `certificate` decides."""

from typing import Any, NamedTuple

import jax.numpy as jnp

from jaxclf.core.arrays import Array
from jaxclf.core.fuse import fused
from jaxclf.core.info import Status, first_status
from jaxclf.solvers.newton.certificate import Dual, duality_gap, primal, snapped
from jaxclf.solvers.newton.designs import RowSpace
from jaxclf.solvers.newton.objective import NewtonProblem, Objective
from jaxclf.solvers.newton.reductions import class_sums
from jaxclf.solvers.newton.terms import Squares

__all__ = ["Record", "estimate", "longest_wait", "share_of", "verify"]

# Steps without progress that make a stall; moves of a kink's anchor take longer to show.
_PATIENCE, _PATIENCE_WITH_KINK = 2, 5
# Where classes or targets can be fitted perfectly, `tol` times a share of the first objective is 0.
# For targets, that share is the square root of the model's precision.
_SEPARATED = 1e-6


class Record(NamedTuple):
    """The standing of each independent problem: every field is (problems, 1)."""

    outcome: Array
    steps: Array
    #: As shares of `scale`: the estimated distance from the minimum, the estimate at which to ask
    #: for a certificate, and the last certificate.
    residual: Array
    aim: Array
    proven: Array
    #: The answer is `stretch * point`, and `value` is its objective.
    value: Array
    stretch: Array
    #: The part of the duality gap that a kink leaves.
    gap: Array
    #: About the objective, plus `floor` if its minimum may be 0.
    scale: Array
    floor: Array
    #: What the last Newton step expected to gain.
    decrease: Array
    #: The residual, the gradient's length and the objective when each last fell by much.
    best: Array
    flattest: Array
    lowest: Array
    #: The steps since one of those fell; and of them, the last ones that expected no gain.
    stale: Array
    idle: Array

    @classmethod
    def first(cls, problem: NewtonProblem) -> Record:
        objective, loss, origin = problem.objective, problem.objective.loss, 0 * problem.start
        zero = floor = jnp.zeros_like(objective.total(origin))
        if loss.twice_differentiable:
            unpenalised = (objective.ridge == 0) & (not objective.lasso or objective.lasso.C == 0)
            share = _SEPARATED * unpenalised
            if isinstance(loss, Squares):
                share = jnp.sqrt(problem.resolution)
            floor = share * objective.value(origin, jnp.zeros_like(loss.target))
        count, far = zero.astype(jnp.int32), zero + jnp.inf
        return cls(
            outcome=count + Status.RUNNING.value,
            steps=count,
            residual=far,
            aim=zero + problem.aim,
            proven=far,
            value=zero,
            stretch=zero + 1,
            gap=zero,
            scale=zero,
            floor=floor,
            decrease=far,
            best=far,
            flattest=far,
            lowest=far,
            stale=count,
            idle=count,
        )


class _Kink(NamedTuple):
    """The sums that describe a kinked loss."""

    penalty: Array
    #: Σ multiplier · slack, and Σ |multiplier|.
    pairing: Array
    mass: Array
    violation: Array
    #: The length of the gradient; it counts the bias as a feature of length `radius`.
    slope: Array
    radius: Array
    is_hard: Array


def estimate(
    problem: NewtonProblem,
    record: Record,
    point: Array,
    products: Array,
    multiplier: Array,
    gradient: Array,
    bias_curvature: Array,
    unit: Array,
) -> Record:
    """The record at `point`, whose smoothed objective has `gradient`. `unit` is that of σ."""
    objective, loss, total = problem.objective, problem.objective.loss, problem.objective.total
    value, stationarity, kink = objective.value(point, products), record.decrease, None
    gap = jnp.zeros_like(value)
    if lasso := objective.lasso:
        # Weights near the kink are returned as zeros, which moves the scores.
        rounded = point - snapped(objective, point, multiplier)
        slack = abs(lasso.C * lasso.value(point) - multiplier * point)
        gap = total(slack + unit * rounded**2 / 8)
    else:
        # The rest of the duality gap; repairing Σ α y = 0 on the free rows costs second order.
        # In a row space it takes a product, which is skipped while a smooth fit is far off.
        far: Any = False
        if isinstance(objective.design, RowSpace) and not loss.kinked:
            far = record.decrease > 100 * problem.tol * record.scale
        squared = abs(objective.inner(gradient, gradient, objective.matvec((1 - far) * gradient)))
        rest = squared / objective.ridge + total(gradient[:, -1:] ** 2 / bias_curvature)
        stationarity = jnp.where(far | (objective.ridge == 0), record.decrease, rest / 2)
    if loss.kinked:
        radius = jnp.sqrt(unit)
        slope = jnp.sqrt(squared) + radius * total(abs(gradient[:, -1:]))
        gap, kink = _measure_kink(objective, point, products, multiplier, slope, radius)
    patience = jnp.int32(_PATIENCE_WITH_KINK if objective.kink else _PATIENCE)
    steepness = total(abs(gradient))
    return _pause(record, value, gap, stationarity, steepness, kink, patience, problem.max_steps)


def verify(
    problem: NewtonProblem, record: Record, point: Array, dual: Dual, norms: Array
) -> Record:
    """The record once `point` has its certificate. A problem that fails it goes on, if it can."""
    answer = primal(problem, point, norms)
    gap = duality_gap(problem, point, answer, dual, norms)
    return _settle(record, answer.value, answer.stretch, gap, problem.tol)


def longest_wait(like: Array) -> int:
    """Rounding can pass for gains, so this many steps must show in the objective or its gap."""
    return 150 if like.dtype == jnp.float64 else 30


def share_of(gap: Array, value: Array, floor: Array) -> Array:
    """`gap` relative to the least that the minimum can be, or the value relative to `floor`."""
    least = jnp.maximum(value - gap, 0) + jnp.finfo(value.dtype).tiny
    return jnp.fmin(jnp.fmin(abs(gap) / least, jnp.maximum(value, gap) / floor), jnp.inf)


@fused
def _settle(record: Record, value: Array, stretch: Array, gap: Array, tol: Array) -> Record:
    proven, hoped = share_of(gap, value, record.floor), record.outcome == Status.CONVERGED.value
    outcome = jnp.where(
        (record.outcome < Status.OVERFLOW.value) & (proven <= tol),
        jnp.int32(Status.CONVERGED),
        jnp.where(hoped, jnp.int32(Status.RUNNING), record.outcome),
    )
    aim = jnp.minimum(record.aim, record.residual) * jnp.clip(0.8 * tol / proven, 0.01, 0.8)
    return record._replace(
        outcome=outcome,
        aim=jnp.where(outcome == Status.RUNNING.value, aim, record.aim),
        proven=proven,
        value=value,
        stretch=stretch,
    )


def _measure_kink(
    objective: Objective,
    point: Array,
    products: Array,
    multiplier: Array,
    slope: Array,
    radius: Array,
) -> tuple[Array, _Kink]:
    loss, weight, total = objective.loss, objective.weight, objective.total
    scores = products + point[:, -1:]
    violation, pairing = loss.value(scores), multiplier * loss.slack(scores)
    pairing = class_sums(pairing) if loss.coupled else pairing
    # Row by row, since the difference of two large sums would be mostly rounding.
    gap = total(weight * (jnp.where(loss.is_hard, 0, loss.C) * violation - pairing))
    worst = jnp.where(weight > 0, violation, 0).max(1, keepdims=True)
    worst = worst if loss.has_margin else worst + jnp.inf
    sums = (
        abs(objective.penalty(point, products)),
        total(weight * pairing),
        total(weight * abs(multiplier)),
    )
    return gap, _Kink(*sums, worst, slope, radius, loss.is_hard)


@fused
def _pause(
    record: Record,
    value: Array,
    gap: Array,
    stationarity: Array,
    steepness: Array,
    kink: _Kink | None,
    patience: Array,
    max_steps: Array,
) -> Record:
    """The outcome is `CONVERGED` once the estimate reaches its aim, which `verify` must confirm."""
    precision = jnp.finfo(value.dtype)
    scale, inseparable = value, jnp.bool_(False)
    if kink is not None:
        lagrangian = kink.penalty + kink.pairing
        scale = jnp.maximum(lagrangian, kink.penalty)
        stretched = kink.penalty / (1 - jnp.minimum(kink.violation, 0.5)) ** 2
        better = (kink.violation < 0.5) & (kink.is_hard | (stretched < value))
        gap = jnp.where(better, abs(stretched - lagrangian), jnp.where(kink.is_hard, scale, gap))
        # ‖Σ α y x‖ / Σ α bounds any margin, if Σ α y = 0.
        width = jnp.sqrt(2 * kink.penalty) + kink.slope
        inseparable = kink.is_hard & (width < precision.eps**0.7 * kink.radius * kink.mass)
    scale += record.floor + precision.tiny
    residual = (gap + stationarity) / scale
    # A wild cell loses its grip on the gradient long after it has stopped adding to the objective.
    nearer, flatter = residual < record.best / 2, steepness < record.flattest / 2
    lower = value < record.lowest * (1 - precision.eps**0.5)
    idle = jnp.where(nearer | flatter, 0, record.idle)
    stale = jnp.where(nearer | flatter | lower, 0, record.stale)
    # While any problem takes a step, those that barely pass go along, lest a certificate fail them.
    waiting = ((residual > record.aim) & (record.outcome == Status.RUNNING.value)).any()
    outcome = first_status(
        (~jnp.isfinite(value + steepness), Status.OVERFLOW),
        (record.steps >= max_steps, Status.MAX_STEPS),
        ((idle >= patience) | (stale >= longest_wait(value)), Status.STALLED),
        (residual <= record.aim * jnp.where(waiting, 0.5, 1), Status.CONVERGED),
    )
    return record._replace(
        outcome=jnp.where(inseparable, jnp.int32(Status.NOT_SEPARABLE), outcome),
        residual=residual,
        gap=gap,
        scale=scale,
        best=jnp.where(nearer, residual, record.best),
        flattest=jnp.where(flatter, steepness, record.flattest),
        lowest=jnp.where(lower, value, record.lowest),
        stale=stale,
        idle=idle,
    )
