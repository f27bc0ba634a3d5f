"""From the splits that growth found to a `Tree`: their thresholds, and each node's totals."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, bucket, certainly, is_traced, namespace, pad_rows
from jaxclf.core.data import Data
from jaxclf.core.sparse import dense
from jaxclf.core.sparse_rows import indexable
from jaxclf.tree.model import Tree, split_nodes
from jaxclf.tree.splits.growth import State

__all__ = ["assemble"]


def assemble(data: Data, state: State, order: Array, criterion: str) -> Tree:
    """The tree of `state`, whose feature j is the data's feature `order[j]`."""
    xp, n, k = namespace(state), len(data.y), len(data.classes or ())
    state = jax.tree.map(xp.asarray, state)
    size = _capacity(state)
    nodes = pad_rows(state.nodes[:size], size)
    child, feature, above, below = (nodes * (nodes[:, :1] > 0)).T.copy()
    feature = xp.asarray(order, np.int32)[feature] * (child > 0)
    X = indexable(data.X, feature)
    upper, lower = X[above, feature], X[below, feature]
    if not certainly(below >= 0):
        lower = xp.where(below < 0, dense(X.min(0))[feature], lower)
    threshold = xp.where(child > 0, _between(lower, upper), 0)

    leaf = xp.minimum(state.node_of[:n], size - 1)  # Rows of weight zero go to an unused node.
    weight = _totals(child, leaf, data.y, data.weight / data.weight.sum(), k)
    rows = _totals(child, leaf, 0, (data.weight > 0).astype(np.int32), 1)[:, 0]
    return Tree(child, feature, threshold, weight, rows, criterion, X.shape[1], data.classes)


def _capacity(state: State) -> int:
    """Room for the nodes and an unused one; if traced, for as many as there could be."""
    if is_traced(state):
        return len(state.nodes) * 2 // 3
    return bucket(int(state.first + state.residual) + 1, 256)


def _totals(child: Array, leaf: Array, column: Any, values: Array, width: int) -> Array:
    """(nodes, width) sums of the rows' values in each node.

    NumPy adds up a level at a time. A level's size is not static, so a loop takes single nodes.
    """
    totals: Array
    if not is_traced(child):
        totals = np.zeros((len(child), width), values.dtype)
        np.add.at(totals, (leaf, column), values)
        for nodes in reversed(split_nodes(child)):
            totals[nodes] = totals[child[nodes]] + totals[child[nodes] + 1]
        return totals

    def add_children(count: Array, totals: Array) -> Array:
        left = child[node := len(child) - 1 - count]
        return totals.at[node].add((totals[left] + totals[left + 1]) * (left > 0))

    totals = jnp.zeros((len(child), width), jnp.result_type(values)).at[leaf, column].add(values)
    return jax.lax.fori_loop(0, len(child), add_children, totals)


def _between(lower: Array, upper: Array) -> Array:
    """The midpoint; or `lower`, where that would round up to `upper`, be it only in float32."""
    middle = lower / 2 + upper / 2
    with np.errstate(over="ignore"):
        low, mid, high = (value.astype(np.float32) for value in (lower, middle, upper))
    return namespace(middle).where(
        (middle >= upper) | ((mid >= high) & (low < high)), lower, middle
    )
