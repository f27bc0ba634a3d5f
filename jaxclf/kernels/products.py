"""Kernel matrices and their products, in tiles of bounded size."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import (
    Array,
    even_share,
    is_staged,
    lenient,
    map_tiles,
    matmul,
    namespace,
    precision,
)
from jaxclf.core.compiled import compiled
from jaxclf.core.data import features, unlabelled
from jaxclf.core.digits import uncaptured
from jaxclf.core.forms import admitted, as_fitted
from jaxclf.core.sparse import dense
from jaxclf.core.types import Matrix, Scalar
from jaxclf.kernels.base import Kernel
from jaxclf.kernels.standard import Precomputed

_NARROW = 128
_TILE_ROWS = 8192
_TILE_ENTRIES = 2**21


@lenient()
def gram(kernel: Kernel, X: Matrix, Z: Matrix | None = None) -> Array:
    """The matrix Kᵢⱼ = K(xᵢ, zⱼ).

    Args:
        kernel: Any kernel.
        X: (n, d) rows, dense or sparse.
        Z: (m, d) rows; by default `X`.

    Returns:
        (n, m) values: a float64 NumPy array, unless something is traced.

    >>> from jaxclf.kernels import Polynomial
    >>> gram(Polynomial(2), [[1.0], [2.0]]).tolist()
    [[4.0, 9.0], [9.0, 25.0]]
    """
    rows, options = admitted(X, {"kernel": kernel})
    kernel, left = options["kernel"], dense(features(rows)[0])
    if isinstance(kernel, Precomputed):
        return left
    right = left
    if Z is not None:
        kernel, Z = as_fitted(kernel, Z)
        right = dense(features(Z)[0])
    if left.shape[1] != right.shape[1]:
        raise ValueError(f"X has {left.shape[1]} features, but Z has {right.shape[1]}.")
    kernel.check(left.shape[1])
    if is_staged(kernel, left, right):
        return _gram(kernel, left, right)
    with precision(np.float64):
        kernel = jax.tree.map(uncaptured, kernel)
        return np.array(_gram(kernel, left.astype(np.float64), right.astype(np.float64)))


@compiled
def _gram(kernel: Kernel, X: Array, Z: Array) -> Array:
    if len(Z) and (origin := kernel.centre_for(unlabelled(Z))) is not None:
        X, Z = X - origin, Z - origin
    rows = min(len(X), max(_TILE_ENTRIES // max(len(Z), 1), 1))
    return map_tiles(lambda _, tile: kernel.matrix(tile, Z), X, rows) if rows else X @ Z.T


@lenient()
def is_mercer(kernel: Kernel, X: Matrix, *, tol: Scalar = 1e-6) -> bool | jax.Array:
    """Whether the kernel is symmetric and positive semi-definite on the rows of `X`.

    Args:
        kernel: Any kernel.
        X: (n, d) rows. The test forms the n x n matrix, so pass a sample of a large data set.
        tol: The error allowed, relative to the largest eigenvalue.

    Returns:
        False, which disproves Mercer's condition, or True, which holds for these rows only.

    >>> from jaxclf.kernels import RBF, Sigmoid
    >>> is_mercer(RBF(1.0), [[0.0], [1.0]]), is_mercer(Sigmoid(1.0, -1.0), [[0.0], [1.0]])
    (True, False)
    """
    K = gram(kernel, X)
    xp = namespace(K, tol)
    eigenvalues = xp.linalg.eigvalsh(K)
    slack = tol * abs(eigenvalues).max()
    verdict = (abs(K - K.T).max() <= slack) & (eigenvalues.min() >= -slack)
    return bool(verdict) if xp is np else verdict


def weighted_sum(K: Array, V: Array) -> Array:
    """`K @ V`. For one column, in the form that XLA fuses with the computation of `K`."""
    if V.size == len(V):
        return (K * V.ravel()).sum(1).reshape(len(K), *V.shape[1:])
    return matmul(K, V)


@lenient()
def kernel_matmul(
    kernel: Kernel, X: Array, Z: Array, V: Array, *, counts: tuple[Array, Array] | None = None
) -> Array:
    """K(X, Z) @ V, holding no more than a tile of K at a time, even under `grad`.

    Args:
        kernel: Any kernel.
        X: (n, d) dense real rows, which are neither checked nor centred.
        Z: (m, d) likewise.
        V: (m,) or (m, k).
        counts: Traced numbers of rows and columns. Tiles past them are skipped, and count as zeros.

    Returns:
        (n,) or (n, k), in the type of `V`.

    >>> from jaxclf.kernels import Linear
    >>> X = jnp.array([[1.0], [2.0]])
    >>> kernel_matmul(Linear(), X, X, jnp.ones(2)).tolist()
    [3.0, 6.0]
    """
    if len(V) != len(Z):
        raise ValueError(f"V has {len(V)} rows, but Z has {len(Z)}.")
    # A product with one column is fused and never stored; others should stay in the CPU's cache.
    fuses = V.size == len(V) and counts is None
    most_rows = _TILE_ROWS if fuses else _TILE_ROWS // (2 if counts is None else 16)
    rows = even_share(len(X), most_rows, 32)
    entries = _TILE_ENTRIES if fuses else _TILE_ENTRIES // (2 if counts is None else 8)
    columns = even_share(len(Z), max(entries // rows, 128), 32)
    if X.shape[1] <= _NARROW and min(len(X), len(Z)) >= 8 * _NARROW:  # Then the copies pay.
        (kernel, X), Z = kernel.lifted(X), kernel.lifted(Z)[1]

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
