import numpy as np
import pytest
from sklearn import linear_model, svm

from jaxclf.sklearn import LinearSVC, LinearSVR, LogisticRegression
from tests.sklearn.checks import estimator_checks


@estimator_checks(LinearSVC(), LinearSVR(), LogisticRegression())
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("classes", [2, 3])
def test_logistic_regression_equals_scikit_learns(X3, y3, classes):
    y, options = np.minimum(y3, classes - 1), {"C": 0.5, "class_weight": {0: 3}}
    ours = LogisticRegression(**options).fit(X3, y)
    theirs = linear_model.LogisticRegression(tol=1e-12, **options).fit(X3, y)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-5, strict=True)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-5, strict=True)
    steps = ours.n_iter_
    assert ours.set_params(warm_start=True).fit(X3, y).n_iter_ < steps


@pytest.mark.parametrize("options", [{}, {"loss": "hinge"}, {"multi_class": "crammer_singer"}])
def test_linear_svc_equals_liblinear_without_an_intercept(X3, y3, options):
    ours = LinearSVC(fit_intercept=False, **options).fit(X3 - 2, y3)
    theirs = svm.LinearSVC(fit_intercept=False, tol=1e-8, max_iter=10**6, random_state=0, **options)
    np.testing.assert_allclose(ours.coef_, theirs.fit(X3 - 2, y3).coef_, atol=1e-4, strict=True)


@pytest.mark.parametrize("options", [{"intercept_scaling": 2}, {"penalty": "l1", "loss": "hinge"}])
def test_refusals_name_the_parameter(X3, y3, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        LinearSVC(**options).fit(X3, y3)


def test_balanced_members_weight_their_own_class_only_as_in_liblinear(X3):
    y = np.repeat([0, 1, 2], [45, 10, 5])
    options = {"class_weight": "balanced", "fit_intercept": False}
    ours, theirs = LinearSVC(**options), svm.LinearSVC(tol=1e-8, **options)
    np.testing.assert_allclose(ours.fit(X3, y).coef_, theirs.fit(X3, y).coef_, atol=1e-4)


@pytest.mark.parametrize(("alpha", "C"), [(0.1, 10), (0, np.inf)])
def test_alpha_is_the_inverse_of_c(X3, y3, alpha, C):
    found, expected = LogisticRegression(alpha=alpha), LogisticRegression(C=C)
    np.testing.assert_array_equal(found.fit(X3, y3 == 1).coef_, expected.fit(X3, y3 == 1).coef_)


@pytest.mark.parametrize("classes", [2, 3])
def test_log_probabilities_do_not_underflow(X3, y3, classes):
    fitted = LogisticRegression().fit(X3, np.minimum(y3, classes - 1))
    scores = fitted.decision_function(far := 1e3 * X3[-3:])
    lowest = -scores if classes == 2 else scores[:, 0] - scores[:, 2]
    assert lowest.max() < -2000
    np.testing.assert_allclose(fitted.predict_log_proba(far)[:, 0], lowest)


@pytest.mark.parametrize("loss", ["epsilon_insensitive", "squared_epsilon_insensitive"])
def test_linear_svr_equals_liblinear_without_an_intercept(X3, loss):
    X, options = X3 - 2, {"fit_intercept": False, "loss": loss, "epsilon": 0.3}
    y = 50 * (X[:, 0] + np.sin(3 * X[:, 1]))
    theirs = svm.LinearSVR(tol=1e-10, max_iter=10**7, random_state=0, **options).fit(X, y)
    np.testing.assert_allclose(
        LinearSVR(**options).fit(X, y).coef_, theirs.coef_, 1e-5, strict=True
    )
