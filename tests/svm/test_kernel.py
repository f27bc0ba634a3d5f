import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel
from sklearn.svm import SVC

import jaxclf as jc
from jaxclf.core.platform import ACCELERATOR, CPU, choices_of
from jaxclf.kernels import RBF, Laplacian, Linear, Polynomial, Precomputed, Sigmoid
from tests.svm.reference import dual_objective, full_coefficients, optimality_gap, two_blobs

LIBSVM_KERNELS = {
    "linear": (Linear(), {}),
    "poly": (Polynomial(3, 0.2, 1.0), {"degree": 3, "gamma": 0.2, "coef0": 1.0}),
    "rbf": (RBF(0.3), {"gamma": 0.3}),
    "sigmoid": (Sigmoid(0.02, -0.5), {"gamma": 0.02, "coef0": -0.5}),
}


def assert_matches_libsvm(model, info, K, y, C, weight):
    peer = SVC(kernel="precomputed", C=C, tol=1e-5).fit(K, y, weight)
    theirs = dual_objective(K, full_coefficients(peer.support_, peer.dual_coef_, len(y)), y)
    beta = full_coefficients(model.support, model.dual_coef, len(y))
    assert info.converged
    assert dual_objective(K, beta, y) == pytest.approx(theirs, rel=1e-4)
    assert info.objective == pytest.approx(theirs, rel=1e-4)
    assert optimality_gap(K, beta, y, C * weight) <= 1e-3
    assert abs(beta.sum()) <= 1e-4 * C
    assert ((beta * y >= 0) & (beta * y <= C * weight * (1 + 1e-6))).all()


@pytest.mark.parametrize("name", LIBSVM_KERNELS)
@given(seed=st.integers(0, 1000), C=st.sampled_from([0.01, 1.0, 30.0]), weighted=st.booleans())
def test_objective_and_optimality_match_libsvm(name, seed, C, weighted):
    X, y = two_blobs(seed, n=400)
    weight = np.random.default_rng(seed).uniform(0.1, 3, len(y)) ** weighted
    kernel, parameters = LIBSVM_KERNELS[name]
    model, info = jc.svm.fit(X, y, kernel=kernel, C=C, sample_weight=weight)
    assert_matches_libsvm(model, info, pairwise_kernels(X, metric=name, **parameters), y, C, weight)


@pytest.mark.parametrize(
    ("n", "width", "cache_mb"),
    [(5000, 5, 1024), (5000, 120, 1024), (2000, 5, 0.1), (4200, 400, 16)],
)
@choices_of(CPU._replace(active_rows=2048))
def test_every_level_of_the_solver_reaches_the_optimum(n, width, cache_mb):
    X, y = two_blobs(0, n, width, distance=2 / width**0.5)
    X, y = X[np.argsort(y)], np.sort(y)
    fit = {"kernel": RBF(1 / width), "C": 3.0, "cache_mb": cache_mb}
    model, info = jc.svm.fit(X, y, **fit)
    assert_matches_libsvm(model, info, rbf_kernel(X, gamma=1 / width), y, 3.0, np.ones(n))
    if width == 5:
        _, warm = jc.svm.fit(X, y, init=model, **fit)
        assert warm.steps < info.steps / 10
        assert warm.objective == pytest.approx(info.objective, rel=1e-5)


@pytest.mark.parametrize("cache_mb", [1024, 1], ids=["all rows active", "active sets"])
@choices_of(ACCELERATOR)
def test_an_accelerators_choices_reach_the_optimum(cache_mb):
    X, y = two_blobs(0, n=2500)
    model, info = jc.svm.fit(X, y, kernel=RBF(0.3), cache_mb=cache_mb)
    assert_matches_libsvm(model, info, rbf_kernel(X, gamma=0.3), y, 1.0, np.ones(len(y)))


@pytest.mark.parametrize("way", [lambda f: f, jax.jit], ids=["concrete", "traced"])
def test_members_in_lockstep_equal_members_in_turn(way, X3, y3):
    def objectives(C):
        return jc.multiclass.one_vs_one(jc.svm.fit)(X3, y3, C=C)[1].objective

    with choices_of(ACCELERATOR):
        in_lockstep = way(objectives)(10.0)
    np.testing.assert_allclose(in_lockstep, objectives(10.0), 1e-4)


@pytest.mark.parametrize("C", [0.1, 5.0])
def test_a_warm_start_from_another_C_reaches_the_same_optimum(C):
    X, y = two_blobs(1)
    start, _ = jc.svm.fit(X, y, kernel=RBF(0.3))
    model, info = jc.svm.fit(X, y, kernel=RBF(0.3), C=C, init=start)
    assert_matches_libsvm(model, info, rbf_kernel(X, gamma=0.3), y, C, np.ones(len(y)))


def test_duplicate_rows_keep_their_own_bounds():
    X, y = two_blobs(2, n=100)
    rows = np.random.default_rng(0).integers(100, size=250)
    X, y, weight = X[rows], y[rows], np.linspace(0.5, 2, 250)
    model, info = jc.svm.fit(X, y, kernel=RBF(0.3), sample_weight=weight)
    assert_matches_libsvm(model, info, rbf_kernel(X, gamma=0.3), y, 1.0, weight)
    np.testing.assert_allclose(model.support_vectors, X[model.support], atol=1e-6)


def test_precomputed_user_and_sparse_forms_agree():
    X, y = two_blobs(3)
    expected = SVC(gamma=0.3, tol=1e-6).fit(X, y).decision_function(X[:9])
    own = jc.kernels.from_function(lambda g, x, z: jnp.exp(-g * ((x - z) ** 2).sum()), 0.3)
    for kernel, rows in [
        (Precomputed(), rbf_kernel(X, gamma=0.3)),
        (own, X),
        (RBF(0.1) * RBF([0.2] * 5), X),
        (RBF(0.3), scipy.sparse.csr_array(X)),
    ]:
        model, _ = jc.svm.fit(rows, y, kernel=kernel)
        np.testing.assert_allclose(jc.decision_function(model, rows[:9]), expected, atol=2e-3)


def test_hard_margin_is_the_distance_between_the_classes():
    X, y = two_blobs(4, distance=5)
    model, _ = jc.svm.fit(X, y, kernel=Linear(), C=np.inf)
    peer = SVC(kernel="linear", C=1e8, tol=1e-6).fit(X, y)
    np.testing.assert_allclose(model.w, model.dual_coef @ X[model.support], atol=1e-5)
    np.testing.assert_allclose(model.w, peer.coef_[0], atol=2e-3)
    assert jc.svm.margin(model) == pytest.approx(2 / np.linalg.norm(peer.coef_), rel=1e-3)
    assert (y * (X @ model.w + model.b)).min() == pytest.approx(1, abs=1e-3)


def test_optax_reaches_the_exact_objective():
    X, y = two_blobs(5, n=60)
    exact, info = jc.svm.fit(X, y, kernel=RBF(0.3))
    assert jc.svm.kernel_loss(exact, X, y) == pytest.approx(-info.objective, rel=1e-3)
    optimizer = optax.adam(optax.cosine_decay_schedule(0.02, 3000))
    model, descent = jc.svm.fit(X, y, kernel=RBF(0.3), optimizer=optimizer, epochs=4000)
    assert descent.objective == pytest.approx(info.objective, rel=1e-3)
    assert (jc.predict(model, X) == jc.predict(exact, X)).all()


def test_an_optimizer_that_rests_far_from_the_minimum_has_not_converged():
    X, y = two_blobs(5, n=60)
    with pytest.warns(jc.ConvergenceWarning):
        _, info = jc.svm.fit(X, y, kernel=RBF(0.3), optimizer=optax.sgd(1e-12))
    peer = SVC(gamma=0.3, tol=1e-6).fit(X, y)
    coefficients = full_coefficients(peer.support_, peer.dual_coef_, 60)
    least = -dual_objective(rbf_kernel(X, gamma=0.3), coefficients, y)
    assert info.residual == pytest.approx(60 / least - 1, rel=1e-3)


def test_jit_and_vmap_give_the_concrete_fit_and_a_status_per_lane():
    X, y = two_blobs(6)

    @jax.jit
    def scores(X, y, C):
        model, info = jc.svm.fit(X, y, kernel=RBF(0.3), C=C, classes=(-1, 1))
        return jc.decision_function(model, X), info

    Cs = jnp.array([0.1, 1e6, jnp.nan])
    lanes, info = jax.vmap(scores, (None, None, 0))(X, y, Cs)
    assert info.status.tolist() == [jc.Status.CONVERGED] * 2 + [jc.Status.INVALID_INPUT]
    for lane, C in zip(lanes[:2], Cs, strict=False):
        model, _ = jc.svm.fit(X, y, kernel=RBF(0.3), C=C)
        np.testing.assert_allclose(lane, jc.decision_function(model, X), atol=1e-2)


def test_the_laplacian_kernel_matches_libsvm_on_its_matrix():
    X, y = two_blobs(7)
    model, info = jc.svm.fit(X, y, kernel=Laplacian(0.3))
    K = pairwise_kernels(X, metric="laplacian", gamma=0.3)
    assert_matches_libsvm(model, info, K, y, 1.0, np.ones(len(y)))


def test_equal_support_vectors_are_scored_once_and_listed_each():
    X, y = two_blobs(0, n=3000, width=3, distance=0.3)
    X = np.round(2 * X)
    model, info = jc.svm.fit(X, y, kernel=RBF(0.1))
    assert_matches_libsvm(model, info, rbf_kernel(X, gamma=0.1), y, 1.0, np.ones(len(y)))
    assert model.layout.distinct < len(model.support) / 2
    np.testing.assert_allclose(model.support_vectors, X[model.support], atol=1e-5)
    expected = rbf_kernel(X, X[model.support], gamma=0.1) @ model.dual_coef + float(model.b)
    for count in (1, 10, 3000):
        np.testing.assert_allclose(
            jc.decision_function(model, X[:count]), expected[:count], 0, 2e-4
        )


def test_a_large_bias_does_not_keep_float32_from_the_optimum():
    X, _ = two_blobs(0, n=4000, width=10)
    model, info = jc.svm.fit_one_class(X, kernel=RBF(0.05), nu=0.3)
    assert info.converged and model.b < -200 and model.coef.dtype == np.float32
    alpha = full_coefficients(model.support, model.dual_coef, len(X))
    scores = rbf_kernel(X, gamma=0.05) @ alpha
    assert scores[alpha > 0].max() - scores[alpha < 1].min() <= 1e-3


@given(seed=st.integers(0, 1000), C=st.sampled_from([0.3, 8.0]))
def test_equal_rows_with_opposite_labels_cancel_in_float32(seed, C):
    X, y = two_blobs(seed, n=400, width=3)
    X[:200] = np.round(X[:200] / 2)
    weight = np.random.default_rng(seed).uniform(0.5, 2, 400) * np.where(X.any(1), 1, 100)
    K, options = rbf_kernel(X, gamma=0.3), {"kernel": RBF(0.3), "sample_weight": weight}
    model, info = jc.svm.fit(X, y, C=C, **options)
    # At C=8 the cancelling coefficients are over 1,000, and float32 could not sum them within tol.
    assert info.converged and (C == 8 or model.coef.dtype == np.float32)
    peer = SVC(kernel="precomputed", C=C, tol=1e-5).fit(K, y, weight)
    theirs = dual_objective(K, full_coefficients(peer.support_, peer.dual_coef_, 400), y)
    assert info.objective == pytest.approx(theirs, rel=1e-5)
    np.testing.assert_allclose(jc.decision_function(model, X), peer.decision_function(K), atol=1e-2)
    assert jc.svm.fit(X, y, C=C, init=model, **options)[1].objective == pytest.approx(theirs, 1e-5)
