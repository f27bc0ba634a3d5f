"""Sparse rows, as Newton's method takes them."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, bucket, is_traced, pad_rows
from jaxclf.solvers.newton.designs import Sparse

__all__ = ["sparse_design"]


def sparse_design(X: Any, rows: int, dtype: Any) -> Sparse:
    """From a SciPy CSR array or a traced BCSR, with empty rows added up to `rows`."""
    from jax.experimental.sparse import BCSR

    def padded(matrix: Any, shape: tuple[int, int]) -> Any:
        size = bucket(len(matrix.data))
        values, columns = pad_rows(matrix.data, size, dtype), pad_rows(matrix.indices, size)
        starts: Array = np.full(shape[0] + 1, len(matrix.data), np.int32)
        starts[: len(matrix.indptr)], starts[-1] = matrix.indptr, size
        return BCSR((values, columns.astype(np.int32, copy=False), starts), shape=shape)

    d = X.shape[1]
    if not is_traced(X):
        return Sparse(padded(X, (rows, d)), padded(X.T.tocsr(), (d, rows)))
    starts = jnp.pad(X.indptr, (0, rows - X.shape[0]), mode="edge")
    X = BCSR((X.data.astype(dtype), X.indices, starts), shape=(rows, d))
    return Sparse(X, BCSR.from_bcoo(X.to_bcoo().T))
