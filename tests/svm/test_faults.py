"""Inputs on which other SVM libraries hang, or give a wrong answer in silence."""

import signal
import subprocess
import sys
import warnings

import jax
import numpy as np
import pytest
from sklearn.svm import SVC

import jaxclf as jc
from jaxclf.kernels import RBF, Linear, Polynomial
from tests.svm.reference import full_coefficients, optimality_gap, two_blobs

one_vs_one = jc.multiclass.one_vs_one(jc.svm.fit)
XOR = np.array([[0.0, 0], [1, 1], [0, 1], [1, 0]]), [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("X", "y", "degree"), [([[3, 5e4], [4, 5e4]], [0, 1], 2), ([[20], [-20], [19]], [0, 1, 0], 20)]
)
def test_huge_kernel_values_still_separate(X, y, degree):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model, info = jc.svm.fit(X, y, kernel=Polynomial(degree))
    assert jc.predict(model, X).tolist() == y or not info.converged
    assert info.converged or "scaling" in str(caught[0].message)


@pytest.mark.slow
def test_a_hopeless_problem_ends_with_a_warning():
    random = np.random.default_rng(0)
    X, y = random.random((300, 1)), random.integers(2, size=300)
    with pytest.warns(jc.ConvergenceWarning, match="scaling"):
        _, info = jc.svm.fit(X, y, kernel=Polynomial(8, 10.0), C=1e4)
    assert not info.converged


def test_overflow_is_named():
    with pytest.raises(jc.FitError, match="overflow"):
        jc.svm.fit([[1e20], [-1e20], [9e19]], [0, 1, 0], kernel=Polynomial(20))


@pytest.mark.parametrize("problem", [XOR, two_blobs(0, n=60), ([[1, 1], [1, 1]], [0, 1])])
def test_the_hard_margin_says_when_the_data_are_not_separable(problem):
    with pytest.raises(jc.FitError, match="not separable"):
        jc.svm.fit(*problem, kernel=Linear(), C=np.inf)


def test_the_step_cap_is_exact():
    with pytest.warns(jc.ConvergenceWarning, match="step limit"):
        _, info = jc.svm.fit(*two_blobs(0), max_steps=7)
    assert (info.steps, info.status) == (7, jc.Status.MAX_STEPS)


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_a_long_fit_can_be_interrupted():
    program = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
        "import numpy as np, jaxclf as jc; r = np.random.default_rng(0); "
        "jc.svm.fit(r.normal(size=(30000, 8)), r.integers(2, size=30000), C=1e3, progress=True)"
    )
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.PIPE) as fit:
        assert fit.stderr.read(5) == b"\rstep"
        fit.send_signal(signal.SIGINT)
        output = fit.stderr.read()
    assert b"KeyboardInterrupt" in output
    assert output.count(b"\rstep") <= 2


@pytest.mark.parametrize("kernel", [RBF(0.5), Linear(), None])
@pytest.mark.parametrize("shift", [30000, 1.7e9])
def test_a_shift_changes_no_score(kernel, shift):
    X, y = np.arange(4.0)[:, None], [0, 0, 1, 1]
    near, far = (
        jc.decision_function(jc.svm.fit(rows, y, kernel=kernel)[0], rows) for rows in (X, X + shift)
    )
    np.testing.assert_allclose(far, near, atol=1e-5)


def test_float64_finishes_what_float32_cannot_certify(X3, y3):
    X, y = X3[y3 < 2], y3[y3 < 2]
    model, info = jc.svm.fit(X, y, kernel=RBF(1e-3), C=1e5)
    assert info.converged and model.coef.dtype == np.float64
    K = np.exp(-1e-3 * ((X[:, None] - X) ** 2).sum(2))
    beta = full_coefficients(model.support, model.dual_coef, len(y))
    assert optimality_gap(K, beta, 2 * y - 1, 1e5) <= 1e-3
    peer = SVC(gamma=1e-3, C=1e5).fit(X3, y3)
    assert (
        jc.predict(one_vs_one(X3, y3, kernel=RBF(1e-3), C=1e5)[0], X3) == peer.predict(X3)
    ).all()
    status = jax.jit(lambda C: jc.svm.fit(X, y, kernel=RBF(1e-3), C=C)[1].status)(1e5)
    assert status == jc.Status.IMPRECISE


@pytest.mark.parametrize("distance", [1e2, 1e3, 1e5])
def test_tight_clusters_far_apart_agree_with_libsvm(distance):
    X, y = two_blobs(0, n=60, width=2)
    X += distance * (np.arange(60) % 2)[:, None]
    model, _ = jc.svm.fit(X, y, kernel=RBF(1.0))
    expected = SVC(gamma=1.0, tol=1e-6).fit(X, y).decision_function(X)
    np.testing.assert_allclose(jc.decision_function(model, X), expected, atol=2e-3)


def test_the_default_gamma_follows_the_scale_and_the_weights(X3, y3):
    model, _ = one_vs_one(X3, y3)
    assert model.members.kernel.gamma == pytest.approx(1 / (2 * X3.var()))
    np.testing.assert_allclose(
        jc.decision_function(one_vs_one(1000 * X3, y3)[0], 1000 * X3),
        jc.decision_function(model, X3),
        atol=1e-3,
    )
    assert np.isfinite(jc.decision_function(one_vs_one(0 * X3 + 0.1, y3)[0], X3)).all()
    counts = np.arange(60) % 4
    weighted, _ = one_vs_one(X3, y3, sample_weight=counts)
    repeated, _ = one_vs_one(X3.repeat(counts, 0), y3.repeat(counts))
    np.testing.assert_allclose(
        *(jc.decision_function(m, X3) for m in (weighted, repeated)), atol=1e-3
    )


def test_twenty_values_of_C_compile_once(X3, y3, caplog):
    X, y = X3[:40], y3[:40]
    jc.svm.fit(X, y, kernel=RBF(0.5))
    with jax.log_compiles():
        for C in [1, np.float32(2), *np.geomspace(0.01, 10, 18)]:
            model, _ = jc.svm.fit(X, y, kernel=RBF(C), C=C)
        assert "Compiling" not in caplog.text
        for rows in range(1, 61):
            jc.predict(model, X3[:rows])
    assert caplog.text.count("Compiling") <= 3


def test_products_ask_for_full_precision(X3, y3):
    def scores(X):
        return jc.decision_function(one_vs_one(X, y3)[0], X).sum()

    products = [
        line
        for line in jax.jit(jax.grad(scores)).lower(X3).as_text().splitlines()
        if "dot_general" in line
    ]
    assert products and all("HIGHEST" in line for line in products)


def test_no_array_grows_with_the_square_of_the_rows():
    def fit(X, y):
        return jc.svm.fit(X, y, classes=(0, 1), cache_mb=16)

    shapes = (
        jax.ShapeDtypeStruct((200_000, 2), np.float32),
        jax.ShapeDtypeStruct((200_000,), np.int32),
    )
    memory = jax.jit(fit).lower(*shapes).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 200 * 2**20
