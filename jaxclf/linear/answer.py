"""From the state in which Newton's method ended to a point with its certificate."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, is_traced, namespace, on_host, pad_rows, product
from jaxclf.core.compiled import compiled
from jaxclf.core.info import Info, Status
from jaxclf.core.invalid import derivative_if
from jaxclf.core.lanes import most_in_any_lane
from jaxclf.linear.bias import middle_bias
from jaxclf.linear.frame import Frame
from jaxclf.solvers.face import hides_kinks
from jaxclf.solvers.implicit import anchored, is_differentiated
from jaxclf.solvers.newton.certificate import primal_at, snapped
from jaxclf.solvers.newton.derivative import attach_derivatives
from jaxclf.solvers.newton.objective import NewtonProblem, Objective
from jaxclf.solvers.newton.progress import share_of
from jaxclf.solvers.newton.repair import repaired_gap
from jaxclf.solvers.newton.solver import State
from jaxclf.solvers.newton.terms import Hinge, SquaredHinge, Squares

__all__ = ["Answer", "differentiable", "read", "rescored"]

_UNSURE_SHARE = 0.01
# Nearly dependent rows on the margin leave other scores this much less certain than their own.
_AMPLIFIED = 1000
_ON_MARGIN = 2e-5  # Several times what rounding leaves of a free row's slack.
_LEAK = 5e-5  # As a share of the weights.


class Answer(NamedTuple):
    """An (m, D + 1) point, and (problems, 1) facts about it. `floor` is that of `Record`."""

    point: Array
    status: Array
    steps: Array
    residual: Array
    value: Array
    floor: Array

    def turned(self, old: Status, new: Status, where: Array = True) -> Answer:
        """This answer with the status `new` in place of `old`."""
        changes = (self.status == old.value) & where
        return self._replace(status=namespace(changes).where(changes, new.value, self.status))

    def info(self) -> Info:
        fields = self.status, self.steps, self.residual, self.value
        return Info(*(field[:, 0] for field in fields))


def read(problem: NewtonProblem, state: State, *, in_rows: bool, repairs: bool) -> Answer:
    """The point as weights of the features. If it `repairs`, a stall gets a second certificate."""
    if is_traced(state):
        return _read_traced(problem, state, in_rows)
    state = jax.tree.map(np.asarray, replace(state, factor=None))
    answer = _as_solved(problem, state, in_rows)
    if repairs and _is_unproven(answer).any():
        answer = jax.device_get(_repaired(problem, answer, state.multiplier))
    return _with_middle_bias(problem, answer, state, state.record.stretch * state.products)


@compiled(static=(2,))
def _read_traced(problem: NewtonProblem, state: State, in_rows: bool) -> Answer:
    answer = _as_solved(problem, state, in_rows)
    answer = jax.lax.cond(
        most_in_any_lane(_is_unproven(answer).any()),
        lambda: _repaired(problem, answer, state.multiplier),
        lambda: answer,
    )
    if not _has_bias_interval(problem.objective):
        return answer
    return _with_middle_bias(problem, answer, state, problem.objective.matvec(answer.point))


def _as_solved(problem: NewtonProblem, state: State, in_rows: bool) -> Answer:
    record, objective = state.record, problem.objective
    point = record.stretch * snapped(objective, state.point, state.multiplier)
    if in_rows:
        weights = _rmatvec(objective.design, point[:, :-1])
        point = namespace(point).concatenate([weights, point[:, -1:]], axis=1)
    return Answer(point, record.outcome, record.steps, record.proven, record.value, record.floor)


@compiled
def _rmatvec(design: Any, coefficients: Array) -> Array:
    return design.rmatvec(coefficients)


def _is_unproven(answer: Answer) -> Array:
    return (answer.status == Status.STALLED.value) | (answer.status == Status.MAX_STEPS.value)


@compiled
def _repaired(problem: NewtonProblem, answer: Answer, multiplier: Array) -> Answer:
    unproven = _is_unproven(answer)
    wanted = jnp.where(unproven, problem.tol * (answer.value + answer.floor) / 2, jnp.inf)
    found, gap = repaired_gap(problem, answer.point, multiplier, wanted)
    residual = share_of(gap, found.value, answer.floor)
    status = jnp.where(residual <= problem.tol, Status.CONVERGED.value, answer.status)
    better = answer._replace(
        point=found.stretch * answer.point, status=status, residual=residual, value=found.value
    )
    use = unproven & (residual < answer.residual)
    answer = jax.tree.map(lambda new, old: jnp.where(use, new, old), better, answer)
    return answer.turned(Status.STALLED, Status.IMPRECISE, answer.point.dtype != np.float64)


def _has_bias_interval(objective: Objective) -> bool:
    return isinstance(objective.loss, Hinge) and objective.bias


def _with_middle_bias(
    problem: NewtonProblem, answer: Answer, state: State, products: Array
) -> Answer:
    if not _has_bias_interval(problem.objective):
        return answer
    xp, point = namespace(answer), answer.point
    with np.errstate(all="ignore"):  # An overflow is in the status.
        allowed = (problem.tol - answer.residual) * answer.value / 2
        bias, cost = middle_bias(
            problem.objective, point[:, -1:], products, state.multiplier, allowed
        )
        return answer._replace(
            point=xp.concatenate([point[:, :-1], bias], axis=1),
            residual=answer.residual + xp.where(cost > 0, cost / answer.value, 0),
            value=answer.value + cost,
        )


@compiled
def differentiable(objective: Objective, answer: Answer, state: State) -> Answer:
    """`answer`, with the derivatives of its point and value in `objective`."""
    point = attach_derivatives(objective, answer.point, state)
    if not isinstance(objective.loss, Squares):  # Separated classes have no minimum to move.
        point = derivative_if(answer.value >= answer.floor, point)
    products = objective.matvec(point)
    lost = _is_unsettled(objective, answer, state, products) | _wanders(objective, state, products)
    lost &= is_differentiated(objective)
    answer = answer.turned(Status.CONVERGED, Status.IMPRECISE, lost)
    if _has_bias_interval(objective):
        bias = middle_bias(objective, point[:, -1:], products, state.multiplier, np.inf)[0]
        point = jnp.concatenate([point[:, :-1], anchored(answer.point[:, -1:], bias)], axis=1)
    return answer._replace(
        point=point, value=anchored(answer.value, objective.value(point, products))
    )


def _is_unsettled(objective: Objective, answer: Answer, state: State, products: Array) -> Array:
    """Whether it is left open which rows or weights are on a kink, as a derivative must know."""
    point, total, weight = answer.point, objective.total, objective.weight
    eps = jnp.finfo(point.dtype).eps
    if objective.loss.kinked:
        # A gap bounds ½‖w - w*‖², which says nothing once it is as large as ½‖w‖².
        penalty = objective.penalty(point, products)
        loose = penalty < 3 * (answer.residual + 3 * eps) * answer.value
        if objective.loss.coupled:
            # Some classes may be held fast while others move, and Xᵀα's rounding then leaks across.
            noise = eps**2 * total((weight * state.multiplier) ** 2 * state.norms)
            loose |= noise > _LEAK**2 * 2 * penalty
        slack = objective.loss.slack(state.products + state.point[:, -1:])
        free = (weight > 0) & objective.loss.project(state.anchor + state.sigma * slack)[1]
        loose |= total(1.0 * (free & (abs(slack) > _ON_MARGIN))) > _UNSURE_SHARE * total(1.0 * free)
        # With no free row to restore Σ α y = 0, any change of the weights is a kink.
        loose |= objective.bias & (total(1.0 * free) == 0) & is_differentiated(weight)
        # Free rows are on the margin, so their slack shows how well the scores are known.
        axis = None if objective.loss.coupled else 1
        astray = jnp.where(free, abs(slack), 0).max(axis, keepdims=True, initial=eps)
        return loose | hides_kinks(objective, slack, free, _AMPLIFIED * astray)
    misplaced: Array = False
    if lasso := objective.lasso:  # A weight may be at zero only because that costs little.
        pull = objective.rmatvec(weight * objective.loss.derivatives(products + point[:, -1:])[0])
        beyond = abs(pull) > (1 + _UNSURE_SHARE) * lasso.C
        misplaced = total(lasso.target * (point == 0) * beyond) > 0
    if isinstance(objective.loss, SquaredHinge):  # A large C draws rows close to the margin.
        sign, bias = objective.loss.sign, point[:, -1:]
        slack, counted = sign * (objective.loss.target - products - bias), weight * abs(sign)
        unsure = total(counted * (abs(slack) < 16 * eps * (1 + abs(bias))))
        return misplaced | (unsure > _UNSURE_SHARE * total(counted * (slack > 0)))
    return misplaced


def _wanders(objective: Objective, state: State, products: Array) -> Array:
    """Whether Newton's method stalled while it still wanted to move some row's score.

    The objective is then all but flat that way, so a small gap does not pin the point down.
    """
    step, record = state.last_step, state.record
    in_rows = step.shape[1] != objective.design.width + 1
    if objective.loss.kinked or isinstance(objective.loss, Squares) or in_rows:
        return False
    size = 1 + abs(products + state.point[:, -1:])
    moves = abs(objective.matvec(step) + step[:, -1:]) > _UNSURE_SHARE * size
    return (record.residual > record.aim) & (objective.total(objective.weight * moves) > 0)


def rescored(
    problem: NewtonProblem, answer: Answer, X: Any, frame: Frame, w: Array, b: Array
) -> tuple[Answer, Array]:
    """`answer` for the model `X @ w + b` on the caller's rows; and the stretch that it needs.

    The residual is charged with the difference that its scores make to the objective.
    """
    objective = replace(problem.objective, design=None)
    xp = namespace(w)
    # Each term that joins a large partial sum adds its own rounding.
    rounding = np.finfo(w.dtype).eps * (0.5 + math.sqrt(X.size / X.shape[0]) / 8)
    with np.errstate(all="ignore"):
        blur = rounding * xp.sqrt(product(X * X.astype(w.dtype), w * w) + b * b)
        scores = product(X, w) + b - frame.level
    rows, dtype = objective.weight.shape[1], objective.weight.dtype
    scores, blur = (pad_rows(array, rows, dtype).T for array in (scores, blur))
    found = _rescored(objective, problem.tol, answer, scores, blur)
    return jax.tree.map(on_host, found)


@compiled
def _rescored(
    objective: Objective, tol: Array, answer: Answer, scores: Array, blur: Array
) -> tuple[Answer, Array]:
    point, before = answer.point, answer.value
    found = primal_at(objective, point.at[:, -1].set(0), scores, blur)
    loss = objective.loss
    risks = objective.weight * (loss.value(found.scores) - loss.value(found.stretch * scores))
    risk = jnp.sqrt(objective.total(jnp.maximum(risks, 0) ** 2))
    change = abs(found.value - before) + jnp.where(risk > 0, loss.C * risk, 0)
    residual = answer.residual + share_of(change, before, answer.floor)
    answer = answer.turned(Status.CONVERGED, Status.IMPRECISE, ~(residual <= tol))
    return answer._replace(residual=residual, value=found.value), found.stretch
