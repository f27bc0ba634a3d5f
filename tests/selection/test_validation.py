import functools

import jax
import numpy as np
import pytest
import scipy.sparse
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold, LeaveOneOut, cross_val_predict, cross_val_score
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import jaxclf as jc
from jaxclf.selection import cross_validate, log_loss

one_vs_one = jc.multiclass.one_vs_one(jc.svm.fit)


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
def test_scores_are_scikit_learns(X3, y3, layout):
    y = np.array(["g", "b", "d"])[y3]
    result = cross_validate(one_vs_one, layout(X3), y)
    np.testing.assert_allclose(result.scores, cross_val_score(SVC(break_ties=True), X3, y))
    assert result.info.converged.shape == (5, 3)
    assert result.info.converged.all()


def test_a_regression_is_scored_by_r_squared(X3):
    y, folds = X3[:, 0] * X3[:, 1], KFold(3, shuffle=True, random_state=0)
    ours = cross_validate(jc.linear.fit_least_squares, X3, y, folds=folds)
    np.testing.assert_allclose(
        ours.scores, cross_val_score(LinearRegression(), X3, y, cv=folds), 1e-4
    )


def test_weights_equal_repeated_rows(X3, y3):
    weight, fold = np.arange(60) % 3, np.arange(60) % 2
    options = {"metric": log_loss, "tol": 1e-5}

    def halves(fold):
        return [(fold == side, fold != side) for side in (0, 1)]

    weighted = cross_validate(
        jc.svm.fit, X3, y3 == 1, folds=halves(fold), sample_weight=weight, **options
    )
    X, y, fold = (np.repeat(array, weight, 0) for array in (X3, y3 == 1, fold))
    repeated = cross_validate(jc.svm.fit, X, y, folds=halves(fold), **options)
    np.testing.assert_allclose(weighted.scores, repeated.scores, 1e-4)


@pytest.mark.slow
def test_traced_lanes_and_gradients_match_concrete_fits(X3, y3):
    def loss(gamma, y=y3 % 2):
        options = {"metric": log_loss, "tol": 1e-8, "classes": (0, 1), "folds": 3}
        return cross_validate(jc.svm.fit, X3, y, gamma=gamma, **options).mean

    with jax.enable_x64():
        lanes = jax.jit(jax.vmap(jax.value_and_grad(loss), (0, None)))
        values, slopes = lanes(np.array([0.2, 0.7]), y3 % 2)
        for gamma, value, slope in zip([0.2, 0.7], values, slopes, strict=True):
            assert value == pytest.approx(loss(gamma), 1e-6)
            assert slope == pytest.approx((loss(gamma + 1e-4) - loss(gamma - 1e-4)) / 2e-4, 1e-3)


def test_gamma_goes_to_a_bound_kernel_or_to_a_fit_that_takes_it(X3, y3):
    def own(X, y, *, gamma, **options):
        return jc.svm.fit(X, y, kernel=jc.kernels.Laplacian(gamma), **options)

    bound = functools.partial(jc.svm.fit, kernel=jc.kernels.Laplacian(9.0))
    options = {"gamma": 0.3, "max_steps": 10**7}  # No path takes a limit, so both fit each fold.
    first, second = (
        cross_validate(f, X3, y3 % 2, metric=log_loss, **options) for f in (own, bound)
    )
    np.testing.assert_array_equal(first.scores, second.scores)


def test_bad_input_is_named(X3, y3):
    with pytest.raises(ValueError, match="X has 60 rows"):
        cross_validate(one_vs_one, X3, y3[1:])
    with pytest.raises(ValueError, match="X contains NaN"):
        cross_validate(one_vs_one, X3 * np.nan, y3)
    with pytest.raises(ValueError, match="Linear has no gamma"):
        cross_validate(one_vs_one, X3, y3, kernel=jc.kernels.Linear(), gamma=1.0)


@pytest.mark.parametrize("whole_numbers", [False, True])
def test_a_regression_has_the_folds_of_k_fold(X3, whole_numbers):
    X, y = X3[:58], np.round(X3[:58].prod(1), 0 if whole_numbers else 5)
    ours = cross_validate(jc.linear.fit_least_squares, X, y)
    np.testing.assert_allclose(ours.scores, cross_val_score(LinearRegression(), X, y), 1e-4)


def test_folds_of_one_row_are_pooled(X3):
    X, y, folds = X3[::3], X3[::3].prod(1), LeaveOneOut()
    expected = r2_score(y, cross_val_predict(LinearRegression(), X, y, cv=folds))
    fit = jc.linear.fit_least_squares
    assert cross_validate(fit, X, y, folds=folds).mean == pytest.approx(expected, 1e-4)
    search = jc.selection.grid_search(fit, X, y, {"ridge": [1e4, 0.0]}, folds=20, refit=False)
    assert search.best_params == {"ridge": 0} and search.best_score == pytest.approx(expected, 1e-4)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("depth", [1, None])
def test_log_loss_is_that_of_the_probabilities(X3, y3, classes, depth):
    X, y = X3[:, :1], y3 % classes
    peer = DecisionTreeClassifier(max_depth=depth)
    expected = -cross_val_score(peer, X, y, cv=2, scoring="neg_log_loss")
    ours = cross_validate(jc.tree.fit, X, y, folds=2, metric=log_loss, max_depth=depth)
    np.testing.assert_allclose(ours.scores, expected, 1e-5)


@pytest.mark.parametrize(("negated", "best"), [(False, np.min), (True, np.max)])
def test_a_grid_seeks_the_lowest_loss(X3, y3, negated, best):
    metric = (lambda *fold: -log_loss(*fold)) if negated else log_loss
    grid = {"C": [1e-4, 1.0]}
    search = jc.selection.grid_search(jc.linear.fit_logistic, X3, y3, grid, metric=metric)
    assert search.best_params == {"C": 1} and search.best_score == best(search.mean_scores)
