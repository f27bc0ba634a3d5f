"""What both searches share: the cost of a split, and the form of their task and result."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, namespace
from jaxclf.core.pytree import pytree, static

__all__ = [
    "DECREASE",
    "FEATURE",
    "PLACE",
    "Best",
    "Level",
    "Rules",
    "combine",
    "cost",
    "term",
    "tie",
]


@pytree
class Rules:
    """The greatest depth, and the least rows, weight and decrease in cost that a split needs."""

    depth: Array
    split_rows: Array
    leaf_rows: Array
    leaf_weight: Array
    decrease: Array
    criterion: str = static()
    n_classes: int = static()
    weighted: bool = static()

    def splittable(self, weight: Array, rows: Array) -> Array:
        """Whether to search a node of these class weights and this many rows."""
        return ((weight > 0).sum() > 1) & (rows >= self.split_rows)

    def allow(self, rows: Array, weight: Array, all_rows: Array, total: Array) -> Array:
        """Whether both sides are large enough, given the rows and the weight of one."""
        heavy = jnp.minimum(weight, total - weight) >= self.leaf_weight - tie(total)
        return heavy & (jnp.minimum(rows, all_rows - rows) >= self.leaf_rows)


@pytree
class Level:
    """The `size` nodes of a level, in fewer than `slots` slots. Other rows have the slot `size`."""

    slot_of: Array
    target: Array
    weight: Array
    size: Array
    slots: int = static()


class Best(NamedTuple):
    """The best split of each slot, stacked as a (slots, 5) real array.

    Attributes:
        decrease: in cost; -inf if there is no split.
        place: tells the search that found it which rows are above the threshold.
        above, below: rows with the node's values next to the threshold; -1 for the minimum.
    """

    decrease: Any = -np.inf
    feature: Any = 0
    place: Any = 0
    above: Any = 0
    below: Any = 0


#: The columns of a stacked `Best`.
DECREASE, FEATURE, PLACE = range(3)


def cost(weight: Array, criterion: str) -> Array:
    """Total weight times the Gini impurity, or the entropy in bits, of (..., k) class weights."""
    return combine(weight.sum(-1), term(weight, criterion).sum(-1), criterion)


def term(weight: Array, criterion: str) -> Array:
    """What one class's weight adds to the sum that `combine` takes."""
    if criterion == "gini":
        return weight * weight
    return weight * namespace(weight).log2(weight + (weight == 0))


def combine(total: Array, terms: Array, criterion: str) -> Array:
    """The cost, from the total weight and the sum of the classes' terms."""
    difference = term(total, criterion) - terms
    return difference / (total + (total == 0)) if criterion == "gini" else difference


def tie(total: Array) -> Array:
    """In a node of this weight, costs closer than this are equal but for rounding."""
    return total * (1e-12 if total.dtype == np.float64 else 4e-6)
