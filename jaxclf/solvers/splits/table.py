"""The search for features with few values: all thresholds at once, in vector operations."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array
from jaxclf.solvers.sequential import add, put, repeat, sequential, when
from jaxclf.solvers.splits.criteria import Best, Level, Rules, combine, term, tie

__all__ = ["Table"]


class Table(NamedTuple):
    """A column for each threshold, by feature and then by rising value, after a column of ones.

    Attributes:
        exceeds: (n, t) uint8, 1 where a row is above a threshold.
        feature, row_above, row_below: (t,) its feature, and rows with the values next to it.
    """

    exceeds: Array
    feature: Array
    row_above: Array
    row_below: Array

    def search(self, rules: Rules, level: Level) -> Array:
        """The `Best` of each slot."""
        return _search(self, rules, level)

    def above(self, level: Level, best: Array) -> Array:
        """(n,) whether each row is above its slot's threshold."""
        place = Best(*best.T).place.astype(np.uint32)[level.slot_of]
        return jnp.take_along_axis(self.exceeds, place[:, None], 1, mode="clip")[:, 0]


@sequential
def _search(table: Table, rules: Rules, level: Level) -> Array:
    n, width = table.exceeds.shape
    dtype = level.weight.dtype

    # A linked list of each slot's rows: `links[row]` is the next, `links[n + slot]` the first.
    def link(row: Array, links: Array) -> Array:
        head = n + level.slot_of[row]
        return put(put(links, row, links[head]), head, row)

    links = repeat(n, link, jnp.full(n + level.slots, n, np.uint32))

    def add_row(carry: Any) -> Any:
        row, weight, rows = carry
        weight = add(weight, level.target[row], table.exceeds[row] * level.weight[row])
        return links[row], weight, add(rows, row & 1, table.exceeds[row])

    def search_slot(slot: Array, best: Array) -> Array:
        first = (
            links[n + slot],
            jnp.zeros((rules.n_classes, width), dtype),
            jnp.zeros((2, width), np.int32),
        )
        _, weight, rows = jax.lax.while_loop(lambda carry: carry[0] < n, add_row, first)
        rows = rows[0] + rows[1]  # Counted in two halves, which XLA updates in place.
        return when(
            rules.splittable(weight[:, 0], rows[0]),
            lambda best: put(best, slot, _choose(table, rules, weight, rows)),
            best,
        )

    return repeat(level.size, search_slot, jnp.tile(jnp.array(Best(), dtype), (level.slots, 1)))


def _choose(table: Table, rules: Rules, weight: Array, rows: Array) -> Array:
    """The first of the best thresholds, from the (k, t) weights and (t,) rows above each."""
    parent, criterion = weight[:, 0], rules.criterion

    def add_class(label: Array, sums: Any) -> Any:
        def parts() -> tuple[Array, ...]:
            return (
                weight[label],
                term(weight[label], criterion),
                term(parent[label] - weight[label], criterion),
            )

        return when(parent[label] > 0, lambda sums: jax.tree.map(jnp.add, sums, parts()), sums)

    above, upper, lower = repeat(rules.n_classes, add_class, (jnp.zeros_like(weight[0]),) * 3)
    total = above[0]
    costs = combine(above, upper, criterion) + combine(total - above, lower, criterion)
    costs = jnp.where(rules.allow(rows, above, rows[0], total), costs, jnp.inf)
    places = jnp.arange(len(costs), dtype=np.int32)
    place = jnp.where(costs <= costs.min() + tie(total), places, len(costs) - 1).min()
    feature = table.feature[place]
    last = jnp.where((table.feature == feature) & (rows == rows[place]), places, 0).max()
    decrease = combine(total, upper[0], criterion) - costs[place] + tie(total)
    best = Best(decrease, feature, place, table.row_above[last], table.row_below[place])
    return jnp.stack([value.astype(total.dtype) for value in best])
