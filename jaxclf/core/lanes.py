"""What the lanes of a `vmap` do together, and what they do in turn."""

from collections.abc import Callable
from typing import Any

import jax

from jaxclf.core.arrays import Array
from jaxclf.core.platform import platform

__all__ = ["in_turn_on_cpu", "most_in_any_lane"]


@jax.custom_batching.custom_vmap
def most_in_any_lane(count: Array) -> Array:
    """An integer or boolean as it is; under `vmap`, its maximum over the lanes.

    A branch that all lanes take alike stays a branch. Otherwise both sides run, and JAX cannot
    transpose them within a derivative rule.
    """
    return count


@most_in_any_lane.def_vmap
def _over_lanes(lanes: int, batched: list[bool], counts: Array) -> tuple[Array, bool]:
    return most_in_any_lane(counts.max(0) if batched[0] else counts), False


def in_turn_on_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, whose lanes a CPU runs one after another, and an accelerator in lockstep.

    On a CPU, lanes in lockstep would each wait for the slowest, and copy their state at every step.
    """
    return jax.custom_batching.sequential_vmap(function) if platform().is_cpu else function
