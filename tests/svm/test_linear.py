import jax
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.svm import SVC, LinearSVC

import jaxclf as jc

fit = jc.svm.fit_linear


@given(st.integers(0, 10**6), st.floats(-4, 2))
def test_equals_libsvm(seed, exponent):
    rng, C = np.random.default_rng(seed), 10**exponent
    y = np.arange(60) % 2
    X, weight = rng.normal(size=(60, 2)) + y[:, None], 1.0 + seed % 2 * rng.random(60)
    model, info = fit(X, y, C=C, sample_weight=weight)
    peer = SVC(kernel="linear", C=C, tol=1e-9).fit(X, y, weight)
    np.testing.assert_allclose(jc.decision_function(model, X), peer.decision_function(X), atol=2e-3)
    dual = abs(peer.dual_coef_).sum() - (peer.coef_**2).sum() / 2
    assert info.objective == pytest.approx(dual, rel=1e-6)


def test_hard_margin(X3, y3):
    X, y = X3 + 4 * (y3 > 0)[:, None], np.where(y3 > 0, 1, -1)
    model, info = fit(X, y, C=np.inf)
    peer = SVC(kernel="linear", C=1e6, tol=1e-9).fit(X, y)
    np.testing.assert_allclose(model.w, peer.dual_coef_[0] @ X[peer.support_], rtol=1e-4)
    heights = X @ model.w / np.linalg.norm(model.w)
    assert jc.svm.margin(model) == pytest.approx(heights[y > 0].min() - heights[y < 0].max())
    assert info.objective == pytest.approx(model.w @ model.w / 2)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_xor_is_not_separable(loss):
    with pytest.raises(jc.FitError, match="not separable"):
        fit([[0, 0], [1, 1], [0, 1], [1, 0]], [0, 0, 1, 1], C=np.inf, loss=loss)


@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_squared_hinge_equals_liblinear_without_a_bias(X3, y3, penalty):
    X, y = X3 - 2, y3 > 0
    model, _ = fit(X, y, C=0.1, loss="squared_hinge", l1_ratio=float(penalty == "l1"), bias=False)
    peer = LinearSVC(penalty, C=0.1, dual=False, fit_intercept=False, tol=1e-10, random_state=0)
    np.testing.assert_allclose(model.w, peer.fit(X, y).coef_[0], atol=1e-5)


def test_optax_reaches_the_same_objective(X3, y3):
    optimizer = optax.adam(optax.exponential_decay(0.1, 100, 0.5))
    model, _ = fit(X3, y3 > 0, optimizer=optimizer)
    expected = fit(X3, y3 > 0)[1].objective
    assert jc.svm.linear_loss(model, X3, y3 > 0) == pytest.approx(expected, rel=1e-3)


def test_refusals(X3, y3):
    with pytest.raises(ValueError, match="one_vs_rest"):
        fit(X3, y3)
    with pytest.raises(ValueError, match="loss must be"):
        fit(X3, y3 > 0, loss="huber")
    with pytest.raises(ValueError, match="l1_ratio needs a smooth loss"):
        fit(X3, y3 > 0, l1_ratio=0.5)
    with pytest.raises(ValueError, match="hard margin"):
        fit(X3, y3 > 0, C=np.inf, optimizer=optax.sgd(0.1))
    with pytest.raises(TypeError, match="gives no probabilities"):
        jc.predict_proba(fit(X3, y3 > 0)[0], X3)


def test_the_certificate_holds_where_liblinear_stops_at_its_cap(dataset):
    X, y = dataset("a9a.xz")
    model, info = fit(X, y)
    primal = model.w @ model.w / 2 + np.maximum(1 - y * (X @ model.w + model.b), 0).sum()
    assert info.residual <= 1e-4
    assert info.objective == pytest.approx(primal, rel=1e-5)
    assert primal <= fit(X, y, tol=1e-6)[1].objective * (1 + info.residual)


def test_a_traced_regression_counts_the_rounding_of_a_far_bias():
    X = np.random.default_rng(0).normal(size=(8, 20)).astype(np.float32)
    fit = jax.jit(lambda y: jc.svm.fit_linear_regression(X, y, C=0.5)[1].status)
    assert fit(10 * X[:, 0]) == jc.Status.CONVERGED
    assert fit(10 * X[:, 0] + 1e6) == jc.Status.IMPRECISE
