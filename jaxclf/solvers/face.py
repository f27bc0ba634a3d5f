"""Whether a solution shows which rows are on the margin, as its derivative must know.

A certificate bounds the objective, and that barely changes if a row close to the margin is put on
the wrong side of it. The derivative does change, since it holds the rows on the margin there.
"""

from collections.abc import Callable

import jax.numpy as jnp

from jaxclf.core.arrays import Array
from jaxclf.solvers.newton.objective import Objective

__all__ = ["BLUR", "hides_kinks", "is_blurred"]

#: How many times its error a distance must be to count.
BLUR = 4
# One row matters in proportion to its share of those on the margin.
_UNSURE_SHARE = 0.1


def is_blurred(
    slack: Array, free: Array, bound: Array, band: Array, total: Callable[[Array], Array] = jnp.sum
) -> Array:
    """Whether too many rows whose multiplier is at a `bound` lie within `band` of the margin."""
    return total(1.0 * (bound & (abs(slack) <= band))) > _UNSURE_SHARE * total(1.0 * free)


def hides_kinks(objective: Objective, slack: Array, free: Array, band: Array) -> Array:
    """The same for each problem of a kinked loss, from its (m, n) `slack` and `free` entries."""
    loss, present = objective.loss, objective.weight > 0
    if not loss.coupled:
        return is_blurred(slack, free, present & (loss.sign != 0) & ~free, band, objective.total)
    # A row's best class has no slack, but ties with nothing.
    bound = present & ~free & ((slack < 0) | (((slack == 0) | free).sum(0) > 1))
    # A class that ties in no row may have any bias within an interval.
    adrift = objective.bias & ((present * loss.target).any(1) & ~free.any(1)).any()
    return adrift | is_blurred(slack, free, bound, band, objective.total)
