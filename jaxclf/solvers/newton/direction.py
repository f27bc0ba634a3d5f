"""Newton directions, by preconditioned conjugate gradients."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxclf.core.arrays import Array
from jaxclf.core.fuse import fused
from jaxclf.solvers.newton.hessian import (
    factor_plan,
    factorise,
    hessian_product,
    preconditioner,
    ratio,
    score_diagonal,
)
from jaxclf.solvers.newton.objective import Objective
from jaxclf.solvers.newton.reductions import class_sums, row_sums
from jaxclf.solvers.newton.reuse import Kept

__all__ = ["Direction", "newton_system"]

# Multiplications in one solve, which cannot be interrupted.
_WORK_PER_SOLVE = 2**35


class Direction(NamedTuple):
    """A step, its `matvec`, the decrease that Newton's model expects, and whether CG settled."""

    step: Array
    products: Array
    decrease: Array
    settled: Array
    iterations: Array


class System(NamedTuple):
    """`solve(right_side, accuracy)`, and the factor that preconditions it, if that is kept."""

    solve: Callable[[Array, Array], Direction]
    kept: Kept | None


def newton_system(
    objective: Objective,
    curvature: Array,
    stiffness: Array,
    idle_bias: Array,
    kept: Kept | None = None,
    falters: Array = False,
) -> System:
    """Factorise once, to solve with the Hessian given by:

    Args:
        curvature: (m, n) weighted second derivatives of the loss; (1, n) if outputs share them.
        stiffness: the diagonal that the penalties add, to broadcast against a point.
        idle_bias: the curvature to assume for a bias that has none.
        kept, falters: an earlier step's factor, and whether the fit has stopped gaining with it.
    """
    coupled, eps = objective.loss.coupled, jnp.finfo(curvature.dtype).eps
    diagonal = score_diagonal(curvature, objective.loss)
    in_bias = row_sums(diagonal)
    is_bias = jnp.arange(objective.design.width + 1) == objective.design.width
    stiffness = jnp.where(is_bias, jnp.where(in_bias > 0, eps * in_bias, idle_bias), stiffness)
    hessian, plan = (curvature, diagonal, stiffness), factor_plan(objective)
    kept = kept and kept.renewed(objective, falters, *hessian)
    factor = kept or factorise(objective, *hessian)
    invert, exact, columns = preconditioner(objective, curvature, diagonal, stiffness, factor)
    # Along dependent columns, rounding would otherwise be divided by rounding.
    stiffness = jnp.where(stiffness > 0, stiffness, eps * columns)
    hvp = hessian_product(curvature, objective.loss)

    def centred(point: Array) -> Array:
        # Adding one vector to all classes leaves the loss alone, and only L1 can gain from it.
        return point - (is_bias | (objective.lasso is None)) * point.mean(0) if coupled else point

    def precondition(residual: Array) -> tuple[Array, Array]:
        step, products = invert(residual)
        if coupled and not objective.lasso:
            products -= class_sums(products) / len(products)
        return centred(step), products

    def inner(covector: Array, point: Array, products: Array) -> Array:
        in_bias = objective.total(covector[:, -1:] * point[:, -1:])
        return objective.inner(covector, point, products) + in_bias

    def solve(right_side: Array, accuracy: Array) -> Direction:
        outputs = len(right_side)
        entries = objective.design.entries + (plan.matrices * plan.size**2 if plan else 0)
        most = min(max(_WORK_PER_SOLVE // (entries * (outputs + 8)), 25), 500)

        def iterate(cg: _Iteration) -> _Iteration:
            def reduced() -> Array:
                pushed = (
                    objective.rmatvec(hvp(cg.products + cg.search[:, -1:])) + stiffness * cg.search
                )
                return cg.residual - cg.length * pushed

            # Updated late, so that an exact preconditioner never pays for the product.
            residual = centred(jax.lax.cond(cg.found.iterations > 0, reduced, lambda: cg.residual))
            guess, guess_products = precondition(jnp.where(cg.found.settled, 0, residual))
            size = inner(residual, guess, guess_products)
            memory = ratio(size, cg.size)
            search, products = guess + memory * cg.search, guess_products + memory * cg.products
            scores = products + search[:, -1:]
            bent = objective.total(scores * hvp(scores)) + inner(
                stiffness * search, search, products
            )
            length, decrease, settled, count = _finish_iteration(
                size,
                bent,
                cg.found.decrease,
                cg.found.settled,
                cg.found.iterations,
                accuracy,
                jnp.asarray(exact),
            )
            step, step_products = (
                cg.found.step + length * search,
                cg.found.products + length * products,
            )
            found = Direction(step, step_products, decrease, settled, count)
            return _Iteration(found, residual, search, products, size, length)

        zero, no_step = jnp.zeros_like(objective.total(right_side)), jnp.zeros_like(right_side)
        no_products = jnp.zeros((outputs, curvature.shape[1]), curvature.dtype)
        nothing = Direction(no_step, no_products, zero, zero > 0, jnp.int32(0))
        start = _Iteration(nothing, centred(right_side), no_step, no_products, zero, zero)
        return jax.lax.while_loop(
            lambda cg: ~cg.found.settled.all() & (cg.found.iterations < most), iterate, start
        ).found

    return System(solve, kept)


class _Iteration(NamedTuple):
    found: Direction
    residual: Array
    search: Array
    products: Array
    size: Array
    length: Array


@fused
def _finish_iteration(
    size: Array,
    bent: Array,
    decrease: Array,
    settled: Array,
    count: Array,
    accuracy: Array,
    exact: Array,
) -> tuple[Array, Array, Array, Array]:
    """An iteration's step length, and the decrease, verdict and count after it."""
    length = jnp.where(settled | (size <= 0), 0, ratio(size, bent))
    gain = length * size / 2
    # Nash and Sofer's rule: stop once an iteration gains little against the mean of all.
    settled = ~((count + 1) * gain > accuracy * (decrease + gain))
    return length, decrease + gain, settled | (exact & (abs(length - 1) < accuracy)), count + 1
