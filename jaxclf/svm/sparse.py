"""A kernel SVM on wide sparse rows: the solver reads a stored matrix; the model is sparse."""

from typing import Any

import numpy as np

from jaxclf.core.arrays import as_leaf
from jaxclf.core.sparse import is_sparse
from jaxclf.kernels.sparse import SparseVectors, squared_norms
from jaxclf.svm.job import Job
from jaxclf.svm.model import row_numbers

__all__ = ["is_wide_and_sparse", "sparse_vectors", "stays_sparse"]

_WIDE, _FULL = 2048, 0.02


def is_wide_and_sparse(X: Any) -> bool:
    """Whether concrete rows have so few entries that their dense products would be slower."""
    return is_sparse(X) and X.shape[1] > _WIDE and X.nnz <= _FULL * X.shape[0] * X.shape[1]


def stays_sparse(job: Job) -> bool:
    """Whether the rows and the kernel suit this route, and a float32 matrix fits in the cache."""
    X = job.data.X
    fits = 4 * X.shape[0] ** 2 <= job.cache_mb * 2**20
    return is_wide_and_sparse(X) and fits and job.kernel.takes_products(squared_norms(X).max())


def sparse_vectors(X: Any, rows: np.ndarray, dtype: Any) -> SparseVectors:
    """`X[rows]` as a model keeps it. Padding, whose row is -1, has no entries."""
    X = X[rows[rows >= 0]]
    counts = np.zeros(len(rows) + 1, np.int32)
    counts[1:][rows >= 0] = np.diff(X.indptr)
    places = row_numbers(X.indices, X.shape[1]), row_numbers(counts.cumsum(), X.nnz)
    return SparseVectors(*map(as_leaf, (X.data.astype(dtype), *places)))
