"""An active-set method for the blocks on which SMO crawls: large C, or a nearly singular kernel.

Some free variables are *basic*: they move together so that their residuals stay equal and Σβ stays
fixed. Each step moves one other variable with them, and then one variable enters or leaves the
basis by a sweep (Goodnight, 1979) of a tableau T. For j outside the basis, T[j] holds how far each
basic variable falls, and how far each other residual does, as βⱼ rises by one.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp

from jaxclf.core.arrays import Array
from jaxclf.core.fuse import fused, fused_loop
from jaxclf.core.primitives import at, maxima, position, tagged, totals
from jaxclf.kernels.products import weighted_sum
from jaxclf.solvers.qp.box import Box, midpoint

__all__ = ["finish_block", "pivot_block"]

_FLAT = 1e-12  # Below this share of its first curvature, a variable's pivot is mostly rounding.


def finish_block(
    K: Array, box: Box, start: Array, beta: Array, residuals: Array, goal: Array, limit: Array
) -> tuple[Array, Array]:
    """`beta` after up to `limit` pivots, and their count. `residuals` are those of `start`."""
    arguments = K, box, start, beta, residuals, goal, limit
    return jax.lax.cond(limit > 0, lambda: _finish(*arguments), lambda: (beta, jnp.int32(0)))


def _finish(
    K: Array, box: Box, start: Array, beta: Array, residuals: Array, goal: Array, limit: Array
) -> tuple[Array, Array]:
    face, left = box, residuals - weighted_sum(K, beta - start)
    if box.epsilon is not None:  # The L1 term is linear while each variable keeps to one side.
        pressure = left - box.spread(midpoint(*box.extremes(beta, left)))
        above = jnp.where(beta == 0, pressure, beta) > 0
        lower, upper = jnp.where(above, 0, box.lower), jnp.where(above, box.upper, 0)
        face = replace(box, lower=lower, upper=upper, epsilon=None)
        left -= jnp.where(above, box.epsilon, -box.epsilon)
    left -= face.spread(midpoint(*face.extremes(beta, left)))
    trial, count = pivot_block(K, face, beta, left, goal, limit)
    trial = jnp.clip(trial, face.lower, face.upper)
    gain = ((trial - beta) * (left - weighted_sum(K, trial - beta) / 2)).sum()
    return jnp.where(gain > 0, trial, beta), count


@fused
def pivot_block(
    K: Array, box: Box, beta: Array, residuals: Array, goal: Array, limit: Array
) -> tuple[Array, Array]:
    """A feasible β and the count, after `limit` steps or once the gap is under `goal`.

    It needs float64, and a box without an L1 term.
    """
    size = len(beta)
    positions = jnp.arange(size, dtype=jnp.int32)
    group = jnp.zeros(size, bool) if box.group is None else box.group

    def best(values: Array) -> Array:
        return position(maxima(tagged(values))[0], size)

    # Each group's first basic variable, its anchor, is free and near the origin if any is.
    room = jnp.minimum(box.upper - beta, beta - box.lower)
    merit = jnp.where(room > 0, -abs(jnp.diagonal(K)), -1e300)
    anchors = [best(each) for each in box.by_group(merit, -jnp.inf)]

    def of_anchors(array: Array) -> Array:
        return jnp.where(
            group.reshape(-1, *[1] * (array.ndim - 1)), *(at(array, anchors[g]) for g in (-1, 0))
        )

    first, rows = positions == jnp.where(group, anchors[-1], anchors[0]), of_anchors(K)
    tableau = (K - rows) - of_anchors((K - rows).T).T
    diagonal = jnp.diagonal(tableau)
    tableau = jnp.where(first[:, None] != first, group[:, None] == group, tableau)
    flat = _FLAT * abs(diagonal) + 1e-14 * abs(of_anchors(jnp.diagonal(K))) + 1e-100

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
        direction = own - basic * effect
        sums = totals(*box.by_group(direction, 0), *box.by_group(basic, False))
        leak, members = (box.spread(part) for part in (sums[: len(anchors)], sums[len(anchors) :]))
        direction -= basic * leak / jnp.maximum(members, 1)
        alone = jnp.broadcast_to(members == 1, size)
        end = jnp.where(direction > 0, box.upper, box.lower)
        lengths = jnp.where(direction != 0, (end - beta) / direction, jnp.inf)
        i = best(-lengths)
        length = jnp.where(at(gain, j) > 0, jnp.minimum(at(reach, j), at(lengths, i)), 0)
        blocked = length == at(lengths, i)
        beta = jnp.where(lengths <= length, end, beta + length * direction)
        slopes = jnp.where(basic, 0, slopes - length * effect)

        k = jnp.where(blocked, i, j)
        swept = (positions == k) & jnp.where(blocked, i != j, at(diagonal - flat, j) > 0)
        row = at(tableau, k)
        inverse = jnp.where(at(swept, k), 1 / at(diagonal, k), 0)
        edge = jnp.where(swept, -inverse, jnp.where(blocked, -inverse, inverse) * row)
        inside = tableau - (inverse * row)[:, None] * row
        tableau = jnp.where(swept[:, None], edge, jnp.where(swept, edge[:, None], inside))
        diagonal = jnp.where(swept, -inverse, diagonal - inverse * row * row)
        going = (at(gain, j) > 0) & ~(blocked & (i != j) & at(alone, i))
        return beta, slopes, basic != swept, tableau, diagonal, count + 1, going

    start = (
        beta,
        residuals - of_anchors(residuals),
        first,
        tableau,
        diagonal,
        jnp.int32(0),
        limit > 0,
    )
    end = fused_loop(lambda state: state[-1] & (state[-2] < limit), move, start)
    return end[0], end[-2]
