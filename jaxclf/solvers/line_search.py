"""A line search for convex functions, for many lines at once."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxclf.core.arrays import Array

__all__ = ["find_root"]

_FLAT_ENOUGH, _MOST_TRIALS = 0.1, 30


def find_root(
    slope: Callable[[Array], tuple[Array, Any]], initial: Array, extra: Any
) -> tuple[Array, Any]:
    """Where an increasing `slope`, `initial` at 0, nearly vanishes: the Illinois secant method.

    It compares no values of the objective, which rounding blurs long before it does the slope.
    `slope(length)` also returns something like `extra`, of which the last is passed on.
    """

    def refine(carry: Any) -> Any:
        length, (low, at_low), (high, at_high), was_low, _, _, count = carry
        value, extra = slope(length)
        done = (abs(value) <= -_FLAT_ENOUGH * initial) | ~(initial < 0) | (count >= _MOST_TRIALS)
        is_low = value < 0
        beyond = length + (length - low) * value / jnp.minimum(at_low - value, value / 4)
        again = jnp.where((is_low == was_low) & (count > 0), 0.5, 1)
        low, at_low = jnp.where(is_low, length, low), jnp.where(is_low, value, again * at_low)
        high, at_high = jnp.where(is_low, high, length), jnp.where(is_low, again * at_high, value)
        between = low + (high - low) * jnp.fmax(at_low / (at_low - at_high), 0.01)
        length = jnp.where(done, length, jnp.where(high < jnp.inf, between, beyond))
        return length, (low, at_low), (high, at_high), is_low, extra, done.all(), count + 1

    zero = jnp.zeros_like(initial)
    bracket = (zero, initial), (zero + jnp.inf, zero + jnp.inf)
    start = (zero + 1, *bracket, zero > 0, extra, jnp.bool_(False), jnp.int32(0))
    length, *_, extra, _, _ = jax.lax.while_loop(lambda carry: ~carry[-2], refine, start)
    return length, extra
