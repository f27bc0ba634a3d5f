import functools

import jax
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn import model_selection
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

import jaxclf as jc
from jaxclf.selection.scoring import METRICS

UNITS, OFFSETS = np.array([1, 100, 1e-3, 1, 1, 0]), np.array([0, 1e6, 0, 0, 0, 0.1])
OF_TARGETS = [name for name in METRICS if name == "r2" or name.endswith("error")]
OF_TWO = ["f1", "precision", "recall", "roc_auc"]
OF_ANY = [name for name in METRICS if name not in (*OF_TARGETS, *OF_TWO, "neg_log_loss")]


def imbalanced(*shares):
    X, y = make_classification(
        150, 6, n_informative=4, n_classes=len(shares), weights=list(shares), random_state=0
    )
    return X * UNITS + OFFSETS, y


def assert_same_scores(fit, peer, X, y, names, **options):
    ours = jc.selection.cross_validate(jc.standardize(fit), X, y, metric=names, **options)
    theirs = model_selection.cross_validate(
        make_pipeline(StandardScaler(), peer), X, y, scoring=names
    )
    for name in names:
        assert_allclose(ours.scores[name], theirs[f"test_{name}"], 1e-4, err_msg=name)
    return ours


def test_an_svms_scores_equal_those_of_a_pipeline_for_each_metric():
    (X, y), options = imbalanced(0.85, 0.15), {"class_weight": "balanced", "tol": 1e-7}
    peer = SVC(**options)
    ours = assert_same_scores(jc.svm.fit, peer, X, y, OF_TWO + OF_ANY, out_of_fold=True, **options)
    pipeline = make_pipeline(StandardScaler(), peer)
    expected = model_selection.cross_val_predict(pipeline, X, y, method="decision_function")
    assert_allclose(ours.out_of_fold, expected, atol=1e-4)


def test_so_do_those_of_three_classes_and_of_a_regression():
    X, y = imbalanced(0.7, 0.2, 0.1)
    peer, names = LogisticRegression(tol=1e-10), [*OF_ANY, "neg_log_loss"]
    ours = assert_same_scores(jc.linear.fit_logistic, peer, X, y, names, models=True)
    train = ~jc.selection.stratified_folds(y).test[2]
    assert_allclose(ours.models[2].transform.mean, X[train].mean(0))
    assert_same_scores(jc.svm.fit_regression, SVR(tol=1e-7), X, X[:, 0] ** 2, OF_TARGETS, tol=1e-7)


def test_metrics_and_out_of_fold_scores_are_the_same_under_jit():
    X, y = imbalanced(0.85, 0.15)

    def study(smoothing):
        fit = jc.standardize(jc.naive_bayes.fit)
        options = {"metric": OF_TWO + OF_ANY, "out_of_fold": True, "smoothing": smoothing}
        found = jc.selection.cross_validate(fit, X, y, class_weight="balanced", **options)
        return found.scores, found.out_of_fold

    jax.tree.map(functools.partial(assert_allclose, atol=1e-3), jax.jit(study)(0.01), study(0.01))


def test_a_grid_on_its_path_equals_separate_fits_and_calibrates_by_pairs():
    X, y = imbalanced(0.6, 0.25, 0.15)
    fit = jc.standardize(jc.multiclass.one_vs_one(jc.svm.fit))
    grid, options = {"C": [1.0, 10.0], "gamma": [0.2]}, {"folds": 3, "metric": "f1_macro"}
    found = jc.selection.grid_search(fit, X, y, grid, **options)
    apart = jc.selection.grid_search(
        lambda X, y, **given: fit(X, y, **given), X, y, grid, **options
    )
    assert fit.abilities.path and np.array_equal(found.scores, apart.scores)
    inside_out = jc.multiclass.one_vs_one(jc.standardize(jc.svm.fit))
    assert_allclose(
        *(jc.decision_function(each(X, y)[0], X) for each in (fit, inside_out)), atol=1e-5
    )
    scaled, plain = StandardScaler().fit_transform(X), jc.multiclass.one_vs_one(jc.svm.fit)
    expected = jc.predict_proba(jc.calibrate(plain)(scaled, y)[0], scaled)
    assert abs(jc.predict_proba(jc.calibrate(fit)(X, y)[0], X) - expected).max() < 0.03


def test_sparse_rows_are_scaled_by_their_weights_and_stay_sparse():
    X = scipy.sparse.random_array((60, 3000), density=0.01, rng=0, format="csr")
    y, weight = np.arange(60) % 2, np.arange(60) % 3
    model, _ = jc.standardize(jc.svm.fit)(X, y, sample_weight=weight)
    scaler = StandardScaler(with_mean=False).fit(X, sample_weight=weight)
    assert_allclose(model.transform.scale, scaler.scale_)
    assert model.model.takes_sparse and (jc.predict(model, X) == y)[weight > 0].all()


@jc.pytree
class Projection:
    axes: np.ndarray

    def __call__(self, X):
        return X @ self.axes


def test_a_transform_of_ones_own_sees_only_its_folds_rows(X3, y3):
    seen = []

    def first_axis(X, y, weight):
        seen.append(np.count_nonzero(weight))
        return Projection(np.linalg.eigh(np.cov(X.T, aweights=weight))[1][:, -1:])

    found = jc.selection.cross_validate(jc.transformed(jc.naive_bayes.fit, first_axis), X3, y3)
    assert seen == [48] * 5 and found.mean > 0.8
    with pytest.raises(TypeError, match="callable"):
        jc.transformed(jc.svm.fit, lambda X, y, weight: X)(X3, y3 > 0)
    with pytest.raises(ValueError, match="precomputed"):
        jc.standardize(jc.svm.fit)(X3 @ X3.T, y3 > 0, kernel=jc.kernels.Precomputed())
