"""Sequential minimal optimisation on a small block whose kernel matrix is at hand.

Each step raises the variable i that gains most from rising, and lowers the j that then gains most:

    j maximises (rᵢ - rⱼ)² / (Kᵢᵢ + Kⱼⱼ - 2Kᵢⱼ),   and both move by (rᵢ - rⱼ) / that curvature,

as far as their bounds allow. This is LIBSVM's second-order rule (Fan, Chen and Lin, 2005).
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxclf.core.arrays import Array, round_up
from jaxclf.core.fuse import fused
from jaxclf.core.platform import platform
from jaxclf.solvers.primitives import at, maxima, position, tagged
from jaxclf.solvers.qp.box import Box, midpoint

_WARPGROUP = 128  # The threads that share a vector in a Mosaic GPU kernel.


class _Access(NamedTuple):
    """How a step reads: the vector 0, 1, ...; a row of K; a vector's entry; vectors' maxima."""

    positions: Array
    row: Callable[[Array], Array]
    entry: Callable[[Array, Array], Array]
    maxima: Callable[..., tuple[Array, ...]]


@fused
def solve_block(
    K: Array, box: Box, beta: Array, residuals: Array, goal: Array, limit: Array
) -> tuple[Array, Array]:
    """Move pairs until the gap is under `goal`, or `limit` times. Returns β and the count."""
    # Only differences matter, and a tag's position would hide them behind a large bias.
    residuals -= box.spread(midpoint(*box.extremes(beta, residuals)))
    problem = K, box, beta, residuals, goal, limit
    if platform().has_block_kernel:
        return jax.lax.platform_dependent(*problem, cuda=_in_registers, default=_in_memory)
    return _in_memory(*problem)


def _move_pairs(
    access: _Access,
    diagonal: Array,
    box: Box,
    beta: Array,
    residuals: Array,
    goal: Array,
    limit: Array,
) -> tuple[Array, Array]:
    positions, row, entry, maxima = access
    size, eps = len(beta), jnp.finfo(beta.dtype).eps

    def move_pair(state: tuple[Array, ...]) -> tuple[Array, ...]:
        beta, residuals, count, _ = state
        rise, fall = box.slopes(beta, residuals)
        tags = tagged(rise, positions)
        found = maxima(
            *box.by_group(tags, jnp.iinfo(tags.dtype).min), *box.by_group(-fall, -jnp.inf)
        )
        tops = [position(tag, size) for tag in found[: len(found) // 2]]
        heights = [entry(rise, top) for top in tops]
        gaps = [height + depth for height, depth in zip(heights, found[len(tops) :], strict=True)]
        in_first_group = gaps[0] >= gaps[-1]
        i = jnp.where(in_first_group, tops[0], tops[-1])
        going = jnp.maximum(gaps[0], gaps[-1]) > goal

        descent = jnp.where(in_first_group, heights[0], heights[-1]) - fall
        if box.group is not None:
            descent = jnp.where(box.group ^ in_first_group, descent, 0)
        sizes, row_i = entry(diagonal, i) + diagonal, row(i)
        # Equal rows, and kernels that are not Mercer's, have no curvature to divide by.
        curvature = jnp.maximum(sizes - 2 * row_i, eps * abs(sizes) + 1e-20)
        gain = jnp.where(descent > 0, descent * descent / curvature, -1)
        j = position(maxima(tagged(gain, positions), positions)[0], size)

        row_j, (lowest, highest) = row(j), box.limits(beta)
        step = entry(jnp.minimum(descent / curvature, beta - lowest), j)
        step = jnp.where(going, jnp.minimum(step, entry(highest - beta, i)), 0)
        # A variable that reaches its bound is set to it exactly.
        raised = jnp.where(step == highest - beta, highest, jnp.minimum(beta + step, highest))
        lowered = jnp.where(step == beta - lowest, lowest, jnp.maximum(beta - step, lowest))
        beta = jnp.where(positions == i, raised, jnp.where(positions == j, lowered, beta))
        return beta, residuals - step * (row_i - row_j), count + going, going

    beta, _, count, _ = jax.lax.while_loop(
        lambda state: state[3] & (state[2] < limit),
        move_pair,
        (beta, residuals, jnp.int32(0), jnp.bool_(True)),
    )
    return beta, count


def _in_memory(K: Array, box: Box, beta: Array, *rest: Array) -> tuple[Array, Array]:
    access = _Access(jnp.arange(len(beta), dtype=jnp.int32), lambda i: at(K, i), at, maxima)
    return _move_pairs(access, jnp.diagonal(K), box, beta, *rest)


def _in_registers(
    K: Array, box: Box, beta: Array, residuals: Array, goal: Array, limit: Array
) -> tuple[Array, Array]:
    """The whole loop as one Mosaic GPU kernel, where XLA would launch six for each step."""
    from jax.experimental.pallas import mosaic_gpu as plgpu

    size = round_up(len(beta), _WARPGROUP)
    spare = size - len(beta)  # Variables between the bounds 0 and 0, which take no part.
    group = None if box.group is None else box.group.astype(jnp.int32)
    epsilon = None if box.epsilon is None else jnp.broadcast_to(box.epsilon, beta.shape)
    vectors = jnp.diagonal(K), Box(None, box.lower, box.upper, epsilon, group), beta, residuals
    vectors = jax.tree.map(lambda vector: jnp.pad(vector, (0, spare)), vectors)

    def kernel(K, positions, vectors, goal, limit, beta_out, count_out) -> None:  # type: ignore[no-untyped-def]
        def load(ref: Array) -> Array:
            return plgpu.load(ref, layout=plgpu.Layout.WG_STRIDED((size,), 1), optimized=False)

        positions, (diagonal, box, beta, residuals) = jax.tree.map(load, (positions, vectors))
        access = _Access(
            positions,
            row=lambda i: load(K.at[i]),
            entry=lambda vector, i: jnp.where(positions == i, vector, 0).sum(),
            maxima=lambda *vectors: tuple(vector.max() for vector in vectors),
        )
        box = box if box.group is None else replace(box, group=box.group != 0)
        beta_out[...], count_out[0] = _move_pairs(
            access, diagonal, box, beta, residuals, goal[0], limit[0]
        )

    results = jax.ShapeDtypeStruct((size,), beta.dtype), jax.ShapeDtypeStruct((1,), jnp.int32)
    after, count = plgpu.kernel(kernel, out_type=results)(
        jnp.pad(K, (0, spare)), jnp.arange(size, dtype=jnp.int32), vectors, goal[None], limit[None]
    )
    return after[: len(beta)], count[0]
