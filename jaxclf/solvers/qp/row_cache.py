"""A first-in, first-out cache of kernel rows."""

from dataclasses import replace

import jax
import jax.numpy as jnp

from jaxclf.core.arrays import Array, thin_matmul
from jaxclf.core.fuse import fused
from jaxclf.core.primitives import (
    PASS,
    at,
    chunks_in,
    largest_first,
    overwrite,
    put,
    scramble,
    take,
    totals,
    weighted_rows,
)
from jaxclf.core.pytree import pytree, static
from jaxclf.kernels.base import Kernel

#: From this width on, kernel values are most of the solver's work.
COSTLY_WIDTH = 384
_LARGE_BLOCK = 512  # A smaller one is computed too quickly to repay compiling a second way.


@pytree
class RowCache:
    """`values[s]` is the kernel row of point `owner[s]`; `slot[i]` is where row i was last put.

    Rows are computed `batch` at a time, into the slots from `head` on. With no slots, none is kept.
    """

    values: Array
    owner: Array
    slot: Array
    head: Array
    batch: int = static()

    @classmethod
    def empty(cls, slots: int, points: int, batch: int, dtype: jnp.dtype) -> RowCache:
        values, nobody = jnp.zeros((slots, points), dtype), jnp.full(slots, -1, jnp.int32)
        return cls(values, nobody, jnp.zeros(points, jnp.int32), jnp.int32(0), batch)

    def cleared(self) -> RowCache:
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
    ) -> tuple[Array, RowCache, Array]:
        """`total - weights @ K[rows]`, the cache after it, and how many batches were computed.

        Spare room in a batch goes to the rows that are highest in (n,) `wanted`, within [-4, 1].
        """
        if not len(self.owner):
            total, batches = subtract_rows(total, kernel, points, rows, weights, self.batch)
            return total, self, batches
        change = put(jnp.zeros_like(total), rows, weights)
        known, slots, used, reads, batches, owed, priority = replace(self, values=None)._plan(
            rows, change, wanted
        )
        order = largest_first(used, len(rows))

        def fill(_: Array, state: tuple[Array, RowCache, Array]) -> tuple[Array, RowCache, Array]:
            total, cache, priority = state
            new = largest_first(priority, self.batch)
            values = _kernel_rows(kernel, points, new)
            total -= thin_matmul(take(owed, new)[None], values)[0]
            return total, cache._with(new, values), put(priority, new, -jnp.inf)

        cached = take(slots, order), -take(known, order)
        total = weighted_rows(lambda slot: at(self.values, slot), *cached, total, reads)
        total, cache, _ = jax.lax.fori_loop(0, batches, fill, (total, self, priority))
        return total, cache, batches

    def block(self, kernel: Kernel, points: Array, rows: Array) -> Array:
        """The kernel matrix of `rows`, whose second half is likely to be cached."""
        half = len(rows) // 2

        def computed(which: Array) -> Array:
            return kernel.matrix(*2 * [take(points, which)])

        def assembled() -> Array:
            known = take(self.values, (slots[:, None], rows))
            top = jnp.hstack([computed(rows[:half]), known[:, :half].T])
            return jnp.vstack([top, known])

        cheap = points.shape[1] < COSTLY_WIDTH or len(rows) < _LARGE_BLOCK
        if cheap or len(rows) == len(points) or not len(self.owner):
            return computed(rows)
        slots = take(self.slot, rows[half:])
        cached = (take(self.owner, slots) == rows[half:]).all()
        return jax.lax.cond(cached, assembled, lambda: computed(rows))

    @fused
    def _plan(self, rows: Array, change: Array, wanted: Array) -> tuple[Array, ...]:
        cached = take(self.owner, self.slot) == jnp.arange(len(change))
        known, owed = jnp.where(cached, change, 0), jnp.where(cached, 0, change)
        hits, misses = totals(known != 0, owed != 0)
        # In a mixed order the terms cancel as they come, which keeps the partial sums small.
        priority = jnp.where(owed != 0, 2 + scramble(len(change)), wanted - 10 * cached)
        known, counts = take(known, rows), (chunks_in(hits, PASS), chunks_in(misses, self.batch))
        return known, take(self.slot, rows), jnp.float32(known != 0), *counts, owed, priority

    def _with(self, rows: Array, values: Array) -> RowCache:
        end = self.head + self.batch
        return RowCache(
            overwrite(self.values, self.head, values),
            overwrite(self.owner, self.head, rows),
            put(self.slot, rows, self.head + jnp.arange(self.batch, dtype=jnp.int32)),
            jnp.where(end < len(self.owner), end, 0),
            self.batch,
        )


def subtract_rows(
    total: Array, kernel: Kernel, points: Array, rows: Array, weights: Array, batch: int
) -> tuple[Array, Array]:
    """`total - weights @ K[rows]`, and how many batches of non-zero weights that took."""
    if batch == len(rows):
        return total - kernel.combination(points, take(points, rows), weights), jnp.int32(1)
    # In a mixed order the terms cancel as they come, which keeps the partial sums small.
    order = largest_first((weights != 0) + scramble(len(rows)), len(rows))
    vectors, weights = take(points, take(rows, order)), take(weights, order)

    def read(index: Array, total: Array) -> Array:
        chunk = (at(a.reshape(-1, batch, *a.shape[1:]), index) for a in (vectors, weights))
        return total - kernel.combination(points, *chunk)

    batches = chunks_in((weights != 0).sum(dtype=jnp.int32), batch)
    return jax.lax.fori_loop(0, batches, read, total), batches


def _kernel_rows(kernel: Kernel, points: Array, rows: Array) -> Array:
    if points.shape[1] < COSTLY_WIDTH:
        return kernel.matrix(take(points, rows), points)
    # A product repacks its right side, which for wide points costs more than transposing does.
    return jax.lax.optimization_barrier(kernel.matrix(points, take(points, rows))).T
