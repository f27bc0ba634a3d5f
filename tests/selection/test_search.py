import functools

import jax
import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from sklearn.svm import SVC

import jaxclf as jc
from jaxclf.selection import grid_search, log_loss
from jaxclf.selection.held_out import Study
from jaxclf.selection.paths import score_paths
from jaxclf.selection.scoring import Scoring

one_vs_one, one_vs_rest = (
    jc.multiclass.one_vs_one(jc.svm.fit),
    jc.multiclass.one_vs_rest(jc.svm.fit),
)
GRID = {"C": [10.0, 0.1, 1000.0], "gamma": [0.05, 1.0]}


def opaque(fit):
    """The same fit, in a form that the search cannot recognise."""
    return lambda *arguments, **options: fit(*arguments, **options)


@pytest.mark.parametrize("folds", [5, ShuffleSplit(3, test_size=0.3, random_state=0)])
def test_table_and_best_model_are_scikit_learns(X3, y3, folds):
    y = np.array([7, 2, 4])[y3]
    ours = grid_search(one_vs_one, X3, y, GRID, folds=folds)
    theirs = GridSearchCV(SVC(break_ties=True), GRID, cv=folds).fit(X3, y)
    np.testing.assert_allclose(ours.mean_scores.ravel(), theirs.cv_results_["mean_test_score"])
    assert ours.best_params == theirs.best_params_
    assert ours.best_score == pytest.approx(theirs.best_score_)
    np.testing.assert_array_equal(jc.predict(ours.model, X3), theirs.predict(X3))


@pytest.mark.optimised
def test_the_guides_grid_on_svmguide3(dataset):
    X, y = dataset("svmguide3.xz")
    X = (X - X.min(0)) / np.maximum(np.ptp(X, axis=0), 1e-9) * 2 - 1
    grid = {"C": 2.0 ** np.array([-3, 3, 7, 11]), "gamma": 2.0 ** np.array([-9, -3])}
    ours = grid_search(jc.svm.fit, X, y, grid, refit=False)
    theirs = GridSearchCV(SVC(), grid, refit=False).fit(X, y)
    np.testing.assert_allclose(
        ours.mean_scores.ravel(), theirs.cv_results_["mean_test_score"], atol=0.002
    )


@pytest.mark.parametrize("fit", [jc.svm.fit, one_vs_one, one_vs_rest])
@pytest.mark.parametrize("case", ["default gamma", "weights", "shifted", "precomputed"])
def test_paths_give_the_scores_of_separate_fits(X3, y3, fit, case):
    y, X, weight, kernel = y3 % 2 if fit is jc.svm.fit else y3, X3, None, jc.kernels.RBF(0.5)
    if case == "default gamma":
        kernel = None
    elif case == "weights":
        weight = np.arange(60) % 3 * 0.7
    elif case == "shifted":
        X = X3 + 1.7e9
    else:
        X, kernel = jc.kernels.gram(kernel, X3), jc.kernels.Precomputed()
    values, options = [3.0, 0.3, 3.0, 30.0], {"kernel": kernel, "tol": 1e-4}
    study = Study.of(X, y, weight, 3, None)
    points = [options | {"C": C} for C in values]
    along = score_paths(fit, study, points, Scoring.of(log_loss), False, False)[..., 0]
    apart = grid_search(
        opaque(fit),
        X,
        y,
        {"C": values},
        folds=3,
        metric=log_loss,
        sample_weight=weight,
        refit=False,
        **options,
    )
    np.testing.assert_allclose(along, apart.scores, atol=1e-3)


def test_a_point_that_overflows_scores_nan_and_spoils_no_other(X3, y3):
    kernel = jc.kernels.Polynomial(60)
    with pytest.warns(jc.ConvergenceWarning, match="5 of 10 fits failed"):
        search = grid_search(jc.svm.fit, X3, y3 % 2, {"gamma": [1e-4, 1e8]}, kernel=kernel)
    assert np.isfinite(search.scores[0]).all() and np.isnan(search.scores[1]).all()


def test_a_grid_needs_no_room_for_a_gram_matrix(X3, y3):
    fit = functools.partial(jc.svm.fit, cache_mb=0.02)
    small, large = (grid_search(f, X3, y3 % 2, GRID, refit=False) for f in (fit, jc.svm.fit))
    np.testing.assert_allclose(small.scores, large.scores)


def test_a_class_without_weight_is_never_predicted(X3, y3):
    search = grid_search(one_vs_one, X3, y3, GRID, sample_weight=(y3 != 0) * 1.0)
    np.testing.assert_allclose(
        search.scores, grid_search(jc.svm.fit, X3[20:], y3[20:], GRID).scores
    )
    assert 0 not in jc.predict(search.model, X3)


def test_any_fit_and_any_values(X3, y3):
    search = grid_search(
        jc.tree.fit, X3, y3, {"max_depth": np.array([1, 2]), "criterion": ["gini"]}
    )
    assert search.scores.shape == (2, 1, 5)
    assert search.best_params == {"max_depth": 2, "criterion": "gini"}
    assert search.mean_scores[0, 0] <= 2 / 3


def test_a_failed_fit_scores_nan(X3, y3):
    options = {"kernel": jc.kernels.Linear(), "folds": 2}
    with pytest.warns(jc.ConvergenceWarning, match="2 of 4 fits failed.*not separable"):
        search = grid_search(jc.svm.fit, X3, y3 % 2, {"C": [np.inf, 1.0]}, **options)
    assert np.isnan(search.scores[0]).all()
    assert search.best_params == {"C": 1.0}
    with pytest.raises(jc.FitError, match="not separable"):
        grid_search(jc.svm.fit, X3, y3 % 2, {"C": [np.inf]}, **options)


@pytest.mark.parametrize(
    ("grid", "options", "cause"),
    [
        ({"C": []}, {}, "list of values"),
        ({"C": 1.0}, {}, "list of values"),
        ({"C": [1.0, -1.0]}, {}, "C must be positive"),
        ({"gamma": [-1.0]}, {}, "gamma must be non-negative"),
        ({"C": [1.0]}, {"C": 2.0}, "both"),
        ([("C", [1.0])], {}, "must map"),
    ],
)
def test_bad_grids_are_named(X3, y3, grid, options, cause):
    with pytest.raises(ValueError, match=cause):
        grid_search(one_vs_one, X3, y3, grid, **options)


def test_a_traced_search_is_refused(X3, y3):
    with pytest.raises(ValueError, match="needs concrete input"):
        jax.jit(lambda X: grid_search(one_vs_one, X, y3, GRID))(X3)
