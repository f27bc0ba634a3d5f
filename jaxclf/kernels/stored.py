"""A kernel whose values on the training rows are computed once, and then looked up."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array
from jaxclf.core.pytree import pytree, static
from jaxclf.core.threads import stop_if_cancelled
from jaxclf.kernels.base import Kernel
from jaxclf.kernels.rounding import Rounding

__all__ = ["Stored", "dense_gram", "stand_ins"]

_TILE = 512


@pytree
class Stored(Kernel):
    """A symmetric matrix as a kernel on `stand_ins`."""

    values: Array
    is_bounded: bool = static()

    def matrix(self, X: Array, Z: Array) -> Array:
        if len(Z) < len(X):  # The shorter side picks the rows, which lie along memory.
            return self.matrix(Z, X).T
        places = X[:, :1].astype(jnp.int32), Z[:, 0].astype(jnp.int32)
        values = self.values.at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)
        return values.astype(X.dtype)

    @property
    def bounded(self) -> bool:
        return self.is_bounded

    def rounding(self, X: Array) -> Rounding:
        return Rounding(*X.T[1:])


@jax.jit
def stand_ins(kernel: Kernel, points: Array) -> Array:
    """(n, 4): each point's number, and how `kernel` rounds on it."""
    return jnp.column_stack([jnp.arange(len(points), dtype=points.dtype), *kernel.rounding(points)])


def dense_gram(kernel: Kernel, points: Array) -> Array:
    """The kernel matrix of `points`, of which half is computed, one band of tiles at a time."""
    values = jnp.zeros((len(points),) * 2, points.dtype)
    for band in range(-(-len(points) // _TILE)):
        values = _fill_band(kernel, points, values, np.int32(band)).block_until_ready()
        stop_if_cancelled()
    return values


@jax.jit(donate_argnums=2)
def _fill_band(kernel: Kernel, points: Array, values: Array, band: Array) -> Array:
    size = min(_TILE, len(points))

    # The last tile overlaps its neighbour, since slices are moved to lie within the array.
    def tile(index: Array) -> Array:
        return jax.lax.dynamic_slice_in_dim(points, index * size, size)

    def fill(index: Array, values: Array) -> Array:
        block = kernel.matrix(tile(band), tile(index)).astype(values.dtype)
        values = jax.lax.dynamic_update_slice(values, block.T, (index * size, band * size))
        return jax.lax.dynamic_update_slice(values, block, (band * size, index * size))

    return jax.lax.fori_loop(np.int32(0), band + 1, fill, values)
