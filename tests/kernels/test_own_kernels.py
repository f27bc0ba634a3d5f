"""A user's kernel gets the user's rows, as they are, and no others."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxclf as jc
from jaxclf.kernels import RBF, Linear, Precomputed, from_function, gram

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*step limit:jaxclf.ConvergenceWarning"),
]

random = np.random.default_rng(0)
Y = np.arange(60) % 3
X = random.normal(size=(60, 3)) + 3 * np.eye(3)[Y]
#: Float32 has one number for all of these.
TOKENS = 2**28 + np.where(random.random((60, 6)) < 0.8, Y[:, None], 3)
IMAGES = random.normal(size=(60, 5, 5)) + Y[:, None, None] * np.eye(5)
KEY = jax.random.key(0)


def cosine(_, x, z):
    return x @ z / jnp.sqrt((x @ x) * (z @ z))


def tanimoto(_, x, z):
    return x @ z / (x @ x + z @ z - x @ z)


def matches(scale, x, z):
    assert x.dtype == z.dtype == np.int32 and x.shape == (6,)
    return scale * (x == z).mean()


def diagonals(scale, x, z):
    assert x.shape == z.shape == (5, 5)
    return scale * jnp.diagonal(x) @ jnp.diagonal(z)


def on_two(fit, **options):
    return lambda X, y, **more: fit(X, y // 2, **options, **more)


FITS = {
    "svm": on_two(jc.svm.fit),
    "optimizer": on_two(jc.svm.fit, optimizer=optax.adam(0.05), epochs=200, tol=10.0),
    "crammer_singer": jc.svm.fit_crammer_singer,
    "calibrated": jc.calibrate(jc.multiclass.one_vs_one(jc.svm.fit), folds=2),
    "nystrom": jc.approximate.nystrom(jc.linear.fit_logistic, 16, key=KEY),
    "streamed": functools.partial(
        jc.approximate.nystrom(jc.linear.fit_logistic, 16, key=KEY), cache_mb=0
    ),
}


def accuracy(model, rows):
    return (jc.predict(model, rows) == (Y // 2 if len(model.classes) == 2 else Y)).mean()


@pytest.mark.parametrize(
    ("name", "function"), [(name, cosine) for name in FITS] + [("svm", tanimoto)]
)
def test_a_kernel_that_is_undefined_at_zero_fits_and_predicts(name, function):
    model, _ = FITS[name](X, Y, kernel=from_function(function))
    assert accuracy(model, X) > 0.9
    assert np.isfinite(jc.decision_function(model, X[:5])).all()


@pytest.mark.parametrize("name", ["svm", "crammer_singer"])
def test_it_has_derivatives_too(name):
    def loss(C, rows):
        model, _ = FITS[name](rows, Y, kernel=from_function(cosine), C=C)
        return jc.decision_function(model, rows[:5]).sum()

    assert all(np.isfinite(slope).all() for slope in jax.jit(jax.grad(loss, (0, 1)))(1.0, X))


def test_it_takes_a_grid():
    kernel = from_function(cosine)
    search = jc.selection.grid_search(jc.svm.fit, X, Y // 2, {"C": [1.0, 9.0]}, kernel=kernel)
    assert search.best_score > 0.9


FORMS = pytest.mark.parametrize(
    ("rows", "function", "K"),
    [
        (TOKENS, matches, (TOKENS[:, None] == TOKENS).mean(2)),
        (IMAGES, diagonals, np.einsum("ikk,jkk->ij", IMAGES, IMAGES)),
    ],
    ids=["tokens", "images"],
)


@FORMS
def test_tokens_and_images_arrive_as_they_are(rows, function, K, tmp_path):
    kernel, y = from_function(function, 1.0), Y // 2
    assert_allclose(gram(kernel, rows, rows[:7]), K[:, :7], atol=1e-6)
    expected = jc.decision_function(jc.svm.fit(K, y, kernel=Precomputed(), tol=1e-4)[0], K)
    model, _ = jc.svm.fit(rows, y, kernel=kernel, tol=1e-4)
    assert_allclose(model.support_vectors, rows[model.support], rtol=0, atol=1e-6)
    assert np.isfinite(jc.svm.kernel_loss(model, rows, y))
    jc.save(tmp_path / "model", model)

    def traced(rows):
        return jc.decision_function(jc.svm.fit(rows, y, kernel=kernel, tol=1e-4)[0], rows)

    assert_allclose(jc.decision_function(model, rows), expected, atol=2e-3)
    assert_allclose(jax.jit(traced)(rows), expected, atol=2e-3)
    loaded = jc.load(tmp_path / "model", function)
    assert_allclose(jax.jit(jc.decision_function)(loaded, rows), expected, atol=2e-3)
    with pytest.raises(ValueError, match="rows of shape"):
        jc.predict(model, rows[:, :4])


@pytest.mark.parametrize("name", ["crammer_singer", "calibrated", "nystrom"])
def test_tokens_pass_through_every_kind_of_fit(name):
    model, _ = FITS[name](TOKENS, Y, kernel=2 * from_function(matches, 1.0))
    assert accuracy(model, TOKENS) > 0.9


def test_tokens_pass_through_cross_validation():
    kernel = from_function(matches, 1.0)
    scores = jc.selection.cross_validate(jc.svm.fit, TOKENS, Y // 2, kernel=kernel, folds=2).scores
    assert scores.mean() > 0.9


def test_a_model_of_whole_numbers_scores_fractions():
    kernel = from_function(lambda _, x, z: x @ z)
    model, _ = jc.svm.fit([[-70000], [-1], [1]], [0, 0, 1], kernel=kernel * from_function(cosine))
    rows = np.array([[-3], [2], [70001]])
    assert_array_equal(
        jc.decision_function(model, 1.0 * rows[:2]), jc.decision_function(model, rows[:2])
    )
    assert_allclose(gram(kernel, rows, [[-0.25]]), -0.25 * rows)


def test_a_built_in_kernel_beside_it_gets_flat_real_rows():
    flat = IMAGES.reshape(60, -1)
    both = gram(from_function(diagonals, 1.0) + RBF(0.1), IMAGES)
    assert_allclose(both, np.einsum("ikk,jkk->ij", IMAGES, IMAGES) + gram(RBF(0.1), flat))
    with pytest.raises(ValueError, match="2-dimensional"):
        gram(RBF(0.1), IMAGES)


def test_leaves_that_are_not_arrays_are_static():
    def deep(params, x, z):
        left, right = (params["act"](row @ params["w"])[: params["keep"]] for row in (x, z))
        return jnp.exp(-((left - right) ** 2).sum()) if params["kind"] == "rbf" else left @ right

    def loss(w):
        params = {"w": w, "act": jnp.tanh, "keep": 2, "kind": "rbf"}
        model, _ = jc.svm.fit(X, Y // 2, kernel=from_function(deep, params))
        return jc.decision_function(model, X[:5]).sum()

    slope = jax.jit(jax.grad(loss))(np.eye(3, dtype=np.float32))
    assert np.isfinite(slope).all() and slope[:, :2].all() and not slope[:, 2].any()


def test_an_equinox_module_fits_and_differentiates():
    equinox = pytest.importorskip("equinox")
    network = equinox.nn.MLP(3, 2, 4, 1, activation=jnp.tanh, key=KEY)

    def deep(network, x, z):
        return jnp.exp(-((network(x) - network(z)) ** 2).sum())

    def loss(network):
        return -jc.svm.fit(X, Y // 2, kernel=from_function(deep, network))[1].objective

    value, slope = equinox.filter_jit(equinox.filter_value_and_grad(loss))(network)
    assert_allclose(loss(network), value, 1e-3)
    assert np.isfinite(slope.layers[0].weight).all() and slope.layers[0].weight.any()


def test_a_kernel_is_callable_on_rows_under_any_promotion():
    kernel = RBF([0.1, 0.2, 0.3]) + 2 * Linear()
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        K = kernel(X)
        assert_allclose(jax.jit(lambda kernel, x: kernel(x, X))(kernel, X[0]), K[0], 1e-4, 1e-4)
        jax.eval_shape(jc.kernels.is_mercer, kernel, X)
        jax.eval_shape(lambda X: jc.kernels.nystrom_features(kernel, X, 4, key=KEY)(X), X)
        jax.eval_shape(lambda X: jc.kernels.fourier_features(None, X, 4, key=KEY)(X), X)
    assert_allclose(K, gram(kernel, X))
    assert_allclose(kernel(X[:4], X[1]), K[:4, 1])
    assert kernel(X[0], X[1]) == pytest.approx(K[0, 1])
