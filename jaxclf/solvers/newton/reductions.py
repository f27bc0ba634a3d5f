"""Sums and maxima of (m, n) arrays, in the forms that XLA runs fastest on the CPU."""

import functools

import jax
import jax.numpy as jnp

from jaxclf.core.arrays import Array, matmul

__all__ = ["class_maxima", "class_sums", "row_sums"]

# A reduction over up to this many long vectors takes ten times as long as it should.
_FEW_CLASSES = 16


def row_sums(terms: Array) -> Array:
    """(m, 1) sums over the rows. For one vector of middling length a product is faster."""
    # Beyond that length it would also gather too much rounding.
    if len(terms) > 1 or not 2**12 < terms.shape[1] <= 2**16:
        return terms.sum(1, keepdims=True)
    return matmul(terms, jnp.ones((terms.shape[1], 1), terms.dtype))


def class_sums(terms: Array) -> Array:
    """(n,) sums over the classes."""
    if len(terms) > _FEW_CLASSES:
        # Fused with what reads it, the sum runs several times slower.
        return jax.lax.optimization_barrier(terms.sum(0))
    return matmul(jnp.ones(len(terms), terms.dtype), terms)


def class_maxima(terms: Array) -> Array:
    """(n,) maxima over the classes."""
    if len(terms) > _FEW_CLASSES:
        return jax.lax.optimization_barrier(terms.max(0))
    return functools.reduce(jnp.maximum, terms)
