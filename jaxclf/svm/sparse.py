"""A kernel SVM on wide sparse rows: the solver reads a stored matrix; the model is sparse."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxclf.core.arrays import as_leaf, bucket, pad_rows, precision
from jaxclf.core.sparse import is_sparse
from jaxclf.kernels.sparse import SparseVectors, sparse_gram, squared_norms
from jaxclf.kernels.stored import Stored, stand_ins
from jaxclf.svm.job import Job, cast
from jaxclf.svm.model import KernelModel, row_numbers

__all__ = ["is_wide_and_sparse", "stays_sparse", "stored", "with_sparse_vectors"]

_WIDE, _FULL = 2048, 0.02


def is_wide_and_sparse(X: Any) -> bool:
    """Whether concrete rows have so few entries that their dense products would be slower."""
    return is_sparse(X) and X.shape[1] > _WIDE and X.nnz <= _FULL * X.shape[0] * X.shape[1]


def stays_sparse(job: Job) -> bool:
    """Whether the rows and the kernel suit this route, and a float32 matrix fits in the cache."""
    X = job.data.X
    fits = 4 * X.shape[0] ** 2 <= job.cache_mb * 2**20
    return is_wide_and_sparse(X) and fits and job.kernel.takes_products(squared_norms(X).max())


def stored(job: Job, dtype: np.dtype) -> Job:
    """The same job on row numbers, with the kernel's values computed once."""
    X, size = job.data.X, bucket(job.data.X.shape[0])
    values = pad_rows(np.empty((0, size)), size, dtype)
    sparse_gram(job.kernel, X, values[: X.shape[0], : X.shape[0]])
    lengths = pad_rows(np.sqrt(squared_norms(X))[:, None], size, dtype)
    with precision(dtype):
        kernel = Stored(jax.device_put(values), job.kernel.bounded)
        # These kernels round on a row as they do on its length.
        points = np.asarray(stand_ins(cast(job.kernel, dtype), lengths))[: X.shape[0]]
    spare = max(job.cache_mb - values.nbytes / 2**20, job.cache_mb / 16)
    return job._replace(data=replace(job.data, X=points), kernel=kernel, cache_mb=spare)


def with_sparse_vectors(model: KernelModel, job: Job) -> KernelModel:
    """The model of `job`, from that of its `stored` form. Padding has no entries."""
    rows, dtype = np.asarray(model.rows).astype(int), model.coef.dtype
    X: Any = job.data.X[rows[rows >= 0]]
    counts = np.zeros(len(rows) + 1, np.int32)
    counts[1:][rows >= 0] = np.diff(X.indptr)
    places = row_numbers(X.indices, X.shape[1]), row_numbers(counts.cumsum(), X.nnz)
    vectors = SparseVectors(*map(as_leaf, (X.data.astype(dtype), *places)))
    return replace(model, kernel=job.kernel, vectors=vectors, width=X.shape[1])
