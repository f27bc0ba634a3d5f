"""Derivatives of a smooth `Objective`'s minimum, whose weights are coefficients c of the rows.

The conditions are  ridge · c + weight · loss′(K c + b) = 0  and  Σc = 0. They need no feature, so
they serve a kernel, and few rows of many features.
"""

import jax
import jax.numpy as jnp

from jaxclf.core.arrays import Array
from jaxclf.core.lanes import most_in_any_lane
from jaxclf.solvers.implicit import differentiable, is_differentiated
from jaxclf.solvers.linear_systems import solve_linear
from jaxclf.solvers.newton.objective import Objective

__all__ = ["differentiable_coefficients"]


def differentiable_coefficients(objective: Objective, point: Array) -> Array:
    """The (m, n + 1) minimum `point`, as a differentiable function of `objective`."""
    frozen = jax.lax.stop_gradient(objective)

    def corrected() -> Array:
        """A solver cannot see the part of c that K takes to zero, but a change of K does."""
        excess, matvec = jax.linearize(
            lambda flat: _conditions(flat.reshape(point.shape), frozen).ravel(), point.ravel()
        )
        return point - solve_linear(matvec, excess).reshape(point.shape)

    wanted = most_in_any_lane(is_differentiated(objective))
    return differentiable(_conditions, jax.lax.cond(wanted, corrected, lambda: point), objective)


def _conditions(point: Array, objective: Objective) -> Array:
    coefficients, bias = point[:, :-1], point[:, -1:]
    slope = objective.loss.derivatives(objective.matvec(point) + objective.bias * bias)[0]
    balance = objective.ridge * coefficients.sum(1, keepdims=True)
    if objective.loss.coupled:  # Adding one number to all biases changes nothing.
        balance += bias.mean() - jax.lax.stop_gradient(bias.mean())
    stationarity = objective.ridge * coefficients + objective.weight * slope
    # Where a class has no weight, its bias has no curvature, and stays where it is.
    is_pinned = (objective.weight * abs(objective.loss.target)).sum(1, keepdims=True) == 0
    is_pinned = (is_pinned & objective.loss.coupled) | (not objective.bias)
    balance = jnp.where(is_pinned, bias - jax.lax.stop_gradient(bias), balance)
    return jnp.concatenate([stationarity, balance], axis=1)
