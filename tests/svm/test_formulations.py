import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVR, NuSVC, NuSVR, OneClassSVM

import jaxclf as jc
from experiments.untidy import campaign
from experiments.untidy import kernel as untidy
from jaxclf.kernels import RBF, Linear
from tests.svm.reference import dual_objective, full_coefficients, two_blobs

seeds, shares = st.integers(0, 1000), st.sampled_from([0.2, 0.35, 0.5])


def assert_same_solution(model, info, peer, X, target, epsilon=0.0):
    K = rbf_kernel(X, gamma=0.3)
    ours = full_coefficients(model.support, model.dual_coef, len(X))
    theirs = full_coefficients(peer.support_, peer.dual_coef_, len(X))
    objective = dual_objective(K, theirs, target, epsilon)
    assert dual_objective(K, ours, target, epsilon) == pytest.approx(objective, rel=1e-4)
    assert info.objective == pytest.approx(objective, rel=1e-4)
    scores = K @ theirs + peer.intercept_
    np.testing.assert_allclose(jc.decision_function(model, X), scores, atol=5e-3)


def weights(seed, n):
    return np.random.default_rng(seed).uniform(0.5, 2, n) ** (seed % 2)


@given(seed=seeds, nu=shares)
def test_nu_matches_libsvm(seed, nu):
    X, y = two_blobs(seed, n=400)
    model, info = jc.svm.fit_nu(X, y, kernel=RBF(0.3), nu=nu, sample_weight=weights(seed, 400))
    peer = NuSVC(gamma=0.3, nu=nu, tol=1e-8).fit(X, y, weights(seed, 400))
    assert_same_solution(model, info, peer, X, 0 * y)


@given(seed=seeds, epsilon=st.sampled_from([0.0, 0.1, 0.5]))
def test_regression_matches_libsvm(seed, epsilon):
    X, signs = two_blobs(seed, n=400)
    y, weight = np.sin(X[:, 0]) + 0.3 * signs + 5, weights(seed, 400)
    model, info = jc.svm.fit_regression(
        X, y, kernel=RBF(0.3), epsilon=epsilon, sample_weight=weight
    )
    peer = SVR(gamma=0.3, epsilon=epsilon, tol=1e-6).fit(X, y, weight)
    assert_same_solution(model, info, peer, X, y - 5, epsilon)


@given(seed=seeds, nu=shares)
def test_one_class_matches_libsvm(seed, nu):
    X, y = two_blobs(seed, n=400)
    model, info = jc.svm.fit_one_class(X, kernel=RBF(0.3), nu=nu, sample_weight=weights(seed, 400))
    peer = OneClassSVM(gamma=0.3, nu=nu, tol=1e-6).fit(X, sample_weight=weights(seed, 400))
    assert_same_solution(model, info, peer, X, 0 * y)
    assert set(jc.predict(model, X)) == {-1, 1}


def test_the_linear_one_class_svm_keeps_its_origin():
    X = two_blobs(0)[0] + 3
    model, _ = jc.svm.fit_one_class(X, kernel=Linear())
    peer = OneClassSVM(kernel="linear", tol=1e-6).fit(X)
    np.testing.assert_allclose(model.w, peer.coef_[0], rtol=1e-4)


def test_regression_keeps_small_differences_of_large_targets():
    X = two_blobs(0)[0]
    near, _ = jc.svm.fit_regression(X, X[:, 0])
    far, _ = jc.svm.fit_regression(X, X[:, 0] + 1.7e9)
    np.testing.assert_allclose(jc.predict(far, X) - 1.7e9, jc.predict(near, X), atol=3e-3)


def test_an_infeasible_nu_is_told_its_range():
    X, y = two_blobs(0, n=10)[0], np.arange(10) < 2
    with pytest.raises(ValueError, match=r"infeasible.*\(0, 0.4\]"):
        jc.svm.fit_nu(X, y, nu=0.5)
    with pytest.raises(ValueError, match=r"infeasible.*\(0, 1\]"):
        jc.svm.fit_one_class(X, nu=1.5)
    assert jax.jit(lambda nu: jc.svm.fit_nu(X, y, nu=nu)[1].status)(0.5) == jc.Status.INVALID_INPUT


def test_nu_keeps_its_sums_under_weights_of_six_decades():
    rng = campaign.generator("kernel: nu-SVC, rbf, 60 x 6", 20270112, 13)
    problem, _ = untidy._draw(rng, "nu-SVC", 60, 6)
    model, info = untidy._fit("nu-SVC", "rbf", problem)
    shares = abs(model.dual_coef_by_row(60)) / problem.weight
    C = abs(model.dual_coef.astype(float)).sum() / (problem.setting * problem.weight.sum())
    assert info.converged and shares.max() < C * (1 + 1e-6)


@pytest.mark.parametrize("nu", [0.2, 1.0])
def test_nu_regression_has_libsvms_solution(nu, X3):
    y, weight = 5 + np.sin(X3[:, 0]), np.arange(60) % 3 + 1.0
    options = {"nu": nu, "C": 2.0, "tol": 1e-6}
    peer, K = NuSVR(gamma=0.5, **options).fit(X3, y, weight), jc.kernels.RBF(0.5)(X3)
    coef = np.bincount(peer.support_, peer.dual_coef_[0], 60)
    for rows, kernel in (X3, jc.kernels.RBF(0.5)), (K, jc.kernels.Precomputed()):
        model, info = jc.svm.fit_nu_regression(
            rows, y, kernel=kernel, sample_weight=weight, **options
        )
        assert info.objective == pytest.approx(coef @ K @ coef / 2 - y @ coef, rel=1e-5)
        np.testing.assert_allclose(jc.predict(model, rows), peer.predict(X3), atol=1e-4)
        assert len(set(model.support)) == len(model.support)
