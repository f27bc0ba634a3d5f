import functools

import jax
import numpy as np
import pytest
from sklearn.svm import SVC

import jaxclf as jc
from jaxclf.approximate import fourier, nystrom

KEY, RBF = jax.random.key(0), jc.kernels.RBF(0.5)


@pytest.mark.parametrize("cache_mb", [256, 0])
def test_all_rows_as_landmarks_give_the_exact_svm(X3, y3, cache_mb):
    model, _ = nystrom(jc.svm.fit_linear, 60, key=KEY)(X3, y3 % 2, kernel=RBF, cache_mb=cache_mb)
    exact = SVC(gamma=0.5, tol=1e-6).fit(X3, y3 % 2)
    np.testing.assert_allclose(
        jc.decision_function(model, X3), exact.decision_function(X3), atol=2e-3
    )


@pytest.mark.parametrize(
    ("combinator", "fit"),
    [
        (nystrom, jc.multiclass.one_vs_one(jc.svm.fit_linear)),
        (nystrom, jc.svm.fit_crammer_singer),
        (fourier, functools.partial(jc.linear.fit_logistic, l1_ratio=0.5)),
        (fourier, functools.partial(jc.linear.fit_least_squares, classes=(0, 1, 2))),
    ],
)
@pytest.mark.slow
def test_tiles_give_the_fit_on_stored_features(X3, y3, combinator, fit, tmp_path):
    weight = np.arange(60) % 3
    model, _ = combinator(fit, 16, key=KEY)(X3, y3, kernel=RBF, sample_weight=weight, cache_mb=0)
    features = model.features(X3)
    expected = jc.decision_function(fit(features, y3, sample_weight=weight)[0], features)
    difference = jc.decision_function(model, X3) - expected
    if getattr(model.model, "probabilistic", False):  # A softmax leaves a common bias free.
        difference -= difference.mean()
    np.testing.assert_allclose(difference, 0, atol=2e-3)
    jc.save(tmp_path / "model", model)
    np.testing.assert_array_equal(
        jc.predict(jc.load(tmp_path / "model"), X3), jc.predict(model, X3)
    )


def test_any_other_fit_gets_the_features_whole(X3, y3):
    y = np.array(["a", "b", "c"])[y3]
    model, _ = nystrom(jc.naive_bayes.fit, 8, key=KEY)(X3, y, cache_mb=0)
    assert model.classes == ("a", "b", "c")
    expected = jc.predict_proba(model.model, model.features(X3))
    np.testing.assert_allclose(jc.predict_proba(model, X3), expected, atol=1e-4)


@pytest.mark.parametrize(("combinator", "cache_mb"), [(nystrom, 0), (fourier, 256)])
@pytest.mark.slow
def test_gradients_in_the_kernel_match_finite_differences(X3, y3, combinator, cache_mb):
    def loss(gamma):
        fit = combinator(jc.linear.fit_logistic, 16, key=KEY)
        model, _ = fit(X3, y3 % 2, kernel=jc.kernels.RBF(gamma), cache_mb=cache_mb)
        return (jc.decision_function(model, X3 + 0.1) ** 2).mean()

    with jax.enable_x64():
        slope = jax.jit(jax.grad(loss))(0.5)
        assert slope == pytest.approx((loss(0.5001) - loss(0.4999)) / 2e-4, 1e-3)


def test_a_million_rows_need_no_feature_matrix():
    def fit(X, y):
        return nystrom(jc.svm.fit_linear, key=KEY)(X, y, classes=(0, 1), loss="squared_hinge")

    rows = jax.ShapeDtypeStruct((10**6, 20), np.float32), jax.ShapeDtypeStruct((10**6,), np.int32)
    assert jax.jit(fit).lower(*rows).compile().memory_analysis().temp_size_in_bytes < 1e9


def far_rows(kind):
    X = np.random.default_rng(0).normal(size=(60, 2))
    y = X.sum(1) > 0
    if kind == "wild cell":
        X[0, 0] = 99999
    else:
        X[::2] += float(kind)
    return X, y


@pytest.mark.parametrize("cache_mb", [256, 0])
@pytest.mark.parametrize("kind", ["wild cell", "3e3", "1e9"])
def test_far_rows_as_landmarks_give_the_exact_svm(kind, cache_mb):
    X, y = far_rows(kind)
    model, _ = nystrom(jc.svm.fit_linear, 60, key=KEY)(X, y, kernel=RBF, cache_mb=cache_mb)
    K = np.exp(-0.5 * ((X[:, None] - X) ** 2).sum(2))
    exact = SVC(kernel="precomputed", tol=1e-6).fit(K, y).decision_function(K)
    np.testing.assert_allclose(jc.decision_function(model, X), exact, atol=2e-3)


def test_fourier_features_keep_the_distances_within_a_far_cluster():
    X, _ = far_rows("1e9")
    features = jc.kernels.fourier_features(RBF, X, 4000, key=KEY)(X)
    K = np.exp(-0.5 * ((X[:, None] - X) ** 2).sum(2))
    np.testing.assert_allclose(features @ features.T, K, atol=0.08)


@pytest.mark.parametrize("combinator", [nystrom, fourier])
def test_a_traced_map_says_when_its_rows_are_too_far_apart(combinator):
    near, y = far_rows("0")
    fit = combinator(jc.linear.fit_logistic, 16, key=KEY)
    status = jax.jit(lambda X: fit(X, y, kernel=RBF)[1].status)
    assert (status(near), status(far_rows("3e3")[0])) == (jc.Status.CONVERGED, jc.Status.IMPRECISE)
