"""A line search for convex functions, for many lines at once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxclf.core.arrays import Array
from jaxclf.core.fuse import fused

__all__ = ["find_root"]

_FLAT_ENOUGH, _MOST_TRIALS = 0.1, 80
# From this trial on, the secant is creeping up on a steep wall, and gives way to bisection.
_CREEPING = 6


class _Bracket(NamedTuple):
    length: Array
    low: Array
    at_low: Array
    high: Array
    at_high: Array
    was_low: Array
    done: Array
    trials: Array


def find_root(
    slope: Callable[[Array], tuple[Array, Any]], initial: Array, height: Array, extra: Any
) -> tuple[Array, Any]:
    """Where an increasing `slope`, `initial` at 0, nearly vanishes: the Illinois secant method.

    It compares no values of the objective, which rounding blurs long before it does the slope.
    `height` is about the function's value at 0, which is never negative.
    `slope(length)` also returns something like `extra`, of which the last is passed on.
    """

    def refine(carry: Any) -> Any:
        value, extra = slope(carry[0].length)
        return _narrow(carry[0], value, initial, height), extra

    zero = jnp.zeros_like(initial)
    start = _Bracket(
        zero + 1, zero, initial, zero + jnp.inf, zero + jnp.inf, zero > 0, zero > 0, zero
    )
    bracket, extra = jax.lax.while_loop(lambda carry: ~carry[0].done.all(), refine, (start, extra))
    return bracket.length, extra


@fused
def _narrow(bracket: _Bracket, value: Array, initial: Array, height: Array) -> _Bracket:
    """The next trial, given the slope at this one."""
    length, low, at_low, high, at_high, was_low, _, trials = bracket
    # After a steep start, a slope that seems flat can climb far above it over a long step.
    flat = (abs(value) <= -_FLAT_ENOUGH * initial) & (value * length <= _FLAT_ENOUGH * height)
    done = flat | ~(initial < 0) | (trials > _MOST_TRIALS)
    is_low = value < 0
    beyond = length + (length - low) * value / jnp.minimum(at_low - value, value / 4)
    again = jnp.where((is_low == was_low) & (trials > 0), 0.5, 1)
    low, at_low = jnp.where(is_low, length, low), jnp.where(is_low, value, again * at_low)
    high, at_high = jnp.where(is_low, high, length), jnp.where(is_low, again * at_high, value)
    secant = jnp.fmax(at_low / (at_low - at_high), 0.01)
    between = low + (high - low) * jnp.where((trials >= _CREEPING) & (low > 0), 0.5, secant)
    # A slope that jumps has no root. Just past the jump, the next Hessian will know of it.
    jumps = high - low <= 4 * jnp.finfo(low.dtype).eps * low
    done |= jumps & ~is_low
    trial = jnp.where(jumps, high, jnp.where(high < jnp.inf, between, beyond))
    trial = jnp.where(trials >= _MOST_TRIALS, low, trial)
    length = jnp.where(done, length, trial)
    return _Bracket(length, low, at_low, high, at_high, is_low, done, trials + 1)
