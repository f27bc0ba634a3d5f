"""Implicit derivatives of the box QP.

Near a solution, variables at a bound follow that bound, and the free ones solve a linear system
in their block of K. Rows are sorted (free, then bounded, then zero) so that only tiles with free
rows and non-zero columns are ever computed.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxclf.core.arrays import Array, lenient, matmul, pad_rows, round_up
from jaxclf.core.lanes import most_in_any_lane
from jaxclf.core.primitives import at, chunks_in
from jaxclf.core.pytree import pytree
from jaxclf.kernels.base import Kernel
from jaxclf.kernels.products import kernel_matmul, weighted_sum
from jaxclf.solvers import tiled
from jaxclf.solvers.face import BLUR, is_blurred
from jaxclf.solvers.implicit import conjugate_gradients, differentiable
from jaxclf.solvers.linear_systems import nan_unless_solved
from jaxclf.solvers.qp.box import Box
from jaxclf.solvers.qp.state import Outcome

#: Up to this many rows, the lanes of a `vmap` are quicker together than in turn.
SMALL = 64
_TILE = 256
# Room for the free block is cleared before use, so a small one has its own. Past the last of these
# sizes, the block is solved without being formed.
_ROOMS = (1536, 6144)
_REFINEMENTS = 6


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
    # Larger lanes would each take the time and the memory of the one with most free rows.
    small = len(face.free) <= SMALL
    return (_solve_saddle if small else jax.custom_batching.sequential_vmap(_solve_saddle))(
        face, *right
    )


def _solve_saddle(face: _Face, top: Array, bottom: Array) -> tuple[Array, Array]:
    """Solve K u + Aᵀb = top and A u = bottom on the free rows, where A holds their groups."""
    n, size = len(top), min(len(top), _TILE)
    points = pad_rows(face.points, round_up(n, size), repeat=True)
    points = points.reshape(-1, size, *points.shape[1:])
    free, members, right = (
        pad_rows(each, round_up(n, size)) for each in (face.free, face.groups.T, top)
    )
    members, count = members.T * free, chunks_in(free.sum(dtype=jnp.int32), size)

    def block(i: Array, j: Array) -> Array:
        both = at(free.reshape(-1, size), i)[:, None] & at(free.reshape(-1, size), j)
        return jnp.where(both, face.kernel.matrix(at(points, i), at(points, j)), 0)

    count = 1 if n == size else jnp.maximum(count, 1)
    system = _Saddle(block, size, count, members, right * free, bottom)
    rooms = sorted({min(room, len(free)) // size for room in _ROOMS})
    methods = [functools.partial(_by_cholesky, system, room) for room in rooms]
    methods += [functools.partial(_by_conjugate_gradients, system)] * (n > _ROOMS[-1])
    moving, bias = jax.lax.switch((count > jnp.array(rooms)).sum(), methods)
    return jnp.where(face.free, moving[:n], top), jnp.where(members.any(1), bias, bottom)


class _Saddle(NamedTuple):
    """K has `count` rows of tiles of one `size`. `members` is A, with zeros past the free rows."""

    K: tiled.Tiles
    size: int
    count: Array
    members: Array
    top: Array
    bottom: Array

    def multiply(self, vectors: Array) -> Array:
        in_tiles = vectors.reshape(-1, self.size, *vectors.shape[1:])
        return tiled.matvec(self.K, self.count, in_tiles).reshape(vectors.shape)


def _by_cholesky(system: _Saddle, most: int) -> tuple[Array, Array]:
    _, size, count, members, top, _ = system
    room = functools.partial(tiled.room, most, size, top.dtype)
    system = system._replace(K=tiled.reader(tiled.store(system.K, count, room())))
    # Without the means of its groups' rows and columns, K is K - BA - (BA)ᵀ.
    means = system.multiply(members.T / jnp.maximum(members.sum(1), 1))
    B = (means + _project(members, means.T).T) / 2
    B, A = (each.reshape(-1, size, len(members)) for each in (B, members.T))
    scale = jax.lax.fori_loop(
        0,
        count,
        lambda i, most: jnp.maximum(most, abs(system.K(i, i)).max()),
        jnp.asarray(jnp.finfo(top.dtype).tiny ** 0.5, top.dtype),
    )

    def factorise(ridge: Array, factor: Array) -> tuple[Array, Array]:
        def shifted(i: Array, j: Array) -> Array:
            centred = system.K(i, j) - matmul(at(B, i), at(A, j).T) - matmul(at(A, i), at(B, j).T)
            return centred + (i == j) * jnp.diag(jnp.where(at(A, i).any(1), ridge, 1))

        return ridge, tiled.cholesky(shifted, count, factor)

    def has_failed(ridge: Array, factor: Array) -> Array:
        broken = jnp.isnan(tiled.reader(factor)(count - 1, count - 1)[-1, -1])
        return (ridge == least) | (broken & (ridge < count * size * scale))

    # Duplicate rows and low-rank kernels make the block singular. A ridge at the level of its
    # rounding lets it be factorised, and refinement then removes the ridge's bias.
    least = jnp.finfo(top.dtype).eps * scale * jnp.sqrt(members.sum() + 1) / 4
    _, factor = jax.lax.while_loop(
        lambda tried: has_failed(*tried) & (tried[0] < jnp.inf),
        lambda tried: factorise(16 * tried[0], tried[1]),
        (least, room()),
    )

    def solve(operator: Any, right: Array) -> Array:
        def refine(_: Array, guess: Array) -> Array:
            change = tiled.cho_solve(factor, count, (right - operator(guess)).reshape(-1, size))
            return guess + _project(members, change.ravel())

        return jax.lax.fori_loop(0, _REFINEMENTS, refine, jnp.zeros_like(right))

    return _eliminate(system, solve)


def _by_conjugate_gradients(system: _Saddle) -> tuple[Array, Array]:
    return _eliminate(system, functools.partial(conjugate_gradients, None, None))


def _eliminate(system: _Saddle, solve: Any) -> tuple[Array, Array]:
    """Meet the sums first; what is left is semi-definite on the directions that keep them."""
    multiply, (*_, members, top, bottom) = system.multiply, system
    counts = jnp.maximum(members.sum(1), 1)
    moving = matmul(bottom / counts, members)
    whole = top - multiply(moving)
    right = _project(members, whole)
    moving += solve(lambda vector: _project(members, multiply(vector)), right)
    left = top - multiply(moving)
    factor = nan_unless_solved(_project(members, left), right, whole)
    return factor * moving, factor * matmul(members, left) / counts


def _project(members: Array, array: Array) -> Array:
    """Remove each group's mean along the last axis."""
    return array - matmul(matmul(array, members.T) / jnp.maximum(members.sum(1), 1), members)
