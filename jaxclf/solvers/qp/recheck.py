"""Computing the doubtful rows of a traced solution afresh, against the non-zero variables only."""

import jax
import jax.numpy as jnp

from jaxclf.core.arrays import Array, round_up
from jaxclf.core.primitives import at, chunks_in, largest_first, put, scramble, take
from jaxclf.kernels.base import Kernel
from jaxclf.kernels.rescoring import tile_error, tile_sums
from jaxclf.solvers.qp.shards import ONE_DEVICE, Shards

__all__ = ["recheck"]

_TILE = 256


def recheck(
    kernel: Kernel, points: Array, beta: Array, doubtful: Array, shards: Shards = ONE_DEVICE
) -> tuple[Array, Array]:
    """Kβ for (n,) or (n, k) β, and its (n,) error. They mean something only where `doubtful`."""
    n, size, rounding = len(beta), min(_TILE, len(beta)), kernel.rounding(points)

    def in_tiles(chosen: Array) -> tuple[Array, Array]:
        # In a mixed order the terms cancel as they come, which keeps the partial sums small.
        order = largest_first(chosen + scramble(n), n)
        order = jnp.pad(order, (0, round_up(n, size) - n), "edge")
        return order.reshape(-1, size), chunks_in(chosen.sum(dtype=jnp.int32), size)

    def pick(rows: Array) -> tuple[Array, ...]:
        return jax.tree.map(lambda array: take(array, rows), (points, rounding))

    (rows, heights), (columns, widths) = in_tiles(doubtful), in_tiles(beta.reshape(n, -1).any(1))

    def row_of_tiles(top: Array, found: tuple[Array, ...]) -> tuple[Array, ...]:
        X, own = shards.gather(pick(at(rows, top)))

        def add(left: Array, sums: tuple[Array, ...]) -> tuple[Array, ...]:
            Z, theirs = pick(at(columns, left))
            coef = jnp.where(
                left * size + jnp.arange(size) < n, take(beta, at(columns, left)).T, 0
            ).T
            return tuple(
                map(jnp.add, sums, tile_sums(kernel.matrix(X, Z), coef, (own, theirs)), strict=True)
            )

        zeros = jnp.zeros((len(X), *beta.shape[1:]), beta.dtype), jnp.zeros_like(own.size)
        sums = shards.sum(jax.lax.fori_loop(0, widths, add, zeros))
        return tuple(put(a, at(rows, top), shards.own(b)) for a, b in zip(found, sums, strict=True))

    zeros = jnp.zeros_like(beta), jnp.zeros_like(rounding.size)
    scores, variance = jax.lax.fori_loop(0, shards.max(heights), row_of_tiles, zeros)
    return scores, tile_error(rounding, scores, variance, beta.dtype)
