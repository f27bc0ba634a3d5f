"""The duality gap of the point that a fit returns, with its rounding allowed for.

For any multipliers α that are feasible and sum to 0, and with u = -Xᵀα, the objective is above its
minimum by at most

    Σᵢ [loss(sᵢ) + loss*(αᵢ) - αᵢ sᵢ]  +  [R(w) + R*(u) - u·w],

where R is the penalty and * the convex conjugate. No term is negative, so nothing large cancels.
Here α is the solver's own, moved just enough to sum to 0; `repair` finds a better one.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxclf.core.arrays import Array, namespace
from jaxclf.solvers.newton.designs import RowSpace
from jaxclf.solvers.newton.hessian import bias_solver, hessian_product, ratio
from jaxclf.solvers.newton.objective import NewtonProblem, Objective
from jaxclf.solvers.newton.reductions import row_sums

__all__ = ["Dual", "Primal", "duality_gap", "loss_gap", "primal", "primal_at", "snapped"]

# Independent rounding errors are allowed this many standard deviations.
_DEVIATIONS = 3


class Primal(NamedTuple):
    """The point to return is `stretch` times the one that was given."""

    stretch: Array
    value: Array
    #: (m, n) scores, each moved by its rounding `blur` in the direction that costs most.
    scores: Array
    blur: Array


class Dual(NamedTuple):
    """The multipliers `base + change`, before the rows' weights.

    For a smooth loss, `base` is its gradient at `scores`.
    """

    scores: Array
    base: Array
    change: Array


def snapped(objective: Objective, point: Array, multiplier: Array) -> Array:
    """`point` with exact zeros wherever the L1 term's multiplier is off its bounds."""
    if (lasso := objective.lasso) is None:
        return point
    return namespace(point).where(abs(multiplier) < lasso.C * lasso.target, 0, point)


def primal(problem: NewtonProblem, point: Array, norms: Array) -> Primal:
    """The objective at `point`, from fresh scores; `norms` are the rows' squared lengths."""
    products = problem.objective.matvec(point)
    return primal_at(problem.objective, point, products, _blur(problem, point, products, norms))


def primal_at(objective: Objective, point: Array, products: Array, blur: Array) -> Primal:
    """The same for a point whose `products` are known to within `blur`."""
    loss, scores = objective.loss, products + point[:, -1:]
    # An error as large as a margin costs out of proportion, so its rare sizes must be covered too.
    blur *= 1 + _DEVIATIONS * jnp.minimum(blur, 1)
    worst, value = scores + blur * loss.harm(scores), objective.value(point, products)
    if not (loss.kinked and loss.has_margin):
        return Primal(jnp.ones_like(value), value, worst, blur)
    # A large C magnifies the least violation of a margin; stretching the point ends them all.
    violations = jnp.where(objective.weight > 0, loss.value(worst), 0)
    violation = violations.max(1, keepdims=True)
    factor = 1 / (1 - jnp.minimum(violation, 0.5)) + 2 * jnp.finfo(point.dtype).eps
    penalty = objective.penalty(point, products)
    as_it_is = penalty + loss.C * objective.total(objective.weight * violations)
    better = (violation > 0) & (violation < 0.5) & (factor**2 * penalty < as_it_is)
    stretch = jnp.where(better, factor, 1)
    return Primal(stretch, jnp.where(better, factor**2 * penalty, value), stretch * worst, blur)


def _blur(problem: NewtonProblem, point: Array, products: Array, norms: Array) -> Array:
    """(m, n) rounding errors of the scores, in the solver and in the model that is returned."""
    objective, weights = problem.objective, point[:, :-1]
    eps, offsets = jnp.finfo(point.dtype).eps, problem.offset_rounding
    if isinstance(objective.design, RowSpace):
        length = jnp.sqrt(abs(row_sums(weights * products)) + row_sums(weights**2 * norms))
        terms, offset = jnp.sqrt(norms) * length, jnp.linalg.norm(offsets[:-1]) * length
    else:
        # Outputs may differ in size, but share what the columns' units make of their weights.
        size = abs(weights).max(1, keepdims=True)
        lengths = objective.design.norms(ratio(abs(weights), size).max(0))
        # Without the barrier XLA reads the rows again for each output.
        terms = size * jnp.sqrt(jax.lax.optimization_barrier(lengths))
        offset = jnp.sqrt(row_sums((offsets[:-1] * weights) ** 2))
    return eps * (terms + abs(point[:, -1:])) + offset + offsets[-1]


def loss_gap(objective: Objective, answer: Primal, dual: Dual) -> Array:
    """The rows' part of the gap."""
    loss, weight, scores = objective.loss, objective.weight, answer.scores
    multiplier = dual.base + dual.change

    def total(terms: Array) -> Array:  # A row without weight may hold anything.
        return objective.total(jnp.where(weight > 0, weight * terms, 0))

    rounding = _DEVIATIONS * jnp.sqrt(total(weight * (multiplier * answer.blur) ** 2))
    if loss.kinked:
        violations = total(loss.value(scores))
        cost = jnp.where(violations > 0, loss.C * violations, 0)
        return cost - total(multiplier * loss.slack(scores)) + rounding
    # The Bregman divergence from `dual.scores`, and a χ² bound on what the change adds to it.
    rise = loss.C * total(loss.value(scores) - loss.value(dual.scores))
    bent = ratio(dual.change**2, loss.derivatives(dual.scores)[1])
    return abs(rise + total(bent - multiplier * (scores - dual.scores))) + rounding


def duality_gap(
    problem: NewtonProblem, point: Array, answer: Primal, dual: Dual, norms: Array
) -> Array:
    """The gap of `answer`, which is `point` stretched. It needs a penalty, or a loss near 0."""
    objective = problem.objective
    total, ridge, lasso = objective.total, objective.ridge, objective.lasso
    dual, imbalance = _balanced(objective, answer, dual) if objective.bias else (dual, 0)
    in_rows = loss_gap(objective, answer, dual) + imbalance
    alpha, w = objective.weight * (dual.base + dual.change), answer.stretch * point[:, :-1]
    u = -objective.design.rmatvec(alpha)
    noise = jnp.finfo(w.dtype).eps * jnp.sqrt(total(jnp.where(alpha != 0, alpha**2 * norms, 0)))

    held = 0 if lasso is None else jnp.clip(u, -lasso.C, lasso.C)
    slope = ridge * w - (u - held)
    in_metric = objective.design.matvec(slope) if isinstance(objective.design, RowSpace) else slope
    squared = (jnp.sqrt(abs(total(slope * in_metric))) + noise) ** 2
    gap = in_rows + jnp.where(ridge > 0, squared / (2 * ridge), jnp.inf)
    if lasso is not None:
        gap += total(lasso.C * abs(w) - held * w)
        # With little or no ridge it is cheaper to shrink α until |u| is within the L1 weight.
        largest = abs(u).max(None if objective.loss.coupled else 1, keepdims=True) + noise
        kept = jnp.minimum(ratio(lasso.C, largest), 1)
        shrinking = total(objective.weight * objective.loss.shrinking_cost(dual.scores, 1 - kept))
        in_penalty = total(lasso.C * abs(w) - kept * u * w + ridge * w**2 / 2)
        gap = jnp.fmin(gap, 2 * (in_rows + shrinking) + in_penalty)
    return jnp.fmin(gap, _gap_at_zero(objective, answer))


def _gap_at_zero(objective: Objective, answer: Primal) -> Array:
    """No objective is negative, so α = 0 bounds the gap by the objective itself."""
    losses = objective.total(objective.weight * objective.loss.value(answer.scores))
    return answer.value + jnp.where(losses > 0, objective.loss.C * losses, 0)


def _balanced(objective: Objective, answer: Primal, dual: Dual) -> tuple[Dual, Array]:
    """`dual` changed to sum to 0, as a free bias demands; and the cost of any sum that is left."""
    loss, weight = objective.loss, objective.weight
    room, alpha = loss.room(dual.scores, dual.base), weight * dual.base
    excess, eps = row_sums(alpha), jnp.finfo(alpha.dtype).eps
    shift = -bias_solver(weight * room, loss.coupled)(excess)
    span = shift.max(0) - shift.min(0) if loss.coupled else abs(shift)
    change = hessian_product(room, loss)(shift * jnp.fmin(loss.reach / span, 1))
    # What is left costs at most the distance to the best bias, which the scores' range bounds.
    left = abs(excess + row_sums(weight * change)) - 4 * eps * row_sums(abs(alpha))
    distance = 2 + 2 * jnp.where(weight > 0, abs(answer.scores), 0).max(1, keepdims=True)
    return dual._replace(change=change), objective.total(jnp.maximum(left, 0) * distance)
