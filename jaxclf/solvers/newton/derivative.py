"""Derivatives of the minimum of an `Objective` in its data, weights and penalties.

The conditions are stationarity in the point and, where a multiplier is off its bounds, that its row
or weight stays on the kink. Their Jacobian is singular if rows repeat, so the linear system is
solved as the problem itself was, by the method of multipliers, which needs only the positive
definite Hessian. A solve that does not settle gives NaN.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from jaxclf.core.arrays import Array
from jaxclf.solvers.implicit import differentiable
from jaxclf.solvers.newton.direction import newton_system
from jaxclf.solvers.newton.hessian import hessian_product, ratio
from jaxclf.solvers.newton.objective import Objective
from jaxclf.solvers.newton.solver import State

__all__ = ["attach_derivatives"]

_MOST_ROUNDS = 30
# σ grows by this factor after a round that leaves more than this share of the last one's change.
_GROWTH, _SLOW_SHARE = 10, 0.2
# The largest relative change in the last round at which the solution is trusted.
_SETTLED = 3e-3
_VANISHED, _FAINT = 2e-5, 2e-3


class _Parameters(NamedTuple):
    objective: Objective
    #: What the kinked term projects to get its multipliers; it fixes which of them are free.
    argument: Array | None
    sigma: Array


class _Round(NamedTuple):
    step: Array
    multiplier: Array | None
    sigma: Array
    #: The length of the last change of the multipliers, and the larger relative change of the two.
    move: Array
    unrest: Array
    #: The lengths of the step in the scores and in the weights, and their largest so far.
    sizes: Array
    peaks: Array
    count: Array


def attach_derivatives(objective: Objective, point: Array, state: State) -> Array:
    """`point`, the minimum that `state` reached, as a differentiable function of `objective`."""
    argument = multiplier = None
    sigma = state.sigma
    if objective.loss.kinked:
        # The solver leaves the multipliers of weightless rows unsettled; their slack decides.
        push = jnp.where(objective.weight > 0, sigma, 1e6 * sigma)
        scores = state.products + state.point[:, -1:]
        argument = state.anchor + push * objective.loss.slack(scores)
    elif objective.lasso:
        argument = state.anchor + sigma * state.unit * state.point
        sigma = state.unit / jnp.finfo(point.dtype).eps
    if kink := stop_gradient(objective).kink:
        multiplier = kink.project(argument := stop_gradient(argument))[0]
    parameters = _Parameters(objective, argument, sigma)
    moving = differentiable(_conditions, (point, multiplier), parameters, _solve)[0]
    # A weight that L1 holds at zero stays there exactly.
    return (
        jnp.where(kink.project(argument)[1], point, moving) if kink and objective.lasso else moving
    )


def _conditions(solution: Any, parameters: _Parameters) -> tuple[Array, Any]:
    (point, multiplier), objective = solution, parameters.objective
    scores, in_multiplier = objective.matvec(point) + point[:, -1:], None
    if kink := objective.kink:
        moved = multiplier - stop_gradient(multiplier)
        projected, free = kink.project(parameters.argument + moved)
        position = point if objective.lasso else scores - objective.loss.target
        free_part = _free_part(free, objective)
        # Kept apart and projected twice, or the multipliers' rounding would swamp the scores.
        bound = moved - free_part(moved)
        off_kink = free_part(position - stop_gradient(position))
        in_multiplier = _mass(objective) * (off_kink - (bound - free_part(bound)))
    slope = projected if objective.loss.kinked else objective.loss.derivatives(scores)[0]
    in_point = objective.rmatvec(objective.weight * slope) + objective.ridge_gradient(point)
    return in_point + projected if objective.lasso else in_point, in_multiplier


def _mass(objective: Objective) -> Array:
    return objective.weight if objective.loss.kinked else 1


def _free_part(free: Array, objective: Objective) -> Any:
    """The projection on the directions in which the multipliers can move."""
    assert objective.kink is not None
    return hessian_product(free.astype(objective.weight.dtype), objective.kink)


def _solve(solution: Any, parameters: _Parameters, matvec: Any, right_side: Any) -> Any:
    point, objective = solution[0], parameters.objective
    loss, weight, kink = objective.loss, objective.weight, objective.kink
    eps = jnp.finfo(point.dtype).eps
    if kink:
        free = kink.project(parameters.argument)[1]
        free_part = _free_part(free, objective)
    if not loss.kinked:
        curvature = weight * loss.derivatives(objective.matvec(point) + point[:, -1:])[1]
        stiffness = objective.ridge + (parameters.sigma * free if kink else 0)
        curvature = jnp.broadcast_to(curvature, loss.target.shape) if kink else curvature
        fixed = _newton(objective, curvature, stiffness)

    def length(values: Array) -> Array:
        return jnp.sqrt(objective.total(jnp.where(weight > 0, values, 0) ** 2))

    def improve(last: _Round) -> _Round:
        in_point, in_multiplier = jax.tree.map(
            jnp.subtract, right_side, matvec((last.step, last.multiplier))
        )
        sigma, multiplier, move, unrest = last.sigma, None, last.move, jnp.zeros_like(last.move)
        if kink:
            slip = ratio(in_multiplier, _mass(objective))
            push = sigma * free_part(slip)
            in_point += objective.rmatvec(weight * push) if loss.kinked else push
        newton = (
            _newton(objective, weight * sigma * free, objective.ridge) if loss.kinked else fixed
        )
        found = newton(in_point, jnp.sqrt(eps))
        step, change = last.step + found.step, found.products + found.step[:, -1:]
        in_weights = jnp.sqrt(objective.total(step**2))
        sizes = jnp.stack([length(objective.matvec(step) + step[:, -1:]), in_weights])
        if kink:
            shift = sigma * free_part(change if loss.kinked else found.step) - push
            multiplier = last.multiplier + shift - (slip - free_part(slip))
        if loss.kinked:
            move, mass = length(shift), length(free_part(multiplier))
            unrest = ratio(move, mass)
            slow = (move > _SLOW_SHARE * last.move) & (unrest > _SETTLED)
            sigma = jnp.where(slow, _GROWTH * sigma, sigma)
        peaks = jnp.maximum(last.peaks, sizes)
        unrest = jnp.maximum(unrest, ratio(length(change), peaks[0]))
        return _Round(step, multiplier, sigma, move, unrest, sizes, peaks, last.count + 1)

    def is_improving(pair: tuple[_Round, Array]) -> Array:
        last, before = pair
        resting = (last.unrest <= eps**0.7) | (
            (last.unrest < _SETTLED) & (last.unrest > before / 2)
        )
        return ~resting.all() & (last.count < _MOST_ROUNDS)

    far = objective.total(point) * 0 + jnp.inf
    step, multiplier = jax.tree.map(jnp.zeros_like, right_side)
    zeros = jnp.zeros((2, *far.shape), far.dtype)
    start = _Round(step, multiplier, parameters.sigma, far, far, zeros, zeros, jnp.int32(0))
    last, _ = jax.lax.while_loop(
        is_improving, lambda pair: (improve(pair[0]), pair[0].unrest), (start, far)
    )
    trust = jnp.where(last.unrest <= _SETTLED, 1, jnp.nan).astype(point.dtype)
    # A weight on its kink is known exactly, however little it shows in the scores.
    step = jnp.where(free, right_side[1], last.step) if objective.lasso else last.step
    if loss.kinked:
        # If the kinks leave the point no freedom, the step shrinks to rounding, which a large C
        # would magnify.
        vanished = (last.sizes < _VANISHED * last.peaks).all(0)
        step = jnp.where(vanished, 0, step)
        if not loss.has_margin:  # Most rows are outside a tube, and magnify a step's rounding too.
            faint = (last.sizes < _FAINT * last.peaks).all(0)
            trust = jnp.where(faint & ~vanished, jnp.nan, trust)
    return jax.tree.map(lambda part: trust * part, (step, last.multiplier))


def _newton(objective: Objective, curvature: Array, stiffness: Array) -> Any:
    # A bias that no row bends is free to stay where it is.
    idle_bias = (1 + curvature.max()) / jnp.finfo(curvature.dtype).eps
    return newton_system(objective, curvature, stiffness, idle_bias).solve
