"""Solving A x = b for any invertible A that is known by its products."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxclf.core.arrays import Array

__all__ = ["nan_unless_solved", "solve_linear"]

_FORMED = 256  # Up to this many unknowns, the matrix is formed and factorised.
_RESTART, _CYCLES = 100, 20
_UNSOLVED = 0.01


def solve_linear(matvec: Callable[[Array], Array], b: Array) -> Array:
    """The (n,) solution, by LU or by GMRES; NaN if that leaves much of `b`."""
    if len(b) <= _FORMED:
        x = jnp.linalg.solve(jax.vmap(matvec, out_axes=1)(jnp.eye(len(b), dtype=b.dtype)), b)
    else:
        # GMRES takes a vector that is short in absolute terms for zero.
        size = jnp.maximum(abs(b).max(), jnp.finfo(b.dtype).tiny)
        options = {"restart": _RESTART, "maxiter": _CYCLES, "solve_method": "incremental"}
        tol = float(jnp.finfo(b.dtype).eps ** 0.65)
        x = size * jax.scipy.sparse.linalg.gmres(matvec, b / size, tol=tol, **options)[0]
    return x * nan_unless_solved(b - matvec(x), b, b)


def nan_unless_solved(residual: Array, right: Array, unprojected: Array) -> Array:
    """1, or NaN if a linear solve left much of its right side, beyond that side's rounding."""
    sizes = [jnp.linalg.norm(each.ravel()) for each in (residual, right, unprojected)]
    allowed = _UNSOLVED * sizes[1] + 100 * jnp.finfo(right.dtype).eps * sizes[2]
    return jnp.where(sizes[0] <= allowed, 1, jnp.nan).astype(right.dtype)
