"""Kernel values of sparse rows, in time and memory that follow their entries.

The kernels here depend on x·z, ‖x‖² and ‖z‖² alone. In text a few columns are in many rows, and
make most of the work of a sparse product. One side holds those dense, and only the rest are sparse
on both. Concrete rows are multiplied on the host, which compiles nothing.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclf.core.arrays import Array, is_traced, matmul, namespace, on_host
from jaxclf.core.compiled import compiled
from jaxclf.core.pytree import pytree
from jaxclf.core.sparse import dense, is_sparse
from jaxclf.core.threads import in_parallel, stop_if_cancelled
from jaxclf.kernels.base import Kernel
from jaxclf.kernels.standard import Linear

__all__ = ["SparseVectors", "SplitRows", "sparse_matmul", "squared_norms"]

# Not a power of two, whose multiples would meet in the CPU's cache when a tile is transposed.
_BLOCK = 240
_TILE_ENTRIES = 4 * _BLOCK**2
# A column is common if it has an entry in more than this share of the vectors.
_COMMON = 1 / 64
_ROWS_PER_WEIGHTS = 16  # The weights of one linear score cost as much as these rows' kernel values.


class SplitRows(NamedTuple):
    """Sparse rows as two CSR arrays, of their common columns and of their rare ones.

    Attributes:
        norms: (n,) squared lengths.
        place: (d + 1,) a column's number among the common ones, or after them among the rare ones;
            -1 if the vectors have no entry there, or in any later column.
    """

    common: Any
    rare: Any
    norms: np.ndarray
    place: np.ndarray

    @classmethod
    def of(cls, Z: Any, dtype: Any) -> SplitRows:
        """Of the vectors in a SciPy CSR array."""
        counts = np.append(np.bincount(Z.indices), 0)
        is_common = counts > _COMMON * Z.shape[0]
        order = np.r_[np.flatnonzero(is_common), np.flatnonzero((counts > 0) & ~is_common)]
        place = np.full(len(counts), -1, np.int32)
        place[order] = np.arange(len(order))
        return cls._split(Z, place, (0, is_common.sum(), len(order)), dtype)

    def alike(self, X: Any) -> SplitRows:
        """Other rows, in the columns of these."""
        edges = np.cumsum([0, self.common.shape[1], self.rare.shape[1]])
        return self._split(X, self.place, edges, self.norms.dtype)

    @classmethod
    @np.errstate(over="ignore")
    def _split(cls, X: Any, place: np.ndarray, edges: Any, dtype: Any) -> SplitRows:
        from scipy.sparse import csr_array

        columns = place.take(X.indices, mode="clip")

        def part(low: int, high: int) -> Any:
            kept = np.flatnonzero((low <= columns) & (columns < high))
            starts = np.searchsorted(kept, X.indptr).astype(np.int32)
            arrays = X.data[kept].astype(dtype), columns[kept] - int(low), starts
            return csr_array(arrays, (X.shape[0], high - low))

        return cls(part(*edges[:2]), part(*edges[1:]), squared_norms(X).astype(dtype), place)

    def each_tile(
        self, kernel: Kernel, X: SplitRows, use: Callable[[slice, slice, np.ndarray], None]
    ) -> None:
        """`use(own, theirs, K(self[own], X[theirs]))`; if `X` is self, only up to the diagonal."""
        kernel = jax.tree.map(self.norms.dtype.type, kernel)
        height = _TILE_ENTRIES // min(len(X.norms) or 1, _BLOCK)
        chunks = [self._rows(top, height) for top in range(0, len(self.norms), height)]

        @np.errstate(all="ignore")  # An overflow is reported by the fit, or by the prediction.
        def compute(left: int) -> None:
            theirs, common, rare = X._rows(left, _BLOCK)
            common, rare = common.T.toarray("C"), rare.T.tocsr()
            for own, own_common, own_rare in chunks[: left // height + 1 if X is self else None]:
                inner = own_common @ common
                inner += (own_rare @ rare).toarray()
                norms = self.norms[own, None], X.norms[theirs]
                use(own, theirs, kernel.of_products(inner, *norms))
                stop_if_cancelled()

        in_parallel(compute, range(0, len(X.norms), _BLOCK)[::-1])

    def linear_scores(self, X: SplitRows, coef: np.ndarray) -> np.ndarray:
        """X (selfᵀ coef), with the weights of a few scores at a time."""

        def scores(few: np.ndarray) -> np.ndarray:
            return X.common @ (self.common.T @ few) + X.rare @ (self.rare.T @ few)

        columns = coef.reshape(len(coef), -1).astype(np.float64)
        parts = np.array_split(columns, columns.shape[1] // 8 + 1, axis=1)
        return np.hstack(in_parallel(scores, parts)).reshape(-1, *coef.shape[1:])

    def _rows(self, start: int, count: int) -> tuple[slice, Any, Any]:
        rows = slice(start, start + count)
        if count >= len(self.norms):  # A slice would copy.
            return rows, self.common, self.rare
        return rows, self.common[rows], self.rare[rows]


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

    def __reduce__(self) -> tuple[Any, ...]:
        return SparseVectors, (self.values, self.columns, self.starts)

    @functools.cached_property
    def split(self) -> SplitRows:
        """In float64, and kept for later predictions."""
        return SplitRows.of(
            self.matrix(int(np.max(np.asarray(self.columns), initial=0)) + 1), float
        )


def squared_norms(X: Any) -> np.ndarray:
    """(n,) in float64, for a SciPy CSR array."""
    return X.astype(np.float64).power(2).sum(1)


def sparse_matmul(kernel: Kernel, X: Any, vectors: SparseVectors, coef: Array) -> Array:
    """K(X, vectors) @ coef, for dense or sparse, concrete or traced `X`."""
    if is_sparse(X) and namespace(kernel, X, vectors, coef) is np and hasattr(X, "tocsr"):
        coef, scores = np.asarray(coef), np.zeros((X.shape[0], *coef.shape[1:]))
        if type(kernel) is Linear and X.shape[0] > _ROWS_PER_WEIGHTS * (coef.size // len(coef)):
            return vectors.split.linear_scores(vectors.split.alike(X), coef)

        def score(own: slice, theirs: slice, values: np.ndarray) -> None:
            scores[theirs] += values.T @ coef[own]

        vectors.split.each_tile(kernel, vectors.split.alike(X), score)
        return scores
    return _traced_matmul(kernel, dense(X).astype(coef.dtype), vectors, coef)


@compiled
def _traced_matmul(kernel: Kernel, X: Array, vectors: SparseVectors, coef: Array) -> Array:
    Z = vectors.matrix(X.shape[1]).to_bcoo()
    norms = jax.ops.segment_sum(Z.data**2, Z.indices[:, 0], Z.shape[0], indices_are_sorted=True)
    values = kernel.of_products(Z @ X.T, norms[:, None], (X * X).sum(1))
    return matmul(values.T, coef)
