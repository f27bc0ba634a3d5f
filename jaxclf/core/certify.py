"""What all convex fits share about certificates, above all the one rule for precision."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxclf.core.arrays import Array, is_traced, namespace, on_host, precision
from jaxclf.core.info import Info, Status

__all__ = ["judged_against", "may_be_rounding", "with_enough_digits"]


# A limit on steps is the caller's own, and neither bad input nor a rate that diverges needs digits.
_MAY_BE_ROUNDING = Status.STALLED, Status.IMPRECISE, Status.OVERFLOW, Status.NOT_SEPARABLE


def may_be_rounding(status: Any) -> np.ndarray:
    """Whether a fit that ended with each concrete `status` could converge with more digits."""
    return np.isin(status, _MAY_BE_ROUNDING)


def with_enough_digits[Result](
    attempt: Callable[[np.dtype, tuple[Result, Info] | None], tuple[Result, Info]],
    dtype: Any,
    *,
    retry_float64: bool = False,
) -> tuple[Result, Info]:
    """`attempt(dtype, None)`; and if rounding may have stopped that, `attempt(float64, its end)`.

    A traced attempt stands, with its status. `retry_float64` is for an attempt that takes more care
    the second time, and so is worth repeating in the same type.
    """
    with precision(dtype):
        first = attempt(np.dtype(dtype), None)
    status = first[1].status
    if is_traced(status) or (dtype == np.float64 and not retry_float64):
        return first
    if not may_be_rounding(status).any():
        return first
    with precision(np.float64):
        return attempt(np.dtype(np.float64), first)


def judged_against(info: Info, values: Array, bound: Array, floor: Array, tol: Any) -> Info:
    """An optimizer's `info`, for objectives `values` whose minima are known to be above `bound`.

    A loss that has come to rest proves nothing, so only this gap makes such a fit converged. It is
    relative to `bound + floor`.
    """
    xp, ended = namespace(info, values, bound, floor, tol), on_host(info.status)
    with np.errstate(all="ignore"):
        residual = xp.fmin(xp.maximum(values - bound, 0) / (bound + floor), np.inf)
    status = xp.where(ended == Status.CONVERGED.value, Status.STALLED.value, ended)
    status = xp.where(
        (residual <= tol) & (ended < Status.OVERFLOW.value), Status.CONVERGED.value, status
    )
    residual = jax.lax.stop_gradient(residual) if is_traced(residual) else residual
    return Info(
        status.astype(np.int32), on_host(info.steps) + 0 * status, residual, values, info.history
    )
