"""Ensembles on wide rows, which read one stored kernel matrix."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import svm

import jaxclf as jc
from jaxclf.svm import source


@pytest.fixture
def matrices(monkeypatch):
    """The shape of each matrix that is stored."""
    shapes, dense_gram = [], source.dense_gram

    def recording(kernel, points):
        values = dense_gram(kernel, points)
        shapes.append(values.shape)
        return values

    monkeypatch.setattr(source, "dense_gram", recording)
    return shapes


def untidy(rows, width):
    """Unequal classes in a mixed order, with an offset, repeated rows and a wild cell."""
    random = np.random.default_rng(0)
    y = random.choice(4, rows, p=[0.5, 0.3, 0.17, 0.03])
    X = random.normal(size=(rows, width)) + 0.2 * random.normal(size=(4, width))[y] + 1e4
    X[:30], y[:30], X[40, 3] = X[30:60], y[30:60], 1e4 + 300
    return X, y


@pytest.mark.parametrize(("width", "cache_mb", "count"), [(192, 8, 1), (191, 8, 0), (192, 1.7, 0)])
def test_pairs_equal_libsvms_whether_or_not_the_matrix_is_stored(matrices, width, cache_mb, count):
    X, y = untidy(600, width)  # More than one tile, and no whole number of them.
    fit = jc.multiclass.one_vs_one(jc.svm.fit)
    model, info = fit(X, y, kernel=jc.kernels.RBF(0.004), C=2.0, cache_mb=cache_mb)
    theirs = svm.SVC(gamma=0.004, C=2.0, tol=1e-6, decision_function_shape="ovo").fit(X - 1e4, y)
    assert info.converged.all() and matrices[:1] == [(640, 640)] * count
    expected = -theirs.decision_function(X - 1e4)
    assert_allclose(jc.decision_function(model.members, X), expected, atol=3e-3)


def test_members_against_the_rest_and_a_kernel_of_ones_own(matrices):
    X, y = untidy(120, 200)
    kernel = jc.kernels.from_function(lambda _, x, z: 1 / (1 + ((x - z) ** 2).mean()))
    model, info = jc.multiclass.one_vs_rest(jc.svm.fit)(X - 1e4, y, kernel=kernel)
    assert info.converged.all() and matrices
    K = kernel(X - 1e4)
    expected = svm.SVC(kernel="precomputed", tol=1e-6).fit(K, y == 1).decision_function(K)
    assert_allclose(jc.decision_function(model, X - 1e4)[:, 1], expected, atol=3e-3)
