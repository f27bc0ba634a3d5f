"""Implicit derivatives against float64 finite differences of the concrete fits."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxclf as jc


def ridge(X, y, C, **options):
    return jc.linear.fit_least_squares(X, y + 0.5, ridge=1 / C, **options)


def kernel_crammer_singer(X, y, C, **options):
    return jc.svm.fit_crammer_singer(X, y, C=C, kernel=jc.kernels.RBF(0.3 * C), **options)


FITS = {
    "ridge": (ridge, 3),
    "softmax": (jc.linear.fit_logistic, 3),
    "lasso": (functools.partial(jc.linear.fit_logistic, l1_ratio=1.0), 2),
    "hinge": (jc.svm.fit_linear, 2),
    "one-vs-rest": (
        functools.partial(jc.multiclass.one_vs_rest(jc.svm.fit_linear), loss="squared_hinge"),
        3,
    ),
    "Crammer-Singer": (jc.svm.fit_crammer_singer, 3),
    "kernel Crammer-Singer": (kernel_crammer_singer, 3),
}
HELD_OUT = np.random.default_rng(3).normal(size=(16, 5))


def outcome(fit, y, C, weight, X):
    model, info = fit(X, y, C=C, sample_weight=weight)
    return jnp.sin(jc.decision_function(model, HELD_OUT)).sum() + 0.1 * info.objective.sum()


def difference(function, point, direction, step=1e-5):
    def at(distance):
        return function(*(x + distance * dx for x, dx in zip(point, direction, strict=True)))

    return float(at(step) - at(-step)) / (2 * step)


def assert_gradient_matches(gradient, function, point, directions):
    for position, direction in enumerate(directions):
        only = [dx * (index == position) for index, dx in enumerate(directions)]
        expected = difference(function, point, only)
        assert (gradient[position] * direction).sum() == pytest.approx(expected, rel=1e-3, abs=1e-6)


@pytest.mark.parametrize("name", FITS)
@pytest.mark.slow
def test_gradients_in_c_weights_and_rows(name, X5, y3):
    (fit, classes), rng = FITS[name], np.random.default_rng(0)
    function = functools.partial(outcome, fit, y3 % classes)
    weight, directions = (
        rng.uniform(0.5, 2, 60),
        (1.0, rng.normal(size=60), rng.normal(size=(60, 5))),
    )
    with jax.enable_x64(True):
        gradient = jax.jit(jax.grad(function, (0, 1, 2)))
        point = 0.4, weight, X5
        assert_gradient_matches(gradient(*point), function, point, directions)

        # Every row twice makes the conditions singular.
        twice = np.arange(60) // 2 * 2
        point, directions = (0.4, weight, X5[twice]), (*directions[:2], directions[2][twice])
        assert_gradient_matches(gradient(*point), function, point, directions)

        if name == "hinge":  # No row is on the margin, and the bias has an interval of optima.
            point = 1e-3, np.where(y3 == 1, 2.0, 1.0), X5
            directions = 1e-2, np.zeros(60), directions[2]
            assert_gradient_matches(gradient(*point), function, point, directions)


@pytest.mark.parametrize("name", ["hinge", "kernel Crammer-Singer"])
def test_forward_mode_in_float32(name, X5, y3):
    fit, classes = FITS[name]
    function = functools.partial(outcome, fit, y3 % classes, weight=np.ones(60), X=X5)
    with jax.enable_x64(True):
        expected = difference(function, [0.4], [1.0])
    assert jax.jit(jax.jacfwd(function))(0.4) == pytest.approx(expected, rel=2e-3)


def test_gradient_at_a_weight_of_zero(X5, y3):
    function = functools.partial(outcome, jc.svm.fit_linear, y3 % 2, 0.4, X=X5)
    weight = 1.0 * (np.arange(60) % 4 > 0) * np.linspace(1, 2, 60)
    with jax.enable_x64(True):
        expected = float(function(weight + 1e-6 * (weight == 0)) - function(weight)) / 1e-6
        gradient = jax.jit(jax.grad(function))(weight)
        assert gradient[weight == 0].sum() == pytest.approx(expected, rel=1e-3)


@jax.jit
def hinge_slope(X, y, C):
    """The float32 derivative of Σw as every other row gains weight, and the fit's status."""

    def total(t):
        weight = 1 + t * (np.arange(len(y)) % 2)
        model, info = jc.svm.fit_linear(X, y, C=C, sample_weight=weight, classes=(0, 1))
        return model.w.sum(), info.status

    return jax.grad(total, has_aux=True)(0.0)


def test_a_large_c_does_not_magnify_a_derivative_of_zero():
    """With one more row on the margin than there are features, the weights cannot move."""
    slopes = []
    for seed in range(12):
        random = np.random.default_rng(seed)
        X = random.normal(size=(120, 8))
        slope, status = hinge_slope(X, 1 * (X[:, 0] > random.normal(size=120)), 3e3)
        slopes += [slope] * int(status == jc.Status.CONVERGED)
    assert len(slopes) >= 6 and np.abs(slopes).max() < 1e-5


def test_a_derivative_is_doubted_when_rows_crowd_the_margin():
    X = np.random.default_rng(0).normal(size=(120, 8))
    y = 1 * (X[:, 0] > 0.5)
    assert hinge_slope(X, y, 1.0)[1] == jc.Status.CONVERGED
    assert hinge_slope(X, y, 1e-6)[1] == jc.Status.IMPRECISE
