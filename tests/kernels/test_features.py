import jax
import numpy as np
import pytest
import scipy.sparse

from jaxclf.kernels import RBF, Laplacian, Linear, Polynomial, Precomputed, Sigmoid, gram
from jaxclf.kernels.features import Wave, fourier_features, nystrom_features

KEY = jax.random.key(0)


@pytest.mark.parametrize("kernel", [RBF(0.5), Laplacian([0.2, 1.0]), Linear(), Polynomial(2, 0.1)])
def test_nystrom_on_all_rows_is_exact_even_with_duplicates(X3, kernel):
    X = np.r_[X3[:50], X3[:10]]
    features, K = nystrom_features(kernel, X, 1000, key=KEY)(X), gram(kernel, X)
    assert features.shape == (60, 60)
    np.testing.assert_allclose(features @ features.T, K, atol=1e-4 * K.max())


def test_nystrom_is_the_textbook_projection(X3):
    feature_map = nystrom_features(RBF(0.5), scipy.sparse.csr_array(X3), 8, key=KEY)
    landmarks, features = np.asarray(feature_map.vectors) + feature_map.origin, feature_map(X3)
    K = gram(RBF(0.5), X3, landmarks)
    expected = K @ np.linalg.solve(gram(RBF(0.5), landmarks), K.T)
    np.testing.assert_allclose(features @ features.T, expected, atol=1e-3)


def test_rows_without_weight_are_no_landmarks_traced_or_not(X3):
    def products(weight):
        features = nystrom_features(RBF(0.5), X3, 8, key=KEY, sample_weight=weight)(X3)
        return features @ features.T

    weight, K = (np.arange(60) % 20 == 0) * 1.0, gram(RBF(0.5), X3)
    expected = K[:, ::20] @ np.linalg.solve(K[::20, ::20], K[::20])
    for function in products, jax.jit(products):
        np.testing.assert_allclose(function(weight), expected, atol=1e-4)


@pytest.mark.parametrize(
    "kernel", [RBF([0.5, 0.1]), Laplacian(0.3), (0.5 * RBF(1.0) + 0.2 * Laplacian(0.1)) * RBF(0.1)]
)
def test_fourier_products_approach_the_kernel(X3, kernel):
    features = fourier_features(kernel, X3, 20_000, key=KEY)(X3)
    np.testing.assert_allclose(features @ features.T, gram(kernel, X3), atol=0.035)


@pytest.mark.parametrize(("dtype", "error"), [(np.float32, 5e-7), (np.float64, 1e-14)])
def test_the_cosine_has_full_precision(dtype, error):
    turns = np.linspace(-3, 3, 1001, dtype=dtype)[:, None]
    with jax.enable_x64():
        values = jax.jit(Wave().matrix)(turns, np.ones((1, 1), dtype))
    np.testing.assert_allclose(values, np.cos(2 * np.pi * turns.astype(float)), atol=error)


@pytest.mark.parametrize("draw", [nystrom_features, fourier_features])
def test_a_shift_changes_no_feature(X3, draw):
    near, far = (draw(None, X, 8, key=KEY)(X) for X in (X3, X3 + 1.7e9))
    np.testing.assert_allclose(near, far, atol=1e-3)


@pytest.mark.parametrize(
    ("draw", "kernel", "size", "cause"),
    [
        (nystrom_features, RBF(1.0), 0, "size"),
        (nystrom_features, RBF(-1.0), 8, "gamma"),
        (nystrom_features, Sigmoid(1.0, -1.0), 8, "Mercer"),
        (nystrom_features, Precomputed(), 8, "function of rows"),
        (fourier_features, RBF(1.0) + Linear(), 8, "not Linear"),
    ],
)
def test_bad_input_is_named(X3, draw, kernel, size, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        draw(kernel, X3, size, key=KEY)
