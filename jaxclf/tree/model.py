"""A fitted tree, and what can be read from it."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, bucket, lenient, namespace, on_host
from jaxclf.core.digits import is_far
from jaxclf.core.labels import Classes
from jaxclf.core.model import Model, decision_function
from jaxclf.core.pytree import declared_fields, pytree, static
from jaxclf.core.sparse import as_sparse, is_sparse
from jaxclf.core.types import Matrix
from jaxclf.core.views import evaluate
from jaxclf.tree.splits.criteria import cost

__all__ = ["Tree", "feature_importances", "leaves", "split_nodes"]


@pytree
class Tree(Model):
    """Nodes in arrays, level by level from the root at 0; unused entries at the end are zero.

    A row goes from a node to `child` if `x[feature] <= threshold`, and otherwise to `child + 1`.
    The scores are its leaf's class shares, or for two classes the second less the first.

    Attributes:
        child: (nodes,) 0 in a leaf.
        feature, threshold: (nodes,) 0 in a leaf.
        weight: (nodes, k) each class's share of the whole training weight.
        rows: (nodes,) training rows of positive weight.
        criterion: the impurity, "gini" or "entropy".
        width: the number of features.
        classes: the sorted labels.

    >>> import jaxclf as jc
    >>> model, _ = jc.tree.fit([[1.0], [2.0], [4.0]], [0, 0, 1])
    >>> int(model.n_nodes), model.depth, float(model.threshold[0])
    (3, 1, 3.0)
    """

    child: Array
    feature: Array
    threshold: Array
    weight: Array
    rows: Array
    criterion: str = static()
    width: int = static()
    classes: Classes | None = static()

    takes_sparse: ClassVar[bool] = True

    @property
    def n_features(self) -> int:
        return self.width

    @property
    def n_nodes(self) -> Array:
        return (self.rows > 0).sum()

    @property
    def n_leaves(self) -> Array:
        return (self.n_nodes + 1) // 2

    @property
    def depth(self) -> int:
        """The most splits on a path; for a concrete tree."""
        return len(split_nodes(np.asarray(self.child)))

    def needs_float64(self) -> bool:
        """Whether a threshold is far from zero beside the range of its feature's thresholds."""
        if namespace(self.threshold, self.feature, self.child) is not np:
            return is_far(self.threshold)
        splits = np.asarray(self.child) > 0
        threshold, feature = np.asarray(self.threshold)[splits], np.asarray(self.feature)[splits]
        low, high = np.full(self.width, np.inf), np.full(self.width, -np.inf)
        np.minimum.at(low, feature, threshold)
        np.maximum.at(high, feature, threshold)
        extent = high[feature] - low[feature]
        return is_far(threshold, np.where(extent > 0, extent, 1))

    @lenient()
    def costs(self) -> Array:
        """(nodes,) each node's impurity times its share of the weight."""
        return cost(on_host(self.weight), self.criterion)

    def descend(self, X: Array) -> jax.Array:
        """(n,) the leaf of each row."""
        X, threshold = jax.lax.stop_gradient((jnp.asarray(X), jnp.asarray(self.threshold)))
        child, feature = jnp.asarray(self.child), jnp.asarray(self.feature)

        def down(node: Array) -> Array:
            value = jnp.take_along_axis(X, feature[node][:, None], 1)[:, 0]
            return jnp.where(child[node] > 0, child[node] + (value > threshold[node]), node)

        root = jnp.zeros(X.shape[0], child.dtype)
        return jax.lax.while_loop(lambda node: child[node].any(), down, root)

    def scores(self, X: Array) -> Array:
        if is_sparse(X):
            return decision_function(*_narrowed(self, X))
        weight = jnp.asarray(self.weight)[self.descend(X)]
        shares = weight / weight.sum(1, keepdims=True)
        return shares[:, 1] - shares[:, 0] if shares.shape[1] == 2 else shares

    def probabilities(self, scores: Array) -> Array:
        return jnp.stack([1 - scores, 1 + scores], 1) / 2 if scores.ndim == 1 else scores


@pytree
class _Narrow(Tree):
    """A tree that is given dense batches."""

    takes_sparse: ClassVar[bool] = False


def _narrowed(tree: Tree, X: Any) -> tuple[Tree, Any]:
    """The tree and its sparse rows; if concrete, without the columns that it does not read."""
    fields = {field.name: getattr(tree, field.name) for field in declared_fields(tree)}
    if namespace(tree, X) is np and hasattr(X, "tocsr"):
        used, feature = np.unique(tree.feature, return_inverse=True)
        if (width := bucket(len(used))) < tree.width:
            X = X[:, used]
            X.resize(X.shape[0], width)
            fields |= {"feature": feature.astype(np.int32), "width": width}
    return _Narrow(**fields, _exact=tree._exact), X


def split_nodes(child: np.ndarray) -> list[np.ndarray]:
    """The nodes that have children, level by level."""
    levels, level = [], np.zeros(1, int)
    while (nodes := level[child[level] > 0]).size:
        levels.append(nodes)
        level = np.concatenate([child[nodes], child[nodes] + 1])
    return levels


def leaves(model: Tree, X: Matrix) -> Array:
    """The leaf in which each row ends: from the root, node ← child + [x[feature] > threshold].

    Args:
        model: a fitted tree.
        X: (n, d) rows, dense or sparse.

    Returns:
        (n,) positions in the tree's arrays of nodes.

    >>> import jaxclf as jc
    >>> model, _ = jc.tree.fit([[1.0], [2.0], [4.0]], [0, 0, 1])
    >>> jc.tree.leaves(model, [[0.0], [5.0]]).tolist()
    [1, 2]
    """
    if is_sparse(X) and np.shape(X)[1:] == (model.width,):
        model, X = _narrowed(model, as_sparse(X))
    return evaluate(Tree.descend, model, X)


@lenient()
def feature_importances(model: Tree) -> Array:
    """Each feature's share of the decrease in impurity.

    importanceⱼ ∝ Σ (cost(node) - cost(left) - cost(right)) over the nodes that split on feature j,
    where a node's cost is its impurity times its share of the weight.

    Args:
        model: a fitted tree.

    Returns:
        (d,) shares that sum to 1; all zero if no split lowered the impurity.

    >>> import jaxclf as jc
    >>> model, _ = jc.tree.fit([[1.0, 7.0], [2.0, 7.0], [4.0, 7.0]], [0, 0, 1])
    >>> jc.tree.feature_importances(model).tolist()
    [1.0, 0.0]
    """
    xp, costs = namespace(model), model.costs()
    child, feature = xp.asarray(model.child), xp.asarray(model.feature)
    decrease = xp.maximum(costs - costs[child] - costs[child + 1], 0) * (child > 0)
    size: dict[str, Any] = {"minlength" if xp is np else "length": model.width}
    total = xp.bincount(feature, decrease, **size)
    return total / (total.sum() + (total.sum() == 0))
