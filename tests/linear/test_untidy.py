"""Linear fits on the flaws of real tables, against scikit-learn, NumPy and closed forms."""

import functools

import jax
import numpy as np
import optax
import pytest
import scipy.sparse
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import Lasso, LogisticRegression, Ridge

import jaxclf as jc
from jaxclf.linear import fitting

pytestmark = pytest.mark.optimised

logistic, squares = jc.linear.fit_logistic, jc.linear.fit_least_squares


def noisy_rows(n):
    r = np.random.default_rng(0)
    X = r.normal(size=(n, 8))
    return X, X[:, 0] + 0.3 * r.normal(size=n) > 0


def logistic_objective(w, b, X, y, l1_ratio=0.0):
    w = np.ravel(w).astype(float)
    losses = np.logaddexp(0, np.where(y, -1, 1) * (X @ w + np.asarray(b, float)))
    return losses.sum() + (1 - l1_ratio) * w @ w / 2 + l1_ratio * abs(w).sum()


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
@pytest.mark.parametrize("wild", [99999, 1e15])
def test_one_wild_cell_does_not_end_the_fit(l1_ratio, wild):
    X, y = noisy_rows(20_000)
    # At the optimum that row has no loss, so the others alone give the minimum.
    peer = LogisticRegression(l1_ratio=l1_ratio, solver="saga", tol=1e-6, random_state=0)
    peer.fit(X[1:], y[1:])
    X[0, 0], y[0] = wild, True
    least = logistic_objective(peer.coef_, peer.intercept_, X, y, l1_ratio)
    model, info = logistic(X, y, l1_ratio=l1_ratio)
    assert logistic_objective(model.w, model.b, X, y, l1_ratio) == pytest.approx(least, rel=1e-4)
    assert info.objective == pytest.approx(least, rel=1e-4)
    assert (jc.predict(model, X) == y).mean() == pytest.approx(0.907, abs=1e-3)


@pytest.mark.parametrize("C", [1.0, np.inf])
def test_a_traced_fit_gets_past_a_wild_cell_too(C):
    X, y = noisy_rows(2000)
    peer = LogisticRegression(C=C, tol=1e-8).fit(X[1:], y[1:])
    X[0, 0], y[0] = 99999, True
    model, info = jax.jit(lambda X: logistic(X, y, C=C))(X)
    assert info.converged
    np.testing.assert_allclose(model.w, peer.coef_[0], atol=2e-2)


def dummies(n):
    r = np.random.default_rng(0)
    c, Z = r.integers(0, 4, n), r.normal(size=(n, 4))
    return np.c_[np.eye(4)[c], Z], c + Z[:, 0] + r.normal(size=n)


def least_norm(X, t):
    return np.linalg.lstsq(X - X.mean(0), t - t.mean(), rcond=1e-10)[0]


@pytest.mark.parametrize("n", [250, 6000])
def test_a_full_set_of_dummies_gets_the_weights_of_least_norm(n):
    X, t = dummies(n)
    np.testing.assert_allclose(squares(X, t)[0].w, least_norm(X, t), atol=1e-8)
    model, _ = logistic(X, t > 1.5, C=np.inf)
    peer = LogisticRegression(C=np.inf, tol=1e-10).fit(X[:, 1:], t > 1.5)
    np.testing.assert_allclose(jc.predict_proba(model, X), peer.predict_proba(X[:, 1:]), atol=1e-3)
    assert model.w[:4].sum() == pytest.approx(0, abs=1e-8)


def test_a_perfect_fit_has_the_least_norm_too():
    X, _ = dummies(6000)
    t = X @ np.arange(8.0)
    np.testing.assert_allclose(squares(X, t)[0].w, least_norm(X, t), atol=1e-8)


def test_float32_finds_those_weights_but_cannot_tell_that_the_columns_are_dependent():
    X, t = dummies(250)
    model, info = jax.jit(squares)(X, t)
    np.testing.assert_allclose(model.w, least_norm(X, t), atol=1e-4)
    assert info.status == jc.Status.IMPRECISE
    assert jax.jit(squares)(np.c_[X[:, 1:], np.ones(250)], t)[1].converged


@pytest.mark.slow
def test_many_sparse_dummies_get_the_weights_of_least_norm():
    r = np.random.default_rng(0)
    level, t = np.arange(20_000) % 2000, r.normal(size=20_000)
    X = scipy.sparse.csr_array((np.ones(20_000), (np.arange(20_000), level)))
    means = np.bincount(level, t) / 10
    np.testing.assert_allclose(squares(X, t)[0].w, means - means.mean(), atol=1e-6)


def test_the_interpolant_of_least_norm_has_its_own_derivative():
    r = np.random.default_rng(0)
    X, t, probe, move = (
        r.normal(size=(10, 30)),
        r.normal(size=10),
        r.normal(size=30),
        np.eye(10, 30),
    )
    slope = jax.jit(jax.grad(lambda s: probe @ squares(X + s * move, t)[0].w))(0.0)
    ends = [probe @ least_norm(X + s * move, t) for s in (-1e-6, 1e-6)]
    assert slope == pytest.approx((ends[1] - ends[0]) / 2e-6, rel=2e-3)


def test_powers_of_a_year_fit_as_their_centred_twins_do():
    r = np.random.default_rng(0)
    year = r.integers(1950, 2025, 250)[:, None] * 1.0
    tidy = ((year - 1987) / 25) ** [1, 2, 3, 4]
    t = tidy.sum(1) + r.normal(size=250)
    model, _ = squares(X := year ** [1, 2, 3, 4], t)
    expected = (tidy - tidy.mean(0)) @ least_norm(tidy, t) + t.mean()
    np.testing.assert_allclose(jc.predict(model, X), expected, atol=1e-4)


@pytest.mark.parametrize("fit", [functools.partial(squares, ridge=1.0, classes=(-1, 1)), logistic])
def test_wide_rows_with_a_timestamp(fit):
    r, y = np.random.default_rng(0), np.arange(400) % 2 * 2 - 1.0
    X = r.normal(size=(400, 1500)) + 0.15 * y[:, None]
    X[:, 0] = 1.7e9 + 1e6 * r.normal(size=400)
    assert (jc.predict(fit(X[:60], y[:60])[0], X[60:]) == y[60:]).all()


def test_sparse_dummies_beside_a_start_and_an_end():
    r = np.random.default_rng(0)
    level, start, span = r.integers(2000, size=20_000), *r.normal(size=(2, 20_000))
    t = r.normal(size=2000)[level] + start + span + r.normal(size=20_000)
    hot = scipy.sparse.csr_array((np.ones(20_000), (np.arange(20_000), level)))
    stamps = 1.7e9 + 1e7 * start[:, None] + np.c_[0 * span, 10 + 1e3 * span]
    X, tidy = (scipy.sparse.hstack([hot, a], "csr") for a in (stamps, 1e3 * np.c_[start, span]))
    peer = Ridge(1.0, tol=1e-12).fit(tidy, t)
    np.testing.assert_allclose(
        jc.predict(squares(X, t, ridge=1.0)[0], X), peer.predict(tidy), 0, 0.03
    )


@pytest.mark.parametrize("fit", [logistic, jc.svm.fit_linear])
def test_labels_from_the_difference_of_two_timestamps(fit):
    X, y = noisy_rows(20_000)
    X[:, 1] = 1.7e9 + 1e7 * X[:, 1]
    X[:, 0] = X[:, 1] + 10 + 3 * X[:, 0]
    assert (jc.predict(fit(X, y)[0], X) == y).mean() == pytest.approx(0.907, abs=2e-3)


def test_the_lasso_of_large_targets_keeps_its_coefficients():
    r = np.random.default_rng(9)
    X = r.normal(size=(6000, 8))
    t = 1e5 * (X @ r.normal(size=8) + r.normal(size=6000))
    peer = Lasso(100, tol=1e-12).fit(X, t)
    np.testing.assert_allclose(squares(X, t, lasso=6e5)[0].w, peer.coef_, rtol=1e-3, atol=20)


def test_the_gradient_on_unscaled_measurements():
    X, y = load_breast_cancer(return_X_y=True)

    def held_out(C):
        model, info = jc.svm.fit_linear(X[:400], y[:400], C=C)
        scores = jc.decision_function(model, X[400:])
        return jax.nn.softplus((1 - 2 * y[400:]) * scores).mean(), info

    slope, info = jax.jit(jax.grad(held_out, has_aux=True))(1.0)
    assert info.converged
    assert slope == pytest.approx(-0.0490, rel=0.02)


def test_separated_classes_have_no_derivative_without_a_penalty():
    X, _ = noisy_rows(60)

    def size(weight):
        return logistic(X, X[:, 0] > 0, C=np.inf, sample_weight=weight)[0].w[0]

    assert np.isnan(jax.jit(jax.grad(size))(np.ones(60))).all()


def test_an_optimizer_that_rests_far_from_the_minimum_has_not_converged():
    X, y = noisy_rows(60)
    with pytest.warns(jc.ConvergenceWarning):
        model, info = logistic(X, y, optimizer=optax.sgd(1e-12))
    peer = LogisticRegression(tol=1e-10).fit(X, y)
    least = logistic_objective(peer.coef_, peer.intercept_, X, y)
    excess = logistic_objective(model.w, model.b, X, y) / least - 1
    assert info.residual == pytest.approx(excess, rel=1e-3)


def test_a_gradient_is_doubted_where_the_objective_is_flat_and_the_scores_are_not():
    """One wild cell holds its column's weight near 0 in float32, at next to no cost."""
    random = np.random.default_rng(0)
    X = random.normal(size=(120, 3))
    y = X[:, 0] + 0.02 * X[:, 2] + random.normal(size=120) > 0

    def score(C, X):
        model, info = jc.linear.fit_logistic(X, y, C=C)
        return model.w[2], info.converged

    gradient = jax.jit(jax.grad(score, has_aux=True))
    assert gradient(1.0, X)[1]
    for sign in (1, -1):
        X[0, 2] = sign * 2.0**31
        slope, converged = gradient(1.0, X)
        with jax.enable_x64(True):
            expected = (score(1.01, X)[0] - score(0.99, X)[0]) / 0.02
        assert not converged or slope == pytest.approx(expected, rel=0.02, abs=1e-6)


def test_the_rounding_of_a_timestamps_bias_is_allowed_for_at_a_huge_c():
    for seed in range(10):
        random = np.random.default_rng(seed)
        X = random.normal(size=(120, 4))
        y = np.sign(X[:, 0] + X[:, 1])
        X[:, 2] = 1.7e9 + 8000 * X[:, 2]
        X[:, 1] += X[:, 2]
        model, info = jc.svm.fit_linear(X, y, C=1e7)
        violations = np.maximum(1 - y * (X.astype(np.longdouble) @ model.w + model.b), 0)
        assert model.w @ model.w / 2 + 1e7 * violations.sum() <= info.objective * (1 + 2e-4)


@pytest.mark.slow
def test_partly_separable_classes_are_certified_without_chasing_the_separated_rows():
    random = np.random.default_rng(0)
    X = random.normal(size=(3000, 12))
    y = X[:, 0] + random.normal(size=3000) > 0
    X[:, -1] = y * (random.random(3000) < 0.1) * np.exp(4 * random.normal(size=3000))
    with jax.enable_x64(True):
        _, info = jc.linear.fit_logistic(X, y, C=np.inf)
        rest = X[:, -1] == 0
        _, least = jc.linear.fit_logistic(X[rest, :-1], y[rest], C=np.inf)
    assert info.converged and info.steps <= 64
    assert info.objective == pytest.approx(least.objective, rel=2e-4)


@pytest.mark.slow
def test_conjugate_gradients_that_crawl_give_way_to_a_factorisation(monkeypatch):
    monkeypatch.setattr(fitting, "_NARROW", 0)
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((300, 100), density=0.03, rng=rng).tocsr()
    y, weight = rng.integers(3, size=300), 10 ** rng.uniform(-3, 3, 300)
    options = {"C": 100.0, "sample_weight": weight}
    _, info = jc.svm.fit_crammer_singer(X, y, **options)
    _, expected = jc.svm.fit_crammer_singer(X.toarray(), y, **options)
    assert info.converged and info.objective == pytest.approx(expected.objective, rel=1e-4)


def test_a_sparse_l1_fit_that_stalls_goes_on_from_there():
    X = scipy.sparse.random_array((300, 1030), density=0.004, rng=0, format="csr")
    y = np.random.default_rng(0).integers(2, size=300)
    model, info = jc.linear.fit_logistic(X, y, C=6e4, l1_ratio=1.0)
    pull = 6e4 * X.T @ (jc.predict_proba(model, X)[:, 1].astype(float) - y)
    assert info.converged and abs(pull).max() < 1.05
