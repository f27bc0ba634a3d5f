"""Sequential minimal optimisation on a small block whose kernel matrix is at hand.

Each step raises the variable i that gains most from rising, and lowers the j that then gains most:

    j maximises (rᵢ - rⱼ)² / (Kᵢᵢ + Kⱼⱼ - 2Kᵢⱼ),   and both move by (rᵢ - rⱼ) / that curvature,

as far as their bounds allow. This is LIBSVM's second-order rule (Fan, Chen and Lin, 2005).
"""

import jax
import jax.numpy as jnp

from jaxclf.core.arrays import Array
from jaxclf.core.fuse import fused
from jaxclf.solvers.primitives import at, maxima, position, tagged
from jaxclf.solvers.qp.box import Box, midpoint


@fused
def solve_block(
    K: Array, box: Box, beta: Array, residuals: Array, goal: Array, limit: Array
) -> tuple[Array, Array]:
    """Move pairs until the gap is under `goal`, or `limit` times. Returns β and the count."""
    # Only differences matter, and a tag's position would hide them behind a large bias.
    residuals -= box.spread(midpoint(*box.extremes(beta, residuals)))
    size, eps = len(beta), jnp.finfo(beta.dtype).eps
    positions, diagonal = jnp.arange(size, dtype=jnp.int32), jnp.diagonal(K)

    def move_pair(state: tuple[Array, ...]) -> tuple[Array, ...]:
        beta, residuals, count, _ = state
        rise, fall = box.slopes(beta, residuals)
        tags = tagged(rise)
        found = maxima(
            *box.by_group(tags, jnp.iinfo(tags.dtype).min), *box.by_group(-fall, -jnp.inf)
        )
        tops = [position(tag, size) for tag in found[: len(found) // 2]]
        heights = [at(rise, top) for top in tops]
        gaps = [height + depth for height, depth in zip(heights, found[len(tops) :], strict=True)]
        in_first_group = gaps[0] >= gaps[-1]
        i = jnp.where(in_first_group, tops[0], tops[-1])
        going = jnp.maximum(gaps[0], gaps[-1]) > goal

        descent = jnp.where(in_first_group, heights[0], heights[-1]) - fall
        if box.group is not None:
            descent = jnp.where(box.group ^ in_first_group, descent, 0)
        sizes, row_i = at(diagonal, i) + diagonal, at(K, i)
        # Equal rows, and kernels that are not Mercer's, have no curvature to divide by.
        curvature = jnp.maximum(sizes - 2 * row_i, eps * abs(sizes) + 1e-20)
        gain = jnp.where(descent > 0, descent * descent / curvature, -1)
        j = position(maxima(tagged(gain), positions)[0], size)

        row_j, (lowest, highest) = at(K, j), box.limits(beta)
        step = at(jnp.minimum(descent / curvature, beta - lowest), j)
        step = jnp.where(going, jnp.minimum(step, at(highest - beta, i)), 0)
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
