import jax
import numpy as np
import optax
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import jaxclf as jc
from jaxclf.linear import exact

fit = jc.linear.fit_logistic


@pytest.mark.parametrize(
    ("classes", "l1_ratio"), [(2, 0.0), (3, 0.0), (2, 0.5), (2, 1.0), (3, 1.0)]
)
def test_equals_scikit_learn(X5, y3, classes, l1_ratio):
    y, weight = y3 % classes, np.linspace(0.5, 2, 60)
    model, info = fit(X5, y, C=0.2, l1_ratio=l1_ratio, sample_weight=weight)
    peer = LogisticRegression(C=0.2, l1_ratio=l1_ratio, solver="saga", tol=1e-11, max_iter=10**5)
    peer.set_params(random_state=0).fit(X5, y, weight)
    np.testing.assert_allclose(jc.predict_proba(model, X5), peer.predict_proba(X5), atol=1e-6)
    np.testing.assert_array_equal(np.atleast_2d(model.w.T) == 0, peer.coef_ == 0)
    loss = jc.linear.logistic_loss(model, X5, y, C=0.2, l1_ratio=l1_ratio, sample_weight=weight)
    assert info.objective == pytest.approx(float(loss), rel=1e-5)


def test_without_penalty_or_bias(X5, y3):
    model, _ = fit(X5, y3, C=np.inf, bias=False)
    peer = LogisticRegression(C=np.inf, fit_intercept=False, tol=1e-12).fit(X5, y3)
    np.testing.assert_allclose(jc.predict_proba(model, X5), peer.predict_proba(X5), atol=1e-6)
    assert not model.b.any()


def test_separable_classes_without_penalty_end_with_a_separator(X5, y3):
    X = X5 + 10 * np.eye(5)[y3]
    model, _ = fit(X, y3, C=np.inf)
    assert jc.predict_proba(model, X)[np.arange(60), y3].min() > 0.999


def test_large_features_reach_the_optimum():
    rng = np.random.default_rng(0)
    X, y = 1e3 * rng.normal(size=(200, 2)), rng.integers(2, size=200)
    model, _ = fit(X, y)
    np.testing.assert_allclose(X.T @ (y - expit(X @ model.w + model.b)), model.w, atol=1e-6)


def test_the_bias_is_not_penalised():
    model, _ = fit(np.zeros((10, 1)), np.arange(10) >= 2, C=1e-6)
    assert model.b == pytest.approx(np.log(4))


def test_the_loss_has_a_finite_gradient_at_zero(X5, y3):
    model = jc.linear.LinearModel(np.zeros((5, 3)), np.zeros(3), fit(X5, y3)[0].classes)
    gradient = jax.grad(jc.linear.logistic_loss)(model, X5, y3, l1_ratio=0.5)
    np.testing.assert_allclose(gradient.w, X5.T @ (1 / 3 - np.eye(3)[y3]), atol=1e-4)


def test_lbfgs_reaches_the_same_objective(X5, y3):
    _, info = fit(X5, y3, optimizer=optax.lbfgs())
    assert info.objective == pytest.approx(fit(X5, y3)[1].objective, rel=1e-5)


def test_sampled_hessians_reach_the_same_optimum():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(9000, 130)).astype(np.float32)
    y = (X[:, :9] + rng.normal(size=(9000, 9))).argmax(1)
    model, _ = fit(X, y)
    peer = LogisticRegression(tol=1e-8, max_iter=1000).fit(X.astype(float), y)
    np.testing.assert_allclose(jc.predict_proba(model, X), peer.predict_proba(X), atol=3e-3)


@pytest.mark.optimised
def test_a_kept_factor_reaches_the_optimum_whether_or_not_classes_share_it(monkeypatch):
    solve, kept = exact.solve, []

    def watched(*arguments, **options):
        kept.append((state := solve(*arguments, **options)).factor)
        return state

    monkeypatch.setattr(exact, "solve", watched)
    rng, y = np.random.default_rng(0), np.arange(1500) % 3
    X = rng.normal(size=(1500, 350)) + 0.1 * rng.normal(size=(3, 350))[y]
    for C, needs_own_blocks in (1e-3, False), (10, True):
        kept.clear()
        model, info = fit(X, y, C=C)
        assert info.converged and kept[0].is_own == needs_own_blocks
        peer = LogisticRegression(C=C, solver="newton-cg", tol=1e-9).fit(X, y)
        best = jc.linear.LinearModel(peer.coef_.T, peer.intercept_, model.classes)
        ours, least = (jc.linear.logistic_loss(each, X, y, C=C) for each in (model, best))
        assert float(ours) == pytest.approx(float(least), rel=1e-4)
