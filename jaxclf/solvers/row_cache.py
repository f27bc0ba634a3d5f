"""A first-in, first-out cache of kernel rows."""

import jax
import jax.numpy as jnp

from jaxclf.core.arrays import Array, matmul
from jaxclf.core.pytree import pytree, static
from jaxclf.kernels.base import Kernel
from jaxclf.solvers.primitives import (
    at,
    chunks_in,
    largest_first,
    overwrite,
    put,
    scramble,
    take,
    totals,
)

_READ = 8  # Cached rows that one pass adds up.


@pytree
class RowCache:
    """`values[s]` is the kernel row of point `owner[s]`; `slot[i]` is where row i was last put.

    Rows are computed `batch` at a time, into the slots from `head` on.
    """

    values: Array
    owner: Array
    slot: Array
    head: Array
    batch: int = static()

    @classmethod
    def empty(cls, slots: int, points: int, batch: int, dtype: jnp.dtype) -> "RowCache":
        values, nobody = jnp.zeros((slots, points), dtype), jnp.full(slots, -1, jnp.int32)
        return cls(values, nobody, jnp.zeros(points, jnp.int32), jnp.int32(0), batch)

    def cleared(self) -> "RowCache":
        return RowCache(
            self.values, jnp.full_like(self.owner, -1), self.slot, self.head, self.batch
        )

    def subtract(
        self,
        total: Array,
        kernel: Kernel,
        points: Array,
        rows: Array,
        weights: Array,
        wanted: Array,
    ) -> tuple[Array, "RowCache", Array]:
        """`total - weights @ K[rows]`, the cache after it, and how many batches were computed.

        Spare room in a batch goes to the rows that are highest in (n,) `wanted`, within [-4, 1].
        """
        cached = take(self.owner, self.slot) == jnp.arange(len(points))
        hit = take(cached, rows)
        known, unknown = jnp.where(hit, weights, 0), jnp.where(hit, 0, weights)
        hits, misses = totals(known != 0, unknown != 0)
        order = largest_first(known != 0, len(rows)).reshape(-1, _READ)
        owed = put(jnp.zeros_like(total), rows, unknown)

        def read(index: Array, total: Array) -> Array:
            scales, slots = (
                take(known, at(order, index)),
                take(self.slot, take(rows, at(order, index))),
            )
            return total - sum(scales[k] * at(self.values, slots[k]) for k in range(_READ))

        def fill(_: Array, state: tuple[Array, RowCache, Array]) -> tuple[Array, RowCache, Array]:
            total, cache, priority = state
            new = largest_first(priority, self.batch)
            values = kernel.matrix(take(points, new), points)
            total -= matmul(take(owed, new), values)
            return total, cache._with(new, values), put(priority, new, -jnp.inf)

        total = jax.lax.fori_loop(0, chunks_in(hits, _READ), read, total)
        # In a mixed order the terms cancel as they come, which keeps the partial sums small.
        priority = jnp.where(owed != 0, 2 + scramble(len(points)), wanted - 10 * cached)
        batches = chunks_in(misses, self.batch)
        total, cache, _ = jax.lax.fori_loop(0, batches, fill, (total, self, priority))
        return total, cache, batches

    def _with(self, rows: Array, values: Array) -> "RowCache":
        end = self.head + self.batch
        return RowCache(
            overwrite(self.values, self.head, values),
            overwrite(self.owner, self.head, rows),
            put(self.slot, rows, self.head + jnp.arange(self.batch, dtype=jnp.int32)),
            jnp.where(end < len(self.owner), end, 0),
            self.batch,
        )
