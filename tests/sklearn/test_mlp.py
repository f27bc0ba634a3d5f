import numpy as np
import pytest
import sklearn.neural_network
from numpy.testing import assert_allclose

from jaxclf.sklearn import MLPClassifier, MLPRegressor
from tests.sklearn.checks import estimator_checks

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.slow
@estimator_checks(MLPClassifier())
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
@estimator_checks(MLPRegressor())
def test_estimator_checks_of_the_regressor(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor])
@pytest.mark.parametrize("solver", ["sgd", "adam"])
def test_updates_from_the_same_weights_are_scikit_learns(X3, y3, kind, solver):
    X, y = X3 - X3.mean(0), y3 - 1
    options = {
        "hidden_layer_sizes": 4,
        "solver": solver,
        "alpha": 3.0,
        "warm_start": True,
        "max_iter": 5,
    }
    ours = kind(random_state=0, **options).fit(X, y)
    theirs = getattr(sklearn.neural_network, kind.__name__)(**options).fit(X, y)
    theirs.coefs_, theirs.intercepts_ = ours.coefs_, ours.intercepts_
    ours.fit(X, y), theirs.fit(X, y)
    assert_allclose(ours.loss_curve_[5:], theirs.loss_curve_[5:], rtol=1e-5)
    assert_allclose(ours.coefs_[0], theirs.coefs_[0], atol=1e-5)


def test_partial_fits_carry_the_optimizer_on(X3, y3):
    whole, parts = (
        MLPClassifier(max_iter=5, random_state=0).fit(X3, y3),
        MLPClassifier(random_state=0),
    )
    for _ in range(5):
        parts.partial_fit(X3, y3, classes=[0, 1, 2])
    assert_allclose(parts.loss_curve_, whole.loss_curve_, rtol=1e-6)


@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor])
def test_early_stopping_keeps_the_best_validation_score(X3, y3, kind):
    fitted = kind(early_stopping=True, validation_fraction=0.3, random_state=0).fit(X3, y3)
    *_, (X, y, _) = fitted._hold_out(X3, y3, None, kind is MLPClassifier)
    assert fitted.score(X, y) == pytest.approx(np.max(fitted.validation_scores_), abs=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"solver": "lbfgs"},
        {"solver": "sgd", "learning_rate": "invscaling", "learning_rate_init": 0.5},
    ],
)
def test_other_solvers_learn(X3, y3, options):
    assert MLPClassifier(random_state=0, **options).fit(X3, y3).score(X3, y3) > 0.85


@pytest.mark.parametrize(
    "options", [{"learning_rate": "adaptive"}, {"max_fun": 5}, {"loss": "poisson"}]
)
def test_unsupported_settings_are_refused_by_name(X3, y3, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        MLPRegressor(**options).fit(X3, y3)


def test_single_rows_teach_as_much_as_in_scikit_learn():
    X = np.random.default_rng(0).normal(size=(1500, 2))
    y, scores = X.prod(1), []
    for kind in MLPRegressor, sklearn.neural_network.MLPRegressor:
        network = kind(random_state=0)
        for row in range(1000):
            network.partial_fit(X[[row]], y[[row]])
        scores.append(network.score(X[1000:], y[1000:]))
    assert scores[0] > scores[1] - 0.05 > 0.5


@pytest.mark.parametrize("batch_size", ["auto", 1])
def test_heavy_tailed_targets_give_a_model(batch_size):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 5))
    y = np.exp(5 + X[:, 0] + 1.5 * rng.normal(size=3000))
    assert MLPRegressor(batch_size=batch_size, max_iter=5, random_state=0).fit(X, y).score(X, y) > 0
