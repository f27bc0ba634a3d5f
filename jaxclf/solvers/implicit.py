"""Derivatives of a solution, from its optimality conditions instead of its iterations.

If F(x, θ) = 0 defines x(θ), then ∂F/∂x · dx = -∂F/∂θ · dθ. Every convex fit uses this one rule.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.flatten_util import ravel_pytree

from jaxclf.core.arrays import Array, lenient
from jaxclf.solvers.linear_systems import solve_linear

LinearSolver = Callable[[Any, Any, Any, Any], Any]


def differentiable[Solution](
    conditions: Callable[[Solution, Any], Solution],
    solution: Solution,
    parameters: Any,
    linear_solver: LinearSolver | None = None,
) -> Solution:
    """Return `solution`, with its derivatives in `parameters` attached, forward and reverse.

        ∂F/∂x · dx = -∂F/∂θ · dθ,  where F(x, θ) = conditions(solution, parameters)

    Args:
        conditions: `(solution, parameters) -> residuals` of the solution's shapes, zero at the
            solution: a gradient, say, or `step(x) - x`. It must not close over tracers.
        solution: floating-point pytree, computed from `stop_gradient(parameters)`.
        parameters: pytree; it may hold integers and masks too.
        linear_solver: `(solution, parameters, matvec, b) -> x` with `matvec(x) = b`, for a ∂F/∂x
            that is symmetric, and may be singular. By default any invertible one is solved.

    Returns:
        `solution`. A derivative whose system the default cannot solve is NaN.

    >>> def root(square):
    ...     x = jnp.sqrt(jax.lax.stop_gradient(square))
    ...     return differentiable(lambda x, square: x * x - square, x, square)
    >>> float(jax.grad(root)(4.0))
    0.25
    """
    return _attach(conditions, linear_solver, solution, parameters)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _attach(conditions: Any, linear_solver: Any, solution: Any, parameters: Any) -> Any:
    return solution


@lenient()
def _attach_jvp(conditions: Any, linear_solver: Any, primals: Any, tangents: Any) -> Any:
    parameters = primals[1]
    solution = _attach(conditions, linear_solver, *primals)
    leaves, structure = jax.tree.flatten(parameters)
    # Leaves that do not move stay constants, so that nobody pays for a derivative in X unasked.
    moving = {
        position: tangent
        for position, tangent in enumerate(jax.tree.leaves(tangents[1]))
        if not isinstance(tangent, SymbolicZero) and tangent.dtype != jax.dtypes.float0
    }
    if not moving:
        return solution, jax.tree.map(jnp.zeros_like, solution)

    def residuals(moved: dict[int, Any]) -> Any:
        merged = [moved.get(position, leaf) for position, leaf in enumerate(leaves)]
        return conditions(solution, jax.tree.unflatten(structure, merged))

    _, change = jax.jvp(
        residuals, ({position: leaves[position] for position in moving},), (moving,)
    )

    import chex  # Slow to import, so it waits for a derivative.

    chex.assert_trees_all_equal_shapes(
        change, solution, custom_message="The conditions must have the shapes of the solution."
    )
    # One flat vector, since JAX cannot transpose a solve where a leaf of `change` is constant.
    flat, unravel = ravel_pytree(change)
    constants = jax.lax.stop_gradient((solution, parameters))

    def matvec(direction: Any) -> Any:
        return jax.jvp(lambda point: conditions(point, parameters), (solution,), (direction,))[1]

    def solve(product: Callable[[Array], Array], b: Array) -> Array:
        if linear_solver is None:
            return solve_linear(product, b)
        found = linear_solver(
            *constants, lambda x: unravel(product(ravel_pytree(x)[0])), unravel(b)
        )
        return ravel_pytree(found)[0]

    step = jax.lax.custom_linear_solve(
        lambda vector: ravel_pytree(matvec(unravel(vector)))[0],
        flat,
        solve,
        solve,
        symmetric=linear_solver is not None,
    )
    return solution, unravel(-step)


_attach.defjvp(_attach_jvp, symbolic_zeros=True)


def conjugate_gradients(solution: Any, parameters: Any, matvec: Any, b: Any) -> Any:
    """A `linear_solver` for a positive semi-definite Jacobian."""
    epsilon = float(jnp.finfo(jax.tree.leaves(b)[0].dtype).eps)
    return jax.scipy.sparse.linalg.cg(matvec, b, tol=epsilon**0.75, maxiter=2000)[0]


@jax.custom_jvp
def is_differentiated(parameters: Any) -> jax.Array:
    """Whether a derivative is being taken in any leaf of `parameters`."""
    return jnp.bool_(False)


@functools.partial(is_differentiated.defjvp, symbolic_zeros=True)
def _is_differentiated_jvp(primals: Any, tangents: Any) -> Any:
    return jnp.bool_(True), np.zeros((), jax.dtypes.float0)


def anchored(value: Any, motion: Any) -> Any:
    """`value`, with the derivative of `motion`."""
    return jax.lax.stop_gradient(value) + (motion - jax.lax.stop_gradient(motion))
