"""Scores of chosen rows, computed afresh, each with the error that rounding can give it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, bucket, gather_rows, precision
from jaxclf.core.platform import platform
from jaxclf.core.threads import stop_if_cancelled
from jaxclf.kernels.base import Kernel
from jaxclf.kernels.products import weighted_sum
from jaxclf.kernels.rounding import SUMMATION, Rounding

__all__ = ["rescore", "tile_error", "tile_sums"]

_ROWS, _COLUMNS = 128, 512
_FEW_ENTRIES = 2**19  # Up to here, optimising the code takes far longer than running it.


def tile_sums(
    kernel: Kernel,
    X: Array,
    Z: Array,
    coef: Array,
    roundings: tuple[Rounding, Rounding],
    summation: float = SUMMATION,
) -> tuple[Array, Array]:
    """K(X, Z) @ coef for (m,) or (m, k) `coef`, and (n,) variances that hold for every column."""
    K, largest = kernel.matrix(X, Z), abs(coef).reshape(len(coef), -1).max(1)
    K = jnp.where(largest == 0, 0, K)
    return weighted_sum(K, coef), roundings[0].variances(roundings[1], K, largest, summation).sum(1)


def tile_error(rounding: Rounding, scores: Array, variance: Array, dtype: Any) -> Array:
    """The error of each row's `scores` in `dtype`, from the sum of its tiles' variances."""
    return np.finfo(dtype).eps * rounding.error(
        variance, abs(scores).reshape(len(scores), -1).max(1)
    )


def rescore(
    kernel: Kernel,
    X: Array,
    rows: np.ndarray,
    points: Array,
    support: np.ndarray,
    coef: np.ndarray,
    origin: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """K(X[rows], points[support]) @ coef in float64, and its error in the type of `coef`."""
    height, width = (min(bucket(X.shape[0]), most) for most in (_ROWS, _COLUMNS))
    scores, errors = np.zeros((len(rows), *coef.shape[1:])), np.zeros(len(rows))
    few = len(rows) * len(support) <= _FEW_ENTRIES and platform().is_cpu
    add_tile = _add_tile_unoptimised if few else _add_tile_optimised

    def tile(array: Array, which: np.ndarray, size: int) -> np.ndarray:
        # Padding repeats real rows, so its kernel values are as finite as the others.
        return gather_rows(array, np.resize(which, size), size, np.float64, origin)

    with precision(np.float64):
        columns = [
            (
                tile(points, support[left : left + width], width),
                gather_rows(coef[left : left + width], None, width, np.float64, None),
            )
            for left in range(0, len(support), width)
        ]
        for top in range(0, len(rows), height):
            part = slice(top, top + height)
            own = tile(X, rows[part], height)
            totals = np.zeros((height, *coef.shape[1:])), np.zeros(height), np.zeros(height)
            for vectors, weights in columns:
                totals = add_tile(coef.dtype, kernel, own, vectors, weights, *totals[:2])
            scores[part], _, errors[part] = (np.asarray(a)[: len(rows) - top] for a in totals)
            stop_if_cancelled()
    return scores, errors


def _add_tile(
    dtype: Any, kernel: Kernel, X: Array, Z: Array, coef: Array, scores: Array, variance: Array
) -> Any:
    own, theirs = (
        jax.tree.map(jnp.float64, kernel.rounding(each.astype(dtype))) for each in (X, Z)
    )
    # A model adds its terms up one by one, in longer runs than the solver does.
    more = tile_sums(kernel, X, Z, coef, (own, theirs), 2 * SUMMATION)
    scores, variance = scores + more[0], variance + more[1]
    return scores, variance, tile_error(own, scores, variance, dtype)


_add_tile_optimised = jax.jit(_add_tile, static_argnums=0)
_add_tile_unoptimised = jax.jit(
    _add_tile, static_argnums=0, compiler_options={"xla_backend_optimization_level": 0}
)
