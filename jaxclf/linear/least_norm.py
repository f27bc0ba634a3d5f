"""Of the weights that give the same scores on the training rows, those of least norm.

Concrete dense rows are solved in a basis of their span, and so need none of this.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, matmul

__all__ = ["project", "project_iteratively"]


def project(X: Array, weight: Array, bias: bool, w: Array) -> Array:
    """(d, m) `w` projected on the span of the traced, dense rows that have (n,) `weight`."""
    (n, d), used = X.shape, jax.lax.stop_gradient(weight > 0).astype(X.dtype)[:, None]
    X = used * (X - bias * (used * X).sum(0) / used.sum())
    fixed = jax.lax.stop_gradient(X)
    scale = jnp.linalg.norm(fixed, axis=0)
    A = fixed / jnp.where(scale > 0, scale, 1)
    U, values, Vt = jnp.linalg.svd(A if n <= d else matmul(A.T, A), full_matrices=False)
    kept = values > jnp.finfo(X.dtype).eps * (8 + np.sqrt(max(n, d))) * values[0]
    span = (Vt * kept[:, None] * scale).T
    inverse = jnp.linalg.pinv(span, rtol=jnp.finfo(X.dtype).eps * 8)

    def in_span(vectors: Array) -> Array:
        return matmul(span, matmul(inverse, vectors))

    if n > d:
        return jnp.where(kept.sum() < (scale > 0).sum(), in_span(w), w * (scale > 0)[:, None])
    # With w = Xᵀc, moving the rows also turns their span, by what is new in dXᵀc.
    c = matmul(U, jnp.where(kept, 1 / values, 0)[:, None] * matmul(inverse, w))
    turn = matmul((X - fixed).T, jax.lax.stop_gradient(c))
    return in_span(w) + turn - in_span(turn)


def project_iteratively(X: Any, weight: np.ndarray, bias: bool, w: np.ndarray) -> np.ndarray:
    """The same for concrete rows that are sparse, or too many to factorise."""
    from scipy.sparse.linalg import LinearOperator, lsmr

    used = (weight > 0) * 1.0

    def centred(scores: np.ndarray) -> np.ndarray:
        return used * (scores - bias * (used @ scores) / used.sum())

    rows = LinearOperator(X.shape, lambda v: centred(X @ v), lambda u: centred(u) @ X, dtype=float)
    options = {"atol": 1e-15, "btol": 1e-15, "conlim": 0, "maxiter": 5000}
    return np.stack([lsmr(rows, rows @ column, **options)[0] for column in w.T], axis=1)
