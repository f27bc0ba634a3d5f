"""Wild cells, far clusters and extreme scales: a converged fit is optimal on every row."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.svm import SVC, SVR

import jaxclf as jc
from experiments.untidy.kernel_reference import Formula, Program, crammer_singer_violation
from jaxclf.core.platform import CPU, choices_of
from jaxclf.kernels import RBF, Linear, Precomputed
from jaxclf.solvers.qp.derivative import nan_unless_solved
from tests.svm.reference import full_coefficients, two_blobs

pytestmark = pytest.mark.optimised


def normal_rows(n, seed=0):
    r = np.random.default_rng(seed)
    X = r.normal(size=(n, 8))
    return X, np.where(X[:, 0] + 0.3 * r.normal(size=n) > 0, 1.0, -1.0)


def violation(model, X, estimator, y, setting):
    coef = full_coefficients(model.support, model.dual_coef, len(X))
    program = Program(estimator, y, np.ones(len(X)), setting)
    return program.violation(coef, np.float64(jc.decision_function(model, X)))


def test_rows_with_a_sentinel_score_as_in_libsvm():
    X, y = normal_rows(2000, seed=7)
    X[:5, 7] = -9999
    model, info = jc.svm.fit(X, y, kernel=RBF(1 / 8))
    np.testing.assert_allclose(
        jc.decision_function(model, X[:5]), [-0.324, -0.918, -1, -1, -1], atol=2e-3
    )
    assert violation(model, X, "SVC", y, 1.0) <= info.residual <= 1e-3


@pytest.mark.parametrize("wild", [0, -99, -9999, 2**31 - 1])
def test_a_wild_cell_gives_the_exact_scores_or_a_traced_fit_says_so(wild):
    X, y = two_blobs(0)
    X[:4, 1] = wild
    K = Formula("rbf", 0.3)(X, X)
    expected = SVC(kernel="precomputed", tol=1e-6).fit(K, y).decision_function(K)
    model, _ = jc.svm.fit(X, y, kernel=RBF(0.3))
    np.testing.assert_allclose(jc.decision_function(model, X), expected, atol=2e-3)
    np.testing.assert_allclose(jc.kernels.gram(RBF(0.3), X), K, atol=1e-12)
    model, info = traced_fit(X, y)
    assert info.converged == (wild == 0) or wild == -99
    assert not info.converged or violation(model, X, "SVC", y, 1.0) <= 1e-3


@jax.jit
def traced_fit(X, y):
    return jc.svm.fit(X, y, kernel=RBF(0.3), classes=(-1, 1))


def test_crammer_singer_is_optimal_on_wild_rows(X3, y3):
    X3[::7, 0] = 2**31 - 1
    model, info = jc.svm.fit_crammer_singer(X3, y3, kernel=RBF(0.5))
    coef = np.zeros((60, 3))
    coef[model.support] = model.dual_coef
    scores = Formula("rbf", 0.5)(X3, X3) @ coef + model.bias
    assert crammer_singer_violation(y3, np.ones(60), coef, scores) <= 1e-6
    assert info.converged


@choices_of(CPU._replace(active_rows=1024))
def test_a_first_active_set_of_one_class_is_no_stall():
    X, _ = two_blobs(0, n=2000)
    y = np.where(np.arange(2000) == 1, 1.0, -1.0)
    for row in range(3):
        model, info = jc.svm.fit(X, np.roll(y, row), kernel=RBF(0.3), C=3.0, cache_mb=0.1)
        assert info.converged and violation(model, X, "SVC", np.roll(y, row), 3.0) <= 1e-3


def test_pivoting_finishes_unscaled_columns_with_the_linear_kernel():
    X, y = two_blobs(0)
    X[:, 0] *= 3000
    model, info = jc.svm.fit(X, y, kernel=Linear())
    assert info.converged and violation(model, X, "SVC", y, 1.0) <= 1e-3


@pytest.mark.parametrize("nu", [0.5, 0.05])
def test_a_tiny_margin_ends_soon_and_converges_only_within_tol_of_it(nu):
    X, y = normal_rows(250)
    X[:, 1] = np.exp(8 + 2 * X[:, 1])
    with warnings.catch_warnings(action="ignore"):
        model, info = jc.svm.fit_nu(X, y, nu=nu)
    assert info.steps < 600_000
    assert not info.converged or violation(model, X, "NuSVC", y, nu) <= 1e-3


def test_small_targets_are_fitted_as_closely_as_others():
    X = two_blobs(0, n=400)[0]
    y = np.sin(X[:, 0])
    model, _ = jc.svm.fit_regression(X, 1e-6 * y, kernel=RBF(0.3), C=1e-6, epsilon=1e-7)
    peer = SVR(gamma=0.3, tol=1e-6).fit(X, y)
    np.testing.assert_allclose(1e6 * jc.predict(model, X), peer.predict(X), atol=5e-3)


@pytest.mark.parametrize("nu", [0.05, 0.5])
@pytest.mark.parametrize("kind", ["yes or no", "equal", "normal"])
def test_one_class_leaves_out_at_most_nu(kind, nu):
    r = np.random.default_rng(0)
    rows = {"yes or no": r.integers(2, size=(500, 3)), "equal": np.ones((500, 3))}
    X = rows.get(kind, r.normal(size=(500, 3)))
    model, _ = jc.svm.fit_one_class(X, nu=nu)
    assert np.mean(jc.predict(model, X) == -1) <= nu
    assert violation(model, X, "OneClassSVM", X[:, 0], nu) <= 1e-3
    assert jc.predict(model, X[:1] + 100) == -1


@pytest.mark.parametrize("labels", [(0, 1), ("no", "yes"), (1, 2)])
def test_kernel_loss_takes_the_models_labels_and_grad_takes_the_model(labels):
    X, signs = two_blobs(0)
    y = np.array(labels)[(signs + 1) // 2]
    model, info = jc.svm.fit(X, y, kernel=RBF(0.3))
    for given in y, signs:
        assert jc.svm.kernel_loss(model, X, given) == pytest.approx(-info.objective, rel=1e-3)
    with pytest.raises(ValueError, match="not in classes"):
        jc.svm.kernel_loss(model, X, np.full(len(y), 7))
    if labels == (0, 1):
        loss = jax.jit(jax.value_and_grad(jc.svm.kernel_loss))
        value, gradient = loss(model, X, y)
        assert value == pytest.approx(-info.objective, rel=1e-3)
        assert np.isfinite(gradient.coef).all() and gradient.coef.any()
        value, gradient = loss(model, X, y + (np.arange(len(y)) == 3) * 5)
        assert np.isnan(value) and np.isnan(gradient.bias)


def test_an_asymmetric_precomputed_matrix_is_named(X3, y3):
    K = Formula("rbf", 0.5)(X3, X3)
    K[3, 40] += 0.1
    for fit in jc.svm.fit, jc.svm.fit_regression, jc.svm.fit_crammer_singer:
        with pytest.raises(ValueError, match="symmetric"):
            fit(K, y3 % 2, kernel=Precomputed())


@pytest.mark.parametrize(
    "name", ["fit", "fit_nu", "fit_regression", "fit_one_class", "fit_crammer_singer"]
)
def test_a_wrong_keyword_is_refused_under_the_fits_name(X3, y3, name):
    with pytest.raises(TypeError, match=rf"{name}\b.*'max_iter'.*max_steps"):
        getattr(jc.svm, name)(X3, y3 % 2, max_iter=5)


def test_a_derivative_whose_solve_failed_is_nan():
    right = jnp.ones(4)
    assert nan_unless_solved(1e-4 * right, right, right) == 1
    assert np.isnan(nan_unless_solved(0.1 * right, right, right))


def test_targets_within_tol_of_a_constant_are_fitted_as_by_libsvm_on_raw_timestamps():
    random = np.random.default_rng(0)
    X = random.normal(size=(60, 3)) * [1e3, 2e8, 1] + [0, 1.7e12, 0]
    y = 2e-6 * random.normal(size=60)
    model, info = jc.svm.fit_regression(X, y, kernel=Linear(), C=5.0, epsilon=2e-7)
    assert info.converged and abs(jc.predict(model, X) - y).max() < 1e-3


def test_a_traced_fit_that_rounding_makes_hopeless_ends_early():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(100, 4)), rng.integers(2, size=100)
    X[:9, 0] = 1e9
    fit = jax.jit(lambda X: jc.svm.fit(X, y, kernel=jc.kernels.Linear(), max_steps=10**6)[1])
    info = fit(X)
    assert info.status in (jc.Status.STALLED, jc.Status.IMPRECISE) and info.steps < 3e5
