"""A semismooth Newton method for an `Objective`, inside an augmented Lagrangian if it has a kink.

A kinked term max_g g·z is replaced by max_g g·z - ‖g - anchor‖² / 2σ, which is smooth and bends
only near the kink, so that few rows enter the Hessian. Whenever Newton's method has nearly
minimised that, the anchor moves to the maximiser and σ grows. See Li, Sun and Toh (2018), "A
highly efficient semismooth Newton augmented Lagrangian method for solving Lasso problems".
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxclf.core.arrays import Array
from jaxclf.core.info import Status, first_status
from jaxclf.core.pytree import pytree
from jaxclf.solvers.hessian import newton_system
from jaxclf.solvers.objective import Objective, Problem
from jaxclf.solvers.terms import Squares, Term

__all__ = ["State", "init", "step"]

_GROWTH = 3.0
_PATIENCE = 5


@pytree
class State:
    """Fields from `sigma` to `outcomes` have a row for each independent problem."""

    point: Array
    image: Array
    anchor: Array | None
    #: The kinked term's multipliers at `point`, or the vanishing penalty's.
    multiplier: Array | None
    #: The unit of σ: the mean squared row length for a kinked loss, or a curvature per column.
    unit: Array
    floor: Array
    sigma: Array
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
    if loss.kinked:
        unit = objective.mean_norm()
        sigma *= jnp.minimum(1 * loss.C, 100 / unit) * jnp.where(warm, 30, 1)
    elif kink:
        unit, sigma = objective.column_curvature(), zero + jnp.where(warm, 1, 0.01)
    if loss.twice_differentiable:  # Without a penalty the minimum may be 0.
        unpenalised = (objective.ridge == 0) & (kink is None or kink.C == 0)
        floor = 0.01 * (unpenalised | isinstance(loss, Squares)) * objective.value(0 * point, image)
    anchor = kink and jnp.zeros_like(image if loss.kinked else point)
    running, far = jnp.int32(Status.RUNNING), zero + jnp.inf
    return State(
        point, image, anchor, anchor, unit, floor, sigma, far, far, count, zero, zero, far,
        count, count + running, warm, running, jnp.int32(0), far.max(),
    )  # fmt: skip


def step(problem: Problem, state: State) -> State:
    """Judge the point; unless that ends the fit, take a Newton step."""
    objective, point = problem.objective, state.point
    image = jax.lax.cond(state.refresh, objective.image, lambda _: state.image, point)
    scores, eps = image + point[:, -1:], jnp.finfo(point.dtype).eps
    loss, lasso = _slopes(objective, state, point, scores)
    gradient = objective.pull(objective.weight * loss.gradient) + lasso.gradient
    gradient += objective.ridge_gradient(point)
    multiplier = objective.kink and (loss if objective.loss.kinked else lasso).gradient

    penalty = objective.penalty(point, image)
    values, gap, scale, stretch = _assess(objective, point, image, multiplier)
    scale += state.floor + jnp.finfo(point.dtype).tiny
    squared = objective.inner(gradient, gradient, objective.image(gradient))
    if objective.loss.twice_differentiable or objective.lasso:
        stationarity = state.decrease
    else:
        bias_curvature = (objective.weight * loss.curvature).sum(1, keepdims=True)
        in_bias = gradient[:, -1:] ** 2 / jnp.maximum(bias_curvature, _idle_bias(objective, state))
        stationarity = (abs(squared) / objective.ridge + objective.total(in_bias)) / 2
    residuals = (gap + stationarity) / scale

    inseparable: Any = False
    if objective.loss.kinked:  # ‖Σ α y x‖ / Σ α bounds any margin, if Σ α y = 0.
        imbalance = jnp.sqrt(state.unit) * objective.total(abs(gradient[:, -1:]))
        width = jnp.sqrt(2 * abs(penalty)) + jnp.sqrt(abs(squared)) + imbalance
        mass = objective.total(objective.weight * abs(multiplier))
        inseparable = (objective.loss.C == jnp.inf) & (width < eps**0.7 * state.unit**0.5 * mass)
    idle = jnp.where(residuals < state.best / 2, 0, state.idle)
    stalled, spent = idle >= _PATIENCE, state.counts >= problem.max_steps
    outcomes = first_status(
        (~jnp.isfinite(values + objective.total(gradient)), Status.OVERFLOW),
        (residuals <= jnp.where(stalled | spent, problem.tol, problem.aim), Status.CONVERGED),
        (inseparable, Status.NOT_SEPARABLE),
        (stalled, Status.STALLED),
        (spent, Status.MAX_STEPS),
    )
    running = outcomes == Status.RUNNING.value
    confirmed = state.refresh | objective.loss.twice_differentiable
    state = dataclasses.replace(
        state,
        image=image,
        multiplier=multiplier,
        best=jnp.minimum(state.best, residuals),
        idle=idle,
        values=values,
        stretch=stretch,
        residuals=residuals,
        outcomes=outcomes,
        refresh=~running.any(),
        status=jnp.where(running.any() | ~confirmed, jnp.int32(Status.RUNNING), outcomes.max()),
        steps=state.steps + 1,
        residual=residuals.max(),
    )

    def advance() -> State:
        curvature = objective.weight * loss.curvature
        if len(curvature) == len(running):
            curvature *= running
        stiffness = objective.ridge + lasso.curvature
        if objective.lasso:
            # Without a ridge, more weights than rows may be off their kink: damp them meanwhile.
            distance = jnp.maximum(abs(point), objective.lasso.C / (state.sigma * state.unit))
            damping = 1 * jnp.minimum(residuals, 0.1) * objective.lasso.C
            stiffness += jnp.where(distance > 0, damping / distance, 0)
            curvature = jnp.broadcast_to(curvature, scores.shape)
        solve = newton_system(objective, curvature, stiffness, _idle_bias(objective, state))
        accuracy = jnp.clip(residuals**0.25, 1e-3, 0.5)
        direction = solve(jnp.where(running, -gradient, 0), accuracy)
        length, reached = _search_line(objective, state, direction)
        moved = dataclasses.replace(
            state,
            point=point + length * direction.step,
            image=image + length * direction.image,
            decrease=jnp.where(
                running, jnp.where(direction.settled, direction.decrease, jnp.inf), state.decrease
            ),
            idle=jnp.where(length * direction.decrease > eps * scale, 0, idle + running),
            counts=state.counts + running,
        )
        if objective.kink is None:
            return moved
        # Rockafellar's rule: the error of the inner problem is small against the anchor's move.
        mass = objective.weight if objective.loss.kinked else 1 / state.unit
        move = objective.total(mass * (reached - state.anchor) ** 2) / (2 * state.sigma)
        solved = direction.decrease <= jnp.minimum(0.1 * gap, 1 * move)
        solved &= running & (gap > problem.aim * scale / 2)
        grow = solved & (state.sigma < _largest_sigma(problem, state, reached, scale))
        return dataclasses.replace(
            moved,
            anchor=jnp.where(solved, reached, state.anchor),
            sigma=jnp.where(grow, _GROWTH * state.sigma, state.sigma),
            decrease=moved.decrease + solved * gap,
            idle=jnp.where(grow, 0, moved.idle),
        )

    return jax.lax.cond(running.any(), advance, lambda: state)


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
    row = (objective.weight**2).sum() / objective.weight.sum()
    return row * (state.sigma if objective.loss.kinked else objective.loss.C)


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
    losses = jnp.where(loss.C < jnp.inf, loss.C, 0) * objective.weight * loss.value(scores)
    gap = total(losses - (pairing.sum(0) if loss.coupled else pairing))
    # A large C magnifies the least violation of a margin; stretching the point ends them all.
    violation = jnp.where(objective.weight > 0, loss.value(scores), 0).max(1, keepdims=True)
    stretch = 1 / (1 - jnp.minimum(violation, 0.5))
    stretched = jnp.where(violation < 0.5, stretch**2 * penalty, jnp.inf)
    scale, hard = jnp.maximum(lagrangian, penalty), loss.C == jnp.inf
    better = (stretched < value) | (hard & (violation < 0.5))
    value = jnp.where(better, stretched, value)
    gap = jnp.where(better, abs(value - lagrangian), jnp.where(hard, scale, gap))
    return value, gap, scale, jnp.where(better, stretch, one)


def _search_line(objective: Objective, state: State, direction: Any) -> tuple[Array, Any]:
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

    return _find_root(slope, -2 * direction.decrease, state.anchor)


def _find_root(
    slope: Callable[[Array], tuple[Array, Any]], initial: Array, extra: Any
) -> tuple[Array, Any]:
    """Where an increasing `slope`, `initial` at 0, nearly vanishes: the Illinois secant method.

    It compares no values of the objective, which rounding blurs long before it does the slope.
    """

    def refine(carry: Any) -> Any:
        length, (low, at_low), (high, at_high), was_low, _, _, count = carry
        value, extra = slope(length)
        done = (abs(value) <= -0.1 * initial) | ~(initial < 0) | (count >= 30)
        is_low = value < 0
        beyond = length + (length - low) * value / jnp.minimum(at_low - value, value / 4)
        again = jnp.where((is_low == was_low) & (count > 0), 0.5, 1)
        low, at_low = jnp.where(is_low, length, low), jnp.where(is_low, value, again * at_low)
        high, at_high = jnp.where(is_low, high, length), jnp.where(is_low, again * at_high, value)
        between = low + (high - low) * jnp.fmax(at_low / (at_low - at_high), 0.01)
        length = jnp.where(done, length, jnp.where(high < jnp.inf, between, beyond))
        return length, (low, at_low), (high, at_high), is_low, extra, done.all(), count + 1

    zero = jnp.zeros_like(initial)
    bracket = (zero, initial), (zero + jnp.inf, zero + jnp.inf)
    start = (zero + 1, *bracket, zero > 0, extra, jnp.bool_(False), jnp.int32(0))
    length, *_, extra, _, _ = jax.lax.while_loop(lambda carry: ~carry[-2], refine, start)
    return length, extra
