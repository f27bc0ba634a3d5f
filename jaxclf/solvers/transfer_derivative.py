"""Derivatives of Crammer and Singer's dual solution, in the kernel, the rows, C and the weights.

The unknowns are the biases and a shift of the coefficients that are off their bounds. The
conditions are that those tie for the best score in their row, and that each class sums to 0.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxclf.core.arrays import Array, matmul
from jaxclf.core.compiled import compiled
from jaxclf.core.info import Status
from jaxclf.solvers.face import BLUR, hides_kinks
from jaxclf.solvers.implicit import anchored, conjugate_gradients, differentiable, is_differentiated
from jaxclf.solvers.linear_systems import nan_unless_solved
from jaxclf.solvers.newton.designs import span
from jaxclf.solvers.newton.objective import Objective
from jaxclf.solvers.transfer import State, ceiling

__all__ = ["attach_derivatives"]


class _Parameters(NamedTuple):
    objective: Objective
    #: A point that the loss projects onto the multipliers; it fixes which of them are free.
    argument: Array


@compiled
def attach_derivatives(objective: Objective, state: State) -> tuple[Array, Array, Array]:
    """`state.point` and `state.value` as differentiable functions of `objective`; and a status."""
    frozen, coefficients = jax.lax.stop_gradient(objective), state.point[:, :-1]
    present = frozen.weight > 0
    multiplier = -coefficients / jnp.where(present, frozen.weight, 1)
    push = jnp.where(
        present, -1.0 * (coefficients >= ceiling(frozen)), 1e6 * frozen.loss.slack(state.scores)
    )
    parameters = _Parameters(objective, multiplier + abs(multiplier).max() * push)
    # Zeros that have a lane for each lane of their derivative, as JAX needs under `vmap`.
    solution = 0 * coefficients, state.point[:, -1:]
    shift, bias = differentiable(_conditions, solution, parameters, _solve)
    moving = _coefficients(shift, parameters)
    slack = objective.design.matvec(moving) / 2 + state.point[:, -1:] - objective.loss.target

    point = jnp.concatenate([anchored(coefficients, moving), bias], axis=1)
    band = BLUR * (state.residual + BLUR * jnp.finfo(point.dtype).eps)
    free = _free(jax.lax.stop_gradient(parameters)) > 0
    doubtful = hides_kinks(frozen, frozen.loss.slack(state.scores), free, band).any()
    doubtful &= is_differentiated(objective) & (state.status == Status.CONVERGED.value)
    status = jnp.where(doubtful, jnp.int32(Status.IMPRECISE), state.status)
    return point, anchored(state.value, (moving * slack).sum()), status


def _free(parameters: _Parameters) -> Array:
    objective = parameters.objective
    free = objective.loss.project(parameters.argument)[1] & (objective.weight > 0)
    return free.astype(parameters.argument.dtype)


def _tangent(free: Array, values: Array) -> Array:
    """The part of `values` along which the multipliers can move: free, and summing to 0."""
    return free * (values - (free * values).sum(0) / jnp.maximum(free.sum(0), 1))


def _coefficients(shift: Array, parameters: _Parameters) -> Array:
    multiplier = parameters.objective.loss.project(parameters.argument)[0]
    return _tangent(_free(parameters), shift) - parameters.objective.weight * multiplier


def _conditions(solution: Any, parameters: _Parameters) -> tuple[Array, Array]:
    objective, coefficients = parameters.objective, _coefficients(solution[0], parameters)
    slack = (
        objective.design.matvec(coefficients) + objective.bias * solution[1] - objective.loss.target
    )
    return _tangent(_free(parameters), slack), objective.bias * coefficients.sum(1, keepdims=True)


def _solve(solution: Any, parameters: _Parameters, matvec: Any, right_side: Any) -> Any:
    """Conjugate gradients among the shifts that keep the coefficients balanced."""
    free, design = _free(parameters), span(parameters.objective.design)
    ties = jnp.diag(free.sum(1)) - matmul(free / jnp.maximum(free.sum(0), 1), free.T)
    inverse = parameters.objective.bias * jnp.linalg.pinv(ties, rtol=1e-5, hermitian=True)
    jitter = jnp.finfo(free.dtype).eps ** 0.8 * abs(design.norms()).mean()

    def best_bias(values: Array) -> Array:
        return matmul(inverse, _tangent(free, values).sum(1, keepdims=True))

    def balanced(values: Array) -> Array:
        return _tangent(free, values - best_bias(values))

    def product(shift: Array) -> Array:
        return balanced(design.matvec(balanced(shift))) + jitter * shift

    shift = _tangent(free, matmul(inverse, right_side[1]))
    whole = right_side[0] - design.matvec(shift)
    rest = balanced(whole)
    shift += balanced(conjugate_gradients(None, None, product, rest))
    left = right_side[0] - design.matvec(shift)
    factor = nan_unless_solved(balanced(left), rest, free * whole)
    return factor * shift, factor * best_bias(left)
