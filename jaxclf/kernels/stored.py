"""A kernel whose values on the training rows are computed once, and then looked up."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, aligned, bucket, pad_rows
from jaxclf.core.compiled import compiled
from jaxclf.core.pytree import pytree, static
from jaxclf.core.threads import in_parallel, stop_if_cancelled
from jaxclf.kernels.base import Kernel
from jaxclf.kernels.rounding import Rounding
from jaxclf.kernels.sparse import SplitRows

__all__ = ["TILE", "Stored", "stored", "tile"]

TILE = 512


@pytree
class Stored(Kernel):
    """A symmetric matrix as a kernel. A point is its row's number, and then its `Rounding`.

    Attributes:
        in_order: whether a long list of points is always all of them, in the matrix's order.
    """

    values: Array
    is_bounded: bool = static()
    in_order: bool = static(default=False)

    def matrix(self, X: Array, Z: Array) -> Array:
        columns = Z[:, 0].astype(jnp.int32)
        return jax.lax.map(lambda x: self._row(x, columns), X).astype(X.dtype)

    def combination(self, X: Array, Z: Array, weights: Array) -> Array:
        def add(total: Array, few: tuple[Array, Array]) -> tuple[Array, None]:
            return total + sum(w * self._row(z, columns) for z, w in zip(*few, strict=True)), None

        columns = None if self.in_order else X[:, 0].astype(jnp.int32)
        groups = Z.reshape(-1, 8, Z.shape[1]), weights.reshape(-1, 8)
        return jax.lax.scan(add, jnp.zeros(len(X), X.dtype), groups)[0]

    def _row(self, point: Array, columns: Array | None) -> Array:
        place = point[0].astype(jnp.int32)
        row = jax.lax.dynamic_index_in_dim(
            self.values, place, 0, False, allow_negative_indices=False
        )
        if columns is None:
            return row
        return row.at[columns].get(mode="promise_in_bounds", wrap_negative_indices=False)

    @property
    def bounded(self) -> bool:
        return self.is_bounded

    def rounding(self, X: Array) -> Rounding:
        return Rounding(*X.T[1:])


def stored(kernel: Kernel, rows: Any, size: int, dtype: np.dtype) -> tuple[Stored, np.ndarray]:
    """The kernel on dense or SciPy `rows`, and its points, both padded to `size`.

    Half of the values are computed. They go to NumPy's memory, whose pages are large.
    """
    n, values = rows.shape[0], aligned((size, size), dtype)
    fill = _fill_dense if isinstance(rows, np.ndarray) else _fill_sparse
    rounding = fill(kernel, rows, values[:n, :n])
    values[:n, n:] = values[n:] = 0
    points = pad_rows(np.column_stack([np.arange(n), *rounding]), size, dtype, repeat=True)
    return Stored(jax.device_put(values), kernel.bounded), points


def _fill_dense(kernel: Kernel, rows: np.ndarray, out: np.ndarray) -> np.ndarray:
    starts = range(0, len(rows), TILE)
    tiles = jax.device_put([pad_rows(rows[s : s + TILE], TILE, repeat=True) for s in starts])

    def fill(band: int) -> None:
        for index in range(band + 1):
            here, there = (slice(k * TILE, (k + 1) * TILE) for k in (band, index))
            pair = tile(kernel, tiles[band], tiles[index])
            for target, block in zip((out[here, there], out[there, here]), pair, strict=True):
                target[...] = np.asarray(block)[: len(target), : target.shape[1]]
            stop_if_cancelled()

    in_parallel(fill, range(len(tiles))[::-1])
    return np.hstack([_rounding(kernel, each) for each in tiles])[:, : len(rows)]


def _fill_sparse(kernel: Kernel, rows: Any, out: np.ndarray) -> np.ndarray:
    def store(here: slice, there: slice, block: np.ndarray) -> None:
        # Rows past the diagonal are another thread's, whose last bits may differ.
        block = block[: there.stop - here.start]
        here = slice(here.start, here.start + len(block))
        out[here, there], out[there, here] = block, block.T

    split = SplitRows.of(rows, out.dtype)
    split.each_tile(kernel, split, store)
    # These kernels round on a row as they do on its length.
    lengths = pad_rows(np.sqrt(split.norms)[:, None], bucket(len(out)))
    return np.asarray(_rounding(kernel, lengths))[:, : len(out)]


@compiled
def tile(kernel: Kernel, X: Array, Z: Array) -> tuple[Array, Array]:
    values = kernel.matrix(X, Z)
    return values, values.T


@compiled
def _rounding(kernel: Kernel, X: Array) -> Array:
    return jnp.stack(kernel.rounding(X))
