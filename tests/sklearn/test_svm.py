import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn.svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxclf.sklearn
from jaxclf.core.sparse import dense
from jaxclf.sklearn import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from tests.sklearn.checks import WEIGHT_EQUIVALENCE, estimator_checks


@estimator_checks(SVC(), SVR(), NuSVR(), OneClassSVM(), expected=WEIGHT_EQUIVALENCE)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


INFEASIBLE = dict.fromkeys(
    ["check_class_weight_classifiers", "check_classifiers_one_label_sample_weights"],
    "nu=0.5 is infeasible for these weights",
)


@estimator_checks(NuSVC(), expected=WEIGHT_EQUIVALENCE | INFEASIBLE)
@pytest.mark.slow
def test_scikit_learns_checks_of_nu(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("name", "classes", "parameters"),
    [
        ("SVC", 2, {"kernel": "linear"}),
        ("SVC", 3, {"kernel": "linear", "decision_function_shape": "ovo"}),
        ("SVC", 3, {"class_weight": {2: 3.0}, "C": 2}),
        ("SVC", 2, {"class_weight": "balanced", "gamma": "auto"}),
        ("SVC", 2, {"kernel": "poly", "degree": 2, "coef0": 1}),
        ("NuSVC", 3, {"nu": 0.4}),
        ("SVR", 3, {"kernel": "linear", "epsilon": 0.3}),
        ("OneClassSVM", 3, {"nu": 0.3}),
    ],
)
@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_matrix])
def test_attributes_equal_scikit_learns(name, classes, parameters, layout, X3, y3):
    X, y = layout(X3), np.array([7, 2, 4 if classes == 3 else 2])[y3]
    ours, theirs = (
        getattr(module, name)(tol=1e-6, **parameters).fit(X, y)
        for module in (jaxclf.sklearn, sklearn.svm)
    )
    for attribute in (
        "support_",
        "support_vectors_",
        "n_support_",
        "dual_coef_",
        "intercept_",
        "coef_",
        "class_weight_",
        "offset_",
        "shape_fit_",
        "fit_status_",
    ):
        assert hasattr(ours, attribute) == hasattr(theirs, attribute), attribute
        if hasattr(theirs, attribute):
            mine, other = getattr(ours, attribute), getattr(theirs, attribute)
            assert scipy.sparse.issparse(mine) == scipy.sparse.issparse(other), attribute
            np.testing.assert_allclose(
                dense(mine), dense(other), atol=2e-3, err_msg=attribute, strict=True
            )
    method = "predict" if name == "SVR" else "decision_function"
    np.testing.assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-3)


def test_a_kernel_function_may_take_any_rows():
    def shared_letters(words, others):
        return np.array([[len(set(a) & set(b)) for b in others] for a in words])

    words, y = ["abc", "abd", "xyz", "xyw"], [0, 0, 1, 1]
    assert SVC(kernel=shared_letters).fit(words, y).predict(["cab", "wax y"]).tolist() == [0, 1]


def test_ties_follow_the_scores_unless_libsvms_rule_is_asked_for(X3):
    y = np.random.default_rng(1).integers(3, size=60)
    grid = np.random.default_rng(0).normal(2, 2, (500, 2))
    fitted = SVC(C=10, tol=1e-6).fit(X3, y)
    by_score = fitted.predict(grid)
    np.testing.assert_array_equal(by_score, fitted.decision_function(grid).argmax(1))
    by_order = fitted.set_params(break_ties=False).predict(grid)
    assert (by_order != by_score).any()
    np.testing.assert_array_equal(
        by_order, sklearn.svm.SVC(C=10, tol=1e-6).fit(X3, y).predict(grid)
    )


def test_weights_equal_repeated_rows_with_scale_and_balanced(X3, y3):
    weight = np.random.default_rng(0).integers(3, size=60)
    svc = SVC(class_weight="balanced", tol=1e-6)
    weighted = svc.fit(X3, y3, weight).decision_function(X3)
    repeated = svc.fit(X3.repeat(weight, 0), y3.repeat(weight)).decision_function(X3)
    np.testing.assert_allclose(weighted, repeated, atol=1e-4)


def test_a_class_of_zero_weight_keeps_its_column(X3, y3):
    fitted = SVC().fit(X3, y3, (y3 != 0) * 1.0)
    assert fitted.decision_function(X3).shape == (60, 3) and 0 not in fitted.predict(X3)
    assert fitted.n_support_[0] == 0
    np.testing.assert_array_equal(X3[fitted.support_], fitted.support_vectors_)


def test_max_iter_stops_the_fit_with_a_warning(X3, y3):
    with pytest.warns(ConvergenceWarning):
        fitted = SVC(max_iter=2).fit(X3, y3)
    assert fitted.n_iter_.tolist() == [2, 2, 2] and fitted.fit_status_ == 1


def test_an_ordinary_script_needs_only_the_import_changed(X3, y3):
    frame, labels = pd.DataFrame(X3, columns=["a", "b"]), pd.Series(np.array(list("xyz"))[y3])

    def script(SVC):
        pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), SVC(tol=1e-5))
        search = GridSearchCV(pipeline, {"svc__C": [0.01, 1]}, cv=2, n_jobs=2).fit(frame, labels)
        calibrated = CalibratedClassifierCV(search.best_estimator_, cv=2).fit(frame, labels)
        return search.cv_results_["mean_test_score"], calibrated.predict_proba(frame)

    SVC().fit(X3, y3)  # Workers must start safely after JAX has.
    for ours, theirs in zip(script(SVC), script(sklearn.svm.SVC), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)


def test_probabilities_are_opt_in_and_agree_with_predict(X3, y3):
    assert not hasattr(SVC(), "predict_proba")
    with pytest.raises(NotFittedError, match="probability=False"):
        SVC().fit(X3, y3).set_params(probability=True).predict_proba(X3)
    fitted = SVC(probability=True, random_state=0).fit(X3, y3)
    probabilities = fitted.predict_proba(X3)
    np.testing.assert_array_equal(probabilities.argmax(1), fitted.predict(X3))
    np.testing.assert_array_equal(fitted.dual_coef_, SVC().fit(X3, y3).dual_coef_)
    peer = CalibratedClassifierCV(sklearn.svm.SVC(), ensemble=False).fit(X3, y3).predict_proba(X3)
    assert log_loss(y3, probabilities) < log_loss(y3, peer) + 0.03


def test_many_classes_are_laid_out_as_libsvm_does(X3):
    y = np.arange(60) % 15  # Enough classes for the model to take its compact layout.
    ours, theirs = (cls(tol=1e-6).fit(X3, y) for cls in (SVC, sklearn.svm.SVC))
    np.testing.assert_array_equal(ours.support_, theirs.support_)
    np.testing.assert_allclose(ours.dual_coef_, theirs.dual_coef_, atol=2e-3)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=2e-3)


@pytest.mark.parametrize("shares", [[0.9], [0.8, 0.15]])
def test_class_weights_shape_the_labels_and_not_the_probabilities(shares):
    X, y = make_classification(
        1000, n_informative=4, n_classes=len(shares) + 1, weights=shares, random_state=0
    )
    plain, calibrated = (
        SVC(class_weight="balanced", probability=asked, random_state=0).fit(X[:500], y[:500])
        for asked in (False, True)
    )
    np.testing.assert_array_equal(calibrated.predict(X), plain.predict(X))
    mean = calibrated.predict_proba(X[500:]).mean(0)
    np.testing.assert_allclose(mean, np.bincount(y) / 1000, atol=0.03)


def test_a_nu_that_suits_all_rows_suits_the_folds_of_the_calibration(X3):
    X, y = X3[:56], np.arange(56) >= 43
    fitted = NuSVC(nu=0.46, probability=True, random_state=0).fit(X, y)
    scores = sklearn.svm.NuSVC(nu=0.46).fit(X, y).decision_function(X)
    logs = fitted.predict_log_proba(X)
    assert np.corrcoef(logs[:, 1] - logs[:, 0], scores)[0, 1] > 0.9999
