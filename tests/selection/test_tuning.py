import numpy as np
import optax
import pytest
from scipy.optimize import minimize_scalar
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

import jaxclf as jc
from jaxclf.kernels import RBF, Linear
from jaxclf.selection import cross_validate, log_loss, r_squared, tune


def test_tuning_silences_a_noise_column_and_keeps_weights_positive(X3, y3):
    X, y = np.c_[X3.sum(1), 3 * np.random.default_rng(1).normal(size=60)], y3 == 1
    start = {"C": 1, "kernel": 1.0 * RBF([0.2, 0.2]) + 0.01 * Linear()}
    result = tune(jc.svm.fit, X, y, start, folds=3, steps=30)
    kernel = result.best_params["kernel"]
    assert kernel.left.kernel.gamma[1] < kernel.left.kernel.gamma[0] / 5
    assert kernel.right.scale > 0
    assert result.best_loss == result.losses.min() < 0.8 * result.losses[0]
    for params, loss in (start, result.losses[0]), (result.best_params, result.best_loss):
        again = cross_validate(jc.svm.fit, X, y, folds=3, metric=log_loss, **params)
        assert again.mean == pytest.approx(loss, abs=2e-3)
    assert result.info.converged


@pytest.mark.slow
def test_a_line_search_finds_the_best_c(X3, y3):
    def loss(log_c):
        peer = LogisticRegression(C=np.exp(log_c), tol=1e-8)
        return -cross_val_score(peer, X3, y3 > 0, cv=3, scoring="neg_log_loss").mean()

    options = {"folds": 3, "steps": 6, "optimizer": optax.lbfgs(), "refit": False}
    result = tune(jc.linear.fit_logistic, X3, y3 > 0, {"C": 0.1}, **options)
    assert result.best_loss == pytest.approx(minimize_scalar(loss, bounds=(-5, 5)).fun, 2e-3)


def test_one_vs_one_is_tuned_on_its_pairs(X3, y3):
    fit, y = jc.multiclass.one_vs_one(jc.svm.fit), np.array(["a", "b", "c"])[y3]
    result = tune(fit, X3, y, {"gamma": 20.0}, folds=2, steps=15, optimizer=optax.adam(0.3))
    assert result.best_params["gamma"] < 2
    assert np.mean(jc.predict(result.model, X3) == y) > 0.85


@pytest.mark.parametrize(
    ("params", "options", "cause"),
    [
        ({"C": -1.0}, {}, "C must be positive"),
        ({}, {}, "no number"),
        ({"C": 1.0}, {"C": 1.0}, "both"),
        ({"C": 1.0}, {"steps": -1}, "steps"),
    ],
)
def test_bad_input_is_named(X3, y3, params, options, cause):
    with pytest.raises(ValueError, match=cause):
        tune(jc.svm.fit, X3, y3 % 2, params, **options)


def test_a_score_is_tuned_upwards(X3):
    X = np.random.default_rng(1).permutation(X3)
    options = {"folds": 2, "steps": 5, "objective": r_squared, "refit": False}
    result = tune(jc.linear.fit_least_squares, X, X.sum(1), {"ridge": 100.0}, **options)
    assert result.best_params["ridge"] < 70 and result.best_loss < result.losses[0] < 0


@pytest.mark.slow
def test_a_large_c_is_tuned_with_the_digits_that_it_needs(X3, y3):
    X, y, start = X3.astype(np.float32), y3 == 1, {"C": 1e6, "gamma": 1e-3}
    result = tune(jc.svm.fit, X, y, start, folds=2, steps=2, refit=False)
    expected = cross_validate(jc.svm.fit, X, y, folds=2, metric=log_loss, **start).mean
    assert result.losses[0] == pytest.approx(expected, 2e-3) and result.best_loss < expected
