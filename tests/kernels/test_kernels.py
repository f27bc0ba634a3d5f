import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from sklearn import gaussian_process
from sklearn.metrics import pairwise

import jaxclf as jc
from jaxclf.core.data import unlabelled
from jaxclf.kernels import RBF, Laplacian, Linear, Polynomial, Sigmoid, gram, is_mercer, products

random = np.random.default_rng(0)
X, Z = random.normal(size=(23, 3)), random.normal(size=(300, 3))
GAMMAS = np.array([0.1, 0.0, 2.0])
cauchy = jc.kernels.from_function(lambda s, x, z: 1 / (1 + ((x - z) ** 2).sum() / s), 2.0)


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        (Linear(), X @ Z.T),
        (Polynomial(3), (1 + X @ Z.T) ** 3),
        (Polynomial(2, GAMMAS, 0.5), (0.5 + X * GAMMAS @ Z.T) ** 2),
        (RBF(0.5), pairwise.rbf_kernel(X, Z, 0.5)),
        (RBF(GAMMAS), pairwise.rbf_kernel(X * GAMMAS**0.5, Z * GAMMAS**0.5, 1)),
        (Laplacian(GAMMAS), pairwise.laplacian_kernel(X * GAMMAS, Z * GAMMAS, 1)),
        (Sigmoid(0.2, -1), pairwise.sigmoid_kernel(X, Z, 0.2, -1)),
        (cauchy, 1 / (1 + pairwise.euclidean_distances(X, Z, squared=True) / 2)),
        (
            np.float64(2) * RBF(1) + Linear() * Linear(),
            2 * pairwise.rbf_kernel(X, Z, 1) + (X @ Z.T) ** 2,
        ),
    ],
)
def test_values(kernel, expected):
    np.testing.assert_allclose(gram(kernel, X, Z), expected, atol=1e-12)
    np.testing.assert_allclose(jax.jit(gram)(kernel, X, Z), expected, rtol=1e-4, atol=1e-5)


@given(shift=st.floats(-1e9, 1e9))
def test_a_shift_leaves_a_stationary_kernel_as_it_is(shift):
    kernel = RBF(0.5) * Laplacian(0.1)
    np.testing.assert_allclose(gram(kernel, X + shift), gram(kernel, X), atol=1e-6)


@pytest.mark.parametrize("columns", [(), (4,)])
def test_ragged_tiles_give_the_whole_product_and_its_gradient(monkeypatch, columns):
    monkeypatch.setattr(products, "_TILE_ROWS", 16)
    monkeypatch.setattr(products, "_TILE_ENTRIES", 10)
    V = random.normal(size=(300, *columns)).astype(np.float32)
    tiled, whole = (
        jax.jit(jax.value_and_grad(lambda gamma, X, Z, f=f: jnp.sin(f(RBF(gamma), X, Z)).sum()))(
            0.5, X, Z
        )
        for f in (lambda *a: products.kernel_matmul(*a, V), lambda *a: gram(*a) @ V)
    )
    np.testing.assert_allclose(tiled, whole, rtol=1e-3)


def test_mercers_condition():
    assert all(is_mercer(kernel, X) for kernel in (RBF(1), Linear(), Polynomial(3), cauchy))
    assert not is_mercer(Sigmoid(1, -1), X)
    assert not is_mercer(jc.kernels.from_function(lambda _, x, z: x @ z + x[0]), X)
    assert not is_mercer(jc.kernels.Precomputed(), [[1, 2], [2, 1]])


def test_scale_gamma_is_scikit_learns_on_dense_sparse_and_traced_rows():
    for rows in X, scipy.sparse.csr_array(X):
        assert jc.kernels.scale_gamma(unlabelled(rows)) == pytest.approx(1 / (3 * X.var()))
    traced = jax.jit(lambda X: jc.kernels.scale_gamma(unlabelled(X)))(X)
    assert float(traced) == pytest.approx(1 / (3 * X.var()))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: RBF(-1), "gamma must be non-negative"),
        (lambda: RBF([1, 2]), "one for each of the 3 features"),
        (lambda: RBF("scale"), "gamma must hold real numbers"),
        (lambda: Polynomial(1.5), "degree"),
        (lambda: -1 * Linear(), "scale must be non-negative"),
        (lambda: jc.kernels.from_function(lambda _, x, z: x * z), "one number"),
    ],
)
def test_bad_kernels_are_named(make, cause):
    with pytest.raises(ValueError, match=cause):
        gram(make(), X)


@pytest.mark.parametrize("gamma", [0.3, np.array([0.1, 0.5, 0.0])])
def test_a_large_product_and_its_gradient_equal_the_plain_formula(gamma):
    random = np.random.default_rng(0)
    X, Z, v = (random.normal(size=s).astype(np.float32) for s in [(2100, 3), (1100, 3), 1100])
    squares = (X[:, None].astype(float) - Z) ** 2
    K = np.exp(-(gamma * squares).sum(2))
    product, pull = jax.vjp(lambda g: jc.kernels.kernel_matmul(jc.kernels.RBF(g), X, Z, v), gamma)
    np.testing.assert_allclose(product, K @ v, atol=2e-4)
    slopes = -np.einsum("ij,j,ijk->k", K, v, squares)
    expected = slopes if np.ndim(gamma) else slopes.sum()
    np.testing.assert_allclose(pull(np.ones(2100, np.float32))[0], expected, 1e-3)


def test_a_large_product_uses_a_subclass_s_own_matrix():
    class Doubled(RBF):
        def matrix(self, X, Z):
            return 2 * super().matrix(X, Z)

    X, v = np.random.default_rng(0).normal(size=(1100, 3)).astype(np.float32), np.ones(1100, "f4")
    expected = 2 * pairwise.rbf_kernel(X, gamma=0.3) @ v
    np.testing.assert_allclose(jc.kernels.kernel_matmul(Doubled(0.3), X, X, v), expected, 1e-4)


def _matern(nu):
    return lambda X: gaussian_process.kernels.Matern(1 / np.sqrt(2 * 0.3), nu=nu)(X)


@pytest.mark.parametrize(
    ("kernel", "peer"),
    [
        *((jc.kernels.Matern(0.3, nu), _matern(nu)) for nu in (0.5, 1.5, 2.5)),
        (jc.kernels.Cosine(), pairwise.cosine_similarity),
        (jc.kernels.ChiSquared(0.3), lambda X: pairwise.chi2_kernel(X, gamma=0.3)),
    ],
    ids=lambda value: str(value)[:30] if isinstance(value, jc.kernels.Kernel) else "",
)
def test_matern_cosine_and_chi_squared_on_counts_with_equal_and_empty_rows(kernel, peer):
    X = np.random.default_rng(0).poisson(1.0, (12, 4)).astype(float)
    X[1], X[2] = X[0], 0
    np.testing.assert_allclose(kernel(X), peer(X), atol=1e-7)
    slopes = jax.jit(jax.grad(lambda kernel, X: kernel(X).sum(), (0, 1)))(kernel, X)
    assert all(np.isfinite(slope).all() for slope in jax.tree.leaves(slopes))
    move = np.outer(np.arange(12) > 2, np.ones(4)) * (X > 0)
    difference = (peer(X + 1e-5 * move).sum() - peer(X - 1e-5 * move).sum()) / 2e-5
    assert (slopes[1] * move).sum() == pytest.approx(difference, rel=1e-3, abs=1e-3)


def test_matern_names_the_smoothnesses_that_it_has():
    with pytest.raises(ValueError, match=r"0\.5, 1\.5 or 2\.5"):
        jc.kernels.Matern(1.0, 2.0)
