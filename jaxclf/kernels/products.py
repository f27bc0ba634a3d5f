"""Kernel matrices and their products, in tiles of bounded size."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, even_share, is_staged, map_tiles, matmul, precision
from jaxclf.core.data import features, unlabelled
from jaxclf.core.sparse import dense
from jaxclf.kernels.base import Kernel
from jaxclf.kernels.standard import Precomputed

_TILE_ROWS = 8192
_TILE_ENTRIES = 2**21


def gram(kernel: Kernel, X: Any, Z: Any = None) -> Array:
    """The (n, m) matrix K(xᵢ, zⱼ); `Z` defaults to `X`. Concrete input is computed in float64.

    >>> from jaxclf.kernels import Polynomial
    >>> gram(Polynomial(2), [[1.0], [2.0]]).tolist()
    [[4.0, 9.0], [9.0, 25.0]]
    """
    X = dense(features(X)[0])
    if isinstance(kernel, Precomputed):
        return X
    Z = X if Z is None else dense(features(Z)[0])
    if X.shape[1] != Z.shape[1]:
        raise ValueError(f"X has {X.shape[1]} features, but Z has {Z.shape[1]}.")
    kernel.check(X.shape[1])
    if is_staged(kernel, X, Z):
        return _gram(kernel, X, Z)
    with precision(np.float64):
        return np.array(_gram(kernel, X.astype(np.float64), Z.astype(np.float64)))


@jax.jit
def _gram(kernel: Kernel, X: Array, Z: Array) -> Array:
    origin = unlabelled(Z).centre() if kernel.stationary and len(Z) else 0
    X, Z = X - origin, Z - origin
    rows = min(len(X), max(_TILE_ENTRIES // max(len(Z), 1), 1))
    return map_tiles(lambda _, tile: kernel.matrix(tile, Z), X, rows) if rows else X @ Z.T


def is_mercer(kernel: Kernel, X: Any, *, tol: float = 1e-6) -> Any:
    """Whether the kernel is symmetric and positive semi-definite on the rows of `X`.

    False disproves Mercer's condition; True holds for these rows only. `tol` is relative to the
    largest eigenvalue. The test forms the n x n matrix, so pass a sample of a large data set.
    """
    K = gram(kernel, X)
    xp = K.__array_namespace__()
    eigenvalues = xp.linalg.eigvalsh(K)
    slack = tol * abs(eigenvalues).max()
    verdict = (abs(K - K.T).max() <= slack) & (eigenvalues.min() >= -slack)
    return bool(verdict) if xp is np else verdict


def weighted_sum(K: Array, V: Array) -> Array:
    """`K @ V`. For one column, in the form that XLA fuses with the computation of `K`."""
    if V.size == len(V):
        return (K * V.ravel()).sum(1).reshape(len(K), *V.shape[1:])
    return matmul(K, V)


def kernel_matmul(
    kernel: Kernel, X: Array, Z: Array, V: Array, *, counts: tuple[Array, Array] | None = None
) -> Array:
    """K(X, Z) @ V for (m,) or (m, k) `V`, never holding more than a tile of K, even under `grad`.

    With traced `counts = (rows, columns)`, tiles past those are skipped and count as zeros.
    """
    # A product with one column is fused and never stored; others should stay in the CPU's cache.
    fuses = V.size == len(V) and counts is None
    most_rows = _TILE_ROWS if fuses else _TILE_ROWS // (8 if counts is None else 16)
    rows = even_share(len(X), most_rows, 32)
    entries = _TILE_ENTRIES if fuses else _TILE_ENTRIES // 8
    columns = even_share(len(Z), max(entries // rows, 128), 32)
    kernel, X, Z = kernel.prepared(X, Z)

    def tile_product(top: Array, tile: Array, left: Array) -> Array:
        # The last tile is moved back to fit, and the columns that it repeats are masked.
        start = jnp.minimum(left, len(Z) - columns)
        points, weights = (jax.lax.dynamic_slice_in_dim(a, start, columns) for a in (Z, V))
        weights = (weights.T * (start + jnp.arange(columns) >= left)).T

        def product() -> Array:
            return weighted_sum(kernel.matrix(tile, points), weights).astype(V.dtype)

        if counts is None:
            return product()
        return jax.lax.cond((top < counts[0]) & (left < counts[1]), product, lambda: zeros)

    def row_of_tiles(top: Array, tile: Array) -> Array:
        def add(total: Array, left: Array) -> tuple[Array, None]:
            return total + jax.checkpoint(tile_product, prevent_cse=False)(top, tile, left), None

        return jax.lax.scan(add, zeros, np.arange(0, len(Z), columns, dtype=np.int32))[0]

    zeros = jnp.zeros((rows, *V.shape[1:]), V.dtype)
    return map_tiles(row_of_tiles, X, rows)
