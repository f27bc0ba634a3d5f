"""Sparse matrices, from SciPy or JAX."""

import sys
from typing import Any

import numpy as np

from jaxclf.core.arrays import Array, is_traced


def is_sparse(X: Any) -> bool:
    # Whoever made a sparse matrix has imported its module; dense programs skip that cost.
    return _is_scipy(X) or (
        (module := sys.modules.get("jax.experimental.sparse")) is not None
        and isinstance(X, module.JAXSparse)
    )


def as_sparse(X: Any) -> Array:
    """A real CSR array with sorted, distinct indices; or a BCSR, if `X` is traced."""
    import scipy.sparse

    if not _is_scipy(X):
        from jax.experimental.sparse import BCOO, BCSR

        if is_traced(X):
            return BCSR.from_bcoo(X) if isinstance(X, BCOO) else X
        X = X if isinstance(X, BCOO) else X.to_bcoo()
        stored = (np.asarray(X.indices) < X.shape).all(1)  # JAX pads with indices out of range.
        X = scipy.sparse.coo_array(
            (np.asarray(X.data)[stored], tuple(np.asarray(X.indices)[stored].T)), X.shape
        )
    if X.dtype.kind == "c":
        raise ValueError("X must hold real numbers: it is complex.")
    X = scipy.sparse.csr_array(X, dtype=np.float32 if X.dtype == np.float32 else np.float64)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def traceable(X: Array) -> Array:
    """The result of `as_sparse` as a JAX value."""
    from jax.experimental.sparse import BCSR

    return BCSR.from_scipy_sparse(X) if _is_scipy(X) else X


def dense(X: Array) -> Array:
    """`X` as a dense matrix."""
    if not is_sparse(X):
        return X
    return X.toarray() if _is_scipy(X) else X.todense()


def _is_scipy(X: Any) -> bool:
    return (module := sys.modules.get("scipy.sparse")) is not None and module.issparse(X)
