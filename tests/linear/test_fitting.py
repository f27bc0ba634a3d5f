"""What all convex linear fits must do alike."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO, BCSR

import jaxclf as jc

# Each fit, and the number of classes to give it.
FITS = {
    "logistic": (jc.linear.fit_logistic, 2),
    "softmax": (jc.linear.fit_logistic, 3),
    "hinge": (jc.svm.fit_linear, 2),
    "squared hinge": (functools.partial(jc.svm.fit_linear, loss="squared_hinge"), 2),
    "Crammer-Singer": (jc.svm.fit_crammer_singer, 3),
}


@pytest.fixture(params=FITS)
def case(request, y3):
    fit, classes = FITS[request.param]
    return fit, y3 % classes


def scores(fit, X, y, at=None, **options):
    return jc.decision_function(fit(X, y, **options)[0], X if at is None else at)


def test_weights_equal_repeated_rows(case, X5):
    (fit, y), counts = case, np.arange(60) % 3
    repeated = scores(fit, X5.repeat(counts, 0), y.repeat(counts), at=X5)
    np.testing.assert_allclose(scores(fit, X5, y, sample_weight=counts), repeated, atol=1e-6)


def test_a_shift_changes_no_score(case, X5):
    fit, y = case
    np.testing.assert_allclose(scores(fit, X5 + 1.7e9, y), scores(fit, X5, y), atol=1e-4)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_features_of_any_scale_converge(case, X5, unit):
    fit, y = case
    X = X5 * [1, 1, 1, unit, 1]
    assert (jc.predict(fit(X, y)[0], X) == y).mean() > 0.7


def test_a_warm_start_saves_steps(case, X5):
    fit, y = case
    model, cold = fit(X5, y)
    again, warm = fit(X5, y, init=model)
    np.testing.assert_allclose(again.w, model.w, atol=1e-6)
    assert warm.steps < cold.steps


@pytest.mark.parametrize("name", ["hinge", "softmax"])
def test_lanes_of_a_vmap_equal_their_solo_fits(name, X5, y3):
    fit, y = FITS[name][0], y3 % FITS[name][1]
    models, info = jax.jit(jax.vmap(lambda C: fit(X5, y, C=C)))(jnp.array([0.1, 1e4, np.nan]))
    assert info.status.tolist() == [jc.Status.CONVERGED] * 2 + [jc.Status.INVALID_INPUT]
    for lane, C in enumerate([0.1, 1e4]):
        np.testing.assert_allclose(models.w[lane], fit(X5, y, C=C)[0].w, atol=2e-3)


@pytest.mark.parametrize("name", ["softmax", "Crammer-Singer"])
def test_a_class_without_weight_is_never_predicted(name, X5, y3):
    model, _ = FITS[name][0](X5, y3, sample_weight=y3 != 0)
    assert set(jc.predict(model, np.vstack([X5, 100 * X5, 0 * X5]))) == {1, 2}


@pytest.mark.parametrize("name", ["logistic", "hinge", "squared hinge"])
def test_one_side_without_weight_converges(name, X5, y3):
    model, _ = FITS[name][0](X5, y3 == 0, sample_weight=y3 != 0)
    assert not jc.predict(model, X5).any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"C": 0}, "C must be positive"),
        ({"l1_ratio": 2}, "l1_ratio must be at most 1"),
        ({"tol": -1}, "tol must be"),
        ({"batch_size": 8}, "batch_size needs an optimizer"),
        ({"init": jc.linear.LinearModel(np.ones(2), 0.0)}, "init must be a linear model of 5"),
    ],
)
def test_bad_options_are_named(X5, y3, options, message):
    with pytest.raises(ValueError, match=message):
        jc.linear.fit_logistic(X5, y3, **options)


def test_the_step_limit_warns(X5, y3):
    with pytest.warns(jc.ConvergenceWarning, match="step limit"):
        jc.linear.fit_logistic(X5, y3, max_steps=1)


def test_products_ask_for_full_precision(X5, y3):
    text = jax.jit(lambda X: jc.svm.fit_crammer_singer(X, y3)).lower(X5).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)


@pytest.fixture
def wide(y3):
    """60 x 3,000, too empty to be expanded, and the same in its few columns that are in use."""
    X = scipy.sparse.random_array((60, 40), density=0.2, rng=0).toarray() + np.eye(40)[y3]
    return scipy.sparse.csr_array(np.pad(X, ((0, 0), (0, 2960)))), X


@pytest.mark.parametrize("name", ["softmax", "hinge", "Crammer-Singer"])
def test_sparse_rows_equal_dense_ones(name, wide, y3, monkeypatch):
    (fit, classes), (sparse, X) = FITS[name], wide
    expected = scores(fit, X, y3 % classes)
    monkeypatch.setattr(scipy.sparse.csr_array, "toarray", None)
    np.testing.assert_allclose(scores(fit, sparse, y3 % classes), expected, atol=1e-5)


@pytest.mark.slow
def test_wide_dense_rows_and_sparse_lasso(wide, y3):
    (sparse, X), y, fit = wide, y3 == 0, jc.linear.fit_logistic
    # This one is too large to get float64 unasked; only the tolerance takes it there.
    dense = scores(fit, sparse.toarray(), y, tol=1e-12)
    np.testing.assert_allclose(dense, scores(fit, X, y), atol=1e-5)
    lasso = functools.partial(fit, l1_ratio=1.0)
    np.testing.assert_allclose(scores(lasso, sparse, y), scores(lasso, X, y), atol=1e-5)


def test_jax_sparse_rows_concrete_and_traced(wide, y3):
    (sparse, X), y, fit = wide, y3 == 0, jc.linear.fit_logistic
    expected = scores(fit, X, y)
    np.testing.assert_allclose(scores(fit, BCSR.from_scipy_sparse(sparse), y), expected, atol=1e-4)
    traced = jax.jit(lambda X: scores(fit, X, y))(BCOO.from_scipy_sparse(sparse))
    np.testing.assert_allclose(traced, expected, atol=1e-3)


@pytest.mark.parametrize("strategy", ["one_vs_rest", "one_vs_one"])
def test_members_equal_separate_fits(strategy, X5, y3):
    model, info = getattr(jc.multiclass, strategy)(jc.svm.fit_linear)(X5, y3)
    rows = y3 != 0 if strategy == "one_vs_one" else slice(None)
    alone, alone_info = jc.svm.fit_linear(X5[rows], y3[rows] == 2)
    np.testing.assert_allclose(model.members.w[:, 2], alone.w, atol=1e-6)
    assert info.objective[2] == pytest.approx(alone_info.objective)


def test_many_sparse_members_equal_dense_ones(wide):
    (sparse, X), y = wide, np.arange(60) % 40
    fit = functools.partial(jc.multiclass.one_vs_rest(jc.svm.fit_linear), loss="squared_hinge")
    np.testing.assert_allclose(scores(fit, sparse, y), scores(fit, X, y), atol=1e-5)


def test_gradient_on_sparse_rows_equals_the_dense_one(wide, y3):
    def outcome(rows, C):
        return (scores(jc.svm.fit_linear, rows, y3 == 0, C=C) ** 2).sum()

    sparse, X = wide
    expected = (outcome(X, 0.20001) - outcome(X, 0.19999)) / 2e-5
    assert float(jax.grad(outcome, 1)(sparse, 0.2)) == pytest.approx(expected, rel=1e-2)


@pytest.mark.parametrize("batch_size", [None, 30])
def test_an_optimizer_trains_members_on_sparse_rows(wide, y3, batch_size):
    fit, (sparse, X) = jc.multiclass.one_vs_rest(jc.linear.fit_logistic), wide
    optimizer = optax.sgd(optax.exponential_decay(0.02, 300, 0.5))
    _, info = fit(sparse, y3, optimizer=optimizer, batch_size=batch_size, epochs=5000)
    np.testing.assert_allclose(info.objective, fit(X, y3)[1].objective, rtol=1e-3)


@pytest.mark.parametrize("rows", [0, 1, 70_000])
def test_scores_of_numpy_rows_compile_nothing(compilations, rows):
    rng = np.random.default_rng(0)
    model = jc.linear.LinearModel(rng.normal(size=(5, 3)), rng.normal(size=3))
    X = rng.normal(size=(rows, 5)).astype(np.float32)
    scores = jc.decision_function(model, X)
    assert not compilations
    np.testing.assert_allclose(scores, np.einsum("nd,dk->nk", X, model.w) + model.b, atol=1e-13)
