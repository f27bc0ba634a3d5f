"""Growing a tree level by level.

Nodes are numbered in that order too, so a tree on n rows needs fewer than 2n whatever its depth.
"""

import functools
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, is_staged
from jaxclf.core.compiled import compiled
from jaxclf.core.info import Status, first_status
from jaxclf.core.loop import solve
from jaxclf.core.primitives import overwrite, take
from jaxclf.core.pytree import pytree, static
from jaxclf.core.threads import in_parallel, report, worker_count
from jaxclf.solvers.sequential import load, repeat, sequential, store
from jaxclf.tree.splits.columns import Columns
from jaxclf.tree.splits.criteria import DECREASE, Best, Level, Rules, tie
from jaxclf.tree.splits.table import Table

__all__ = ["Growth", "State", "grow"]

_ENTRIES_PER_THREAD = 2**16


@pytree
class Growth:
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


def grow(problem: Growth, progress: bool = False) -> State:
    """Split level after level, until none is left or the depth is reached."""
    features = problem.features
    if isinstance(features, Table) or is_staged(problem):
        return solve(_init, _step, problem, progress=progress)
    threads = min(worker_count(), len(features.entries) // _ENTRIES_PER_THREAD)
    if threads < 2:
        return solve(_init, _step, problem, progress=progress)

    # XLA gives a search one thread, so each range of features gets a call of its own.
    features = features._replace(entries=jax.device_put(features.entries))
    problem = jax.device_put(replace(problem, features=features))
    shares = [replace(problem, features=part) for part in features.parts(threads)]
    state = _init(problem)
    while int(state.status) == Status.RUNNING:
        found = in_parallel(functools.partial(_search_now, state), shares)
        state = _split(problem, state, found)
        if progress:
            report(
                f"level {int(state.steps)}, {int(state.residual):,} new nodes",
                int(state.status) != Status.RUNNING,
            )
    return state


@compiled
def _init(problem: Growth) -> State:
    capacity = 3 * problem.widest  # Room to write a whole level after the last node.
    return State(
        node_of=jnp.where(problem.weight > 0, 0, capacity - 1).astype(np.uint32),
        nodes=jnp.zeros((capacity, 4), np.int32),
        first=jnp.uint32(0),
        status=jnp.int32(Status.RUNNING),
        steps=jnp.int32(0),
        residual=jnp.uint32(1),
    )


def _step(problem: Growth, state: State) -> State:
    return _split(problem, state, [_search(problem, state)])


def _level(problem: Growth, state: State) -> Level:
    slot_of = jnp.minimum(state.node_of - state.first, state.residual)  # Older nodes wrap around.
    return Level(slot_of, problem.target, problem.weight, state.residual, problem.widest + 1)


@compiled
def _search(problem: Growth, state: State) -> Array:
    return problem.features.search(problem.rules, _level(problem, state))


def _search_now(state: State, problem: Growth) -> Array:
    return _search(problem, state).block_until_ready()


@compiled
def _split(problem: Growth, state: State, searches: list[Array]) -> State:
    """Make the best splits that the searches found; of equal ones, the first search's."""
    level, rules, steps = _level(problem, state), problem.rules, state.steps + 1
    found, slot_of, size = searches[0], level.slot_of, level.size
    for other in searches[1:]:
        totals = jnp.zeros_like(found[:, DECREASE]).at[slot_of].add(problem.weight)
        better = other[:, DECREASE] > found[:, DECREASE] + tie(totals)
        found = jnp.where(better[:, None], other, found)
    records, count = _number_children(found, rules.decrease, state.first + size, size)
    child = take(records, slot_of)[:, 0].astype(np.uint32)
    return State(
        node_of=jnp.where(child > 0, child + problem.features.above(level, found), state.node_of),
        nodes=overwrite(state.nodes, state.first, records[:-1]),
        first=state.first + size,
        status=first_status(((count == 0) | (steps >= rules.depth), Status.CONVERGED)),
        steps=steps,
        residual=count,
    )


@sequential
def _number_children(found: Array, decrease: Array, first: Array, size: Array) -> Any:
    """Each slot's row of `State.nodes`, with children numbered from `first`, and their count."""

    def number(slot: Array, carry: Any) -> Any:
        records, count = carry
        best = Best(*load(found, slot))
        accepted = best.decrease >= decrease
        parts = (first + count) * accepted, best.feature, best.above, best.below
        record = jnp.stack([part.astype(np.int32) for part in parts])
        return store(records, slot, record), count + np.uint32(2) * accepted

    return repeat(size, number, (jnp.zeros((len(found), 4), np.int32), jnp.uint32(0)))
