"""The perceptron's `rate`, in any of its forms, as one kind of pytree."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from jax.tree_util import Partial

from jaxclf.core.arrays import Array
from jaxclf.core.data import positive, require
from jaxclf.core.programs import as_pytree
from jaxclf.core.types import Scalar

__all__ = ["Rate", "as_schedule", "check_rate"]

#: A number, "1/t" for the t-th row presented, or an optax schedule of the rows seen.
type Rate = Scalar | Literal["1/t"] | Callable[[Array], Array]


def check_rate(name: str, rate: Rate) -> Any:
    """Raise unless it is a `Rate`; for a traced number, say whether it is."""
    if isinstance(rate, str):
        return require(
            rate == "1/t", f"{name} must be a number, '1/t' or a schedule, not {rate!r}."
        )
    return callable(rate) or positive(name, rate)


def as_schedule(rate: Rate) -> Partial:
    """A function of the rows seen, which may be a fraction."""
    if isinstance(rate, str):
        return Partial(_inverse_time)
    if isinstance(rate, Partial):
        return Partial(_of_whole_rows, rate)
    if callable(rate):
        return Partial(_of_whole_rows, as_pytree(rate, np.int32(0)))
    return Partial(_constant, rate * 1.0)


def _constant(rate: Array, time: Array) -> Array:
    return rate


def _inverse_time(time: Array) -> Array:
    return 1 / (time + 1)


def _of_whole_rows(schedule: Partial, time: Array) -> Array:
    return schedule(time.astype(np.int32))
