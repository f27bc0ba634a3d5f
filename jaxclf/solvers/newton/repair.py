"""A duality gap that depends on neither the columns' units nor the strength of the penalty.

`certificate` pays ‖gradient‖² / (2 ridge) for what stationarity lacks, which is far too much if
columns are large, and infinite without a penalty. Here the multipliers take up that gradient: with
h their room to move, (Xᵀ h X + ridge) Δ = -gradient gives the change h X Δ, which costs about as
much as Newton's method expects to gain. That is a proof only if the change is feasible. So a row
that would use over half of its room is held still, or left out if it is on its way to no loss at
all, and the system is solved again. This is what unmasks a wild cell that dominates the Hessian.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array
from jaxclf.solvers.newton.certificate import Dual, Primal, loss_gap, primal
from jaxclf.solvers.newton.direction import newton_system
from jaxclf.solvers.newton.hessian import hessian_product, ratio, score_diagonal
from jaxclf.solvers.newton.objective import NewtonProblem, Objective
from jaxclf.solvers.newton.reductions import row_sums
from jaxclf.solvers.newton.terms import Logistic, Softmax

__all__ = ["repaired_gap"]

_ROUNDS, _ACCURACY = 8, 1e-4
# In float64, columns count as dependent if they are so to nine digits.
_RANK_TOL = 1e-9
# A push on a score that takes its loss to zero; and a stiffness that holds a weight there.
_FAR, _RIGID = 1e4, 1e12
_PROBE_MARGIN = 3
_NEGLIGIBLE = 0.1  # The share of the wanted gap that leaving rows out may take.


class _Round(NamedTuple):
    dual: Dual
    #: The rows that must not change, and the sign of the L1 term's multiplier where it is bound.
    held: Array
    signs: Array
    #: Whether `dual` has a change from a solve.
    solved: Array
    #: The sum of the steps Δ, and the least gap so far.
    step: Array
    gap: Array
    count: Array


def repaired_gap(
    problem: NewtonProblem, point: Array, multiplier: Array, wanted: Array
) -> tuple[Primal, Array]:
    """The answer at `point`, and its gap. It ends once that is under `wanted` for each problem.

    `multiplier` is that of a kinked loss. The design must not be a row space.
    """
    objective, loss = problem.objective, problem.objective.loss
    answer = primal(problem, point, None)
    point = answer.stretch * point
    scores = objective.matvec(point) + point[:, -1:]
    base = multiplier if loss.kinked else loss.derivatives(scores)[0]
    dual = Dual(scores, base, jnp.zeros_like(base))
    signs = jnp.sign(point) * (objective.lasso.target if objective.lasso else 0)
    start = _Round(
        dual=dual,
        held=jnp.zeros(base.shape, bool),
        signs=signs,
        solved=wanted < 0,
        step=0 * point,
        gap=wanted + jnp.inf,
        count=jnp.int32(0),
    )
    # Rows that are all but separated can spoil every solve, so a second series leaves them out.
    separable = isinstance(loss, Logistic | Softmax) and point.dtype == jnp.float64

    def improve(last: _Round) -> _Round:
        if separable:
            negligible = abs(objective.weight * base) < _NEGLIGIBLE * wanted / base.size
            far = scores - _FAR * jnp.sign(base) * negligible
            without = dual._replace(scores=far, base=loss.derivatives(far)[0])
            again = start._replace(dual=without, gap=last.gap, count=last.count)
            last = jax.tree.map(lambda *both: jnp.where(last.count == _ROUNDS, *both), again, last)
        return _round(objective, point, answer, last)

    rounds = _ROUNDS * (1 + separable)
    return answer, jax.lax.while_loop(
        lambda last: (last.gap > wanted).any() & (last.count < rounds), improve, start
    ).gap


def _round(objective: Objective, point: Array, answer: Primal, last: _Round) -> _Round:
    """Measure the gap of the last round's multipliers, and improve them."""
    loss, weight, dual, lasso = objective.loss, objective.weight, last.dual, objective.lasso
    room = jnp.where(last.held | (weight == 0), 0, loss.room(dual.scores, dual.base))
    alpha, eps = weight * (dual.base + dual.change), jnp.finfo(point.dtype).eps
    diagonal = _column_sums(objective, score_diagonal(weight * room, loss))
    if loss.coupled:  # A class that is separated from all others has no curvature of its own.
        diagonal = jnp.broadcast_to(diagonal.mean(0), diagonal.shape)
    noise = eps * jnp.sqrt(_column_sums(objective, alpha**2))

    gradient = objective.rmatvec(alpha) + objective.ridge_gradient(point + last.step)
    ridge = objective.ridge_gradient(jnp.ones_like(point))
    in_float64 = point.dtype == jnp.float64
    floor = ridge + (_RANK_TOL**2 if in_float64 else eps**2) * diagonal
    signs, idle, overdrawn, settled = last.signs, np.False_, 0, last.solved
    if lasso:
        # A weight at 0 takes up any gradient within the L1 weight. Beyond that, it must move.
        idle = (signs == 0) & (lasso.target > 0)
        excess = idle * jnp.maximum(abs(gradient) + noise - lasso.C, 0)
        moves = last.solved & (excess**2 > eps**0.5 * answer.value * floor)
        signs, idle = jnp.where(moves, -jnp.sign(gradient), signs), idle & ~moves
        settled &= objective.total(1.0 * moves) == 0
        overdrawn = _cost(objective, idle * excess, floor)
        gradient = jnp.where(idle, 0, gradient + lasso.C * signs)
    in_bias = gradient[:, -1:]  # Without room for it, a sum within rounding of 0 is 0.
    in_bias *= (diagonal[:, -1:] > 0) | (abs(in_bias) > 4 * eps * row_sums(abs(alpha)))
    gradient = jnp.concatenate([gradient[:, :-1], in_bias], axis=1)
    noise = jnp.where(idle | (diagonal + ridge == 0) & (gradient == 0), 0, noise)

    stiffness = jnp.where(idle, _RIGID * diagonal, floor)
    solve = newton_system(objective, weight * room, stiffness, 0).solve
    unexplained, shaky = abs(gradient) + noise, np.False_
    rest = _cost(objective, unexplained, floor)
    if not in_float64:
        cost, scores = _probe(objective, solve, weight * room, stiffness, diagonal, unexplained)
        # Only once a solve has taken up the gradient is the rest like noise, and it too needs room.
        shaky = settled & _is_beyond(objective, hessian_product(room, loss)(scores), room)
        trusted = settled & (objective.total(1.0 * shaky) == 0)
        # The bias is a column like no other, so its own curvature will do for it.
        curvature = jnp.concatenate([ridge[:, :-1], diagonal[:, -1:]], axis=1)
        by_ridge = _cost(objective, unexplained, curvature)
        rest = jnp.where(
            last.solved, jnp.fmin(jnp.where(trusted, cost, jnp.inf), by_ridge), jnp.inf
        )
    # (a + b)² ≤ 2a² + 2b² covers the step and the rest together.
    gap = (
        loss_gap(objective, answer, dual)
        + objective.total(ridge * last.step**2)
        + 2 * (rest + overdrawn)
    )
    gap = jnp.fmin(last.gap, gap)

    found = solve(-gradient, _ACCURACY)
    change = dual.change + hessian_product(room, loss)(found.products + found.step[:, -1:])
    beyond, scores, base = _is_beyond(objective, change, room), dual.scores, dual.base
    if not loss.kinked:
        scores = scores - _FAR * jnp.sign(base) * (beyond & (change * base < 0))
        base = loss.derivatives(scores)[0]
    again = objective.total(1.0 * (beyond | shaky)) > 0
    dual = Dual(scores, base, jnp.where(again, 0, change))
    step = jnp.where(again, 0, last.step + found.step)
    return _Round(dual, last.held | beyond | shaky, signs, ~again, step, gap, last.count + 1)


def _is_beyond(objective: Objective, change: Array, room: Array) -> Array:
    return (abs(change) > objective.loss.reach * room / 2) & (room > 0)


def _column_sums(objective: Objective, by_row: Array) -> Array:
    """(m, D + 1) Σᵢ by_rowᵢ xᵢⱼ², with the bias as a column of ones."""
    in_bias = objective.bias * row_sums(by_row)
    return jnp.concatenate([objective.design.squared().rmatvec(by_row), in_bias], axis=1)


def _cost(objective: Objective, gradient: Array, curvature: Array) -> Array:
    return objective.total(jnp.where(gradient == 0, 0, gradient * (gradient / curvature))) / 2


def _probe(
    objective: Objective,
    solve: Any,
    curvature: Array,
    stiffness: Array,
    diagonal: Array,
    size: Array,
) -> tuple[Array, Array]:
    """What an unknown gradient of this `size` in each column may cost, from one solve with noise,
    and how far it may move the scores.

    Dependent columns, which float32 cannot tell from nearly dependent ones, make that solve fail.
    """
    # Each column gets the size of the worst, or a failure in a few would hide behind the others.
    metric = diagonal + stiffness
    worst = ratio(size, jnp.sqrt(metric)).max(None if objective.loss.coupled else 1, keepdims=True)
    size = jnp.where(size > 0, jnp.maximum(size, worst * jnp.sqrt(metric)), size)
    normal = np.random.default_rng(0).normal(size=size.shape)
    # No draw is near 0, which would hide its column.
    noise = size * np.copysign(np.sqrt(0.25 + 0.75 * normal**2), normal).astype(size.dtype)
    if objective.loss.coupled:
        noise -= noise.mean(0)
    found = solve(noise, _ACCURACY)
    scores = found.products + found.step[:, -1:]
    bent = hessian_product(curvature, objective.loss)(scores)
    left = noise - objective.rmatvec(bent) - stiffness * found.step
    solved = _cost(objective, left, metric) * size.size < 0.01 * _cost(objective, noise, metric)
    return jnp.where(solved, _PROBE_MARGIN**2 * found.decrease, jnp.inf), _PROBE_MARGIN * scores
