"""Choosing the variables to work on next."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxclf.core.arrays import Array
from jaxclf.core.fuse import fused
from jaxclf.core.primitives import largest_first, put, scramble, totals
from jaxclf.solvers.qp.box import Box, midpoint
from jaxclf.solvers.qp.shards import ONE_DEVICE, Shards

__all__ = ["WorkingSet", "choose", "gap_of"]

_CHANCE = 0.4  # More than any urgency, and less than what keeps a free variable.


class WorkingSet(NamedTuple):
    """Some distinct `rows`, and what was known when they were chosen.

    Attributes:
        age: (n,) for how many sets running each row has been in.
        urgency: (n,) each row's violation of optimality, squeezed into [-1, 1]; -4 for padding.
        violators: how many rows violate it.
    """

    rows: Array
    age: Array
    urgency: Array
    violators: Array


def choose(
    size: int,
    box: Box,
    beta: Array,
    residuals: Array,
    age: Array,
    shards: Shards = ONE_DEVICE,
    salt: Array | None = None,
) -> WorkingSet:
    """A quarter of `size` that most want to rise, a quarter to fall, and half free variables.

    The free ones that came last into the last set stay, or each set would undo the last one's work.
    With a `salt`, any room in that half goes to violators at random: the worst ones lie together,
    so that a few moves would satisfy them all.
    """
    ends = _ends(box, beta, residuals, shards) if shards.axes else None
    urgency, bonuses, violators = _priorities(box, beta, residuals, age, ends, salt)

    def pick(left: Array, bonus: Array) -> tuple[Array, Array]:
        rows = largest_first(left + bonus, size // 4)
        return put(left, rows, -jnp.inf), rows

    left, rows = jax.lax.scan(pick, urgency, bonuses)
    return WorkingSet(rows.ravel(), jnp.where(left == -jnp.inf, age + 1, 0), urgency, violators)


def gap_of(box: Box, beta: Array, residuals: Array, shards: Shards = ONE_DEVICE) -> Array:
    """The largest violation by a pair of rows, which is LIBSVM's stopping criterion."""

    def gap(box: Box, beta: Array, residuals: Array) -> Array:
        floor, ceiling = _ends(box, beta, residuals, shards)
        return jnp.maximum((floor - ceiling).max(), 0)

    return (gap if shards.axes else fused(gap))(box, beta, residuals)


def _ends(box: Box, beta: Array, residuals: Array, shards: Shards) -> tuple[Array, Array]:
    floor, ceiling = box.extremes(beta, residuals)
    return shards.max(floor), -shards.max(-ceiling)


@fused
def _priorities(
    box: Box, beta: Array, residuals: Array, age: Array, ends: Any, salt: Array | None
) -> tuple[Array, ...]:
    """Each row's urgency, its (4, n) bonuses in the four quarters, and the count of violators."""
    floor, ceiling = ends or box.extremes(beta, residuals)
    gap = jnp.maximum((floor - ceiling).max(), 0)
    rise, fall = box.slopes(beta, residuals)
    level = box.spread(midpoint(floor, ceiling))
    up, down = rise - level, level - fall
    violation = jnp.maximum(up, down)
    # Ties must not go to the first rows, which in a sorted file are all alike.
    urgency = violation / (abs(violation) + gap + 1e-30) + 1e-5 * scramble(len(beta))
    keep = box.is_free(beta) * jnp.where(age > 0, jnp.maximum(6 - age, 2), 1)
    if salt is not None:
        keep += (violation > 0) * _CHANCE * scramble(len(beta), salt)
    bonuses = 2 * jnp.stack([up > down, up <= down, keep, keep], dtype=jnp.float32)
    urgency = jnp.where(jnp.isfinite(urgency), urgency, -4).astype(jnp.float32)
    return urgency, bonuses, sum(totals(up > 0, down > 0))
