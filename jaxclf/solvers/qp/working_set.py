"""Choosing the variables to work on next."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxclf.core.arrays import Array
from jaxclf.core.fuse import fused
from jaxclf.core.pytree import pytree
from jaxclf.solvers.primitives import largest_first, put, scramble
from jaxclf.solvers.qp.box import Box, midpoint
from jaxclf.solvers.qp.shards import ONE_DEVICE, Shards


@pytree
class WorkingSet:
    """Some distinct `rows`, and what was known when they were chosen.

    Attributes:
        age: (n,) for how many sets running each row has been in.
        urgency: (n,) each row's violation of optimality, squeezed into [-1, 1]; -4 for padding.
        gap: the largest violation by a pair of rows, which is LIBSVM's stopping criterion.
    """

    rows: Array
    age: Array
    urgency: Array
    gap: Array

    @classmethod
    def spread_over(cls, total: int, size: int, gap: Array) -> WorkingSet:
        """A first set, chosen blindly."""
        rows = jnp.arange(size, dtype=jnp.int32) * (total // size)
        return cls(rows, jnp.zeros(total, jnp.int32), jnp.zeros(total, jnp.float32), gap)

    def renewed(
        self, box: Box, beta: Array, residuals: Array, shards: Shards = ONE_DEVICE
    ) -> WorkingSet:
        """The next set: a quarter that most want to rise, a quarter to fall, half free variables.

        The free ones that came last into this set stay, or each set would undo the last one's work.
        """
        ends = None
        if shards.axes:
            floor, ceiling = box.extremes(beta, residuals)
            ends = shards.max(floor), -shards.max(-ceiling)
        gap, urgency, bonuses = _priorities(box, beta, residuals, self.age, ends)
        if len(self.rows) == len(beta):
            return WorkingSet(self.rows, self.age, urgency, gap)

        def pick(left: Array, bonus: Array) -> tuple[Array, Array]:
            rows = largest_first(left + bonus, len(self.rows) // 4)
            return put(left, rows, -jnp.inf), rows

        left, rows = jax.lax.scan(pick, urgency, bonuses)
        return WorkingSet(rows.ravel(), jnp.where(left == -jnp.inf, self.age + 1, 0), urgency, gap)


@fused
def _priorities(
    box: Box, beta: Array, residuals: Array, age: Array, ends: Any
) -> tuple[Array, ...]:
    """The gap, each row's urgency, and its (4, n) bonuses in the four quarters."""
    floor, ceiling = ends or box.extremes(beta, residuals)
    gap = jnp.maximum((floor - ceiling).max(), 0)
    rise, fall = box.slopes(beta, residuals)
    level = box.spread(midpoint(floor, ceiling))
    up, down = rise - level, level - fall
    violation = jnp.maximum(up, down)
    # Ties must not go to the first rows, which in a sorted file are all alike.
    urgency = violation / (abs(violation) + gap + 1e-30) + 1e-5 * scramble(len(beta))
    keep = box.is_free(beta) * jnp.where(age > 0, jnp.maximum(6 - age, 2), 1)
    bonuses = 2 * jnp.stack([up > down, up <= down, keep, keep], dtype=jnp.float32)
    return gap, jnp.where(jnp.isfinite(urgency), urgency, -4).astype(jnp.float32), bonuses
