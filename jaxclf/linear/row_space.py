"""Linear problems of fewer rows than features, solved for a coefficient of each row."""

from dataclasses import replace

import jax.numpy as jnp

from jaxclf.core.arrays import Array, namespace
from jaxclf.core.compiled import compiled
from jaxclf.core.info import Status
from jaxclf.core.loop import solve
from jaxclf.linear.answer import Answer
from jaxclf.solvers import transfer, transfer_derivative
from jaxclf.solvers.implicit import anchored
from jaxclf.solvers.newton.certificate import Dual, duality_gap, primal
from jaxclf.solvers.newton.designs import Dense, span
from jaxclf.solvers.newton.objective import NewtonProblem, Objective
from jaxclf.solvers.newton.progress import share_of
from jaxclf.solvers.newton.row_derivative import differentiable_coefficients
from jaxclf.solvers.newton.terms import CrammerSinger

__all__ = [
    "by_transfers",
    "differentiable_in_rows",
    "differentiable_transfers",
    "in_row_space",
    "is_few_shot",
]

_FEW_ROWS = 256


def in_row_space(problem: NewtonProblem) -> NewtonProblem:
    """The same problem, from a start that keeps only its biases."""
    design, biases = span(problem.objective.design), problem.start[:, -1:]
    start = namespace(biases).pad(biases, ((0, 0), (design.width, 0)))
    return replace(problem, objective=replace(problem.objective, design=design), start=start)


def is_few_shot(objective: Objective) -> bool:
    """Whether the rows are so few that the dual serves for the derivative too."""
    has_dual = objective.loss.twice_differentiable or isinstance(objective.loss, CrammerSinger)
    few = isinstance(objective.design, Dense) and objective.weight.shape[1] <= _FEW_ROWS
    return has_dual and few


@compiled
def differentiable_in_rows(objective: Objective, answer: Answer, point: Array) -> Answer:
    """`answer` of a smooth loss with its derivatives, from the `point` that it has in the rows."""
    coefficients = differentiable_coefficients(_spanned(objective), point)
    point = anchored(answer.point, _as_weights(objective, coefficients))
    value = objective.value(point, objective.matvec(point))
    return answer._replace(point=point, value=anchored(answer.value, value))


def by_transfers(problem: NewtonProblem, progress: bool) -> tuple[Answer, transfer.State]:
    """Crammer and Singer's problem by descent on its dual, with the primal's certificate."""
    # That solver's tolerance is on the scores, and it gives up polishing once it is met.
    posed = replace(in_row_space(problem), tol=problem.tol / 100, aim=0 * problem.aim)
    state = solve(transfer.init, transfer.step, posed, progress=progress)
    return _certified(problem, state), state


@compiled
def differentiable_transfers(objective: Objective, answer: Answer, state: transfer.State) -> Answer:
    """The result of `by_transfers`, with its derivatives."""
    settled = replace(state, status=jnp.int32(Status.CONVERGED))
    point, _, status = transfer_derivative.attach_derivatives(_spanned(objective), settled)
    answer = answer.turned(Status.CONVERGED, Status.IMPRECISE, status != Status.CONVERGED.value)
    weights = _as_weights(objective, point)
    dual = (point[:, :-1] * objective.loss.target).sum() - (weights[:, :-1] ** 2).sum() / 2
    return answer._replace(
        point=anchored(answer.point, weights), value=anchored(answer.value, dual)
    )


@compiled
def _certified(problem: NewtonProblem, state: transfer.State) -> Answer:
    objective = problem.objective
    point, norms = _as_weights(objective, state.point), objective.design.norms()
    multiplier = jnp.where(objective.weight > 0, -state.point[:, :-1] / objective.weight, 0)
    found, dual = primal(problem, point, norms), Dual(state.scores, multiplier, 0 * multiplier)
    floor = jnp.zeros_like(found.value)
    residual = share_of(duality_gap(problem, point, found, dual, norms), found.value, floor)
    failure = jnp.where(
        state.status == Status.CONVERGED.value, Status.IMPRECISE.value, state.status
    )
    status = jnp.where(residual <= problem.tol, Status.CONVERGED.value, failure).astype(jnp.int32)
    steps = jnp.full_like(status, state.steps)
    return Answer(found.stretch * point, status, steps, residual, found.value, floor)


def _as_weights(objective: Objective, point: Array) -> Array:
    return jnp.concatenate([objective.design.rmatvec(point[:, :-1]), point[:, -1:]], axis=1)


def _spanned(objective: Objective) -> Objective:
    return replace(objective, design=objective.design.span())
