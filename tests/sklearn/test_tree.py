import numpy as np
import pytest
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal

from jaxclf.sklearn import DecisionTreeClassifier
from tests.sklearn.checks import estimator_checks


@estimator_checks(DecisionTreeClassifier())
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "options",
    [
        {"max_leaf_nodes": 9},
        {"ccp_alpha": 0.004, "min_samples_leaf": 8},
        {"min_samples_leaf": 0.05, "class_weight": {0: 1, 1: 2, 2: 0.5}},
        {"min_samples_split": 0.3, "criterion": "log_loss"},
    ],
)
def test_settings_give_scikit_learns_tree(options):
    rng = np.random.default_rng(0)
    X, weight = rng.normal(size=(500, 4)).astype(np.float32), rng.uniform(0.5, 1, 500)
    y = np.digitize(X[:, 0] * X[:, 1] + rng.normal(size=500) / 2, [-0.3, 0.5])
    kinds = DecisionTreeClassifier, sklearn.tree.DecisionTreeClassifier
    ours, theirs = (kind(random_state=0, **options).fit(X, y, weight) for kind in kinds)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-6)
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-6)
    assert (ours.get_depth(), ours.get_n_leaves()) == (theirs.get_depth(), theirs.get_n_leaves())
    assert_array_equal(ours.decision_path(X).sum(1), theirs.decision_path(X).sum(1))
    for name in ("impurity", "n_node_samples", "threshold", "feature"):
        assert_allclose(*(np.sort(getattr(each.tree_, name)) for each in (ours, theirs)), atol=1e-6)


@pytest.mark.parametrize(
    "options", [{"splitter": "random"}, {"max_features": "sqrt"}, {"monotonic_cst": [1, 0]}]
)
def test_unsupported_settings_are_refused_by_name(X3, y3, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        DecisionTreeClassifier(**options).fit(X3, y3)
