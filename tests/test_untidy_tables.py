"""The models that have no certificate, on the flaws of real tables and on invalid traced input."""

import functools

import jax
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

import jaxclf as jc
from jaxclf.calibration.platt import fit_sigmoids

rng = np.random.default_rng(0)
TIDY = np.c_[rng.normal(size=(1000, 3)), np.eye(3)[rng.choice(3, 1000, p=[0.6, 0.3, 0.1])]]
Y = TIDY[:, :2].sum(1) + TIDY[:, 4] + 0.3 * rng.normal(size=1000) > 0
FLAWS = {
    "99999": lambda x: np.r_[99999, x[1:]],
    "999999999": lambda x: np.r_[999999999, x[1:]],
    "timestamps": lambda x: 1.7e9 + 1e6 * x,
    "heavy tail": lambda x: np.exp(8 + x),
}


@functools.cache
def tidy_accuracy(peer):
    return peer(random_state=0).fit(TIDY[:500], Y[:500]).score(TIDY[500:], Y[500:])


@pytest.mark.filterwarnings("ignore:.*converge")
@pytest.mark.parametrize("flaw", FLAWS)
@pytest.mark.parametrize(
    ("fit", "peer"),
    [
        (jc.perceptron.fit_sigmoid, LogisticRegression),
        (functools.partial(jc.perceptron.fit_sigmoid, l1=0.5), LogisticRegression),
        (functools.partial(jc.mlp.fit, epochs=200), MLPClassifier),
    ],
)
def test_a_flawed_column_is_nearly_as_good_as_a_tidy_one(fit, peer, flaw):
    X = np.c_[FLAWS[flaw](TIDY[:, 0]), TIDY[:, 1:]]
    model, _ = fit(X[:500], Y[:500])
    assert (jc.predict(model, X[500:]) == Y[500:]).mean() > tidy_accuracy(peer) - 0.04


def test_a_rescaled_feature_is_penalised_in_the_callers_unit():
    X, options = TIDY[:500] * [1000, 1, 1, 1, 1, 1], {"l1": 2.0, "l2": 3.0}
    model, info = jc.perceptron.fit_sigmoid(X, Y[:500], **options)
    penalty = 2 * abs(model.w).sum() + 1.5 * (model.w**2).sum()
    loss = jc.perceptron.sigmoid_loss(model, X, Y[:500])
    assert info.objective == pytest.approx(float(loss + penalty), 1e-4)


@pytest.mark.parametrize("wild", [1e5, -1e9])
def test_one_wild_score_does_not_flatten_platts_sigmoid(wild):
    scores = np.c_[np.r_[wild, TIDY[1:, 0]], TIDY[:, 0]].T
    slope, _ = fit_sigmoids(scores, np.stack([Y, Y]), np.ones((2, 1000)))
    assert slope[0] == pytest.approx(float(slope[1]), 0.1)


@pytest.mark.parametrize(
    "fit",
    [
        functools.partial(jc.mlp.fit, hidden=2, epochs=1),
        functools.partial(jc.perceptron.fit_sigmoid, l1=0.1, epochs=1),
        jc.multiclass.one_vs_rest(jc.naive_bayes.fit),
        jc.calibrate(jc.naive_bayes.fit, folds=2),
    ],
)
def test_a_traced_fit_on_nan_or_one_class_is_invalid_and_so_is_its_gradient(fit):
    def score(X, y):
        model, info = fit(X, y, classes=(False, True))
        return jc.decision_function(model, TIDY[:2]).sum(), info.status

    run = jax.jit(jax.grad(score, has_aux=True))
    for X, y in (np.r_[TIDY[:19], np.full((1, 6), np.nan)], Y[:20]), (TIDY[:20], Y[:20] | True):
        gradient, status = run(X, y)
        assert np.all(status == jc.Status.INVALID_INPUT) and np.isnan(gradient).all()


@pytest.mark.parametrize(
    ("loss", "model"),
    [
        (jc.mlp.loss, jc.mlp.Network([np.ones((6, 1))], [np.ones(1)])),
        (jc.perceptron.sigmoid_loss, jc.linear.LinearModel(np.ones(6), 0.0, (0, 1))),
    ],
)
def test_a_traced_loss_on_an_unknown_label_is_nan(loss, model):
    values = jax.jit(jax.vmap(lambda y: loss(model, TIDY[:2], y)))(np.array([[0, 1], [0, 2]]))
    assert np.isnan(values).tolist() == [False, True]


def test_many_fractions_are_not_taken_for_labels():
    with pytest.raises(ValueError, match="targets of a regression"):
        jc.tree.fit(TIDY[:100], TIDY[:100, 0])
    for y, classes in (np.arange(100) % 10 / 2, None), (TIDY[:100, 0], TIDY[:100, 0]):
        assert len(jc.naive_bayes.fit(TIDY[:100], y, classes=classes)[0].classes) == len(set(y))


def test_scores_that_overflow_are_an_error():
    with pytest.raises(ValueError, match="overflow"):
        jc.predict(jc.linear.LinearModel(np.float32([1e20, 1]), np.float32(0)), [[1e20, 0]])
