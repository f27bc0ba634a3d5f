"""The search for any features: one pass down each feature's sorted rows, for all nodes at once.

The pass keeps for every node the class weights seen so far, which are those above a threshold at
that point. Most thresholds are never scored: moving a little weight across a split changes its
cost little, so a split far worse than the node's best rules out the following ones too.

A loop here reads an array that it changes only to compute that change. Otherwise XLA would copy
the array in every iteration.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, namespace
from jaxclf.core.fuse import fused_loop
from jaxclf.solvers.sequential import add, repeat, sequential, store, when
from jaxclf.tree.splits.criteria import DECREASE, FEATURE, PLACE, Best, Level, Rules, cost, tie

__all__ = ["Columns"]

_LOG_ERROR = 0.001
_MANTISSA, _MANTISSA_UNIT, _EXPONENT_BIAS = 0x7FFFFF, 2.0**-23, 127  # Of float32.


class Columns(NamedTuple):
    """Feature j's rows by falling value, less those at its minimum: `entries[start[j]:stop[j]]`.

    An entry is twice the row's number, plus 1 if its value differs from the one before.
    """

    entries: Array
    start: Array
    stop: Array

    def search(self, rules: Rules, level: Level) -> Array:
        """The `Best` of each slot."""
        return _search(self, rules, level, _count_rows(rules, level))

    def reordered(self, order: Array) -> Columns:
        """The same with feature `order[j]` as feature j."""
        xp = namespace(self, order)
        return Columns(self.entries, xp.asarray(self.start)[order], xp.asarray(self.stop)[order])

    def parts(self, count: int) -> list[Columns]:
        """The features in `count` ranges of about equal work, in order."""
        work = np.cumsum(self.stop - self.start)
        part = (work * count // (work[-1] + 1)).astype(int)
        return [
            self._replace(stop=np.where(part == i, self.stop, self.start)) for i in range(count)
        ]

    def above(self, level: Level, best: Array) -> Array:
        """(n,) whether each row is above its slot's threshold."""
        return _above(self, level, best)


class _Nodes(NamedTuple):
    """Each slot's class weights, their total, and its rows."""

    weight: Array
    total: Array
    rows: Array


class _Seen(NamedTuple):
    """For each slot in a pass: class weights, rows, last entry, and weight yet to be skipped."""

    weight: Array
    rows: Array
    last: Array
    skip: Array


def _row(entry: Array) -> Array:
    return entry >> 1


def _starts_run(entry: Array) -> Array:
    """1 if the entry's value differs from the one before, and otherwise 0."""
    return entry & 1


def _count_rows(rules: Rules, level: Level) -> _Nodes:
    table = jnp.zeros((level.slots, rules.n_classes), level.weight.dtype)
    weight = table.at[level.slot_of, level.target].add(level.weight)
    return _Nodes(weight, weight.sum(1), jnp.zeros(level.slots, np.uint32).at[level.slot_of].add(1))


@sequential
def _search(columns: Columns, rules: Rules, level: Level, nodes: _Nodes) -> Array:
    dtype, counts = level.weight.dtype, jnp.zeros_like(nodes.rows)

    def open_slot(slot: Array, skip: Array) -> Array:
        splittable = rules.splittable(nodes.weight[slot], nodes.rows[slot])
        return store(skip, slot, jnp.where(splittable, 0, jnp.inf))

    def scan(feature: Array, carry: Any) -> Any:
        def clear_and_scan(carry: Any) -> Any:
            best, seen = carry
            seen = repeat(level.size, _clear, seen)
            return _scan(columns, rules, level, nodes, feature, best, seen)

        return when(columns.start[feature] < columns.stop[feature], clear_and_scan, carry)

    def as_decrease(slot: Array, best: Array) -> Array:
        before = cost(nodes.weight[slot], rules.criterion) + tie(nodes.total[slot])
        return add(best, (slot, DECREASE), before)

    skip = repeat(level.size, open_slot, jnp.full(level.slots, jnp.inf, dtype))
    # Until `as_decrease`, the first column holds minus the cost.
    start = (
        jnp.tile(jnp.array(Best(), dtype), (level.slots, 1)),
        _Seen(jnp.zeros_like(nodes.weight), counts, counts, skip),
    )
    best, _ = repeat(len(columns.start), scan, start)
    return repeat(level.size, as_decrease, best)


def _clear(slot: Array, seen: _Seen) -> _Seen:
    return _Seen(
        store(seen.weight, slot, jnp.zeros(seen.weight.shape[1])),
        store(seen.rows, slot, 0),
        seen.last,
        store(seen.skip, slot, jnp.where(seen.skip[slot] == jnp.inf, jnp.inf, 0)),
    )


def _scan(
    columns: Columns,
    rules: Rules,
    level: Level,
    nodes: _Nodes,
    feature: Array,
    best: Array,
    seen: _Seen,
) -> tuple[Array, _Seen]:
    """One pass down a feature, scoring the threshold before each entry that is not ruled out.

    The loops carry a position, and `run`, where the run of equal values that holds it began. No
    threshold lies between two entries of one run.
    """
    entries, start, stop = columns.entries, columns.start[feature], columns.stop[feature]

    def skippable(carry: Any) -> Array:
        position, run, seen = carry
        slot = level.slot_of[_row(entries[position])]
        return (position < stop) & ((seen.skip[slot] > 0) | (seen.last[slot] >= run))

    def take(carry: Any) -> Any:
        position, run, seen = carry
        row = _row(entries[position])
        slot, weight = level.slot_of[row], level.weight[row]
        seen = _Seen(
            add(seen.weight, (slot, level.target[row]), weight),
            add(seen.rows, slot, 1),
            store(seen.last, slot, position),
            add(seen.skip, slot, -weight),
        )
        following = position + 1
        return following, jnp.maximum(run, following * _starts_run(entries[following])), seen

    def score(slot: Array, below: Array, best: Array, seen: _Seen) -> tuple[Array, Array]:
        last = seen.last[slot]
        split = Best(0, feature, place=last - start, above=_row(entries[last]), below=below)
        return _score(rules, nodes, seen, slot, split, best)

    def score_and_skip(carry: Any) -> Any:
        best, (position, run, seen) = carry
        slot = level.slot_of[row := _row(entries[position])]
        best, skip = score(slot, row, best, seen)
        seen = seen._replace(skip=store(seen.skip, slot, skip))
        return best, fused_loop(skippable, take, (position, run, seen))

    def score_above_minimum(slot: Array, best: Array) -> Array:
        due = (seen.skip[slot] <= 0) & (seen.rows[slot] > 0) & (seen.rows[slot] < nodes.rows[slot])
        return when(due, lambda best: score(slot, -1, best, seen)[0], best)

    first = best, fused_loop(skippable, take, (start, start, seen))
    best, (_, _, seen) = fused_loop(lambda carry: carry[1][0] < stop, score_and_skip, first)
    return repeat(level.size, score_above_minimum, best), seen


def _score(
    rules: Rules, nodes: _Nodes, seen: _Seen, slot: Array, split: Best, best: Array
) -> tuple[Array, Array]:
    """Keep `split` if it is the slot's best, and find how much weight may now be skipped."""
    above, total = seen.weight[slot], nodes.total[slot]
    sides = above, jnp.maximum(nodes.weight[slot] - above, 0)
    least = sum(_least_cost(side, rules.criterion) for side in sides) - 2 * tie(total)

    def keep_if_best(best: Array) -> Array:
        value, old = -sum(cost(side, rules.criterion) for side in sides), Best(*best[slot])
        # Ties go to the first feature, and within it to the lowest threshold, which comes last.
        better = value > old.decrease + jnp.where(old.feature == split.feature, -1, 1) * tie(total)
        better &= rules.allow(seen.rows[slot], above.sum(), nodes.rows[slot], total)
        new = jnp.stack([jnp.asarray(part, best.dtype) for part in split._replace(decrease=value)])
        return store(best, slot, jnp.where(better, new, best[slot]))

    best = when(least < -best[slot, DECREASE], keep_if_best, best)
    skip = _harmless_weight(rules, least + best[slot, DECREASE], total)
    return best, jnp.where(skip > 0, skip, jnp.finfo(skip.dtype).tiny)


def _least_cost(weight: Array, criterion: str) -> Array:
    """A lower bound on the cost that needs no true logarithm."""
    if criterion == "gini":
        return cost(weight, criterion)
    total = weight.sum()
    return total * (_rough_log2(total) - 2 * _LOG_ERROR) - (weight * _rough_log2(weight)).sum()


def _rough_log2(value: Array) -> Array:
    """Within `_LOG_ERROR` of log₂: the exponent's bits, and a cubic in the mantissa."""
    bits = jax.lax.bitcast_convert_type(value.astype(np.float32), np.int32)
    x = (bits & _MANTISSA).astype(np.float32) * _MANTISSA_UNIT
    correction = x * (0.42286 + x * (0.15922 * x - 0.58208))  # About log₂(1 + x) - x.
    return bits.astype(np.float32) * _MANTISSA_UNIT + (correction - _EXPONENT_BIAS)


def _harmless_weight(rules: Rules, gap: Array, total: Array) -> Array:
    """How much weight can cross a split of `total` weight before its cost can fall by `gap`.

    The side that gains δ gets no cheaper. The other falls by at most 2δ for Gini, and for entropy
    by δ·log₂(e·k·total/δ), which is concave in δ and so lies below any of its tangents.
    """
    if rules.criterion == "gini":
        return gap / 2
    slope = _rough_log2(jnp.abs(4 / np.log(2).item() * rules.n_classes * total / gap)) + _LOG_ERROR
    return jnp.where(gap > 0, 0.75 * gap / slope, 0)


@sequential
def _above(columns: Columns, level: Level, best: Array) -> Array:
    """Walk down each feature only as far as the `reach` of its lowest chosen threshold."""

    def extend(slot: Array, reach: Array) -> Array:
        feature, place = (best[slot, column].astype(np.uint32) for column in (FEATURE, PLACE))
        needed = (place + 1) * (best[slot, DECREASE] > -jnp.inf)
        return store(reach, feature, jnp.maximum(reach[feature], needed))

    def mark_feature(feature: Array, above: Array) -> Array:
        def mark(place: Array, above: Array) -> Array:
            slot = level.slot_of[row := _row(columns.entries[columns.start[feature] + place])]
            return add(above, row, (best[slot, FEATURE] == feature) & (place <= best[slot, PLACE]))

        return repeat(reach[feature], mark, above)

    reach = repeat(level.size, extend, jnp.zeros_like(columns.start))
    return repeat(len(reach), mark_feature, jnp.zeros_like(level.slot_of))
