"""A semismooth Newton method for an `Objective`, inside an augmented Lagrangian if it has a kink.

A kinked term max_g g·z is replaced by max_g g·z - ‖g - anchor‖² / 2σ, which is smooth and bends
only near the kink, so that few rows enter the Hessian. Whenever Newton's method has nearly
minimised that, the anchor moves to the maximiser and σ grows. See Li, Sun and Toh (2018), "A
highly efficient semismooth Newton augmented Lagrangian method for solving Lasso problems".
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxclf.core.arrays import Array
from jaxclf.core.info import Status, first_status
from jaxclf.core.pytree import pytree
from jaxclf.solvers.designs import RowSpace
from jaxclf.solvers.hessian import Direction, newton_system
from jaxclf.solvers.line_search import find_root
from jaxclf.solvers.objective import Objective, Problem
from jaxclf.solvers.terms import Squares, Term

__all__ = ["State", "init", "step"]

# σ grows by a factor whenever a move of the anchor leaves more than a share of the gap.
_GROWTH, _SLOW_SHARE = 3.0, 0.2
# Steps without progress that make a stall.
_PATIENCE = 5


@pytree
class State:
    """Fields from `floor` to `outcomes` have a row for each independent problem."""

    point: Array
    image: Array
    #: The kinked term's multipliers at the last move and at `point`; None without a kink.
    anchor: Array
    multiplier: Array
    #: The unit of σ: the mean squared row length for a kinked loss, or a curvature per column.
    unit: Array
    #: Added to the objective where it is the measure of an error, if its minimum may be 0.
    floor: Array
    sigma: Array
    #: The gap when the anchor last moved.
    last_gap: Array
    #: What the last Newton step expected to gain.
    decrease: Array
    best: Array
    idle: Array
    #: The answer is `stretch * point`, and `values` is its objective.
    stretch: Array
    values: Array
    residuals: Array
    counts: Array
    outcomes: Array
    #: Whether `image` is to be recomputed, rid of the rounding that its updates gathered.
    refresh: Array
    status: Array
    steps: Array
    residual: Array


class _Slopes(NamedTuple):
    """First and second derivatives of one term."""

    gradient: Array
    curvature: Array


def init(problem: Problem) -> State:
    objective, point = problem.objective, problem.start
    loss, kink = objective.loss, objective.kink
    image = jnp.zeros((len(point), objective.weight.shape[1]), point.dtype)
    zero = jnp.zeros_like(objective.total(point))
    count, warm = zero.astype(jnp.int32), point[:, :-1].any()
    unit, sigma, floor = jnp.ones((), point.dtype), zero + 1, zero
    # A cold start needs a wide bend around the kink; a warm one would be pulled away by it.
    if loss.kinked:
        unit = objective.mean_norm()
        sigma *= jnp.minimum(loss.C, 10 / (unit * objective.weight.max())) * jnp.where(warm, 30, 1)
    elif kink:
        unit, sigma = objective.column_curvature(), sigma * jnp.where(warm, 1, 0.01)
    if loss.twice_differentiable:
        unpenalised = (objective.ridge == 0) & (kink is None or kink.C == 0)
        floor = 0.01 * (unpenalised | isinstance(loss, Squares)) * objective.value(0 * point, image)
    anchor = kink and jnp.zeros_like(image if loss.kinked else point)
    running, far = jnp.int32(Status.RUNNING), zero + jnp.inf
    return State(
        point, image, anchor, anchor, unit, floor, sigma, zero, far, far, count, zero, zero, far,
        count, count + running, warm, running, jnp.int32(0), far.max(),
    )  # fmt: skip


def step(problem: Problem, state: State) -> State:
    """Judge the point; unless that ends the fit, take a Newton step."""
    objective, point = problem.objective, state.point
    image = jax.lax.cond(state.refresh, objective.image, lambda _: state.image, point)
    loss, lasso = _slopes(objective, state, point, image + point[:, -1:])
    gradient = objective.pull(objective.weight * loss.gradient) + lasso.gradient
    gradient += objective.ridge_gradient(point)
    curvature = objective.weight * loss.curvature
    multiplier = objective.kink and (loss if objective.loss.kinked else lasso).gradient

    values, gap, scale, stretch = _assess(objective, point, image, multiplier)
    scale += state.floor + jnp.finfo(point.dtype).tiny
    state = replace(state, image=image, multiplier=multiplier, values=values, stretch=stretch)
    state = _judge(problem, state, gradient, curvature, gap, scale)
    running = state.outcomes == Status.RUNNING.value

    def advance() -> State:
        direction = _direction(objective, state, running, gradient, curvature, lasso.curvature)
        length, reached = _search_line(objective, state, direction)
        gained = length * direction.decrease > jnp.finfo(point.dtype).eps * scale
        expected = jnp.where(direction.settled, direction.decrease, jnp.inf)
        moved = replace(
            state,
            point=point + length * direction.step,
            image=image + length * direction.image,
            decrease=jnp.where(running, expected, state.decrease),
            idle=jnp.where(gained, 0, state.idle + running),
            counts=state.counts + running,
        )
        if objective.kink is None:
            return moved
        error = jnp.where(running, direction.decrease, jnp.inf)
        return _move_anchor(problem, moved, reached, error, gap, scale)

    return jax.lax.cond(running.any(), advance, lambda: state)


def _judge(
    problem: Problem, state: State, gradient: Array, curvature: Array, gap: Array, scale: Array
) -> State:
    """Set each problem's residual and outcome."""
    objective, eps = problem.objective, jnp.finfo(scale.dtype).eps
    stationarity, inseparable = state.decrease, jnp.bool_(False)
    if not (objective.loss.twice_differentiable or objective.lasso):
        # The rest of the duality gap; repairing Σ α y = 0 on the free rows costs second order.
        # In a row space that takes a product, which is skipped while a smooth fit is far off.
        far = isinstance(objective.design, RowSpace) and not objective.loss.kinked
        far &= ~state.refresh & (state.decrease > 100 * problem.tol * scale)
        squared = abs(objective.inner(gradient, gradient, objective.image(~far * gradient)))
        bend = jnp.maximum(curvature.sum(1, keepdims=True), _idle_bias(objective, state))
        rest = squared / objective.ridge + objective.total(gradient[:, -1:] ** 2 / bend)
        stationarity = jnp.where(far, state.decrease, rest / 2)
    if objective.loss.kinked:  # ‖Σ α y x‖ / Σ α bounds any margin, if Σ α y = 0.
        radius, mass = (
            jnp.sqrt(state.unit),
            objective.total(objective.weight * abs(state.multiplier)),
        )
        width = jnp.sqrt(2 * abs(objective.penalty(state.point, state.image))) + jnp.sqrt(squared)
        width += radius * objective.total(abs(gradient[:, -1:]))
        inseparable = objective.loss.is_hard & (width < eps**0.7 * radius * mass)
    residuals = (gap + stationarity) / scale
    idle = jnp.where(residuals < state.best / 2, 0, state.idle)
    stalled, spent = idle >= _PATIENCE, state.counts >= problem.max_steps
    outcomes = first_status(
        (~jnp.isfinite(state.values + objective.total(gradient)), Status.OVERFLOW),
        (residuals <= jnp.where(stalled | spent, problem.tol, problem.aim), Status.CONVERGED),
        (inseparable, Status.NOT_SEPARABLE),
        (stalled, Status.STALLED),
        (spent, Status.MAX_STEPS),
    )
    ended = (outcomes != Status.RUNNING.value).all()
    confirmed = state.refresh | objective.loss.twice_differentiable
    return replace(
        state,
        best=jnp.minimum(state.best, residuals),
        idle=idle,
        residuals=residuals,
        outcomes=outcomes,
        refresh=ended,
        status=jnp.where(ended & confirmed, outcomes.max(), jnp.int32(Status.RUNNING)),
        steps=state.steps + 1,
        residual=residuals.max(),
    )


def _direction(
    objective: Objective,
    state: State,
    running: Array,
    gradient: Array,
    curvature: Array,
    lasso_curvature: Array,
) -> Direction:
    """The Newton direction of each running problem, and zero for the others."""
    if len(curvature) == len(running) or objective.lasso:
        curvature = curvature * running
    stiffness = objective.ridge + lasso_curvature
    if lasso := objective.lasso:
        # Without a ridge, more weights than rows may be off their kink: damp them meanwhile.
        distance = jnp.maximum(abs(state.point), lasso.C / (state.sigma * state.unit))
        damping = jnp.minimum(state.residuals, 0.1) * lasso.C
        stiffness += jnp.where(distance > 0, damping / distance, 0)
    solve = newton_system(objective, curvature, stiffness, _idle_bias(objective, state))
    # At a kink, σ magnifies any error of the direction into wrong multipliers.
    accuracy = jnp.clip(state.residuals**0.25, 1e-3, 0.05 if objective.loss.kinked else 0.25)
    return solve(jnp.where(running, -gradient, 0), accuracy)


def _move_anchor(
    problem: Problem, state: State, reached: Array, error: Array, gap: Array, scale: Array
) -> State:
    """Where the smoothed problem's `error` is small, anchor it at the multipliers `reached`."""
    objective = problem.objective
    # Rockafellar's rule measures the error against the move; without it the method can cycle.
    mass = objective.weight if objective.loss.kinked else 1 / state.unit
    move = objective.total(mass * (reached - state.anchor) ** 2) / (2 * state.sigma)
    solved = (error <= jnp.minimum(gap / 10, move)) & (gap > problem.aim * scale / 2)
    grow = solved & (gap > _SLOW_SHARE * state.last_gap)
    grow &= state.sigma < _largest_sigma(problem, state, reached, scale)
    return replace(
        state,
        anchor=jnp.where(solved, reached, state.anchor),
        sigma=jnp.where(grow, _GROWTH * state.sigma, state.sigma),
        last_gap=jnp.where(solved, gap, state.last_gap),
        decrease=state.decrease + solved * gap,
        idle=jnp.where(grow, 0, state.idle),
    )


def _slopes(
    objective: Objective, state: State, point: Array, scores: Array
) -> tuple[_Slopes, _Slopes]:
    """The derivatives of the loss in the scores, and of the L1 penalty in the point."""

    def smoothed(term: Term, argument: Array, sigma: Array) -> _Slopes:
        multiplier, free = term.project(state.anchor + sigma * term.slack(argument))
        return _Slopes(multiplier, sigma * free)

    if objective.loss.kinked:
        return smoothed(objective.loss, scores, state.sigma), _Slopes(0, 0)
    loss = _Slopes(*objective.loss.derivatives(scores))
    if objective.lasso:
        return loss, smoothed(objective.lasso, point, state.sigma * state.unit)
    return loss, _Slopes(0, 0)


def _largest_sigma(problem: Problem, state: State, multiplier: Array, scale: Array) -> Array:
    """σ magnifies the rounding of the scores; that must blur neither the kink nor the gap."""
    objective, eps = problem.objective, jnp.finfo(scale.dtype).eps
    if not objective.loss.kinked:
        return eps**-0.5
    largest = abs(multiplier).max(None if objective.loss.coupled else 1, keepdims=True)
    quiet = jnp.sqrt(problem.tol * scale / state.unit) / (100 * eps * objective.weight.max())
    return jnp.clip(quiet, 3 * largest, largest / eps**0.5)


def _idle_bias(objective: Objective, state: State) -> Array:
    """The curvature of one row."""
    return objective.weight.max() * (state.sigma if objective.loss.kinked else objective.loss.C)


def _assess(
    objective: Objective, point: Array, image: Array, multiplier: Any
) -> tuple[Array, Any, Array, Array]:
    """The objective, the duality gap that the kink leaves, a scale for that gap, and `stretch`."""
    loss, total = objective.loss, objective.total
    value = objective.value(point, image)
    one = jnp.ones_like(value)
    if lasso := objective.lasso:
        return value, total(lasso.C * lasso.value(point) - multiplier * point), value, one
    if not loss.kinked:
        return value, 0, value, one
    scores, penalty = image + point[:, -1:], objective.penalty(point, image)
    pairing = objective.weight * multiplier * loss.slack(scores)
    lagrangian = penalty + total(pairing)
    # Row by row, since the difference of two large sums would be mostly rounding.
    losses = jnp.where(loss.is_hard, 0, loss.C) * objective.weight * loss.value(scores)
    gap = total(losses - (pairing.sum(0) if loss.coupled else pairing))
    # A large C magnifies the least violation of a margin; stretching the point ends them all.
    violation = jnp.where(objective.weight > 0, loss.value(scores), 0).max(1, keepdims=True)
    stretch = 1 / (1 - jnp.minimum(violation, 0.5))
    stretched = jnp.where(violation < 0.5, stretch**2 * penalty, jnp.inf)
    scale, hard = jnp.maximum(lagrangian, penalty), loss.is_hard
    better = (stretched < value) | (hard & (violation < 0.5))
    value = jnp.where(better, stretched, value)
    gap = jnp.where(better, abs(value - lagrangian), jnp.where(hard, scale, gap))
    return value, gap, scale, jnp.where(better, stretch, one)


def _search_line(objective: Objective, state: State, direction: Direction) -> tuple[Array, Any]:
    """A step length near the minimum along `direction`, and the multipliers there."""
    point, step = state.point, direction.step
    scores, change = state.image + point[:, -1:], direction.image + step[:, -1:]
    along = objective.ridge * objective.inner(point, step, direction.image)
    bend = objective.ridge * objective.inner(step, step, direction.image)

    def slope(length: Array) -> tuple[Array, Any]:
        loss, lasso = _slopes(objective, state, point + length * step, scores + length * change)
        total = along + length * bend + objective.total(objective.weight * loss.gradient * change)
        if objective.lasso:
            return total + objective.total(lasso.gradient * step), lasso.gradient
        return total, objective.kink and loss.gradient

    return find_root(slope, -2 * direction.decrease, state.anchor)
