"""Growing a tree level by level, by exact search over features that were sorted once.

A level makes one pass down each feature's rows, largest value first, and keeps for every node the
class weights seen so far: those above a threshold at that point. Nodes are numbered level by
level, so a tree on n rows needs fewer than 2n of them whatever its depth.

Most thresholds are never scored. Moving a little weight across a split changes its cost little,
so a split far worse than the node's best rules out the following ones too.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, namespace
from jaxclf.core.info import Status, first_status
from jaxclf.core.pytree import pytree, static
from jaxclf.solvers.sequential import add, put, sequential, when

__all__ = ["Columns", "Limits", "Problem", "State", "cost", "init", "step"]

_ENTRIES_PER_STEP = 2**25
_IDLE_SLOTS = 16


class Columns(NamedTuple):
    """Feature j's rows by falling value, less those at its minimum: `entries[start[j]:stop[j]]`.

    An entry is twice the row's number, plus 1 if its value differs from the one before.
    """

    entries: Array
    start: Array
    stop: Array


class Limits(NamedTuple):
    """The greatest depth, and the least rows, weight and decrease in cost that a split needs."""

    depth: Any
    split_rows: Any
    leaf_rows: Any
    leaf_weight: Any
    decrease: Any


@pytree
class Problem:
    """`capacity` is one more than the most nodes: the last holds the rows of zero weight."""

    columns: Columns
    target: Array
    weight: Array
    limits: Limits
    criterion: str = static()
    n_classes: int = static()
    capacity: int = static()


class State(NamedTuple):
    """Nodes `first` to `count` form the newest level, whose size is the residual.

    Attributes:
        node_of: (n,) the deepest node of each row.
        child: (capacity,) the left child; 0 in a leaf.
        splits: (capacity, 4) the best cost, its feature, and the places in that feature's column
            of the entries just above and just below the threshold.
    """

    node_of: Array
    child: Array
    splits: Array
    first: Array
    count: Array
    status: Array
    steps: Array
    residual: Array


class _Level(NamedTuple):
    """A slot for each row; class weights and a count of rows for each slot.

    Node `first + i` has slot i. The rows of finished nodes share the last `_IDLE_SLOTS`.
    """

    slot_of: Array
    weight: Array
    rows: Array


class _Seen(NamedTuple):
    """For each slot in a pass: class weights, rows, last entry, and weight yet to be skipped."""

    weight: Array
    rows: Array
    last: Array
    skip: Array


def cost(weight: Array, criterion: str) -> Array:
    """Total weight times the Gini impurity, or the entropy in bits, of (..., k) class weights."""
    xp, total = namespace(weight), weight.sum(-1)
    whole = xp.where(total > 0, total, 1)[..., None]
    if criterion == "gini":
        return (weight * (1 - weight / whole)).sum(-1)
    return -(weight * xp.log2(xp.where(weight > 0, weight / whole, 1))).sum(-1)


def init(problem: Problem) -> State:
    size, one = problem.capacity, jnp.uint32(1)
    return State(
        jnp.where(problem.weight > 0, 0, size - 1).astype(np.uint32), jnp.zeros(size, np.uint32),
        jnp.zeros((size, 4), problem.weight.dtype).at[:, 0].set(jnp.inf), one - 1, one,
        jnp.int32(Status.RUNNING), jnp.int32(0), one,
    )  # fmt: skip


@sequential
def step(problem: Problem, state: State) -> State:
    """Split a few levels.

    Here and below, a loop reads an array that it changes only to compute that change. Otherwise
    XLA would copy the array in every iteration.
    """
    slots, dtype = problem.capacity // 2 + _IDLE_SLOTS, problem.weight.dtype
    table, counts = jnp.zeros((slots, problem.n_classes), dtype), jnp.zeros(slots, np.uint32)
    level = _Level(state.node_of, table, counts)
    seen = _Seen(table, counts, counts, jnp.full(slots, jnp.inf, dtype))
    last = state.steps + _ENTRIES_PER_STEP // (len(problem.columns.entries) + len(problem.weight))
    return jax.lax.while_loop(
        lambda carry: (carry[0].status == Status.RUNNING.value) & (carry[0].steps <= last),
        lambda carry: _split_level(problem, *carry),
        (state, level, seen),
    )[0]


def _split_level(problem: Problem, state: State, level: _Level, seen: _Seen) -> Any:
    level = _count_rows(problem, state, level)

    def open_slot(slot: Array, skip: Array) -> Array:
        mixed = (level.weight[slot] > 0).sum() > 1
        splittable = mixed & (level.rows[slot] >= problem.limits.split_rows)
        return put(skip, slot, jnp.where(splittable, 0, jnp.inf))

    def search(feature: Array, carry: Any) -> Any:
        seen = _repeat(state.residual, _clear, carry[1])
        return _scan(problem, state._replace(splits=carry[0]), level, feature, seen)

    seen = seen._replace(skip=_repeat(state.residual, open_slot, seen.skip))
    splits, seen = _repeat(len(problem.columns.start), search, (state.splits, seen))

    def branch(slot: Array, carry: Any) -> Any:
        child, count, reach = carry
        parent, split = level.weight[slot], splits[state.first + slot]
        decrease = cost(parent, problem.criterion) - split[0]
        accepted = decrease >= problem.limits.decrease - _tie(parent)
        feature, upper = split[1:3].astype(np.uint32)
        reach = put(reach, feature, jnp.maximum(reach[feature], (upper + 1) * accepted))
        return (
            put(child, state.first + slot, count * accepted),
            count + np.uint32(2) * accepted,
            reach,
        )

    reach = jnp.zeros_like(problem.columns.start)
    child, count, reach = _repeat(state.residual, branch, (state.child, state.count, reach))
    node_of = _descend(problem.columns, state.node_of, child, splits, reach)
    steps, new = state.steps + 1, count - state.count
    status = first_status(((new == 0) | (steps >= problem.limits.depth), Status.CONVERGED))
    return State(node_of, child, splits, state.count, count, status, steps, new), level, seen


def _count_rows(problem: Problem, state: State, level: _Level) -> _Level:
    def clear(slot: Array, sums: Any) -> Any:
        return put(sums[0], slot, jnp.zeros(problem.n_classes)), put(sums[1], slot, 0)

    def count(row: Array, sums: Any) -> Any:
        cell = slot_of[row], problem.target[row]
        return add(sums[0], cell, problem.weight[row]), add(sums[1], cell[0], 1)

    # Several idle slots, so that successive additions need not wait for each other.
    idle = len(level.rows) - 1 - jnp.arange(len(state.node_of), dtype=np.uint32) % _IDLE_SLOTS
    slot_of = jnp.where(
        state.node_of - state.first < state.residual, state.node_of - state.first, idle
    )
    sums = _repeat(state.residual, clear, (level.weight, level.rows))
    return _Level(slot_of, *_repeat(len(slot_of), count, sums))


def _scan(problem: Problem, state: State, level: _Level, feature: Array, seen: _Seen) -> Any:
    """One pass down a feature, scoring the threshold before each entry that is not ruled out."""
    entries, start, stop = problem.columns.entries, *(a[feature] for a in problem.columns[1:])

    def score(slot: Array, position: Array, splits: Array, seen: _Seen) -> Any:
        split = jnp.stack([feature, seen.last[slot] - start, position - start])
        return _score(problem, level, seen, slot, split, splits, state.first + slot)

    def skippable(carry: Any) -> Array:
        position, run, seen = carry
        slot = level.slot_of[entries[position] >> 1]
        return (position < stop) & ((seen.skip[slot] > 0) | (seen.last[slot] >= run))

    def take(carry: Any) -> Any:
        position, run, seen = carry
        row = entries[position] >> 1
        slot, weight = level.slot_of[row], problem.weight[row]
        seen = _Seen(
            add(seen.weight, (slot, problem.target[row]), weight),
            add(seen.rows, slot, 1),
            put(seen.last, slot, position),
            add(seen.skip, slot, -weight),
        )
        return position + 1, jnp.where(entries[position + 1] & 1, position + 1, run), seen

    def score_and_skip(carry: Any) -> Any:
        splits, (position, run, seen) = carry
        slot = level.slot_of[entries[position] >> 1]
        splits, skip = score(slot, position, splits, seen)
        seen = seen._replace(skip=put(seen.skip, slot, skip))
        return splits, jax.lax.while_loop(skippable, take, (position, run, seen))

    def score_above_minimum(slot: Array, splits: Array) -> Array:
        due = (seen.skip[slot] <= 0) & (seen.rows[slot] > 0) & (seen.rows[slot] < level.rows[slot])
        return when(due, lambda splits: score(slot, stop, splits, seen)[0], splits)

    first = state.splits, jax.lax.while_loop(skippable, take, (start, start, seen))
    splits, (_, _, seen) = jax.lax.while_loop(lambda c: c[1][0] < stop, score_and_skip, first)
    return _repeat(state.residual, score_above_minimum, splits), seen


def _clear(slot: Array, seen: _Seen) -> _Seen:
    return _Seen(
        put(seen.weight, slot, jnp.zeros(seen.weight.shape[1])),
        put(seen.rows, slot, 0),
        seen.last,
        put(seen.skip, slot, jnp.where(seen.skip[slot] == jnp.inf, jnp.inf, 0)),
    )


def _score(
    problem: Problem,
    level: _Level,
    seen: _Seen,
    slot: Array,
    split: Array,
    splits: Array,
    node: Array,
) -> tuple[Array, Array]:
    """Keep `split` if it is the node's best, and find how much weight may now be skipped."""
    parent, above, rows = level.weight[slot], seen.weight[slot], seen.rows[slot]
    sides = jnp.stack([above, jnp.maximum(parent - above, 0)])
    value, best, tie = cost(sides, problem.criterion).sum(), splits[node], _tie(parent)
    allowed = jnp.minimum(rows, level.rows[slot] - rows) >= problem.limits.leaf_rows
    allowed &= sides.sum(1).min() >= problem.limits.leaf_weight - tie
    # Ties go to the first feature, and within it to the lowest threshold, which comes last.
    better = allowed & (value < best[0] + jnp.where(best[1] == split[0], tie, -tie))
    splits = when(
        better, lambda s: put(s, node, jnp.append(value, split.astype(value.dtype))), splits
    )
    skip = _harmless_weight(problem, value - splits[node, 0] - 2 * tie, parent.sum())
    return splits, jnp.where(skip > 0, skip, jnp.finfo(skip.dtype).tiny)


def _harmless_weight(problem: Problem, gap: Array, total: Array) -> Array:
    """How much weight can cross a split of `total` weight before its cost can fall by `gap`.

    The side that gains δ gets no cheaper. The other falls by at most 2δ for Gini, and for entropy
    by δ·ln(e·k·total/δ) nats, which its tangent at δ = gap/4 bounds from above.
    """
    if problem.criterion == "gini":
        return gap / 2
    nats = gap * float(np.log(2))
    return 0.75 * nats / jnp.log(4 * problem.n_classes * total / nats)


def _tie(weight: Array) -> Array:
    """Costs closer than this are equal but for rounding."""
    return weight.sum() * (1e-12 if weight.dtype == np.float64 else 1e-6)


def _descend(columns: Columns, node_of: Array, child: Array, splits: Array, reach: Array) -> Array:
    """Move the rows of split nodes to their children. Feature j's splits lie within `reach[j]`."""

    def move_right(feature: Array, node_of: Array) -> Array:
        def visit(place: Array, node_of: Array) -> Array:
            node = node_of[row := columns.entries[columns.start[feature] + place] >> 1]
            above = (splits[node, 1] == feature) & (place <= splits[node, 2]) & (child[node] > 0)
            return put(node_of, row, jnp.where(above, child[node] + 1, node))

        return _repeat(reach[feature], visit, node_of)

    node_of = _repeat(len(reach), move_right, node_of)
    return jnp.maximum(node_of, child[node_of])


def _repeat(count: Any, function: Any, value: Any) -> Any:
    """`lax.fori_loop` with an unsigned index, which spares each access a test of its sign."""
    return jax.lax.fori_loop(jnp.uint32(0), jnp.uint32(count), function, value)
