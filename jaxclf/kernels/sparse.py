"""Kernel values of sparse rows, in time and memory that follow their entries.

The kernels here depend on x·z, ‖x‖² and ‖z‖² alone. In text a few columns are in many rows, and
make most of the work of a sparse product. Those go through a dense product, and the rest through
SciPy's. Concrete rows are multiplied on the host, which compiles nothing.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclf.core.arrays import Array, is_traced, matmul, namespace, on_host
from jaxclf.core.pytree import pytree
from jaxclf.core.sparse import dense, is_sparse
from jaxclf.core.threads import in_parallel, stop_if_cancelled
from jaxclf.kernels.base import Kernel

__all__ = ["COMMON", "Postings", "SparseVectors", "sparse_matmul", "squared_norms"]

_BLOCK, _CHUNK = 256, 1024
#: A column with an entry in more than this share of the rows goes through the dense product.
COMMON = 1 / 16


class Postings(NamedTuple):
    """Sparse vectors, arranged for their products with other rows.

    Attributes:
        columns: the sorted columns that have entries; `common` says which of them are in `head`.
        head: (s, common) dense.
        tails: for each chunk of vectors, the other columns as a (rare, chunk) CSR array.
        norms: (s,) squared lengths.
    """

    columns: np.ndarray
    common: np.ndarray
    head: np.ndarray
    tails: list[Any]
    norms: np.ndarray

    @classmethod
    def of(cls, Z: Any, dtype: Any) -> Postings:
        """Of a SciPy CSR array."""
        counts = np.bincount(Z.indices, minlength=1)
        columns = np.flatnonzero(counts) if Z.nnz else np.zeros(1, int)
        empty = cls(columns, counts[columns] > COMMON * Z.shape[0], np.empty(0, dtype), [], 0)
        head, tail, norms = empty._split(Z)
        starts = range(0, Z.shape[0], _CHUNK)
        tails = [tail[start : start + _CHUNK].T.tocsr() for start in starts]
        return empty._replace(head=head, tails=tails, norms=norms)

    def each_tile(
        self, kernel: Kernel, X: Any, use: Callable[[slice, slice, Any], None], half: bool = False
    ) -> None:
        """`use(here, there, K(X[here], Z[there]))`; if `half`, only as far as the diagonal."""
        kernel = jax.tree.map(self.head.dtype.type, kernel)
        head, tail, norms = self._split(X)

        @np.errstate(all="ignore")  # An overflow is reported by the fit, or by the prediction.
        def compute(top: int) -> None:
            here = slice(top, top + _BLOCK)
            own = tail[here]
            for index, theirs in enumerate(self.tails[: top // _CHUNK + 1 if half else None]):
                there = slice(index * _CHUNK, (index + 1) * _CHUNK)
                inner = head[here] @ self.head[there].T
                inner += (own @ theirs).toarray()
                use(here, there, kernel.of_products(inner, norms[here, None], self.norms[there]))
                stop_if_cancelled()

        in_parallel(compute, range(0, len(norms), _BLOCK)[::-1])

    def _split(self, X: Any) -> tuple[np.ndarray, Any, np.ndarray]:
        """The rows' common columns, their rare ones, and their squared lengths."""
        from scipy.sparse import csr_array

        place = np.searchsorted(self.columns[:-1], X.indices)
        known, dtype = self.columns[place] == X.indices, self.head.dtype

        def part(chosen: np.ndarray) -> Any:
            kept = np.flatnonzero(known & chosen[place])
            places = (chosen.cumsum() - 1)[place[kept]], np.searchsorted(kept, X.indptr)
            arrays = X.data[kept].astype(dtype), *(each.astype(np.int32) for each in places)
            return csr_array(arrays, (X.shape[0], chosen.sum()))

        with np.errstate(over="ignore"):
            return part(self.common).toarray(), part(~self.common), squared_norms(X).astype(dtype)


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

    @functools.cached_property
    def postings(self) -> Postings:
        """In float64, and kept for later predictions."""
        return Postings.of(self.matrix(int(np.max(np.asarray(self.columns), initial=0)) + 1), float)


def squared_norms(X: Any) -> np.ndarray:
    """(n,) in float64, for a SciPy CSR array."""
    return X.astype(np.float64).power(2).sum(1)


def sparse_matmul(kernel: Kernel, X: Any, vectors: SparseVectors, coef: Array) -> Array:
    """K(X, vectors) @ coef, for dense or sparse, concrete or traced `X`."""
    if is_sparse(X) and namespace(kernel, X, vectors, coef) is np and hasattr(X, "tocsr"):
        coef, scores = np.asarray(coef), np.zeros((X.shape[0], *coef.shape[1:]))

        def score(here: slice, there: slice, values: np.ndarray) -> None:
            scores[here] += values @ coef[there]

        vectors.postings.each_tile(kernel, X, score)
        return scores
    return _traced_matmul(kernel, dense(X).astype(coef.dtype), vectors, coef)


@jax.jit
def _traced_matmul(kernel: Kernel, X: Array, vectors: SparseVectors, coef: Array) -> Array:
    Z = vectors.matrix(X.shape[1]).to_bcoo()
    norms = jax.ops.segment_sum(Z.data**2, Z.indices[:, 0], Z.shape[0], indices_are_sorted=True)
    values = kernel.of_products(Z @ X.T, norms[:, None], (X * X).sum(1))
    return matmul(values.T, coef)
