"""An active-set method for the blocks on which SMO crawls: large C, or a nearly singular kernel.

Some free variables are *basic*: they move together so that their residuals stay equal and Σβ stays
fixed. Each step moves one other variable with them, and then one variable enters or leaves the
basis by a sweep (Goodnight, 1979) of a tableau T. For j outside the basis, T[j] holds how far each
basic variable falls, and how far each other residual does, as βⱼ rises by one.
"""

import jax
import jax.numpy as jnp

from jaxclf.core.arrays import Array
from jaxclf.core.fuse import fused
from jaxclf.solvers.primitives import at, maxima, position, tagged
from jaxclf.solvers.qp.box import Box

__all__ = ["pivot_block"]

_FLAT = 1e-9  # Below this share of the largest curvature, a pivot would be mostly rounding.


@fused
def pivot_block(
    K: Array, box: Box, beta: Array, residuals: Array, goal: Array, limit: Array
) -> Array:
    """A feasible β, after `limit` steps or once the gap is under `goal`. It needs float64."""
    size = len(beta)
    positions = jnp.arange(size, dtype=jnp.int32)

    def best(values: Array) -> Array:
        return position(maxima(tagged(values), positions)[0], size)

    anchor = best(jnp.minimum(box.upper - beta, beta - box.lower))
    first, row = positions == anchor, at(K, anchor)
    tableau = K - row - row[:, None] + at(row, anchor)
    tableau = jnp.where(first[:, None] != first, 1, tableau)
    diagonal = jnp.diagonal(K) - 2 * row + at(row, anchor)
    flat = _FLAT * maxima(diagonal, positions)[0] + 1e-14 * abs(at(row, anchor))

    def move(state: tuple[Array, ...]) -> tuple[Array, ...]:
        beta, slopes, basic, tableau, diagonal, count, _ = state
        room = jnp.where(slopes > 0, box.upper - beta, beta - box.lower)
        reach = jnp.minimum(abs(slopes) / jnp.maximum(diagonal, flat), room)
        gain = reach * (2 * abs(slopes) - diagonal * reach)
        gain = jnp.where(~basic & (2 * abs(slopes) > goal), gain, 0)
        j = best(gain)
        effect = jnp.sign(at(slopes, j)) * at(tableau, j)
        own = jnp.sign(at(slopes, j)) * (positions == j)
        # The tableau gathers rounding, which must not leak into Σβ.
        direction, members = own - basic * effect, basic.sum()
        direction -= basic * direction.sum() / members
        end = jnp.where(direction > 0, box.upper, box.lower)
        lengths = jnp.where(direction != 0, (end - beta) / direction, jnp.inf)
        i = best(-lengths)
        length = jnp.where(at(gain, j) > 0, jnp.minimum(at(reach, j), at(lengths, i)), 0)
        blocked = length == at(lengths, i)
        beta = jnp.where(lengths <= length, end, beta + length * direction)
        slopes = jnp.where(basic, 0, slopes - length * effect)

        k = jnp.where(blocked, i, j)
        swept = (positions == k) & jnp.where(blocked, i != j, at(diagonal, j) > flat)
        row = at(tableau, k)
        inverse = jnp.where(at(swept, k), 1 / at(diagonal, k), 0)
        edge = jnp.where(swept, -inverse, jnp.where(blocked, -inverse, inverse) * row)
        inside = tableau - (inverse * row)[:, None] * row
        tableau = jnp.where(swept[:, None], edge, jnp.where(swept, edge[:, None], inside))
        diagonal = jnp.where(swept, -inverse, diagonal - inverse * row * row)
        going = (at(gain, j) > 0) & ~(blocked & (i != j) & (members == 1))
        return beta, slopes, basic != swept, tableau, diagonal, count + 1, going

    start = (
        beta,
        residuals - at(residuals, anchor),
        first,
        tableau,
        diagonal,
        jnp.int32(0),
        limit > 0,
    )
    return jax.lax.while_loop(lambda state: state[-1] & (state[-2] < limit), move, start)[0]
