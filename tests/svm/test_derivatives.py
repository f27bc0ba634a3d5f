import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import jaxclf as jc
from jaxclf.kernels import RBF, Laplacian, Linear
from jaxclf.solvers.qp import derivative as qp_derivative
from tests.svm.reference import two_blobs

X, y = two_blobs(0, n=50, width=3, distance=1.5)
X_new = two_blobs(1, n=20, width=3)[0]
TIGHT = {"tol": 1e-11}


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


def summary(model, info):
    scores = jc.decision_function(model, X_new)
    return (
        jnp.sin(scores + jnp.arange(scores.size).reshape(scores.shape)).sum() + info.objective.sum()
    )


def assert_matches_finite_differences(function, parameters, forward=False):
    """Along one random direction in each parameter. The differences come from concrete fits."""
    gradient = jax.jit(jax.grad(function))(parameters)
    assert np.isfinite(ravel_pytree(gradient)[0]).all()
    for name, value in parameters.items():
        direction = np.random.default_rng(0).normal(size=np.shape(value))
        ahead, behind = (
            function(parameters | {name: value + h * direction}) for h in (1e-6, -1e-6)
        )
        expected = float(ahead - behind) / 2e-6
        assert np.vdot(gradient[name], direction) == pytest.approx(expected, rel=1e-3, abs=1e-6), (
            name
        )
    if forward:
        tangents = jax.tree.map(np.zeros_like, parameters) | {name: direction}
        slope = jax.jit(lambda p, t: jax.jvp(function, (p,), (t,))[1])(parameters, tangents)
        assert float(slope) == pytest.approx(expected, rel=1e-3)


FITS = {
    "C": lambda X, c, **shared: jc.svm.fit(X, y, C=4 * c, **shared),
    "nu": lambda X, c, **shared: jc.svm.fit_nu(X, y, nu=c, **shared),
    "one class": lambda X, c, **shared: jc.svm.fit_one_class(X, nu=c, **shared),
    "regression": lambda X, c, **shared: jc.svm.fit_regression(
        X, c * y + X[:, 0], C=c, epsilon=c / 4, **shared
    ),
    "one-vs-one": lambda X, c, **shared: jc.multiclass.one_vs_one(jc.svm.fit)(
        X, np.where(np.arange(50) % 3, y, 2), C=c, **shared
    ),
}


@pytest.mark.parametrize("name", FITS)
@pytest.mark.slow
def test_every_parameter_of_every_formulation(float64, name):
    def function(p):
        kernel = RBF(p["gamma"])
        return summary(*FITS[name](p["X"], p["c"], kernel=kernel, sample_weight=p["w"], **TIGHT))

    parameters = {
        "X": X,
        "w": np.linspace(0.5, 2, 50),
        "gamma": np.array([0.2, 0.5, 0.3]),
        "c": 0.43,
    }
    assert_matches_finite_differences(function, parameters, forward=name == "C")


@pytest.mark.slow
def test_a_large_traced_model_skips_only_rows_that_cannot_matter(float64):
    rows, signs = two_blobs(0, n=1100, width=3, distance=2)
    # The flipped last row has no weight, and so only a one-sided derivative.
    rows[-1], signs[-1] = 1, -1

    def function(last, gamma):
        weight = jnp.ones(1100).at[-1].set(last)
        return summary(*jc.svm.fit(rows, signs, kernel=RBF(gamma), sample_weight=weight, **TIGHT))

    value, slopes = jax.jit(jax.value_and_grad(function, (0, 1)))(0.0, 0.3)
    at, heavier, wider = (float(function(*p)) for p in [(0, 0.3), (1e-6, 0.3), (0, 0.3 + 1e-6)])
    assert float(value) == pytest.approx(at)
    np.testing.assert_allclose(slopes, [(heavier - at) / 1e-6, (wider - at) / 1e-6], rtol=1e-3)


def test_duplicates_a_singular_block_and_no_free_vector(float64):
    def function(p):
        twice = np.r_[X[:25], X[:25]], np.r_[y[:25], y[:25]]
        balanced = X, np.resize([-1, 1], 50)
        kernel = RBF(p["gamma"]) + p["mix"] * Laplacian(0.1)
        return summary(*jc.svm.fit(*twice, kernel=kernel, C=p["C"], **TIGHT)) + summary(
            *jc.svm.fit(*balanced, kernel=kernel, C=p["C"] / 1000, **TIGHT)
        )

    assert_matches_finite_differences(function, {"C": 2.0, "gamma": 0.4, "mix": 0.5})


@pytest.mark.slow
def test_more_free_vectors_than_features_under_the_hard_margin(float64):
    grid = np.array([[side, a, b] for side in (-1, 1) for a in range(3) for b in range(3)], float)

    def width(scale):
        model, _ = jc.svm.fit(scale * grid, grid[:, 0], kernel=Linear(), C=np.inf, **TIGHT)
        return jc.svm.margin(model)

    assert float(jax.jit(jax.grad(width))(1.5)) == pytest.approx(2)


@pytest.mark.slow
@pytest.mark.parametrize("rooms", [(4,), (4, 128)])
def test_a_free_block_of_many_tiles_or_too_large_to_factorise(float64, monkeypatch, rooms):
    jax.clear_caches()
    monkeypatch.setattr(qp_derivative, "_ROOMS", rooms)
    monkeypatch.setattr(qp_derivative, "_TILE", 4)
    rows = two_blobs(0, n=70, width=3)

    def function(p):
        return summary(*jc.svm.fit(*rows, kernel=RBF(p["gamma"]), C=5.0, **TIGHT))

    assert_matches_finite_differences(function, {"gamma": 1.0})


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
def test_the_known_gradient_on_heart_scale_with_default_settings(dataset, transform):
    X, y = dataset("heart_scale")

    def loss(C, gamma):
        model, _ = jc.svm.fit(X[:200], y[:200], kernel=RBF(gamma), C=C)
        return jax.nn.softplus(-y[200:] * jc.decision_function(model, X[200:])).mean()

    value, gradient = transform(jax.value_and_grad(loss, (0, 1)))(2.0, 0.1)
    assert float(value) == pytest.approx(0.431825, rel=1e-5)
    assert tuple(map(float, gradient)) == pytest.approx((-0.00053652, 0.391449), rel=1e-3)


@pytest.mark.slow
def test_gradients_batch_and_are_finite_at_a_support_vector():
    def score(gamma, kind):
        return jc.decision_function(jc.svm.fit(X, y, kernel=kind(gamma))[0], X).sum()

    slopes = jax.jit(jax.vmap(jax.grad(lambda g: score(g, RBF))))(jnp.array([0.1, 0.5]))
    assert float(slopes[1]) == pytest.approx(
        float(jax.jit(jax.grad(lambda g: score(g, RBF)))(0.5)), rel=1e-3
    )
    for kind in RBF, Laplacian:
        model, _ = jc.svm.fit(X, y, kernel=kind(0.5))
        at_vectors = jax.grad(lambda X, m=model: jc.decision_function(m, X).sum())(X[model.support])
        assert np.isfinite(at_vectors).all()


def test_a_nearly_constant_kernel_gives_a_model_but_a_doubted_derivative():
    def total(gamma):
        model, info = jc.svm.fit(X[:45], y[:45], kernel=RBF(gamma))
        return jc.decision_function(model, X_new).sum(), info.status

    slope = jax.jit(jax.grad(total, has_aux=True))
    assert slope(0.3)[1] == total(1e-8)[1] == jc.Status.CONVERGED
    assert slope(1e-8)[1] == jc.Status.IMPRECISE


def test_a_nu_that_no_row_reaches_has_no_slope():
    def scores(nu):
        return jc.decision_function(jc.svm.fit_nu(X, y, kernel=RBF(1.0), nu=nu)[0], X_new).sum()

    assert scores(0.02) == pytest.approx(scores(0.01), abs=1e-2)
    assert jax.jit(jax.grad(scores))(0.02) == 0
