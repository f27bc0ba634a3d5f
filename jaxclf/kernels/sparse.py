"""Kernel values of sparse rows, in time and memory that follow their entries.

The kernels here depend on x·z, ‖x‖² and ‖z‖² alone. In text a few columns are in many rows, and
make most of the work of a sparse product. Those go through a dense product, and the rest through
SciPy's. Concrete rows are multiplied in float64, which compiles nothing.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxclf.core.arrays import Array, is_traced, matmul, namespace, on_host
from jaxclf.core.pytree import pytree
from jaxclf.core.sparse import dense, is_sparse
from jaxclf.core.threads import in_parallel
from jaxclf.kernels.base import Kernel

__all__ = ["SparseVectors", "sparse_gram", "sparse_matmul", "squared_norms"]

_BLOCK = 256
# A column is dense if it has an entry in this share of the pairs of rows.
_COMMON = 1 / 400


@pytree
class SparseVectors:
    """The three arrays of a CSR matrix. Its positions may be floats, which `jax.grad` takes."""

    values: Array
    columns: Array
    starts: Array

    def matrix(self, width: int) -> Any:
        """A SciPy CSR array; or a BCSR, if traced."""
        places = (on_host(each).astype(np.int32) for each in (self.columns, self.starts))
        parts, shape = (on_host(self.values), *places), (len(self.starts) - 1, width)
        if is_traced(parts):
            from jax.experimental.sparse import BCSR

            return BCSR(parts, shape=shape)
        from scipy.sparse import csr_array

        return csr_array(parts, shape)


def squared_norms(X: Any) -> np.ndarray:
    """(n,) in float64, for a SciPy CSR array."""
    return X.astype(np.float64).power(2).sum(1)


def sparse_gram(kernel: Kernel, X: Any, out: np.ndarray) -> None:
    """Fill (n, n) `out` with the kernel of a SciPy CSR array with itself, computing half of it."""

    def store(block: slice, values: np.ndarray) -> None:
        out[block.start :, block] = values
        out[block, block.start :] = values.T

    _by_blocks(kernel, X, None, store)


def sparse_matmul(kernel: Kernel, X: Any, vectors: SparseVectors, coef: Array) -> Array:
    """K(X, vectors) @ coef, for dense or sparse, concrete or traced `X`."""
    if is_sparse(X) and namespace(kernel, X, vectors, coef) is np and hasattr(X, "tocsr"):
        coef, scores = np.asarray(coef, np.float64), np.empty((X.shape[0], *coef.shape[1:]))

        def score(block: slice, values: np.ndarray) -> None:
            scores[block] = values.T @ coef

        _by_blocks(kernel, vectors.matrix(X.shape[1]), X, score)
        return scores
    return _traced_matmul(kernel, dense(X).astype(coef.dtype), vectors, coef)


@jax.jit
def _traced_matmul(kernel: Kernel, X: Array, vectors: SparseVectors, coef: Array) -> Array:
    Z = vectors.matrix(X.shape[1]).to_bcoo()
    norms = jax.ops.segment_sum(Z.data**2, Z.indices[:, 0], Z.shape[0], indices_are_sorted=True)
    values = kernel.of_products(Z @ X.T, norms[:, None], (X * X).sum(1))
    return matmul(values.T, coef)


def _by_blocks(kernel: Kernel, X: Any, Z: Any, use: Callable[[slice, np.ndarray], None]) -> None:
    """`use(block, K(X, Z[block]))` for blocks of rows; if `Z` is None, K(X[start:], X[block])."""
    half, kernel = Z is None, jax.tree.map(np.float64, kernel)
    sides = [X] if half else [X, Z]
    shares = [np.bincount(A.indices, minlength=A.shape[1]) / max(A.shape[0], 1) for A in sides]
    pairs = shares[0] * shares[-1]
    head, tail = np.flatnonzero(pairs > _COMMON), np.flatnonzero((pairs > 0) & (pairs <= _COMMON))
    parts = [
        (A[:, head].astype(np.float64), A[:, tail].astype(np.float64), squared_norms(A))
        for A in sides
    ]
    (left_head, left_tail, left_norms), (right_head, right_tail, right_norms) = parts[0], parts[-1]
    left_head = left_head.toarray()

    @np.errstate(all="ignore")  # An overflow is reported by the fit, or by the prediction.
    def compute(start: int) -> None:
        block, rows = slice(start, start + _BLOCK), slice(start if half else 0, None)
        inner = (left_tail[rows] @ right_tail[block].T).toarray()
        inner += left_head[rows] @ right_head[block].toarray().T
        use(block, kernel.of_products(inner, left_norms[rows, None], right_norms[block]))

    in_parallel(compute, range(0, len(right_norms), _BLOCK))
