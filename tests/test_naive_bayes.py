import jax
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.naive_bayes import GaussianNB

import jaxclf as jc


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
@given(seed=st.integers(0, 999), priors=st.sampled_from([None, [0.2, 0.7, 0.1]]))
def test_one_fit_and_batches_equal_scikit_learns(layout, seed, priors):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(90, 4)) * (rng.random((90, 4)) < 0.6)
    y, weight = np.arange(90) // 30, rng.random(90)
    expected = GaussianNB(priors=priors).fit(X, y, weight)
    whole, info = jc.naive_bayes.fit(layout(X), y, priors=priors, sample_weight=weight)
    model = None
    for rows in np.split(np.arange(90), [1, 25, 70]):
        options = {"init": model} if model else {"priors": priors, "classes": [0, 1, 2]}
        model, _ = jc.naive_bayes.fit(
            layout(X[rows]), y[rows], sample_weight=weight[rows], **options
        )
    for fitted in (whole, model):
        assert_allclose(jc.predict_proba(fitted, layout(X)), expected.predict_proba(X), atol=1e-6)
    likelihoods = expected.predict_joint_log_proba(X)[np.arange(90), y]
    assert info.objective == pytest.approx(-np.average(likelihoods, weights=weight))


@pytest.mark.parametrize("units", [1e-8, [1, 1e6], [1e-25, 1e25]])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_predictions_do_not_depend_on_a_columns_unit(X3, y3, units, dtype):
    rescaled = (X3 * units).astype(dtype)
    found, expected = (jc.predict_proba(jc.naive_bayes.fit(X, y3)[0], X) for X in (rescaled, X3))
    assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
def test_constant_columns_are_ignored_and_constant_data_give_the_priors(X3, y3, layout):
    constant, weight = np.full((60, 2), 0.1), (1 + y3) / 7
    model, _ = jc.naive_bayes.fit(layout(constant), y3, sample_weight=weight)
    assert_allclose(jc.predict_proba(model, X3), [[1 / 6, 2 / 6, 3 / 6]] * 60)
    model, _ = jc.naive_bayes.fit(layout(np.c_[X3, constant]), y3)
    assert_array_equal(
        jc.predict(model, np.c_[X3, X3]), jc.predict(jc.naive_bayes.fit(X3, y3)[0], X3)
    )


def test_tight_classes_far_apart_keep_their_variances_in_float32(X3, y3):
    X = (X3 + 1e4 * y3[:, None]).astype(np.float32)
    expected = [X[y3 == label].var(0, np.float64) for label in range(3)]
    assert_allclose(jc.naive_bayes.fit(X, y3)[0].variance, expected, 1e-5)


@pytest.mark.parametrize("priors", [[0.5, 0.5], [0.5, 0.6, -0.1], [0.5, 0.5, 0.5]])
def test_bad_priors_are_named(X3, y3, priors):
    with pytest.raises(ValueError, match="priors"):
        jc.naive_bayes.fit(X3, y3, priors=priors)


def test_digits_beat_scikit_learn_in_any_units():
    X, y = load_digits(return_X_y=True)
    units = 10.0 ** np.random.default_rng(0).integers(-6, 7, 64)
    plain, rescaled = (
        jc.predict(jc.naive_bayes.fit(Z[::2], y[::2])[0], Z[1::2]) for Z in (X, X * units)
    )
    assert_array_equal(plain, rescaled)
    assert (plain == y[1::2]).mean() > GaussianNB().fit(X[::2], y[::2]).score(X[1::2], y[1::2])


@pytest.mark.parametrize("rows", [20, 5000])
def test_a_feature_that_is_constant_within_a_class_does_not_decide_alone(rows):
    y = np.arange(2 * rows) % 2
    X = np.c_[np.random.default_rng(0).normal(4 * y), np.arange(2 * rows) == 1]
    assert jc.predict(jc.naive_bayes.fit(X, y)[0], [[0, 1], [4, 0]]).tolist() == [0, 1]


@pytest.mark.parametrize("shift", [0, 1000])
def test_a_model_is_the_carry_of_a_scan(X3, y3, shift):
    X, y = (X3 + shift).astype(np.float32).reshape(20, 3, 2).swapaxes(0, 1), y3.reshape(20, 3).T

    def learn(model, batch):
        return jc.naive_bayes.fit(*batch, init=model)[0], None

    model, _ = jax.lax.scan(learn, jc.naive_bayes.fit(X[0], y[0])[0], (X[1:], y[1:]))
    whole, _ = jc.naive_bayes.fit(np.vstack(X), y.ravel())
    assert_allclose(model.mean, whole.mean, 1e-5)
    assert_allclose(model.variance, whole.variance, 1e-3)


def test_grad_of_vmap_equals_vmap_of_grad(X3, y3):
    def score(weight):
        model, _ = jc.naive_bayes.fit(X3, y3, sample_weight=weight)
        return jc.decision_function(model, X3[:3]).sum()

    weights = np.random.default_rng(0).uniform(0.5, 2, (2, 60))
    batched = jax.jit(jax.grad(lambda weights: jax.vmap(score)(weights).sum()))
    assert_allclose(batched(weights), jax.jit(jax.vmap(jax.grad(score)))(weights), 1e-4, 1e-5)
