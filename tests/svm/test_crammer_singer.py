import numpy as np
import optax
import pytest
from scipy.optimize import LinearConstraint, minimize
from sklearn.svm import SVC

import jaxclf as jc

fit = jc.svm.fit_crammer_singer
KERNELS = [None, jc.kernels.Linear(), jc.kernels.RBF(0.5), jc.kernels.Polynomial(2, 0.2)]


def dual_by_slsqp(K, y, bound):
    """The minimum of the dual, as a general quadratic program in (n, k) coefficients."""
    n, k = len(y), y.max() + 1
    own, Q = np.eye(k)[y], np.kron(K, np.eye(k))
    sums = np.vstack([np.kron(np.eye(n), np.ones(k)), np.kron(np.ones(n), np.eye(k))[1:]])
    result = minimize(
        lambda a: (a @ Q @ a / 2 - own.ravel() @ a, Q @ a - own.ravel()),
        np.zeros(n * k),
        jac=True,
        method="SLSQP",
        bounds=[(None, top) for top in (bound[:, None] * own).ravel()],
        constraints=LinearConstraint(sums, 0, 0),
        options={"ftol": 1e-12, "maxiter": 1000},
    )
    return result.fun


@pytest.mark.parametrize("kernel", KERNELS)
def test_equals_an_independent_qp(X3, y3, kernel):
    X, y, weight = X3[::3], y3[::3], np.linspace(0.5, 2, 20)
    model, info = fit(X, y, C=2.0, kernel=kernel, sample_weight=weight)
    expected = -dual_by_slsqp(jc.kernels.gram(kernel or jc.kernels.Linear(), X), y, 2 * weight)
    assert abs(info.objective) == pytest.approx(expected, rel=1e-6)
    loss = jc.svm.crammer_singer_loss(model, X, y, C=2.0, sample_weight=weight)
    assert loss == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("kernel", [None, jc.kernels.RBF(0.5)])
def test_two_classes_are_the_binary_svm_at_twice_c(X3, y3, kernel):
    y = y3 > 0
    model, info = fit(X3, y, C=1.5, kernel=kernel)
    peer = SVC(kernel="rbf" if kernel else "linear", gamma=0.5, C=3, tol=1e-9).fit(X3, y)
    scores = jc.decision_function(model, X3)
    np.testing.assert_allclose(scores, peer.decision_function(X3), atol=1e-4)
    loss = jc.svm.crammer_singer_loss(model, X3, y, C=1.5)
    assert float(loss) == pytest.approx(abs(info.objective), rel=1e-4)


def test_precomputed_kernel_weights_and_warm_start(X3, y3):
    kernel, counts = jc.kernels.RBF(0.5), np.arange(60) % 3
    model, _ = fit(X3, y3, kernel=kernel, sample_weight=counts)
    expected, K = jc.decision_function(model, X3), jc.kernels.gram(kernel, X3)
    np.testing.assert_allclose(model.support_vectors, X3[model.support])
    assert counts[model.support].all()

    given, _ = fit(K, y3, kernel=jc.kernels.Precomputed(), sample_weight=counts)
    np.testing.assert_allclose(jc.decision_function(given, K), expected, atol=1e-6)
    repeated, _ = fit(X3.repeat(counts, 0), y3.repeat(counts), kernel=kernel)
    np.testing.assert_allclose(jc.decision_function(repeated, X3), expected, atol=1e-6)
    start, _ = fit(X3, y3, kernel=kernel, C=10.0)
    warm, _ = fit(X3, y3, kernel=kernel, sample_weight=counts, init=start)
    np.testing.assert_allclose(jc.decision_function(warm, X3), expected, atol=1e-6)


@pytest.mark.parametrize("kernel", [None, jc.kernels.Linear()])
def test_hard_margin(X3, y3, kernel):
    X = X3 + 5 * y3[:, None]
    top = np.sort(jc.decision_function(fit(X, y3, C=np.inf, kernel=kernel)[0], X))
    assert (top[:, 2] - top[:, 1]).min() == pytest.approx(1, abs=1e-3)
    with pytest.raises(jc.FitError, match="not separable"):
        fit(X3, y3, C=np.inf, kernel=kernel)


@pytest.mark.parametrize("kernel", [None, jc.kernels.RBF(0.5)])
def test_optax_reaches_the_same_objective(X3, y3, kernel):
    optimizer = optax.adam(optax.exponential_decay(0.05, 300, 0.5))
    _, info = fit(X3, y3, kernel=kernel, optimizer=optimizer, epochs=5000)
    assert info.objective == pytest.approx(fit(X3, y3, kernel=kernel)[1].objective, rel=5e-3)
