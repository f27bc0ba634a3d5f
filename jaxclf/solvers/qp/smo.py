"""Sequential minimal optimisation on a small block whose kernel matrix is at hand.

Each step raises the variable i that gains most from rising, and lowers the j that then gains most:

    j maximises (rᵢ - rⱼ)² / (Kᵢᵢ + Kⱼⱼ - 2Kᵢⱼ),   and both move by (rᵢ - rⱼ) / that curvature,

as far as their bounds allow. This is LIBSVM's second-order rule (Fan, Chen and Lin, 2005).
"""

from dataclasses import replace

import jax
import jax.numpy as jnp

from jaxclf.core.arrays import Array
from jaxclf.core.fuse import fused, fused_loop
from jaxclf.core.primitives import at, bits, maxima, overwrite, position, tagged, with_position
from jaxclf.solvers.qp.box import Box, midpoint


@fused
def solve_block(
    K: Array, box: Box, beta: Array, residuals: Array, goal: Array, limit: Array
) -> tuple[Array, Array]:
    """Move pairs until the gap is under `goal`, or `limit` times. Returns β and the count."""
    # Only differences matter, and a tag's position would hide them behind a large bias.
    residuals -= box.spread(midpoint(*box.extremes(beta, residuals)))
    size, eps, diagonal = len(beta), jnp.finfo(beta.dtype).eps, jnp.diagonal(K)

    def curvature(own: Array, other: Array, between: Array) -> Array:
        # Equal rows, and kernels that are not Mercer's, have no curvature to divide by.
        exact, least = own + other - 2 * between, eps * abs(own + other) + 1e-20
        return jnp.where(exact > least, exact, least)

    def in_own_group(per_group: list[Array]) -> Array:
        return per_group[0] if box.group is None else jnp.where(box.group, *per_group[::-1])

    def move_pair(state: tuple[Array, ...]) -> tuple[Array, ...]:
        """`up` and `down` are what `Box.slopes` adds to the residuals. A step changes two."""
        beta, residuals, up, down, count, _ = state
        rise, fall = residuals + up, residuals + down
        tags = tagged(rise)
        tops = [position(t, size) for t in maxima(*box.by_group(tags, jnp.iinfo(tags.dtype).min))]
        heights = [at(residuals, top) + at(up, top) for top in tops]
        descent = in_own_group(heights) - fall
        own, rows = (in_own_group([at(each, top) for top in tops]) for each in (diagonal, K))
        gain = descent * abs(descent) / curvature(own, diagonal, rows)
        best, gap = maxima(with_position(bits(gain)), bits(descent))
        going, j = gap > bits(goal), position(best, size)
        i = tops[0] if box.group is None else jnp.where(at(box.group, j), *tops[::-1])

        at_i, at_j = (jax.tree.map(lambda a, k=k: at(a, k), (beta, ends)) for k in (i, j))
        (beta_i, box_i), (beta_j, box_j) = ((b, replace(e, epsilon=kink)) for b, e in (at_i, at_j))
        highest, lowest = box_i.limits(beta_i)[1], box_j.limits(beta_j)[0]
        slope = (at(residuals, i) + at(up, i)) - (at(residuals, j) + at(down, j))
        step = slope / curvature(at(diagonal, i), at(diagonal, j), at(at(K, i), j))
        step = jnp.minimum(step, jnp.minimum(highest - beta_i, beta_j - lowest))
        step = jnp.where(going & (step > 0), step, 0)
        # A variable that reaches its bound is set to it exactly.
        raised = jnp.where(step == highest - beta_i, highest, jnp.minimum(beta_i + step, highest))
        lowered = jnp.where(step == beta_j - lowest, lowest, jnp.maximum(beta_j - step, lowest))
        # Without the barrier, each update would read arrays that another one writes, and copy them.
        moves = (i, raised, *box_i.slopes(raised, 0)), (j, lowered, *box_j.slopes(lowered, 0))
        step, going, moves = jax.lax.optimization_barrier((step, going, moves))
        arrays = beta, up, down
        for k, *values in moves:
            arrays = jax.tree.map(
                lambda a, v, k=k: overwrite(a, k, v[None].astype(a.dtype)), arrays, tuple(values)
            )
        residuals -= step * (at(K, moves[0][0]) - at(K, moves[1][0]))
        return arrays[0], residuals, *arrays[1:], count + going, going

    ends, kink = Box(None, box.lower, box.upper), None if box.epsilon is None else box.epsilon[0]
    start = beta, residuals, *box.slopes(beta, jnp.zeros_like(beta)), jnp.int32(0), jnp.bool_(True)
    end = fused_loop(lambda state: state[-1] & (state[-2] < limit), move_pair, start)
    return end[0], end[-2]
