"""A kernel whose values on the training rows are computed once, and then looked up."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, aligned, bucket, matmul, pad_rows
from jaxclf.core.compiled import compiled
from jaxclf.core.fuse import fused
from jaxclf.core.primitives import at, maxima, take, weighted_rows
from jaxclf.core.pytree import pytree, static
from jaxclf.core.threads import in_parallel, stop_if_cancelled
from jaxclf.kernels.base import Kernel
from jaxclf.kernels.rounding import Rounding
from jaxclf.kernels.sparse import SplitRows

__all__ = ["TILE", "Stored", "Tabulated", "Tiled", "adopted", "room_for", "stored", "tile"]

TILE = 512


@pytree
class Stored(Kernel):
    """A symmetric matrix as a kernel. A point is its row's number, and then its `Rounding`.

    Attributes:
        values: (size + 1, size); the last row only keeps reads within bounds.
        runs: into how many runs of consecutive rows a program's points fall, before the padding
            that repeats its last one; 0 if they are scattered. Runs are read without a gather.
    """

    values: Array
    is_bounded: bool = static()
    runs: int = static(default=0)

    def matrix(self, X: Array, Z: Array) -> Array:
        return replace(self, runs=0)._rows(X, Z)

    def all_pairs(self, X: Array) -> Array:
        return fused(Stored._rows)(self, X, X)

    @fused
    def combination(self, X: Array, Z: Array, weights: Array) -> Array:
        return weighted_rows(self._reader(X), _numbers(Z), weights, jnp.zeros(len(X), X.dtype))

    def _rows(self, X: Array, Z: Array) -> Array:
        return jax.lax.map(self._reader(Z), _numbers(X)).astype(X.dtype)

    def _reader(self, X: Array) -> Callable[[Array], Array]:
        """From a row's number to its values at the points `X`."""
        if self.runs == 1:
            return lambda row: at(self.values, row)
        columns = _numbers(X)
        if self.runs == 0:
            return lambda row: take(at(self.values, row), columns)
        shifts, flat = columns - jnp.arange(len(X), dtype=np.int32), self.values.ravel()
        first, (second,) = shifts[0], maxima(shifts)

        def read(row: Array) -> Array:
            early, late = (
                jax.lax.dynamic_slice_in_dim(
                    flat, row * self.values.shape[1] + shift, len(X), allow_negative_indices=False
                )
                for shift in (first, second)
            )
            return jnp.where(shifts == first, early, jnp.where(shifts == second, late, 0))

        return read

    @property
    def bounded(self) -> bool:
        return self.is_bounded

    def rounding(self, X: Array) -> Rounding:
        return Rounding(*X.T[1:])


@pytree
class Tabulated(Stored):
    """The same for a few traced rows. Products with 0 and 1 pick faster than a batched gather."""

    @classmethod
    def of(cls, kernel: Kernel, X: Array) -> tuple[Tabulated, Array]:
        """The kernel and its points."""
        numbers = jnp.arange(len(X), dtype=X.dtype)
        rounding = kernel.rounding(jax.lax.stop_gradient(X))
        points = jax.lax.stop_gradient(jnp.column_stack([numbers, *rounding]))
        return cls(kernel.matrix(X, X), kernel.bounded), points

    def matrix(self, X: Array, Z: Array) -> Array:
        left, right = (jax.nn.one_hot(_numbers(A), len(self.values), dtype=X.dtype) for A in (X, Z))
        return matmul(matmul(left, self.values.astype(X.dtype)), right.T)

    all_pairs, combination = Kernel.all_pairs, Kernel.combination
    bounded, rounding = Stored.bounded, Stored.rounding


def _numbers(points: Array) -> Array:
    return points[:, 0].astype(np.int32)


def room_for(size: int, dtype: np.dtype) -> np.ndarray:
    """Empty `Stored.values`, in NumPy's memory, whose pages are large."""
    return aligned((size + 1, size), dtype)


def stored(kernel: Kernel, rows: Any, size: int, dtype: np.dtype) -> tuple[Stored, np.ndarray]:
    """The kernel on dense or SciPy `rows`, and its points, both padded to `size`."""
    n, values = rows.shape[0], room_for(size, dtype)
    values[n : bucket(n) + 1] = 0
    if isinstance(rows, np.ndarray):
        tiled = Tiled.of(kernel, rows, min(TILE, bucket(n)))
        tiled.fill(kernel, tiled, values[:n, :n], values[:n, :n])
        return adopted(kernel, values, tiled.rounding)
    return adopted(kernel, values, _fill_sparse(kernel, rows, values[:n, :n]))


def adopted(kernel: Kernel, values: np.ndarray, rounding: np.ndarray) -> tuple[Stored, np.ndarray]:
    """As `stored`, from values whose first n rows and columns are filled in.

    Padding repeats the last point, so the kernel never uses later rows.
    """
    n = rounding.shape[1]
    values[:n, n : bucket(n)] = 0
    points = np.column_stack([np.arange(n), *rounding])
    points = pad_rows(points, values.shape[1], values.dtype, repeat=True)
    return Stored(jax.device_put(values), kernel.bounded), points


class Tiled(NamedTuple):
    """Dense rows in tiles of one size, and their (3, n) `Rounding`."""

    tiles: list[Array]
    rounding: np.ndarray

    @classmethod
    def of(cls, kernel: Kernel, rows: np.ndarray, size: int) -> Tiled:
        starts = range(0, len(rows), size)
        tiles = jax.device_put([pad_rows(rows[s : s + size], size, repeat=True) for s in starts])
        return cls(tiles, _rounding(kernel, rows))

    def fill(self, kernel: Kernel, other: Tiled, out: np.ndarray, mirror: np.ndarray) -> None:
        """Write K(self, other) into `out`, and its transpose into `mirror`."""
        size = len(self.tiles[0])

        def fill_band(band: int) -> None:
            for index in range(band + 1 if other is self else len(other.tiles)):
                here, there = (slice(k * size, (k + 1) * size) for k in (band, index))
                pair = tile(kernel, self.tiles[band], other.tiles[index])
                for target, block in zip(
                    (out[here, there], mirror[there, here]), pair, strict=True
                ):
                    target[...] = np.asarray(block)[: len(target), : target.shape[1]]
                stop_if_cancelled()

        in_parallel(fill_band, range(len(self.tiles))[::-1])


def _fill_sparse(kernel: Kernel, rows: Any, out: np.ndarray) -> np.ndarray:
    def store(here: slice, there: slice, block: np.ndarray) -> None:
        # Rows past the diagonal are another thread's, whose last bits may differ.
        block = block[: there.stop - here.start]
        here = slice(here.start, here.start + len(block))
        out[here, there], out[there, here] = block, block.T

    split = SplitRows.of(rows, out.dtype)
    split.each_tile(kernel, split, store)
    # These kernels round on a row as they do on its length.
    return _rounding(kernel, np.sqrt(split.norms)[:, None])


@compiled
def tile(kernel: Kernel, X: Array, Z: Array) -> tuple[Array, Array]:
    values = kernel.matrix(X, Z)
    return values, values.T


@np.errstate(all="ignore")  # An overflow is reported by the fit.
def _rounding(kernel: Kernel, X: np.ndarray) -> np.ndarray:
    if kernel.takes_products(0.0):  # These kernels can tell it in NumPy.
        return np.stack(kernel.rounding(X))
    padded = pad_rows(X, bucket(len(X)), repeat=True)
    return np.stack(_compiled_rounding(kernel, padded))[:, : len(X)]


@compiled
def _compiled_rounding(kernel: Kernel, X: Array) -> Rounding:
    return kernel.rounding(X)
