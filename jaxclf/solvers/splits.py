"""Growing a tree level by level, by exact search over features that were sorted once.

A level makes one pass down each feature's rows, largest value first, and keeps for every node the
class weights seen so far: those above a threshold at that point. Nodes are numbered level by
level, so a tree on n rows needs fewer than 2n of them whatever its depth.

Most thresholds are never scored. Moving a little weight across a split changes its cost little,
so a split far worse than the node's best rules out the following ones too.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, namespace
from jaxclf.core.info import Status, first_status
from jaxclf.core.pytree import pytree, static
from jaxclf.solvers.sequential import add, put, sequential, when

__all__ = ["Columns", "Limits", "Problem", "State", "cost", "init", "step"]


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


class _Splits(NamedTuple):
    """Each node's best split so far, between the entries at `upper` and `lower`."""

    cost: Array
    feature: Array
    upper: Array
    lower: Array


class _Seen(NamedTuple):
    """For each node in a pass: class weights, rows, last entry, and weight yet to be skipped."""

    weight: Array
    rows: Array
    last: Array
    skip: Array


class State(NamedTuple):
    """Nodes `first` to `count` form the newest level. `child` is the left child; 0 in a leaf."""

    node_of: Array
    weight: Array
    rows: Array
    child: Array
    splits: _Splits
    seen: _Seen
    first: Array
    count: Array
    status: Array
    steps: Array
    residual: Array


def cost(weight: Array, criterion: str) -> Array:
    """Total weight times the Gini impurity, or the entropy in bits, of (..., k) class weights."""
    xp, total = namespace(weight), weight.sum(-1)
    whole = xp.where(total > 0, total, 1)[..., None]
    if criterion == "gini":
        return (weight * (1 - weight / whole)).sum(-1)
    return -(weight * xp.log2(xp.where(weight > 0, weight / whole, 1))).sum(-1)


def init(problem: Problem) -> State:
    size, dtype, present = problem.capacity, problem.weight.dtype, problem.weight > 0
    counts, reals = jnp.zeros(size, np.uint32), jnp.zeros(size, dtype)
    table = jnp.zeros((size, problem.n_classes), dtype)
    return State(
        jnp.where(present, 0, size - 1).astype(np.uint32),
        table.at[0, problem.target].add(problem.weight),
        counts.at[0].set(present.sum(dtype=np.uint32)),
        counts,
        _Splits(reals + jnp.inf, counts, counts, counts),
        _Seen(table, counts, counts, reals + jnp.inf),
        jnp.uint32(0), jnp.uint32(1), jnp.int32(Status.RUNNING), jnp.int32(0), jnp.uint32(1),
    )  # fmt: skip


def step(problem: Problem, state: State) -> State:
    """Split the newest level. The residual is the number of nodes in the next."""
    state = _grow(problem, state)
    new, steps = state.count - state.first, state.steps + 1
    status = first_status(((new == 0) | (steps >= problem.limits.depth), Status.CONVERGED))
    return state._replace(status=status, steps=steps, residual=new)


@sequential
def _grow(problem: Problem, state: State) -> State:
    def over_level(function: Any, value: Any) -> Any:
        return jax.lax.fori_loop(state.first, state.count, function, value)

    def open_node(node: Array, skip: Array) -> Array:
        mixed = (state.weight[node] > 0).sum() > 1
        return put(
            skip,
            node,
            jnp.where(mixed & (state.rows[node] >= problem.limits.split_rows), 0, jnp.inf),
        )

    def search(feature: Array, carry: Any) -> Any:
        carry = _scan(problem, state, feature, *carry)
        return over_level(functools.partial(_finish, problem, state, feature), carry)

    seen = state.seen._replace(skip=over_level(open_node, state.seen.skip))
    features = jnp.uint32(0), jnp.uint32(len(problem.columns.start))
    splits, seen = jax.lax.fori_loop(*features, search, (state.splits, seen))
    state = state._replace(splits=splits, seen=seen)

    def branch(node: Array, carry: Any) -> Any:
        child, count, reach, skip = carry
        parent, feature = state.weight[node], splits.feature[node]
        decrease = cost(parent, problem.criterion) - splits.cost[node]
        accepted = decrease >= problem.limits.decrease - _tie(parent)
        farthest = jnp.maximum(reach[feature], (splits.upper[node] + 1) * accepted)
        child, reach = put(child, node, count * accepted), put(reach, feature, farthest)
        return child, count + jnp.uint32(2) * accepted, reach, put(skip, node, jnp.inf)

    child, count, reach, skip = over_level(
        branch, (state.child, state.count, problem.columns.start, seen.skip)
    )
    state = state._replace(
        child=child, first=state.count, count=count, seen=seen._replace(skip=skip)
    )
    return _descend(problem, state, reach)


def _scan(problem: Problem, state: State, feature: Array, splits: _Splits, seen: _Seen) -> Any:
    """One pass down a feature, scoring the threshold before each entry that is not ruled out."""
    entries, start, stop = problem.columns

    def visit(position: Array, carry: Any) -> Any:
        run, splits, seen = carry
        row, run = entries[position] >> 1, jnp.where(entries[position] & 1, position, run)
        node, weight = state.node_of[row], problem.weight[row]
        due = (seen.skip[node] <= 0) & (seen.last[node] < run)
        splits, skip = when(
            due,
            lambda carry: _score(
                problem, state, feature, node, position, carry[0], seen._replace(skip=carry[1])
            ),
            (splits, seen.skip),
        )
        return (
            run,
            splits,
            _Seen(
                add(seen.weight, (node, problem.target[row]), weight),
                add(seen.rows, node, 1),
                put(seen.last, node, position),
                add(skip, node, -weight),
            ),
        )

    return jax.lax.fori_loop(start[feature], stop[feature], visit, (start[feature], splits, seen))[
        1:
    ]


def _finish(problem: Problem, state: State, feature: Array, node: Array, carry: Any) -> Any:
    """Score the threshold above the feature's minimum, and clear the node for the next pass."""
    splits, seen = carry
    splits, skip = when(
        (seen.skip[node] <= 0) & (seen.rows[node] > 0) & (seen.rows[node] < state.rows[node]),
        lambda carry: _score(
            problem,
            state,
            feature,
            node,
            problem.columns.stop[feature],
            carry[0],
            seen._replace(skip=carry[1]),
        ),
        (splits, seen.skip),
    )
    return splits, _Seen(
        put(seen.weight, node, jnp.zeros(problem.n_classes)),
        put(seen.rows, node, 0),
        seen.last,
        put(skip, node, jnp.where(skip[node] == jnp.inf, jnp.inf, 0)),
    )


def _score(
    problem: Problem,
    state: State,
    feature: Array,
    node: Array,
    position: Array,
    splits: _Splits,
    seen: _Seen,
) -> tuple[_Splits, Array]:
    """Score the split just before `position`, keep it if it is the best, and renew `skip`."""
    parent, above, rows, limits = (
        state.weight[node],
        seen.weight[node],
        seen.rows[node],
        problem.limits,
    )
    sides = jnp.stack([above, jnp.maximum(parent - above, 0)])
    value, best, tie = cost(sides, problem.criterion).sum(), splits.cost[node], _tie(parent)
    allowed = jnp.minimum(rows, state.rows[node] - rows) >= limits.leaf_rows
    allowed &= sides.sum(1).min() >= limits.leaf_weight - tie
    # Ties go to the first feature, and within it to the lowest threshold, which comes last.
    better = allowed & (value < best + jnp.where(splits.feature[node] == feature, tie, -tie))
    found = _Splits(jnp.minimum(value, best), feature, seen.last[node], position)
    splits = jax.tree.map(
        lambda old, new: put(old, node, jnp.where(better, new, old[node])), splits, found
    )
    gap = jnp.maximum(value - best - 2 * tie, 0)
    return splits, put(seen.skip, node, _harmless_weight(problem, gap, parent.sum()))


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


def _descend(problem: Problem, state: State, reach: Array) -> State:
    """Move the rows of split nodes to their children. No split of feature j lies past `reach[j]`."""
    entries, start, _ = problem.columns

    def move_right(feature: Array, node_of: Array) -> Array:
        def visit(position: Array, node_of: Array) -> Array:
            node = node_of[row := entries[position] >> 1]
            above = (state.splits.feature[node] == feature) & (position <= state.splits.upper[node])
            child = state.child[node]
            return put(node_of, row, jnp.where(above & (child > 0), child + 1, node))

        return jax.lax.fori_loop(start[feature], reach[feature], visit, node_of)

    def move_left_and_count(row: Array, carry: Any) -> Any:
        node_of, weight, rows = carry
        node = jnp.maximum(node_of[row], state.child[node_of[row]])
        new = (node >= state.first) & (node < state.count)
        weight = add(weight, (node, problem.target[row]), problem.weight[row] * new)
        return put(node_of, row, node), weight, add(rows, node, new)

    zero = jnp.uint32(0)
    node_of = jax.lax.fori_loop(zero, jnp.uint32(len(start)), move_right, state.node_of)
    node_of, weight, rows = jax.lax.fori_loop(
        zero, jnp.uint32(len(node_of)), move_left_and_count, (node_of, state.weight, state.rows)
    )
    return state._replace(node_of=node_of, weight=weight, rows=rows)
