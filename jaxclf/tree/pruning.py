"""Cutting a grown tree back."""

import dataclasses
import heapq

import numpy as np

from jaxclf.core.arguments import check_count
from jaxclf.core.arrays import bucket, is_traced, pad_rows
from jaxclf.core.data import positive, require
from jaxclf.core.digits import map_arrays
from jaxclf.tree.model import Tree

__all__ = ["prune"]


def prune(model: Tree, *, alpha: float = 0.0, max_leaves: int | None = None) -> Tree:
    """Cut a tree back to the smallest subtree T that minimises impurity(T) + alpha·leaves(T).

    Args:
        model: a concrete tree.
        alpha: the cost of a leaf; 0 cuts nothing.
        max_leaves: before that, keep only the splits that growth in order of impurity decrease
            would make first.

    Returns:
        A tree with the same root, its nodes numbered anew.

    References:
        Breiman, Friedman, Olshen and Stone, Classification and Regression Trees, 1984.

    >>> import jaxclf as jc
    >>> model, _ = jc.tree.fit([[1.0], [2.0], [4.0]], [0, 1, 0])
    >>> int(model.n_leaves), int(jc.tree.prune(model, max_leaves=2).n_leaves)
    (3, 2)
    """
    require(not is_traced(model), "prune needs a concrete tree: call it outside jit and vmap.")
    positive("alpha", alpha, zero=True)
    model = map_arrays(np.asarray, model)
    child, costs = model.child, model.costs()
    if max_leaves is not None:
        check_count("max_leaves", max_leaves)
        child = _best_first(child, costs, max_leaves)
    if alpha > 0:
        child, least = child.copy(), costs + alpha
        for node in np.flatnonzero(child)[::-1]:
            below = least[child[node]] + least[child[node] + 1]
            least[node], child[node] = min((least[node], 0), (below, child[node]))
    return _without_orphans(model, child)


def _best_first(child: np.ndarray, costs: np.ndarray, max_leaves: int) -> np.ndarray:
    change = np.where(child > 0, costs[child] + costs[child + 1] - costs, np.inf)
    kept, frontier = np.zeros_like(child), [(change[0], 0)]
    while len(frontier) < max_leaves and frontier[0][0] < np.inf:
        _, node = heapq.heappop(frontier)
        kept[node] = left = child[node]
        heapq.heappush(frontier, (change[left], left))
        heapq.heappush(frontier, (change[left + 1], left + 1))
    return kept


def _without_orphans(model: Tree, child: np.ndarray) -> Tree:
    reached = np.arange(len(child)) == 0
    for node in np.flatnonzero(child):
        reached[child[node] : child[node] + 2] = reached[node]
    number, split = np.cumsum(reached, dtype=np.int32) - 1, child > 0
    model = dataclasses.replace(
        model, child=number[child], feature=model.feature * split, threshold=model.threshold * split
    )
    return map_arrays(lambda leaf: pad_rows(leaf[reached], bucket(int(reached.sum()), 256)), model)
