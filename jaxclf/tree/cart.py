"""Fitting a classification tree by CART."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np

from jaxclf.core.arguments import check_count, non_negative, one_of, optional
from jaxclf.core.arrays import (
    bucket,
    certainly,
    is_staged,
    is_traced,
    namespace,
    pad_rows,
    working_dtype,
)
from jaxclf.core.data import Data, positive
from jaxclf.core.discrete import refuse_derivatives, sequential_precision
from jaxclf.core.driver import driven
from jaxclf.core.info import Info
from jaxclf.core.types import Scalar
from jaxclf.tree.assembly import assemble
from jaxclf.tree.layout import by_relevance, lay_out
from jaxclf.tree.model import Tree
from jaxclf.tree.splits.criteria import Rules
from jaxclf.tree.splits.growth import Growth, grow
from jaxclf.tree.wide import Parts

__all__ = ["fit"]

_SHARED_DEPTH = 12  # Shallower trees have this one's shapes, so that they compile once.
_NO_DERIVATIVE = (
    "A tree's fit has no useful derivative: its splits are discrete choices. "
    "Differentiate jc.svm.fit or jc.mlp.fit instead."
)


def _check_depth(name: str, value: Any) -> Any:
    return positive(name, value) if is_traced(value) else check_count(name, value)


_CHECKS = {
    "criterion": one_of("gini", "entropy"),
    "max_depth": optional(_check_depth),
    "min_samples_split": positive,
    "min_samples_leaf": positive,
    "min_weight_fraction_leaf": non_negative,
    "min_impurity_decrease": non_negative,
}


@driven("labels", checks=_CHECKS, shards=False)
def fit(
    data: Data,
    *,
    criterion: Literal["gini", "entropy"] = "gini",
    max_depth: int | None = None,
    min_samples_split: Scalar = 2,
    min_samples_leaf: Scalar = 1,
    min_weight_fraction_leaf: Scalar = 0.0,
    min_impurity_decrease: Scalar = 0.0,
    progress: bool = False,
) -> tuple[Tree, Info]:
    """Split each node where the children's impurity, summed by weight, is least.

        minimise  weight(left)·impurity(left) + weight(right)·impurity(right)

    Every threshold midway between two neighbouring values is a candidate. Of equally good splits
    the feature wins that has the largest share of its variance between the classes (over all rows,
    to three decimals), then the first, and then the lowest threshold. A node stays a leaf if it
    is pure, if its rows are all equal, or if a limit says so.

    Args:
        X, y: (n, d) rows, dense or sparse, and their (n,) labels.
        criterion: "gini" for 1 - Σ p², or "entropy" for -Σ p·log₂ p.
        max_depth: the most splits on a path; None for no limit.
        min_samples_split, min_samples_leaf: the least rows, of positive weight, in a node that is
            split and in each of its children.
        min_weight_fraction_leaf: the least share of the total weight in each child.
        min_impurity_decrease: the least fall in impurity, times the node's share of the weight.
        progress: report on standard error.

    Returns:
        The tree and its `Info`: steps are levels searched, the objective is the leaves' impurity.

    References:
        Breiman, Friedman, Olshen and Stone, Classification and Regression Trees, 1984.

    >>> import jaxclf as jc
    >>> model, _ = jc.tree.fit([[1.0], [2.0], [4.0]], ["low", "low", "high"])
    >>> print(jc.tree.to_text(model))
    x[0] <= 3: 'low' (100% of 2 rows)
    x[0] > 3: 'high' (100% of 1 row)
    """
    rows = widest = bucket(len(data.y))
    if isinstance(max_depth, int | np.integer):
        widest = min(rows, 2 ** int(np.clip(max_depth, _SHARED_DEPTH, 31)))
    weight = data.weight / data.weight.max()  # Equal weights become exactly 1.
    limits = {
        "depth": rows if max_depth is None else max_depth,
        "split_rows": min_samples_split,
        "leaf_rows": min_samples_leaf,
        "leaf_weight": min_weight_fraction_leaf * weight.sum(),
        "decrease": min_impurity_decrease * weight.sum(),
    }
    data, weight, limits = refuse_derivatives(_NO_DERIVATIVE, (data, weight, limits))

    parts = None if is_staged(data, limits) else Parts.of(data.X)
    data = replace(data, X=parts.X) if parts else data
    order = by_relevance(data)
    features = lay_out(data.X, rows).reordered(order)
    with sequential_precision(working_dtype(data.X), data, limits) as exact:
        rules = Rules(
            **{name: namespace(limit).asarray(limit, exact) for name, limit in limits.items()},
            criterion=criterion,
            n_classes=len(data.classes or ()),
            weighted=not certainly(weight == 1),
        )
        target, weight = pad_rows(data.y, rows, np.uint32), pad_rows(weight, rows, exact)
        state = grow(Growth(features, target, weight, rules, widest), progress)
    model = assemble(data, state, order, criterion)
    model = parts.restored(model) if parts else model
    objective = (model.costs() * (model.child == 0)).sum()
    return model, Info(state.status, state.steps, np.float32(0), objective)
