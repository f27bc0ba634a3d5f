"""Means and spreads of the features. Concrete rows are read in NumPy, and never copied whole."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, is_traced, matmul, namespace
from jaxclf.core.data import Data
from jaxclf.core.sparse import dense, is_sparse
from jaxclf.core.sparse_rows import as_bcoo

__all__ = ["Moments", "bulk", "class_moments", "weighted_mean"]

_TILE_ENTRIES = 2**16
_BULK_SAMPLE = 256
_FLOAT32_EXPONENT = 32  # Of values whose differences can safely be squared in float32.


class Moments(NamedTuple):
    """(k,) weights, and (k, d) means and variances."""

    weight: Array
    mean: Array
    variance: Array

    def spread(self) -> tuple[Array, Array]:
        """(d,) each feature's variance within the classes, and between them."""
        share = (self.weight / self.weight.sum())[:, None]
        # Measured from one class's mean, a constant feature has a variance of exactly zero.
        offset = self.mean - self.mean[self.weight.argmax()]
        offset = offset - (share * offset).sum(0)
        return (share * self.variance).sum(0), (share * offset**2).sum(0)


def class_moments(data: Data) -> Moments:
    """Each class's weight, and the mean and variance of each feature in it, in one pass.

    Sums are taken around a row of each class, so that an offset cannot cancel the variance.
    """
    xp, weight = namespace(data), data.class_weights()
    share = data.weight / xp.where(weight > 0, weight, 1)[data.y]
    if is_traced(data):
        X, shares = jnp.asarray(dense(data.X)), (data.y == jnp.arange(len(weight))[:, None]) * share
        anchor = X[shares.argmax(1)]
        offset = X - anchor[data.y]
        first, second = matmul(shares, offset), matmul(shares, offset**2)
    else:
        rows, present = np.zeros(len(weight), int), np.flatnonzero(share)
        rows[data.y[present]] = present
        anchor = dense(data.X[rows])
        first, second = (_sparse_sums if is_sparse(data.X) else _tiled_sums)(data, share, anchor)
    mean = (anchor + first) * (weight > 0)[:, None]
    return Moments(weight, mean, xp.maximum(second - first**2, 0))


def bulk(data: Data) -> tuple[Array, Array]:
    """(d,) the middle of each feature and the mean distance from it, without the outer rows."""
    X, weight = data.X, data.weight
    columns: Any = slice(None)
    if not is_traced(X):
        rows = np.arange(len(weight)) if is_traced(weight) else np.flatnonzero(weight)
        X = X[rows[:: -(-len(rows) // _BULK_SAMPLE)]]
        if is_sparse(X):  # The bulk of most sparse columns is zero.
            columns = np.bincount(X.indices, minlength=X.shape[1]) > X.shape[0] // 8
            X = X[:, columns].toarray()
        weight = np.ones(len(X))
    middle = Data(X, None, weight, True).centre()
    spread = Data(abs(X - middle), None, weight, True).centre()
    if is_traced(X):
        return middle, spread
    both = np.zeros((2, data.X.shape[1]))
    both[:, columns] = middle, spread
    return both[0], both[1]


def weighted_mean(values: Array, weight: Array) -> Array:
    """The mean of the dense or sparse rows of `values`."""
    share = weight / weight.sum()
    if not is_traced(values, share):
        return share @ values if is_sparse(values) else np.einsum("i,i...", share, values)
    return share @ as_bcoo(values, values.dtype) if is_sparse(values) else matmul(share, values)


def _tiled_sums(data: Data, share: Array, anchor: Array) -> Array:
    """The means of `X - anchor` and of its square in each class, in tiles that fit the cache."""
    sums, rows = np.zeros((2, *anchor.shape)), max(16, _TILE_ENTRIES // anchor.shape[1])
    if (abs(np.frexp(anchor)[1]) > _FLOAT32_EXPONENT).any():
        anchor = anchor.astype(np.float64)
    labels = np.where(share > 0, data.y, -1)
    for label in range(len(anchor)):
        members = np.flatnonzero(labels == label)
        for start in range(0, len(members), rows):
            tile = members[start : start + rows]
            offset, weight = (a[tile].astype(anchor.dtype, copy=False) for a in (data.X, share))
            offset -= anchor[label]
            sums[0, label] += weight @ offset
            sums[1, label] += weight @ np.square(offset, out=offset)
    return sums


def _sparse_sums(data: Data, share: Array, anchor: Array) -> tuple[Array, Array]:
    """The same from the stored entries alone."""
    entries, anchor = data.X.tocoo(), anchor.astype(np.float64)
    cells = np.ravel_multi_index((data.y[entries.row], entries.col), anchor.shape)
    offset, weight = entries.data - anchor.flat[cells], share[entries.row]
    stored, first, second = (
        np.bincount(cells, weight * offset**power, anchor.size).reshape(anchor.shape)
        for power in range(3)
    )
    zeros = np.where(stored < 1 - 1e-10, 1 - stored, 0)
    return first - zeros * anchor, second + zeros * anchor**2
