import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import jaxclf as jc
from jaxclf.kernels import RBF, Linear, Matern, Polynomial


@given(st.integers(0, 10**6))
def test_tied_scores_and_weights_count_as_in_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    y, scores = np.r_[0, 1, rng.integers(2, size=20)], rng.integers(-2, 3, 22) * 1.0
    weight = np.r_[1, 1, rng.integers(4, size=20)] / 2
    for ours, theirs, given_ in [
        (jc.selection.roc_auc, metrics.roc_auc_score, scores),
        (jc.selection.average_precision, metrics.average_precision_score, scores),
        (jc.selection.f1, metrics.f1_score, scores > 0),
        (jc.selection.balanced_accuracy, metrics.balanced_accuracy_score, scores > 0),
    ]:
        assert ours(y, scores, weight) == pytest.approx(theirs(y, given_, sample_weight=weight))


def test_a_list_of_grids_reaches_any_field_and_the_first_metric_chooses(X3, y3):
    grids = [
        {"kernel": [Matern(0.3)], "nu": [0.5, 2.5]},
        {"kernel": [RBF(1.0) + Linear()], "kernel.left.gamma": [0.3], "ridge": [1e4]},
    ]
    options = {"folds": 2, "metric": {"loss": jc.selection.squared_error, "fit": "r2"}}
    fit, y = jc.linear.fit_least_squares, X3[:, 0] ** 2
    found = jc.selection.grid_search(fit, X3, y, grids, **options)
    assert found.best_params == found.grid["params"][found.mean_scores.argmin()]
    assert found.model.kernel.nu == found.best_params["nu"]
    alone = jc.selection.cross_validate(
        fit, X3, y, kernel=RBF(0.3) + Linear(), ridge=1e4, **options
    )
    np.testing.assert_allclose(found.by_metric["fit"][2], alone.scores["fit"])


def test_tune_holds_fixed_leaves(X3, y3):
    start = {"C": 1.0, "kernel": Polynomial(2, 0.125, 0.5)}
    found = jc.selection.tune(
        jc.standardize(jc.svm.fit),
        X3,
        y3 > 0,
        start,
        fixed="kernel.coef0",
        steps=2,
        folds=2,
        refit=False,
    ).best_params
    assert found["kernel"].coef0 == 0.5 and found["kernel"].gamma != 0.125 and found["C"] != 1
    with pytest.raises(ValueError, match=r"'coef0'.*kernel\.coef0"):
        jc.selection.tune(jc.svm.fit, X3, y3 > 0, start, fixed=["coef0"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "roc-auc"}, "Did you mean 'roc_auc'"),
        ({"metric": []}, "empty"),
        ({"metric": "f1"}, "f1_macro"),
        ({"class_weight": "even"}, "'balanced'"),
        ({"class_weight": {7: 2}}, "names 7"),
        ({"class_weight": [1, 2]}, "each of the 3 classes"),
        ({"class_weight": {0: -1}}, "non-negative"),
        ({"kernel.left.gamma": 1.0}, "RBF has no left"),
    ],
)
def test_a_bad_argument_is_named(options, message, X3, y3):
    with pytest.raises(ValueError, match=message):
        jc.selection.cross_validate(jc.naive_bayes.fit, X3, y3, **options)
