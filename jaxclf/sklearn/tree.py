"""The decision tree."""

import math
import numbers
from types import SimpleNamespace
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse
from sklearn.utils.validation import check_is_fitted

import jaxclf as jc
from jaxclf.sklearn.base import Classifier, as_float64

__all__ = ["DecisionTreeClassifier"]

_NO_CHILD, _NO_SPLIT = -1, -2


class DecisionTreeClassifier(Classifier):
    """`jc.tree.fit` as an estimator. Ties follow a fixed rule, so nothing is random."""

    _supported: ClassVar = {
        "splitter": ("best",),
        "max_features": (None,),
        "monotonic_cst": (None,),
        "categorical_features": (None,),
    }

    def __init__(
        self,
        *,
        criterion: str = "gini",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: Any = None,
        random_state: Any = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        monotonic_cst: Any = None,
        categorical_features: Any = None,
    ) -> None:
        self._keep(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the tree, and cut it back if `max_leaf_nodes` or `ccp_alpha` ask for that."""
        X, y, weight = self._training_data(X, y, sample_weight)

        def rows(limit: float) -> float:
            return limit if isinstance(limit, numbers.Integral) else math.ceil(limit * len(y))

        self._run(
            jc.tree.fit, X, y, sample_weight=weight, max_depth=self.max_depth,
            criterion="gini" if self.criterion == "gini" else "entropy",
            min_samples_split=rows(self.min_samples_split),
            min_samples_leaf=rows(self.min_samples_leaf),
            min_weight_fraction_leaf=self.min_weight_fraction_leaf,
            min_impurity_decrease=self.min_impurity_decrease,
        )  # fmt: skip
        if self.ccp_alpha or self.max_leaf_nodes:
            self.model_ = jc.tree.prune(
                self.model_, alpha=self.ccp_alpha, max_leaves=self.max_leaf_nodes
            )
        self.n_classes_, self.n_outputs_, self.max_features_ = len(self.classes_), 1, X.shape[1]
        self._total_weight = len(y) if weight is None else weight.sum()
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """(n, k) the classes' shares of each row's leaf."""
        X = self._rows(X)
        shares = as_float64(jc.predict_proba(self.model_, X))
        # scikit-learn's metrics expect a sum of 1 to float64's precision.
        return shares / shares.sum(1, keepdims=True)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`: -inf for a class that the leaf lacks."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def apply(self, X: Any) -> np.ndarray:
        """The number of each row's leaf."""
        X = self._rows(X)
        return jc.tree.leaves(self.model_, X).astype(np.intp)

    def decision_path(self, X: Any) -> scipy.sparse.csr_matrix:
        """(n, nodes), 1 where a row passes a node."""
        leaves, tree = self.apply(X), self.tree_
        parent, splits = np.full(tree.node_count, _NO_CHILD), np.flatnonzero(tree.feature >= 0)
        parent[tree.children_left[splits]] = parent[tree.children_right[splits]] = splits
        levels = [np.stack([np.arange(len(leaves)), leaves])]
        while (below := levels[-1][:, levels[-1][1] > 0]).size:
            levels.append(np.stack([below[0], parent[below[1]]]))
        cells = np.hstack(levels)
        return scipy.sparse.csr_matrix(
            (np.ones_like(cells[0]), tuple(cells)), (len(leaves), len(parent))
        )

    def get_depth(self) -> int:
        """The most splits on a path."""
        check_is_fitted(self)
        return self.model_.depth

    def get_n_leaves(self) -> int:
        """The number of leaves."""
        check_is_fitted(self)
        return int(self.model_.n_leaves)

    @property
    def feature_importances_(self) -> np.ndarray:
        check_is_fitted(self)
        return as_float64(jc.tree.feature_importances(self.model_))

    @property
    def tree_(self) -> SimpleNamespace:
        """The arrays of scikit-learn's `tree_`, with nodes numbered level by level."""
        model, used = self.model_, slice(int(self.model_.n_nodes))
        child, share = model.child[used].astype(np.intp), model.weight[used].sum(1)
        return SimpleNamespace(
            node_count=len(child),
            n_leaves=self.get_n_leaves(),
            max_depth=model.depth,
            n_features=model.width,
            n_outputs=1,
            n_classes=np.array([self.n_classes_]),
            children_left=np.where(child > 0, child, _NO_CHILD),
            children_right=np.where(child > 0, child + 1, _NO_CHILD),
            feature=np.where(child > 0, model.feature[used], _NO_SPLIT),
            threshold=np.where(child > 0, as_float64(model.threshold[used]), _NO_SPLIT),
            impurity=model.costs()[used] / share,
            n_node_samples=model.rows[used].astype(np.intp),
            weighted_n_node_samples=share * self._total_weight,
            value=(model.weight[used] / share[:, None])[:, None],
        )
