"""Kernel forms and few-shot heads, whose weights are coefficients of the rows."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from sklearn.kernel_ridge import KernelRidge

import jaxclf as jc
from jaxclf.kernels import RBF, Linear


@pytest.mark.parametrize(
    ("rows", "ridge", "tolerance"),
    [(50, 1.0, 1e-9), (50, 1e-8, 1e-5), (1100, 1.0, 2e-3), (1100, 1e-4, 1e-6)],
)
def test_kernel_ridge_equals_scikit_learns(rows, ridge, tolerance):
    rng = np.random.default_rng(0)
    X, weight = rng.normal(size=(rows, 4)) + 1000, rng.integers(3, size=rows)
    y = np.sin(X[:, :2]) + rng.normal(0, 0.1, (rows, 2))
    options = {"kernel": RBF(0.5), "ridge": ridge, "bias": False, "sample_weight": weight}
    model, info = jc.linear.fit_least_squares(X, y, **options)
    peer = KernelRidge(ridge, kernel="rbf", gamma=0.5).fit(X - 1000, y, weight)
    assert_allclose(jc.predict(model, X), peer.predict(X - 1000), atol=tolerance)
    loss = jc.linear.least_squares_loss(model, X, y, ridge=ridge, sample_weight=weight)
    assert loss == pytest.approx(info.objective, rel=1e-3)


@pytest.mark.parametrize("wrap", [lambda fit: fit, jc.multiclass.one_vs_rest])
def test_kernel_logistic_regression_with_a_linear_kernel_is_the_linear_fit(wrap, X3, y3):
    fit = wrap(jc.linear.fit_logistic)
    (model, info), (linear, expected) = fit(X3, y3, kernel=Linear(), C=3.0), fit(X3, y3, C=3.0)
    assert_allclose(jc.predict_proba(model, X3), jc.predict_proba(linear, X3), atol=1e-6)
    assert_allclose(info.objective, expected.objective)


def test_an_optimizer_reaches_the_kernel_fits_minimum(X3, y3):
    fit = functools.partial(jc.linear.fit_logistic, X3, y3 > 0, kernel=RBF(2.0))
    info = fit(optimizer=optax.adam(0.02), epochs=2000)[1]
    assert info.converged and info.objective == pytest.approx(fit()[1].objective, rel=1e-3)


@pytest.mark.parametrize(
    ("options", "message"), [({"ridge": 0.0}, "penalty"), ({"lasso": 1.0}, "L1")]
)
def test_a_kernel_needs_a_ridge_alone(options, message, X3):
    with pytest.raises(ValueError, match=message):
        jc.linear.fit_least_squares(X3, X3[:, 0], kernel=RBF(1.0), **options)


@pytest.mark.parametrize(
    "fit",
    [
        functools.partial(jc.svm.fit_crammer_singer, C=0.3),
        jc.linear.fit_logistic,
        functools.partial(jc.linear.fit_least_squares, classes=range(3), ridge=1.0),
    ],
    ids=["Crammer-Singer", "softmax", "ridge"],
)
def test_a_few_shot_head_and_its_gradient_equal_those_in_a_narrow_basis(fit):
    rng, y = np.random.default_rng(0), np.arange(12) % 3
    X, move, queries = rng.normal(size=(3, 12, 26))
    if getattr(fit, "func", fit) is not jc.svm.fit_crammer_singer:  # There it would be a kink.
        X[9] = X[0]  # A solver cannot see how equal rows share their coefficient.
    embed = np.linalg.qr(rng.normal(size=(300, 26)))[0].T / 4

    def loss(t, basis):
        model, info = fit((X + t * move * (np.arange(12) % 9 > 0)[:, None]) @ basis, y)
        return jnp.sin(jc.decision_function(model, queries @ basis)).sum(), info

    (value, info), slope = jax.jit(jax.value_and_grad(loss, has_aux=True))(0.0, embed)
    low, middle, high = (loss(t, np.eye(26) / 4) for t in (-1e-2, 0, 1e-2))
    assert info.converged
    assert_allclose(info.objective, middle[1].objective, 1e-4)
    assert_allclose(value, middle[0], atol=1e-3)
    assert_allclose(slope, (high[0] - low[0]) / 2e-2, 1e-2)
