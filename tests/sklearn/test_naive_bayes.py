import numpy as np
import sklearn.naive_bayes
from numpy.testing import assert_allclose

from jaxclf.sklearn import GaussianNB
from tests.sklearn.checks import estimator_checks


@estimator_checks(GaussianNB())
def test_estimator_checks(estimator, check):
    check(estimator)


def test_batches_give_scikit_learns_attributes_and_probabilities(X3, y3):
    ours, theirs = GaussianNB(), sklearn.naive_bayes.GaussianNB().fit(X3, y3)
    for rows in np.array_split(np.arange(60), 7):
        ours.partial_fit(X3[rows], y3[rows], classes=[0, 1, 2])
    for name in ("class_count_", "class_prior_", "theta_", "var_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-7)
    for name in ("predict_joint_log_proba", "predict_log_proba"):
        assert_allclose(getattr(ours, name)(50 * X3), getattr(theirs, name)(50 * X3), 1e-5, 1e-6)
