import jax
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.tree import DecisionTreeClassifier

import jaxclf as jc
from jaxclf.tree.splits import columns

criteria = pytest.mark.parametrize("criterion", ["gini", "entropy"])


@pytest.fixture(params=["table", "columns"])
def search(request, monkeypatch):
    """Runs a test with the search that few values get, and with the general one."""
    if request.param == "columns":
        monkeypatch.setattr("jaxclf.tree.layout._tabulate", lambda *_: None)


def problem(seed, n=250, values=None):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 4)) if values is None else rng.integers(-1, values, (n, 4))
    y = np.digitize(X[:, 0] - X[:, 1] + rng.normal(size=n), [-1, 1])
    return X.astype(np.float32), y, rng.uniform(0.1, 1, n)


def assert_same_tree(first, second):
    for name in ("child", "feature", "threshold"):
        assert_array_equal(getattr(first, name), getattr(second, name))


def assert_as_scikit_learn(X, y, weight, **options):
    model, _ = jc.tree.fit(X, y, sample_weight=weight, **options)
    expected = DecisionTreeClassifier(random_state=0, **options).fit(X, y, weight)
    # Rounding in the weights can make scikit-learn split a pure node.
    splits = (expected.tree_.children_left > 0) & (expected.tree_.value.max((1, 2)) < 1 - 1e-12)
    assert model.n_nodes == 1 + 2 * splits.sum()
    assert_allclose(jc.predict_proba(model, X), expected.predict_proba(X), atol=1e-9)
    return model, expected


@criteria
@given(seed=st.integers(0, 999))
def test_without_ties_the_tree_is_scikit_learns(criterion, seed):
    X, y, weight = problem(seed)
    model, expected = assert_as_scikit_learn(X, y, weight, criterion=criterion, max_depth=2)
    assert_array_equal(jc.predict(model, -X), expected.predict(-X))
    assert_allclose(jc.tree.feature_importances(model), expected.feature_importances_, atol=1e-9)


@criteria
@pytest.mark.parametrize("values", [None, 9])
@pytest.mark.parametrize(
    "limit",
    [
        {"min_samples_leaf": 12},
        {"min_samples_split": 60},
        {"min_weight_fraction_leaf": 0.06},
        {"min_impurity_decrease": 0.02},
    ],
)
def test_limits_act_as_in_scikit_learn(criterion, values, limit):
    assert_as_scikit_learn(*problem(0, values=values), criterion=criterion, **limit)


def test_a_large_tree_searched_on_threads_is_scikit_learns():
    X, y, weight = problem(0, 40_000)
    model, _ = assert_as_scikit_learn(np.c_[X, X], y, weight, criterion="entropy", max_depth=6)
    assert model.feature.max() < 4


@criteria
@given(seed=st.integers(0, 999), layout=st.sampled_from([np.asarray, scipy.sparse.csr_array]))
def test_both_searches_grow_the_same_tree_despite_ties(criterion, seed, layout):
    X, y, weight = problem(seed, values=6)
    X[:, 2:], options = (
        np.maximum(X[:, 2:], 0),
        {"criterion": criterion, "sample_weight": weight.round()},
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("jaxclf.tree.layout._tabulate", lambda *_: None)
        general, _ = jc.tree.fit(layout(X), y, **options)
    assert_same_tree(general, jc.tree.fit(layout(X), y, **options)[0])


def test_the_rough_logarithm_keeps_its_bound():
    values = np.geomspace(1e-12, 1e9, 100_000)
    assert abs(jax.jit(columns._rough_log2)(values) - np.log2(values)).max() < columns._LOG_ERROR


@pytest.mark.parametrize(
    "values",
    [
        1e-9 * np.arange(4.0),
        1.7e9 + np.arange(4.0),
        np.float32([2e38, 3e38]),
        [1, 1 + 2.0**-23],
        np.float32([1 + 2.0**-23, 1 + 2.0**-22]),
        [1e-320, 1e300],
    ],
)
def test_one_split_separates_values_of_any_size(search, values):
    X, y = np.asarray(values)[:, None], np.arange(len(values)) >= len(values) / 2
    model, _ = jc.tree.fit(X, y)
    assert model.n_nodes == 3 and (jc.predict(model, X) == y).all()


@pytest.mark.parametrize("weight", [1, 0.01, 1e-12])
def test_ties_go_to_the_first_of_equal_features_whatever_the_unit_of_weight(X3, y3, weight):
    doubled, _ = jc.tree.fit(np.c_[X3, X3], y3, sample_weight=np.full(60, weight))
    assert_same_tree(doubled, jc.tree.fit(X3, y3)[0])


def test_ties_go_to_the_feature_that_tells_the_classes_apart_best(search):
    assert jc.tree.fit([[0, 0], [4, 1], [5, 8], [9, 9]], [0, 0, 1, 1])[0].feature[0] == 1


def test_thousands_of_thresholds_fit_in_the_table():
    X, y, weight = problem(0, values=30)
    assert_as_scikit_learn(np.tile(X, 100), y, weight, max_depth=2)


def test_ties_within_a_feature_go_to_the_lowest_threshold(search):
    assert jc.tree.fit(np.arange(4.0)[:, None], [0, 1, 1, 0])[0].threshold[0] == 0.5


def test_a_tree_as_deep_as_its_rows_separates_them_in_linear_memory():
    X, y = np.arange(500.0)[:, None], np.arange(500) % 2
    model, info = jc.tree.fit(X, y)
    assert model.depth == 499 and len(model.child) <= 1024 and info.objective == 0
    assert_array_equal(jc.predict(model, X), y)


def test_xor_is_split_though_no_first_split_gains_and_equal_rows_share_a_leaf(search):
    X = [[0, 0], [0, 1], [1, 0], [1, 1], [1, 1], [1, 1]]
    model, _ = jc.tree.fit(X[:4], [0, 1, 1, 0])
    assert jc.predict(model, X[:4]).tolist() == [0, 1, 1, 0]
    assert_allclose(jc.predict_proba(jc.tree.fit(X[3:], [0, 1, 1])[0], X[:1]), [[1 / 3, 2 / 3]])


@pytest.mark.optimised
def test_vmap_over_bootstrap_weights_grows_a_forest(search):
    X, y, _ = problem(1, values=9)
    counts = np.random.default_rng(0).poisson(size=(3, len(y))).astype(np.float32)

    def votes(weight):
        model, _ = jc.tree.fit(X, y, sample_weight=weight, max_depth=4)
        return jc.predict_proba(model, X), jc.tree.feature_importances(model)

    for lane, *found in zip(counts, *jax.jit(jax.vmap(votes))(counts), strict=True):
        for actual, expected in zip(found, votes(lane), strict=True):
            assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(
    "files", [(), ("pendigits.xz", "pendigits.t.xz"), ("satimage.scale.xz", "satimage.scale.t.xz")]
)
def test_default_accuracy_is_within_half_a_point_of_scikit_learns(request, files):
    X, y = load_digits(return_X_y=True)
    X, y, *test = (
        request.getfixturevalue("dataset")(*files) if files else (X[::2], y[::2], X[1::2], y[1::2])
    )
    # scikit-learn breaks ties at random, which alone moves its accuracy by a point or two.
    expected = [
        DecisionTreeClassifier(random_state=seed).fit(X, y).score(*test) for seed in range(10)
    ]
    assert (jc.predict(jc.tree.fit(X, y)[0], test[0]) == test[1]).mean() >= np.mean(
        expected
    ) - 0.005


def test_the_text_shows_each_branch_and_keeps_names_as_text():
    model, _ = jc.tree.fit([[0, 1], [0, 2], [1, 1], [1, 1]], ["a", "b", "c", "c"])
    assert jc.tree.to_text(model, ["width", "\x1b[2J"]).splitlines() == [
        "width <= 0.5",
        "    '\\x1b[2J' <= 1.5: 'a' (100% of 1 row)",
        "    '\\x1b[2J' > 1.5: 'b' (100% of 1 row)",
        "width > 0.5: 'c' (100% of 2 rows)",
    ]
    assert jc.tree.to_text(model, max_depth=0) == "all rows: 'c' (50% of 4 rows) ..."


def test_wide_sparse_rows_of_both_signs_give_the_dense_trees_costs():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 6)) * (rng.random((200, 6)) < 0.6)
    y = (X[:, 0] + X[:, 1] * X[:, 2] + rng.normal(0, 0.3, 200) > 0).astype(int)
    rows, columns = np.nonzero(X)
    wide = scipy.sparse.csr_array((X[rows, columns], (rows, 150_000 * columns)), (200, 10**6))
    (model, info), (narrow, expected) = (jc.tree.fit(A, y, max_depth=3) for A in (wide, X))
    assert info.objective == pytest.approx(expected.objective) and model.n_features == 10**6
    np.testing.assert_allclose(jc.predict_proba(model, wide), jc.predict_proba(narrow, X), 1e-6)
    reached = np.bincount(jc.tree.leaves(model, wide), minlength=len(model.rows))
    np.testing.assert_array_equal(reached, model.rows * (model.child == 0))
    assert (jc.predict(jc.tree.fit(wide, y)[0], wide) == y)[X.any(1)].all()
