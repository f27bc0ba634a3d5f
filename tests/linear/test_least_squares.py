import numpy as np
import optax
import pytest
from sklearn.linear_model import ElasticNet, LinearRegression, Ridge, RidgeClassifier

import jaxclf as jc

fit = jc.linear.fit_least_squares


@pytest.fixture
def targets(X5):
    rng = np.random.default_rng(2)
    return X5[:, :2] @ rng.normal(size=(2, 3)) + rng.normal(size=(60, 3))


@pytest.mark.parametrize("columns", [0, slice(None)])
def test_equals_ridge_regression(X5, targets, columns):
    y, weight = 1e6 + targets[:, columns], np.linspace(0, 2, 60)
    model, info = fit(X5, y, ridge=3.0, sample_weight=weight)
    peer = Ridge(3.0).fit(X5, y, weight)
    np.testing.assert_allclose(model.w.T, peer.coef_, atol=1e-8)
    np.testing.assert_allclose(jc.predict(model, X5), peer.predict(X5), atol=1e-7, rtol=0)
    errors = (peer.predict(X5) - y).reshape(60, -1) ** 2
    assert 2 * info.objective == pytest.approx((weight @ errors).sum() + 3 * (peer.coef_**2).sum())


def test_equals_the_elastic_net(X5, targets):
    model, _ = fit(X5, targets[:, 0], ridge=15.0, lasso=15.0)
    peer = ElasticNet(0.5, l1_ratio=0.5, tol=1e-13).fit(X5, targets[:, 0])
    np.testing.assert_allclose(model.w, peer.coef_, atol=1e-7)
    assert (model.w == 0).sum() == (peer.coef_ == 0).sum() > 0


def test_repeated_and_constant_columns(X5, targets):
    X = np.column_stack([X5[:, :3], X5[:, 0], np.ones(60)])
    model, _ = fit(X, targets[:, 0])
    np.testing.assert_allclose(model.w, LinearRegression().fit(X, targets[:, 0]).coef_, atol=1e-3)


def test_an_exact_fit_converges(X5):
    model, _ = fit(X5, X5 @ np.arange(5.0) + 7)
    np.testing.assert_allclose([*model.w, model.b], [0, 1, 2, 3, 4, 7], atol=1e-10)


@pytest.mark.parametrize("classes", [2, 3])
def test_labels_are_fitted_as_signs(X5, y3, classes):
    y = np.array(["b", "a", "c"])[y3 % classes]
    model, _ = fit(X5, y, ridge=1.0)
    peer = RidgeClassifier().fit(X5, y)
    np.testing.assert_allclose(jc.decision_function(model, X5), peer.decision_function(X5))
    np.testing.assert_array_equal(jc.predict(model, X5), peer.predict(X5))


def test_the_linear_neuron_reaches_least_squares(X5, targets):
    y = targets[:, 0]
    model, _ = fit(X5, y, optimizer=optax.sgd(lambda t: 0.2 / (t + 40)), batch_size=20, tol=1e-3)
    loss = jc.linear.least_squares_loss(model, X5, y)
    assert loss == pytest.approx(fit(X5, y)[1].objective, rel=1e-3)
