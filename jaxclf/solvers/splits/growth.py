"""Growing a tree level by level.

Nodes are numbered in that order too, so a tree on n rows needs fewer than 2n whatever its depth.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array
from jaxclf.core.info import Status, first_status
from jaxclf.core.pytree import pytree, static
from jaxclf.solvers.splits.columns import Columns
from jaxclf.solvers.splits.criteria import Best, Level, Rules
from jaxclf.solvers.splits.table import Table

__all__ = ["Problem", "State", "init", "step"]


@pytree
class Problem:
    """Rows, with weights of at most 1. No level will have more than `widest` nodes."""

    features: Columns | Table
    target: Array
    weight: Array
    rules: Rules
    widest: int = static()


class State(NamedTuple):
    """The newest level starts at node `first`, and its size is the residual.

    Attributes:
        node_of: (n,) the deepest node of each row; the last, unused one if its weight is zero.
        nodes: (capacity, 4) the left child (0 in a leaf), and `Best`'s feature, above and below.
    """

    node_of: Array
    nodes: Array
    first: Array
    status: Array
    steps: Array
    residual: Array


def init(problem: Problem) -> State:
    capacity = 3 * problem.widest  # Room to write a whole level after the last node.
    return State(
        jnp.where(problem.weight > 0, 0, capacity - 1).astype(np.uint32),
        jnp.zeros((capacity, 4), np.int32),
        jnp.uint32(0), jnp.int32(Status.RUNNING), jnp.int32(0), jnp.uint32(1),
    )  # fmt: skip


def step(problem: Problem, state: State) -> State:
    """Split the newest level."""
    size, rules, steps = state.residual, problem.rules, state.steps + 1
    slot_of = jnp.minimum(state.node_of - state.first, size)  # Older nodes wrap around.
    level = Level(slot_of, problem.target, problem.weight, size, problem.widest + 1)
    found = problem.features.search(rules, level)
    best = Best(*found.T)
    accepted = best.decrease >= rules.decrease
    count = jnp.cumsum(accepted, dtype=np.uint32)
    child = (state.first + size + 2 * count - 2) * accepted
    moved = child[slot_of] + problem.features.above(level, found)
    records = jnp.stack(
        [a.astype(np.int32) for a in (child, best.feature, best.above, best.below)], 1
    )
    return State(
        jnp.where(accepted[slot_of], moved, state.node_of),
        jax.lax.dynamic_update_slice_in_dim(state.nodes, records[:-1], state.first, 0),
        state.first + size,
        first_status(((count[-1] == 0) | (steps >= rules.depth), Status.CONVERGED)),
        steps,
        2 * count[-1],
    )
