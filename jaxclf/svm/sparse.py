"""A kernel SVM on wide sparse rows: the solver reads a stored matrix; the model is sparse."""

from typing import Any

import numpy as np

from jaxclf.core.arrays import as_leaf
from jaxclf.core.sparse import is_sparse
from jaxclf.kernels.base import Kernel
from jaxclf.kernels.sparse import SparseVectors, squared_norms
from jaxclf.svm.model import row_numbers

__all__ = ["is_mostly_empty", "sparse_vectors", "stays_sparse"]

_WIDE, _FULL = 2048, 0.02


def is_mostly_empty(X: Any) -> bool:
    return is_sparse(X) and X.shape[1] > _WIDE and X.nnz <= _FULL * X.shape[0] * X.shape[1]


def stays_sparse(X: Any, kernel: Kernel, cache_mb: float) -> bool:
    """Whether concrete rows are too empty to be made dense, and their float32 matrix fits."""
    if not is_mostly_empty(X):
        return False
    return 4 * X.shape[0] ** 2 <= cache_mb * 2**20 and kernel.takes_products(squared_norms(X).max())


def sparse_vectors(X: Any, rows: np.ndarray, dtype: Any) -> SparseVectors:
    """`X[rows]` as a model keeps it. Padding, whose row is -1, has no entries."""
    X = X[rows[rows >= 0]]
    counts = np.zeros(len(rows) + 1, np.int32)
    counts[1:][rows >= 0] = np.diff(X.indptr)
    places = row_numbers(X.indices, X.shape[1]), row_numbers(counts.cumsum(), X.nnz)
    return SparseVectors(*map(as_leaf, (X.data.astype(dtype), *places)))
