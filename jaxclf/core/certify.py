"""The one rule for precision: what float32 cannot certify, a concrete fit does again in float64."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from jaxclf.core.arrays import is_traced, precision
from jaxclf.core.info import Info, Status

__all__ = ["may_be_rounding", "with_enough_digits"]

Result = TypeVar("Result")

# A limit on steps is the caller's own, and neither bad input nor a rate that diverges needs digits.
_MAY_BE_ROUNDING = Status.STALLED, Status.IMPRECISE, Status.OVERFLOW, Status.NOT_SEPARABLE


def may_be_rounding(status: Any) -> np.ndarray:
    """Whether a fit that ended with each concrete `status` could converge with more digits."""
    return np.isin(status, _MAY_BE_ROUNDING)


def with_enough_digits(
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
