"""Scores of chosen rows, computed afresh, each with the error that rounding can give it."""

from typing import Any

import jax
import numpy as np

from jaxclf.core.arrays import Array, bucket, gather_rows, namespace, precision
from jaxclf.core.compiled import compiled
from jaxclf.core.threads import stop_if_cancelled
from jaxclf.kernels.base import Kernel
from jaxclf.kernels.products import weighted_sum
from jaxclf.kernels.rounding import SUMMATION, Rounding

__all__ = ["rescore", "tile_error", "tile_sums"]

_ROWS, _COLUMNS = 128, 512
_FEW_ENTRIES = 2**20  # Up to here, compiling the code takes far longer than NumPy does.


def tile_sums(
    K: Array, coef: Array, roundings: tuple[Rounding, Rounding], summation: float = SUMMATION
) -> tuple[Array, Array]:
    """K @ coef for (m,) or (m, k) `coef`, and (n,) variances that hold for every column."""
    xp, largest = namespace(K, coef), abs(coef).reshape(len(coef), -1).max(1)
    K = xp.where(largest == 0, 0, K)
    scores = K @ coef if xp is np else weighted_sum(K, coef)
    return scores, roundings[0].variances(roundings[1], K, largest, summation).sum(1)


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
    if 0 < (len(rows) + X.shape[1]) * len(support) <= _FEW_ENTRIES and coef.dtype == np.float32:
        found = _on_host(kernel, X, rows, points, support, coef, origin)
        if found is not None:
            return found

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
                totals = _add_tile(coef.dtype, kernel, own, vectors, weights, *totals[:2])
            scores[part], _, errors[part] = (np.asarray(a)[: len(rows) - top] for a in totals)
            stop_if_cancelled()
    return scores, errors


@np.errstate(all="ignore")
def _on_host(
    kernel: Kernel, X: Array, rows: Array, points: Array, support: Array, coef: Array, origin: Any
) -> tuple[np.ndarray, np.ndarray] | None:
    """`rescore` in NumPy; None unless the kernel is a function of these rows' products."""
    if not kernel.takes_products(0.0):
        return None
    pairs = (X, rows), (points, support)
    own, theirs = (gather_rows(A, which, len(which), np.float64, origin) for A, which in pairs)
    left, right = np.vecdot(own, own), np.vecdot(theirs, theirs)
    if not kernel.takes_products(right.max(initial=0)):
        return None
    kernel = jax.tree.map(np.float64, kernel)
    K = kernel.of_products(own @ theirs.T, left[:, None], right)
    scores, _, errors = _add_values(coef.dtype, kernel, K, own, theirs, coef, 0, 0)
    return scores, errors


@compiled(static=(0,))
def _add_tile(dtype: Any, kernel: Kernel, X: Array, Z: Array, *rest: Array) -> Any:
    return _add_values(dtype, kernel, kernel.matrix(X, Z), X, Z, *rest)


def _add_values(
    dtype: Any,
    kernel: Kernel,
    K: Array,
    X: Array,
    Z: Array,
    coef: Array,
    scores: Array,
    variance: Array,
) -> Any:
    own, theirs = (
        jax.tree.map(lambda a: a.astype(np.float64), kernel.rounding(each.astype(dtype)))
        for each in (X, Z)
    )
    # A model adds its terms up one by one, in longer runs than the solver does.
    more = tile_sums(K, coef.astype(np.float64), (own, theirs), 2 * SUMMATION)
    scores, variance = scores + more[0], variance + more[1]
    return scores, variance, tile_error(own, scores, variance, dtype)
