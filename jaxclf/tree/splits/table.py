"""The search for features with few values: all thresholds at once, in vector operations."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, namespace
from jaxclf.core.primitives import maxima
from jaxclf.solvers.sequential import add, load, repeat, sequential, store, when
from jaxclf.tree.splits.criteria import Best, Level, Rules, combine, term, tie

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

    def reordered(self, order: Array) -> Table:
        """The same with feature `order[j]` as feature j."""
        return self._replace(feature=namespace(order).argsort(order).astype(np.int32)[self.feature])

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
        return store(store(links, row, links[head]), head, row)

    links = repeat(n, link, jnp.full(n + level.slots, n, np.uint32))

    def sums(slot: Array, weighted: bool) -> Array:
        """(k, t) the weight, or the count, of each class above each threshold."""

        def add_row(carry: Any) -> Any:
            row, sums = carry
            exceeds = load(table.exceeds, row) * (level.weight[row] if weighted else jnp.int32(1))
            return links[row], add(sums, level.target[row], exceeds)

        zeros = jnp.zeros((rules.n_classes, width), dtype if weighted else np.int32)
        return jax.lax.while_loop(lambda carry: carry[0] < n, add_row, (links[n + slot], zeros))[1]

    def search_slot(slot: Array, best: Array) -> Array:
        counts = sums(slot, False)

        def choose(best: Array) -> Array:
            weight = sums(slot, True) if rules.weighted else counts
            return store(best, slot, _choose(table, rules, weight, counts, dtype))

        return when(rules.splittable(counts[:, 0], counts[:, 0].sum()), choose, best)

    return repeat(level.size, search_slot, jnp.tile(jnp.array(Best(), dtype), (level.slots, 1)))


def _choose(table: Table, rules: Rules, weight: Array, counts: Array, dtype: Any) -> Array:
    """The best threshold, from the (k, t) weights and counts above each; of equals, the first."""
    criterion = rules.criterion

    def add_class(label: Array, sums: Any) -> Any:
        def add_parts(sums: Any) -> Any:
            above = load(weight, label).astype(dtype)
            terms = (term(side, criterion) for side in (above, load(weight, (label, 0)) - above))
            return jax.tree.map(jnp.add, sums, (load(counts, label), above, *terms))

        return when(load(counts, (label, 0)) > 0, add_parts, sums)

    zeros = jnp.zeros(counts.shape[1], dtype)
    rows, above, upper, lower = repeat(
        rules.n_classes, add_class, (zeros.astype(np.int32), zeros, zeros, zeros)
    )
    total = above[0]
    costs = combine(above, upper, criterion) + combine(total - above, lower, criterion)
    costs = jnp.where(rules.allow(rows, above, rows[0], total), costs, jnp.inf)
    places = jnp.arange(len(costs), dtype=np.int32)
    tied = costs <= -maxima(-costs)[0] + tie(total)
    feature = _least(table.feature, where=tied)
    place = _least(places, where=tied & (table.feature == feature))
    # Thresholds with none of the node's rows between them make the same split.
    same_split = (table.feature == feature) & (rows == rows[place])
    last = maxima(jnp.where(same_split, places, 0))[0]
    decrease = combine(total, upper[0], criterion) - costs[place] + tie(total)
    best = Best(decrease, feature, place, table.row_above[last], table.row_below[place])
    return jnp.stack([value.astype(total.dtype) for value in best])


def _least(values: Array, *, where: Array) -> Array:
    return -maxima(jnp.where(where, -values, -np.iinfo(np.int32).max))[0]
