"""Choosing the variables to work on next."""

import jax
import jax.numpy as jnp

from jaxclf.core.arrays import Array
from jaxclf.core.pytree import pytree
from jaxclf.solvers.box import Box, midpoint
from jaxclf.solvers.primitives import largest_first, put, scramble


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
    def spread_over(cls, total: int, size: int, gap: Array) -> "WorkingSet":
        """A first set, chosen blindly."""
        rows = jnp.arange(size, dtype=jnp.int32) * (total // size)
        return cls(rows, jnp.zeros(total, jnp.int32), jnp.zeros(total, jnp.float32), gap)

    def renewed(self, box: Box, beta: Array, residuals: Array) -> "WorkingSet":
        """The next set: a quarter that most want to rise, a quarter to fall, half free variables.

        The free ones that came last into this set stay, or each set would undo the last one's work.
        """
        floor, ceiling = box.extremes(beta, residuals)
        gap = jnp.maximum((floor - ceiling).max(), 0)
        if len(self.rows) == len(beta):
            return WorkingSet(self.rows, self.age, self.urgency, gap)

        rise, fall = box.slopes(beta, residuals)
        level = box.spread(midpoint(floor, ceiling))
        up, down = rise - level, level - fall
        violation = jnp.maximum(up, down)
        # Ties must not go to the first rows, which in a sorted file are all alike.
        urgency = violation / (abs(violation) + gap + 1e-30) + 1e-5 * scramble(len(beta))
        urgency = jnp.where(jnp.isfinite(urgency), urgency, -4).astype(jnp.float32)
        keep = box.is_free(beta) * jnp.where(self.age > 0, jnp.maximum(6 - self.age, 2), 1)

        def pick(urgency: Array, quarter: Array) -> tuple[Array, Array]:
            bonus = jnp.where(quarter < 2, (up > down) == (quarter == 0), keep)
            rows = largest_first(urgency + 2 * bonus.astype(jnp.float32), len(self.rows) // 4)
            return put(urgency, rows, -jnp.inf), rows

        left, rows = jax.lax.scan(pick, urgency, jnp.arange(4))
        return WorkingSet(rows.ravel(), jnp.where(left == -jnp.inf, self.age + 1, 0), urgency, gap)
