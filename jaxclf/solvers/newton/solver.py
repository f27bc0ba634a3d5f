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
from jaxclf.core.fuse import fused
from jaxclf.core.info import Status
from jaxclf.core.pytree import pytree
from jaxclf.solvers.newton.certificate import Dual, snapped
from jaxclf.solvers.newton.designs import RowSpace
from jaxclf.solvers.newton.direction import Direction, newton_system
from jaxclf.solvers.newton.hessian import is_factorised
from jaxclf.solvers.newton.line_search import find_root
from jaxclf.solvers.newton.objective import NewtonProblem, Objective
from jaxclf.solvers.newton.progress import Record, estimate, longest_wait, verify
from jaxclf.solvers.newton.reductions import row_sums
from jaxclf.solvers.newton.reuse import Kept
from jaxclf.solvers.newton.terms import Logistic, Softmax, Term

__all__ = ["State", "init", "step"]

# σ grows whenever a move of the anchor leaves more than this share of the gap.
_SLOW_SHARE = 0.2
# σ grows faster while the gap is this many times the objective, and in a row space not at all while
# the gradient's part of the residual is this many times the gap.
_FAR_GAP, _LAG = 100, 10
# From this many times its aim, a fit is likely to end in one step.
_LAST_STEP = 30
# The least curvature of a logistic loss, as a share of its slope.
_LEAST_BEND = 1e-6


class _Pace(NamedTuple):
    #: The factor on σ.
    growth: float
    #: The anchor moves once the smoothed problem's error is this share of the gap.
    share: float
    #: The roughest Newton direction that will do.
    accuracy: float


def _pace(objective: Objective) -> _Pace:
    """A factorisation does not mind a large σ, but conjugate gradients slow down with it."""
    if not objective.loss.kinked:
        return _Pace(3.0, 0.1, 0.1 if isinstance(objective.design, RowSpace) else 0.25)
    return _Pace(3.0, 0.1, 0.05) if is_factorised(objective) else _Pace(1.2, 1.0, 0.25)


@pytree
class State:
    point: Array
    #: (m, n) `objective.matvec(point)`: the scores without their bias.
    products: Array
    #: The last Newton step, before its line search.
    last_step: Array
    #: The kinked term's multipliers at the last move and at `point`; None without a kink.
    anchor: Array
    multiplier: Array
    #: The squared lengths of the rows.
    norms: Array
    #: The unit of σ: the mean squared row length for a kinked loss, or a curvature per column.
    unit: Array
    #: For each independent problem: σ, the gap when the anchor last moved, and its standing.
    sigma: Array
    last_gap: Array
    record: Record
    #: The last preconditioner, if it serves for several steps.
    factor: Kept | None
    #: Whether `products` are to be recomputed, rid of the rounding that their updates gathered.
    refresh: Array
    status: Array
    steps: Array
    residual: Array


class _Slopes(NamedTuple):
    """First and second derivatives of one term."""

    gradient: Array
    curvature: Array


def init(problem: NewtonProblem) -> State:
    objective, point = problem.objective, problem.start
    loss, kink = objective.loss, objective.kink
    products = jnp.zeros((len(point), objective.weight.shape[1]), point.dtype)
    zero = jnp.zeros_like(objective.total(point))
    norms, warm = objective.design.norms(), point[:, :-1].any()
    unit, sigma = jnp.ones((), point.dtype), zero + 1
    # A cold start needs a wide bend around the kink; a warm one would be pulled away by it.
    if loss.kinked:
        unit = objective.mean_norm(norms)
        sigma *= jnp.minimum(loss.C, 10 / (unit * objective.weight.max())) * jnp.where(warm, 30, 1)
    elif kink:
        unit, sigma = objective.column_curvature(), sigma * jnp.where(warm, 1, 0.01)
    anchor = kink and jnp.zeros_like(products if loss.kinked else point)
    return State(
        point=point,
        products=products,
        last_step=jnp.zeros_like(point),
        anchor=anchor,
        multiplier=anchor,
        norms=norms,
        unit=unit,
        sigma=sigma,
        last_gap=zero,
        record=Record.first(problem),
        factor=Kept.room_for(objective),
        refresh=warm,
        status=jnp.int32(Status.RUNNING),
        steps=jnp.int32(0),
        residual=jnp.full((), jnp.inf, point.dtype),
    )


def step(problem: NewtonProblem, state: State) -> State:
    """Judge the point; unless that ends the fit, take a Newton step."""
    objective, point = problem.objective, state.point
    products = jax.lax.cond(state.refresh, objective.matvec, lambda _: state.products, point)
    loss, lasso = _slopes(objective, state, point, products + point[:, -1:])
    gradient = objective.rmatvec(objective.weight * loss.gradient) + lasso.gradient
    gradient += objective.ridge_gradient(point)
    curvature = objective.weight * loss.curvature
    if isinstance(objective.loss, Logistic | Softmax):
        # A row far on the wrong side pulls but does not bend, which no Newton step can answer.
        curvature = jnp.maximum(curvature, _LEAST_BEND * objective.weight * abs(loss.gradient))
    multiplier = objective.kink and (loss if objective.loss.kinked else lasso).gradient

    bend = jnp.maximum(row_sums(curvature), _idle_bias(objective, state))
    record = estimate(
        problem, state.record, point, products, multiplier, gradient, bend, state.unit
    )
    paused = (record.outcome != Status.RUNNING.value).all()

    def verified() -> Record:
        dual = Dual(products + point[:, -1:], loss.gradient, jnp.zeros_like(products))
        return verify(problem, record, snapped(objective, point, multiplier), dual, state.norms)

    record = jax.lax.cond(paused, verified, lambda: record)
    running = record.outcome == Status.RUNNING.value
    state = replace(
        state,
        products=products,
        multiplier=multiplier,
        record=record,
        refresh=paused,
        status=jnp.where(running.any(), jnp.int32(Status.RUNNING), record.outcome.max()),
        steps=state.steps + 1,
        residual=record.residual.max(),
    )

    def advance() -> State:
        direction, factor = _direction(
            objective, state, running, gradient, curvature, lasso.curvature
        )
        length, reached = _search_line(objective, state, direction)
        moved = replace(
            state,
            point=point + length * direction.step,
            products=products + length * direction.products,
            factor=factor and factor.after(direction.iterations),
            last_step=jnp.where(running, direction.step, state.last_step),
            record=_count_step(record, length, direction.decrease, direction.settled),
        )
        if objective.kink is None:
            return moved
        return _move_anchor(problem, moved, reached, direction.decrease)

    return jax.lax.cond(running.any(), advance, lambda: state)


@fused
def _count_step(record: Record, length: Array, decrease: Array, settled: Array) -> Record:
    running = record.outcome == Status.RUNNING.value
    # The line search follows slopes, so it makes gains that are too small to show in the objective.
    gained = length * decrease > jnp.finfo(length.dtype).eps ** 1.5 * record.scale
    return record._replace(
        steps=record.steps + running,
        decrease=jnp.where(running, jnp.where(settled, decrease, jnp.inf), record.decrease),
        stale=record.stale + running,
        idle=jnp.where(gained, 0, record.idle + running),
    )


def _direction(
    objective: Objective,
    state: State,
    running: Array,
    gradient: Array,
    curvature: Array,
    lasso_curvature: Array,
) -> tuple[Direction, Kept | None]:
    """The Newton direction of each running problem, zero for the others; and its preconditioner."""
    if len(curvature) == len(running) or objective.lasso:
        curvature = curvature * running
    stiffness = objective.ridge + lasso_curvature
    if lasso := objective.lasso:
        # Without a ridge, more weights than rows may be off their kink: damp them meanwhile.
        distance = jnp.maximum(abs(state.point), lasso.C / (state.sigma * state.unit))
        damping = jnp.minimum(state.record.residual, 0.1) * lasso.C
        stiffness += jnp.where(distance > 0, damping / distance, 0)
    idle_bias, falters = _idle_bias(objective, state), (running & (state.record.idle > 0)).any()
    solve, factor = newton_system(objective, curvature, stiffness, idle_bias, state.factor, falters)
    return solve(jnp.where(running, -gradient, 0), _accuracy(objective, state.record)), factor


def _accuracy(objective: Objective, record: Record) -> Array:
    """How closely to solve for a direction."""
    if isinstance(objective.design, RowSpace) and objective.ill_conditioned:
        return jnp.full_like(record.residual, 1e-8)  # Iterations cost little beside the factor.
    distance = record.residual
    if objective.loss.twice_differentiable:
        distance = jnp.minimum(distance, record.decrease / record.scale)
    # Conjugate gradients can rest on a plateau; before that is a stall, they must try harder.
    accuracy = jnp.clip(distance**0.25, 1e-3, _pace(objective).accuracy) * 0.01**record.idle
    if isinstance(objective.design, RowSpace) and not objective.loss.kinked:
        # A better last step costs less than a second certificate does.
        accuracy *= jnp.where(record.residual < _LAST_STEP * record.aim, 0.3, 1)
    return accuracy


def _move_anchor(problem: NewtonProblem, state: State, reached: Array, error: Array) -> State:
    """Where the smoothed problem's `error` is small, anchor it at the multipliers `reached`."""
    objective = problem.objective
    mass = objective.weight if objective.loss.kinked else 1 / state.unit
    move = objective.total(mass * (reached - state.anchor) ** 2)
    limit = _largest_sigma(problem, state, reached)
    if isinstance(objective.design, RowSpace):
        # Conjugate gradients that lag this far behind would only lag further with a larger σ.
        limit *= state.record.residual * state.record.scale < _LAG * state.record.gap
    solved, sigma, last_gap, record = _plan_move(
        state.record, state.sigma, state.last_gap, error, move, limit, _pace(objective)
    )
    anchor = jnp.where(solved, reached, state.anchor)
    return replace(state, anchor=anchor, sigma=sigma, last_gap=last_gap, record=record)


@fused
def _plan_move(
    record: Record,
    sigma: Array,
    last_gap: Array,
    error: Array,
    move: Array,
    limit: Array,
    pace: _Pace,
) -> tuple[Array, Array, Array, Record]:
    gap = record.gap
    # Rockafellar's rule measures the error against the move; without it the method can cycle.
    solved = error <= jnp.minimum(pace.share * gap, move / (2 * sigma))
    solved &= gap > jnp.maximum(record.aim, jnp.finfo(gap.dtype).eps ** 2) * record.scale / 2
    # A move upsets the gradient, so none is made in the last steps before a stall.
    solved &= (record.outcome == Status.RUNNING.value) & (record.stale < 0.7 * longest_wait(gap))
    grow = solved & (gap > _SLOW_SHARE * last_gap) & (sigma < limit)
    # Large columns make the first σ tiny, which shows in a gap far beyond the objective.
    growth = jnp.clip(gap / (_FAR_GAP * record.scale), pace.growth, 1000)
    record = record._replace(
        decrease=record.decrease + solved * gap,
        idle=record.idle * ~grow,
        stale=record.stale * ~grow,
    )
    return (
        solved,
        jnp.where(grow, growth * sigma, sigma),
        jnp.where(solved, gap, last_gap),
        record,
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


def _largest_sigma(problem: NewtonProblem, state: State, multiplier: Array) -> Array:
    """σ magnifies the rounding of the scores; that must blur neither the kink nor the gap."""
    objective, scale = problem.objective, state.record.scale
    eps = jnp.finfo(scale.dtype).eps
    if not objective.loss.kinked:
        return jnp.full_like(scale, eps**-0.5)
    largest = abs(multiplier).max(None if objective.loss.coupled else 1, keepdims=True)
    quiet = jnp.sqrt(problem.tol * scale / state.unit) / (100 * eps * objective.weight.max())
    return jnp.clip(quiet, 3 * largest, largest / eps**0.5)


def _idle_bias(objective: Objective, state: State) -> Array:
    """The curvature of one row."""
    return objective.weight.max() * (state.sigma if objective.loss.kinked else objective.loss.C)


def _search_line(objective: Objective, state: State, direction: Direction) -> tuple[Array, Any]:
    """A step length near the minimum along `direction`, and the multipliers there."""
    point, step = state.point, direction.step
    scores, change = state.products + point[:, -1:], direction.products + step[:, -1:]
    along = objective.ridge * objective.inner(point, step, direction.products)
    bend = objective.ridge * objective.inner(step, step, direction.products)

    def slope(length: Array) -> tuple[Array, Any]:
        loss, lasso = _slopes(objective, state, point + length * step, scores + length * change)
        total = along + length * bend + objective.total(objective.weight * loss.gradient * change)
        if objective.lasso:
            return total + objective.total(lasso.gradient * step), lasso.gradient
        return total, objective.kink and loss.gradient

    return find_root(slope, -2 * direction.decrease, state.record.scale, state.anchor)
