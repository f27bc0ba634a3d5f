"""Fitting a classification tree by CART."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arguments import check_choice, check_count
from jaxclf.core.arrays import Array, bucket, is_traced, namespace, pad_rows, working_dtype
from jaxclf.core.data import Data, labelled, positive
from jaxclf.core.discrete import refuse_derivatives, sequential_precision
from jaxclf.core.info import Info, conclude
from jaxclf.core.sparse import dense
from jaxclf.tree.layout import by_relevance, sort_columns, tabulate
from jaxclf.tree.model import Tree, split_nodes
from jaxclf.tree.splits import growth
from jaxclf.tree.splits.criteria import Rules

__all__ = ["fit"]

_NO_DERIVATIVE = (
    "A tree's fit has no useful derivative: its splits are discrete choices. "
    "Differentiate jc.svm.fit or jc.mlp.fit instead."
)


def fit(
    X: Any,
    y: Any,
    *,
    criterion: str = "gini",
    max_depth: int | None = None,
    min_samples_split: Any = 2,
    min_samples_leaf: Any = 1,
    min_weight_fraction_leaf: Any = 0.0,
    min_impurity_decrease: Any = 0.0,
    sample_weight: Any = None,
    classes: Any = None,
    progress: bool = False,
) -> tuple[Tree, Info]:
    """Split each node where the children's impurity, summed by weight, is least.

    Every threshold midway between two neighbouring values is a candidate. Of equally good splits
    the feature wins that has the largest share of its variance between the classes (over all rows,
    to three decimals), then the first, and then the lowest threshold. A node stays a leaf if it
    is pure, if its rows are all equal, or if a limit says so.

    Args:
        X: (n, d), dense or sparse.
        criterion: "gini" for 1 - Σ p², or "entropy" for -Σ p·log₂ p.
        max_depth: the most splits on a path; None for no limit.
        min_samples_split, min_samples_leaf: the least rows, of positive weight, in a node that is
            split and in each of its children.
        min_weight_fraction_leaf: the least share of the total weight in each child.
        min_impurity_decrease: the least fall in impurity, times the node's share of the weight.

    Returns:
        The tree and its `Info`: steps are levels searched, the objective is the leaves' impurity.

    >>> import jaxclf as jc
    >>> model, _ = jc.tree.fit([[1.0], [2.0], [4.0]], ["low", "low", "high"])
    >>> print(jc.tree.to_text(model))
    x[0] <= 3: 'low' (100% of 2 rows)
    x[0] > 3: 'high' (100% of 1 row)
    """
    check_choice("criterion", criterion, ("gini", "entropy"))
    data = labelled(X, y, sample_weight, classes)
    valid = data.valid & positive("min_samples_split", min_samples_split)
    valid &= positive("min_samples_leaf", min_samples_leaf)
    valid &= positive("min_weight_fraction_leaf", min_weight_fraction_leaf, zero=True)
    valid &= positive("min_impurity_decrease", min_impurity_decrease, zero=True)
    rows = widest = bucket(len(data.y))
    depth: Any = rows
    if is_traced(max_depth):
        depth, valid = max_depth, valid & positive("max_depth", max_depth)
    elif max_depth is not None:
        check_count("max_depth", max_depth)
        depth, widest = max_depth, min(rows, 2 ** int(np.clip(max_depth, 12, 31)))
    weight = data.weight / data.weight.max()  # Equal weights become exactly 1.
    limits = (
        depth, min_samples_split, min_samples_leaf,
        min_weight_fraction_leaf * weight.sum(), min_impurity_decrease * weight.sum(),
    )  # fmt: skip
    data, weight, limits = refuse_derivatives(_NO_DERIVATIVE, (data, weight, limits))

    order = by_relevance(data)
    features = (tabulate(data.X, rows) or sort_columns(data.X)).reordered(order)
    with sequential_precision(working_dtype(data.X), data, limits) as exact:
        limits = tuple(namespace(limit).asarray(limit, exact) for limit in limits)
        rules = Rules(*limits, criterion, len(data.classes or ()), sample_weight is not None)
        target, weight = pad_rows(data.y, rows, np.uint32), pad_rows(weight, rows, exact)
        problem = growth.Growth(features, target, weight, rules, widest)
        state = growth.grow(problem, progress)
    model = _assemble(data, state, order, criterion)
    objective = (model.costs() * (model.child == 0)).sum()
    return model, conclude(Info(state.status, state.steps, np.float32(0), objective), valid)


def _assemble(data: Data, state: growth.State, order: Array, criterion: str) -> Tree:
    xp, n = namespace(state), len(data.y)
    state = jax.tree.map(xp.asarray, state)
    size = (
        len(state.nodes) * 2 // 3
        if is_traced(state)
        else bucket(int(state.first + state.residual) + 1, 256)
    )
    nodes = pad_rows(state.nodes[:size], size)
    child, feature, above, below = (nodes * (nodes[:, :1] > 0)).T.copy()
    feature = xp.asarray(order, np.int32)[feature] * (child > 0)
    X = xp.asarray(dense(data.X)) if is_traced(state) else data.X
    upper, lower = X[above, feature], X[below, feature]
    if is_traced(state) or (below < 0).any():
        lower = xp.where(below < 0, dense(X.min(0))[feature], lower)
    threshold = xp.where(child > 0, _between(lower, upper), 0)

    leaf, k = xp.minimum(state.node_of[:n], len(child) - 1), len(data.classes or ())
    weight = _totals(child, leaf, data.y, data.weight / data.weight.sum(), k)
    rows = _totals(child, leaf, 0, (data.weight > 0).astype(np.int32), 1)[:, 0]
    return Tree(child, feature, threshold, weight, rows, criterion, X.shape[1], data.classes)


def _totals(child: Array, leaf: Array, column: Any, values: Array, width: int) -> Array:
    """(nodes, width) sums of the rows' values in each node."""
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
