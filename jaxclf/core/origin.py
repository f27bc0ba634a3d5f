"""Moving a linear layer between the caller's rows and rows less an origin."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, is_traced, matmul

__all__ = ["shifted_bias", "unshifted"]

# Beyond this ratio of offset to signal, float32 scores keep fewer than five digits.
_DISTANT = 100


def shifted_bias(w: Array, b: Array, origin: Array) -> Array:
    """The bias that gives `X - origin` the scores that `b` gives `X`; in float64 if concrete."""
    if is_traced(w, b, origin):
        return b + matmul(jnp.asarray(origin, jnp.result_type(w)), w)
    return np.asarray(b, np.float64) + np.asarray(origin, np.float64) @ np.asarray(w, np.float64)


def unshifted(w: Array, b: Array, origin: Array, dtype: Any) -> tuple[Array, Array]:
    """A layer that was trained on `X - origin`, as one for `X`; in float64 if it needs that."""
    bias = shifted_bias(w, b, -origin)
    if is_traced(bias):
        return w, bias
    w = np.asarray(w)
    signal = 1 + np.abs(np.asarray(b)).max()
    dtype = np.float64 if (np.abs(origin) @ np.abs(w)).max() > _DISTANT * signal else dtype
    return w.astype(dtype), np.asarray(bias, dtype)
