"""Implicit derivatives of the box QP.

Near a solution, variables at a bound follow that bound, and the free ones solve a linear system
in their block of K. Rows are sorted (free, then bounded, then zero) so that only tiles with free
rows and non-zero columns are ever computed.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from jaxclf.core.arrays import Array, lenient, matmul
from jaxclf.core.lanes import most_in_any_lane
from jaxclf.core.pytree import pytree
from jaxclf.kernels.base import Kernel
from jaxclf.kernels.products import kernel_matmul, weighted_sum
from jaxclf.solvers.face import BLUR, is_blurred
from jaxclf.solvers.implicit import conjugate_gradients, differentiable
from jaxclf.solvers.qp.box import Box
from jaxclf.solvers.qp.state import Outcome

# The free block is factorised at the first of these sizes that holds it; past the last, it is
# solved without being formed.
_BLOCK_SIZES = (256, 768, 1536, 2560, 4096, 6144)
_REFINEMENTS = 6
_UNSOLVED = 0.01


@pytree
class _Face:
    """The program on the face of the box where the solution lies, its rows sorted."""

    kernel: Kernel
    points: Array
    target: Array
    pinned: Array
    sums: Array
    groups: Array  # (groups, n) indicators
    free: Array
    used: Array  # how many rows are free or at a bound that can move


def with_derivatives(
    kernel: Kernel, points: Array, box: Box, beta: Array, residuals: Array
) -> tuple[Array, Array, Array]:
    """β, the (groups,) bias and the objective, differentiable in the kernel, points and box."""
    fixed = jax.lax.stop_gradient(box)
    bias, free = fixed.bias(beta, residuals), fixed.is_free(beta)
    # A row of weight zero sits on both bounds; it follows the one that it presses against.
    pressure = residuals - fixed.spread(bias)
    slack = 0 if fixed.epsilon is None else fixed.epsilon
    high = (beta == fixed.upper) & ((beta != 0) | (pressure > slack))
    low = (beta == fixed.lower) & ((beta != 0) | (pressure < -slack))
    pinned = jnp.where(high, box.upper, jnp.where(low, box.lower, 0))
    target = box.target if box.epsilon is None else box.target - box.epsilon * jnp.sign(beta)
    groups = jnp.stack(box.by_group(jnp.ones_like(beta), 0))
    sums = jnp.zeros_like(bias) if box.sums is None else box.sums

    used = free | (beta != 0) | ((high | low) & (fixed.lower == fixed.upper))
    order = jnp.argsort(2 - free.astype(jnp.int32) - used)
    face = _Face(
        kernel,
        points[order],
        target[order],
        pinned[order],
        sums,
        groups[:, order],
        free[order],
        used.sum(),
    )
    solution = (jnp.where(free, beta, 0)[order], bias)
    moving, implied = differentiable(_conditions, solution, face, _solve_linear)
    result = jnp.where(free, jnp.zeros_like(beta).at[order].set(moving), pinned)

    # Without a free variable, the bias is midway between the two rows that bound it.
    rise, fall = fixed.slopes(beta, residuals)
    ends = jnp.stack(fixed.by_group(rise, -jnp.inf) + fixed.by_group(-fall, -jnp.inf)).argmax(1)
    at_ends = target[ends] - weighted_sum(kernel.matrix(points[ends], points), result)
    middle = at_ends.reshape(2, -1).mean(0)
    middle = bias + (middle - jax.lax.stop_gradient(middle))
    objective = _objective(fixed.objective(beta, residuals), face, result[order])
    return result, jnp.where((groups * free).any(1), implied, middle), objective


def hides_face(box: Box, outcome: Outcome) -> Array:
    """Whether the solver's gap and rounding leave it open which variables are free."""
    beta, taking_part = outcome.beta, box.lower < box.upper
    rise, fall = box.slopes(beta, outcome.residuals - box.spread(box.bias(beta, outcome.residuals)))
    gap = rise.max(initial=0) - fall.min(initial=0)
    rounding = jnp.where(jnp.isfinite(outcome.allowance), outcome.allowance, 0)
    # What rounding leaves over in a sum is no free variable.
    lowest, highest = box.limits(beta)
    crumb = jnp.finfo(beta.dtype).eps * jnp.linalg.norm(beta)
    free = box.is_free(beta) & (jnp.minimum(beta - lowest, highest - beta) > BLUR * crumb)
    slack = jnp.maximum(rise, -fall)
    return is_blurred(slack, free, taking_part & ~free, BLUR * (gap + rounding))


@jax.custom_jvp
def _objective(value: Array, face: _Face, beta: Array) -> Array:
    """`value`, with the derivative of the formula, which is evaluated only if that is asked for."""
    return value


@_objective.defjvp
@lenient()
def _objective_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    def formula(face: _Face, beta: Array) -> Array:
        counts = (most_in_any_lane(face.used),) * 2
        scores = kernel_matmul(face.kernel, face.points, face.points, beta, counts=counts)
        return (beta * (scores / 2 - face.target)).sum()

    return _objective(*primals), jax.jvp(formula, primals[1:], tangents[1:])[1]


def _conditions(solution: tuple[Array, Array], face: _Face) -> tuple[Array, Array]:
    moving, bias = solution
    beta = jnp.where(face.free, moving, face.pinned)
    counts = most_in_any_lane(face.free.sum()), most_in_any_lane(face.used)
    scores = kernel_matmul(face.kernel, face.points, face.points, beta, counts=counts)
    stationarity = jnp.where(face.free, scores + matmul(bias, face.groups) - face.target, moving)
    balance = matmul(face.groups, beta) - face.sums
    return stationarity, jnp.where((face.groups * face.free).any(1), balance, bias)


def _solve_linear(solution: Any, face: _Face, matvec: Any, right: Any) -> tuple[Array, Array]:
    return _solve_saddle(face, *right)


@jax.custom_batching.sequential_vmap
def _solve_saddle(face: _Face, top: Array, bottom: Array) -> tuple[Array, Array]:
    """Solve K u + Aᵀb = top and A u = bottom on the free rows, where A holds their groups."""
    n, count = len(top), face.free.sum()
    sizes = sorted({min(size, n) for size in _BLOCK_SIZES})
    methods: list[Any] = [functools.partial(_by_cholesky, size) for size in sizes]
    methods += [_by_conjugate_gradients] * (n > sizes[-1])
    moving, bias = jax.lax.switch((count > jnp.array(sizes)).sum(), methods, face, top, bottom)
    return jnp.where(face.free, moving, top), jnp.where(
        (face.groups * face.free).any(1), bias, bottom
    )


def _by_cholesky(size: int, face: _Face, top: Array, bottom: Array) -> tuple[Array, Array]:
    points, free, groups = face.points[:size], face.free[:size], face.groups[:, :size]
    K = jnp.where(free[:, None] & free, face.kernel.matrix(points, points), 0)
    members = groups * free
    centred = _project(members, _project(members, K).T)
    scale = abs(K).max() + jnp.finfo(K.dtype).tiny ** 0.5

    def factorise(ridge: Array) -> tuple[Array, Array]:
        shifted = centred + jnp.diag(jnp.where(free, ridge, 1))
        return ridge, jax.lax.linalg.cholesky(shifted, symmetrize_input=False)

    # Duplicate rows and low-rank kernels make the block singular. A ridge at the level of its
    # rounding lets it be factorised, and refinement then removes the ridge's bias.
    least = jnp.finfo(K.dtype).eps * scale * jnp.sqrt(free.sum(dtype=K.dtype) + 1) / 4
    _, factor = jax.lax.while_loop(
        lambda tried: jnp.isnan(tried[1][-1, -1]) & (tried[0] < size * scale),
        lambda tried: factorise(16 * tried[0]),
        (least, jnp.full_like(K, jnp.nan)),
    )

    def solve(operator: Any, right: Array) -> Array:
        def refine(_: Array, guess: Array) -> Array:
            change = jax.scipy.linalg.cho_solve((factor, True), right - operator(guess))
            return guess + _project(members, change)

        return jax.lax.fori_loop(0, _REFINEMENTS, refine, jnp.zeros_like(right))

    moving, bias = _eliminate(
        functools.partial(matmul, K), solve, members, top[:size] * free, bottom
    )
    return jnp.pad(moving, (0, len(top) - size)), bias


def _by_conjugate_gradients(face: _Face, top: Array, bottom: Array) -> tuple[Array, Array]:
    def multiply(vector: Array) -> Array:
        counts = face.free.sum(), face.free.sum()
        return face.free * kernel_matmul(
            face.kernel, face.points, face.points, vector, counts=counts
        )

    def solve(operator: Any, right: Array) -> Array:
        return conjugate_gradients(None, None, operator, right)

    return _eliminate(multiply, solve, face.groups * face.free, top * face.free, bottom)


def _eliminate(
    multiply: Any, solve: Any, members: Array, top: Array, bottom: Array
) -> tuple[Array, Array]:
    """Meet the sums first; what is left is semi-definite on the directions that keep them."""
    counts = jnp.maximum(members.sum(1), 1)
    moving = matmul(bottom / counts, members)
    whole = top - multiply(moving)
    right = _project(members, whole)
    moving += solve(lambda vector: _project(members, multiply(vector)), right)
    left = top - multiply(moving)
    factor = nan_unless_solved(_project(members, left), right, whole)
    return factor * moving, factor * matmul(members, left) / counts


def nan_unless_solved(residual: Array, right: Array, unprojected: Array) -> Array:
    """1, or NaN if a linear solve left much of its right side, beyond that side's rounding."""
    sizes = [jnp.linalg.norm(each.ravel()) for each in (residual, right, unprojected)]
    allowed = _UNSOLVED * sizes[1] + 100 * jnp.finfo(right.dtype).eps * sizes[2]
    return jnp.where(sizes[0] <= allowed, 1, jnp.nan).astype(right.dtype)


def _project(members: Array, array: Array) -> Array:
    """Remove each group's mean along the last axis."""
    return array - matmul(matmul(array, members.T) / jnp.maximum(members.sum(1), 1), members)
