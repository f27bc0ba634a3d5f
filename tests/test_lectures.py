"""The map in docs/lectures.md is complete, and the equations that no other test covers hold."""

import functools
import re
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax

import jaxclf as jc
from jaxclf.kernels import RBF, Linear, Polynomial

TESTS = Path(__file__).parent
PAGE = (TESTS.parent / "docs" / "lectures.md").read_text(encoding="utf-8")
SLIDES, NOTES = (
    [line.split("|")[1:-1] for line in table.splitlines()[2:]]
    for table in re.findall(r"(?:^\|.*\n)+", PAGE, re.MULTILINE)
)

y = np.resize([-1, 1], 60)
NOISE = np.random.default_rng(0).normal(size=(60, 2))
MIXED, APART = NOISE + y[:, None] / 2, NOISE + 3 * y[:, None] + 1


@pytest.mark.parametrize(("table", "count"), [(SLIDES, 27), (NOTES, 5)], ids=["slides", "notes"])
def test_no_equation_or_section_is_missing(table, count):
    numbers = {int(number) for row in table for number in re.findall(r"\d+", row[0])}
    assert numbers == set(range(1, count + 1))


def test_every_row_names_functions_and_tests_that_exist():
    for _, topic, *cells in SLIDES + NOTES:
        functions, tests = (re.findall(r"`(.*?)`", cell) for cell in cells)
        assert functions and tests, topic
        for name in functions:
            found = functools.reduce(getattr, name.split(".")[1:], jc)
            assert callable(found) or isinstance(found, property), name
        for file, name in (test.split("::") for test in tests):
            assert f"\ndef {name}(" in (TESTS / file).read_text(encoding="utf-8"), name


@pytest.mark.filterwarnings("ignore::jaxclf.ConvergenceWarning")
def test_a_fixed_rate_never_settles_and_one_over_t_does():
    def late_move(rate):
        model, info = jc.perceptron.fit(MIXED, y, rate=rate, epochs=200)
        _, info = jc.perceptron.fit(
            MIXED, y, rate=rate, epochs=1, init=model, time=info.history["time"], history=True
        )
        return np.ptp(info.history["w"], axis=0).max()

    assert late_move(1.0) > 1 and 0 < late_move("1/t") < 0.01


def test_one_over_t_stops_short_of_the_best_separator():
    model, info = jc.perceptron.fit(APART, y, rate="1/t")
    clearance = (y * (APART @ model.w + model.b)).min() / np.linalg.norm(model.w)
    best = jc.svm.margin(jc.svm.fit(APART, y, kernel=Linear(), C=np.inf)[0]) / 2
    assert info.converged and 0 <= clearance < 0.9 * best


def test_the_bias_is_the_weight_of_a_constant_feature():
    X = APART + 5
    model, _ = jc.perceptron.fit(X, y)
    augmented, _ = jc.perceptron.fit(np.c_[X, np.ones(60)], y, bias=False)
    assert model.b != 0
    assert_allclose(np.r_[model.w, model.b], augmented.w, 1e-6)
    assert_array_equal(jc.predict(model, MIXED), np.where(MIXED @ model.w + model.b >= 0, 1, -1))


def test_a_descent_step_adds_the_term_that_equation_10_subtracts():
    target, rate = (y > 0) * 1, 0.01
    start = jc.linear.LinearModel(np.array([0.3, -0.2]), np.zeros(()))
    f = expit(MIXED @ start.w)
    term = (target - f) * f * (1 - f) @ MIXED
    # The optimizer sees the mean over the 60 rows.
    stepped, _ = jc.perceptron.fit_sigmoid(
        MIXED, target, init=start, optimizer=optax.sgd(60 * rate), epochs=1, tol=None, centre=False
    )
    assert_allclose(stepped.w, start.w + 2 * rate * term, 1e-4)
    printed = jc.linear.LinearModel(start.w - rate * term, start.b)
    errors = [jc.perceptron.sigmoid_loss(m, MIXED, target) for m in (stepped, start, printed)]
    assert errors[0] < errors[1] < errors[2]


def test_support_vectors_lie_half_a_margin_from_the_boundary():
    model, _ = jc.svm.fit(APART, y, kernel=Linear(), C=np.inf)
    heights, norm = abs(APART @ model.w + model.b), np.linalg.norm(model.w)
    assert_allclose(heights[model.support], 1, atol=1e-3)
    assert jc.svm.margin(model) == pytest.approx(2 / norm)
    assert jc.svm.margin(model) == pytest.approx(float(2 * heights.min() / norm), 1e-3)


@pytest.mark.parametrize(
    ("kernel", "K"),
    [(Linear(), MIXED @ NOISE.T), (RBF(0.5), np.exp(-((MIXED[:, None] - NOISE) ** 2).sum(2) / 2))],
    ids=["linear", "gaussian"],
)
def test_the_score_is_a_sum_over_the_support_vectors(kernel, K):
    model, _ = jc.svm.fit(MIXED, y, kernel=kernel)
    assert_array_equal(np.sign(model.dual_coef), y[model.support])
    expected = model.dual_coef @ K[model.support] + model.b
    assert_allclose(jc.decision_function(model, NOISE), expected, atol=1e-4)


def test_the_hinge_charges_rows_inside_the_margin():
    model = jc.linear.LinearModel(np.array([2.0]), np.array(-1.0))
    # y·score is 3, 1, 0.5 and -2, so the hinges are 0, 0, 0.5 and 3.
    loss = jc.svm.linear_loss(model, [[2.0], [0.0], [0.75], [1.5]], [1, -1, 1, -1], C=10.0)
    assert loss == pytest.approx(2**2 / 2 + 10 * 3.5)


def test_a_kernel_svm_is_a_linear_svm_on_the_feature_map():
    def phi(X):  # φ(x)·φ(z) = (1 + x·z)²
        return np.c_[np.ones(len(X)), 2**0.5 * X, X**2, 2**0.5 * X.prod(1)]

    implicit, _ = jc.svm.fit(MIXED, y, kernel=Polynomial(2), tol=1e-5)
    explicit, _ = jc.svm.fit_linear(phi(MIXED), y)
    expected = jc.decision_function(explicit, phi(NOISE))
    assert_allclose(jc.decision_function(implicit, NOISE), expected, atol=1e-3)


def test_naive_bayes_is_linear_when_the_classes_share_their_variances():
    shift, base = np.array([2.0, -1.0]), NOISE[:30]
    model, _ = jc.naive_bayes.fit(np.r_[base, base + shift], np.repeat([0, 1], 30))
    expected = (MIXED - base.mean(0) - shift / 2) @ (shift / base.var(0))
    assert_allclose(jc.decision_function(model, MIXED), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("activation", "g"), [("linear", lambda a: a), ("sigmoid", expit), ("step", lambda a: a >= 0)]
)
def test_a_network_is_its_layers_written_out(activation, g):
    model = jc.mlp.init(jax.random.key(0), (2, 3, 1), activation=activation)
    model = jax.tree.map(lambda leaf: np.asarray(leaf) + 0.25, model)
    (W, v), (b, c) = model.weights, model.biases
    hidden = g(MIXED @ W + b)
    assert_allclose(jc.mlp.features(model, MIXED), hidden, atol=1e-5)
    assert_allclose(np.ravel(jc.mlp.apply(model, MIXED)), np.ravel(hidden @ v + c), atol=1e-5)


@pytest.mark.parametrize(
    ("head", "outputs", "response"),
    [
        ("binary", 1, lambda a: np.c_[1 - expit(a), expit(a)]),
        ("multilabel", 3, expit),
        ("softmax", 3, functools.partial(softmax, axis=1)),
    ],
)
def test_each_head_has_its_response(head, outputs, response):
    W = NOISE[:outputs].T
    model = jc.mlp.Network([W], [np.ones(outputs)], head=head)
    assert_allclose(jc.predict_proba(model, MIXED), response(MIXED @ W + 1), atol=1e-5)
