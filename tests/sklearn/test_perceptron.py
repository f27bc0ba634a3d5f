import numpy as np
import pytest
import sklearn.linear_model
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

from jaxclf.sklearn import Perceptron
from tests.sklearn.checks import WEIGHT_EQUIVALENCE, estimator_checks

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
SHUFFLED = dict.fromkeys(WEIGHT_EQUIVALENCE, "the result depends on the order of the rows")


@estimator_checks(Perceptron(), expected=SHUFFLED)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("penalty", "tolerance"), [(None, 1e-6), ("l2", 1e-3)])
def test_two_classes_give_scikit_learns_weights(X3, y3, penalty, tolerance):
    X3 = X3.astype(np.float32).astype(float)  # Our rows are float32.
    options = {"shuffle": False, "max_iter": 7, "tol": None, "eta0": 0.5, "penalty": penalty}
    ours, theirs = (
        kind(**options).fit(X3, y3 == 1) for kind in (Perceptron, sklearn.linear_model.Perceptron)
    )
    assert_allclose(ours.coef_, theirs.coef_, tolerance)
    assert_allclose(ours.intercept_, theirs.intercept_, tolerance)
    assert (ours.n_iter_, ours.t_) == (theirs.n_iter_, theirs.t_)


def test_partial_fits_warm_starts_and_coef_init_continue(X3, y3):
    whole = Perceptron(shuffle=False, max_iter=2).fit(X3, y3)
    parts = Perceptron(shuffle=False)
    for rows in np.split(np.tile(np.arange(60), 2), 4):
        parts.partial_fit(X3[rows], y3[rows], classes=[0, 1, 2])
    half = Perceptron(shuffle=False, max_iter=1, warm_start=True).fit(X3, y3)
    started = Perceptron(shuffle=False, max_iter=1).fit(X3, y3, half.coef_, half.intercept_)
    for other in (parts, started, half.fit(X3, y3)):
        assert_allclose(other.coef_, whole.coef_, atol=1e-5)


def test_giving_up_on_separable_rows_is_reported():
    with pytest.warns(ConvergenceWarning):
        Perceptron().fit([[10], [11]], [0, 1])


def test_unsupported_settings_are_refused_by_name(X3, y3):
    with pytest.raises(ValueError, match="early_stopping"):
        Perceptron(early_stopping=True).fit(X3, y3)
    with pytest.raises(ValueError, match="classes"):
        Perceptron().partial_fit(X3, y3)
