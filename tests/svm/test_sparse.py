"""Kernel SVMs on wide sparse rows, against LIBSVM and against the same rows dense."""

import jax
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.metrics.pairwise import rbf_kernel

import jaxclf as jc
from jaxclf import io
from jaxclf.kernels import RBF, Laplacian, Linear, Polynomial, Sigmoid
from jaxclf.kernels.stored import stored
from jaxclf.sklearn import SVC


def text(rows, width, classes=2, words=30, seed=0):
    """Rows of unit length, whose columns are as unequally common as words are."""
    random = np.random.default_rng(seed)
    y = np.arange(rows) % classes
    columns = (width ** random.random((rows, words))).astype(np.int32) - 1
    columns[:, :4] = 50 + 10 * y[:, None] + random.integers(16, size=(rows, 4))
    places = np.repeat(np.arange(rows, dtype=np.int32), words), columns.ravel()
    X = scipy.sparse.csr_array((random.random(rows * words), places), (rows, width))
    return scipy.sparse.csr_array(X / np.sqrt(X.power(2).sum(1))[:, None]), y


X, y = text(300, 2500)
X_new = text(270, 2500, seed=1)[0]


@pytest.mark.parametrize(
    ("kernel", "theirs"),
    [
        (RBF(0.7), {"gamma": 0.7}),
        (Linear(), {"kernel": "linear"}),
        (RBF(0.3) * (0.5 * RBF(0.4) + 0.5 * RBF(0.4)), {"gamma": 0.7}),
        (Polynomial(2, 0.5), {"kernel": "poly", "degree": 2, "gamma": 0.5, "coef0": 1}),
        (Sigmoid(0.2, 0.1), {"kernel": "sigmoid", "gamma": 0.2, "coef0": 0.1}),
    ],
)
def test_scores_equal_libsvms_for_sparse_dense_and_traced_rows(kernel, theirs):
    model, info = jc.svm.fit(X, y, kernel=kernel, C=3.0)
    expected = svm.SVC(C=3.0, tol=1e-6, **theirs).fit(X, y).decision_function(X_new)
    assert info.converged and model.takes_sparse
    assert_allclose(jc.decision_function(model, X_new), expected, atol=3e-3)
    assert_allclose(jc.decision_function(model, X_new.toarray()), expected, atol=3e-3)
    assert_allclose(jax.jit(jc.decision_function)(model, X_new.toarray()), expected, atol=3e-3)
    assert_allclose(model.support_vectors.toarray(), X[model.support].toarray(), rtol=1e-6)


def test_repeated_and_empty_rows_and_scores_that_overflow():
    rows = np.r_[np.arange(300), np.arange(40)]
    repeated = scipy.sparse.csr_array(X[rows] * (rows % 50 > 0)[:, None])
    model, info = jc.svm.fit(repeated, y[rows], kernel=Polynomial(3), C=3.0)
    theirs = svm.SVC(C=3.0, tol=1e-6, kernel="poly", gamma=1, coef0=1).fit(repeated, y[rows])
    assert info.converged and model.takes_sparse
    assert_allclose(jc.decision_function(model, X_new), theirs.decision_function(X_new), atol=3e-3)
    with pytest.raises(ValueError, match="overflow"):
        jc.predict(model, X_new * 1e200)


def test_crammer_singer_keeps_rows_sparse_and_scores_as_on_dense_ones():
    X, y = text(120, 2500, 3)
    model, info = jc.svm.fit_crammer_singer(X, y, kernel=RBF(0.7))
    expected = jc.svm.fit_crammer_singer(X.toarray(), y, kernel=RBF(0.7))[0]
    assert info.converged and model.takes_sparse
    assert_allclose(*(jc.decision_function(m, X_new) for m in (model, expected)), atol=2e-3)


def test_each_stored_value_has_one_writer_whatever_the_threads_do(monkeypatch):
    X = text(1300, 2500)[0] * np.linspace(1, 3, 1300)[:, None]
    arguments = RBF(0.7), scipy.sparse.csr_array(X), 1408, np.dtype(np.float32)
    values = np.asarray(stored(*arguments)[0].values)
    assert_allclose(values[:1300, :1300], rbf_kernel(X, gamma=0.7), atol=1e-5)
    monkeypatch.setattr(
        "jaxclf.kernels.sparse.in_parallel", lambda f, items: [*map(f, items[::-1])]
    )
    assert_array_equal(stored(*arguments)[0].values, values)


def test_a_million_columns_take_the_room_of_their_entries(tmp_path):
    X, y = text(2100, 2**20)
    model, info = jc.svm.fit(X, y)
    jc.save(tmp_path / "model", model)
    assert info.converged and (tmp_path / "model").stat().st_size < 16 * X.nnz
    scores = jc.decision_function(jc.load(tmp_path / "model"), X[:200])
    assert_allclose(scores, svm.SVC().fit(X, y).decision_function(X[:200]), atol=3e-3)
    with pytest.raises(ValueError, match="cache_mb is at least 17"):
        jc.svm.fit(X, y, cache_mb=16)


@pytest.mark.parametrize("classes", [3, 13])
def test_the_estimator_has_libsvms_pairs_and_attributes(classes):
    X, y = text(260, 2500, classes)
    options = {"kernel": "linear", "decision_function_shape": "ovo", "tol": 1e-4}
    ours, theirs = SVC(**options).fit(X, y), svm.SVC(**options).fit(X, y)
    assert_allclose(ours.decision_function(X_new), theirs.decision_function(X_new), atol=1e-3)
    assert_allclose(ours.coef_.toarray(), theirs.coef_.toarray(), atol=2e-3)
    assert (ours.predict(X_new) == theirs.predict(X_new)).mean() > 0.9


@pytest.mark.slow
def test_digits_beyond_float32_come_from_a_float64_matrix():
    options = {"kernel": RBF(1e-5), "C": 1e7}
    model, info = jc.svm.fit(X, y, **options)
    assert info.converged and model.takes_sparse and model.coef.dtype == np.float64
    expected = jc.decision_function(jc.svm.fit(X.toarray(), y, **options)[0], X_new)
    assert_allclose(jc.decision_function(model, X_new), expected, atol=5e-3)
    assert_allclose(jax.jit(jc.decision_function)(model, X_new.toarray()), expected, atol=5e-3)


def test_other_kernels_and_far_rows_are_made_dense():
    far = X.tolil()
    far[:, 0] = 1.7e9 + y[:, None]
    for rows, kernel in (X, Laplacian(0.1)), (far.tocsr(), RBF(0.7)):
        model, info = jc.svm.fit(rows[:60], y[:60], kernel=kernel)
        assert info.converged and not model.takes_sparse


def test_a_sparse_model_does_what_a_dense_one_does(tmp_path):
    weight = np.arange(300) % 3
    options = {"kernel": RBF(0.7), "sample_weight": weight, "tol": 1e-4}
    model, plain = (jc.svm.fit(rows, y, **options)[0] for rows in (X, X.toarray()))
    assert_allclose(jc.svm.margin(model), jc.svm.margin(plain), rtol=1e-3)
    assert_allclose(jc.svm.kernel_loss(model, X, y), jc.svm.kernel_loss(plain, X, y), rtol=1e-3)
    assert jc.svm.fit(X, y, init=model, **options)[1].steps < 100

    def slope(model):
        return jax.jit(jax.grad(lambda x: jc.decision_function(model, x).sum()))(
            X_new[:2].toarray()
        )

    assert_allclose(slope(model), slope(plain), atol=1e-3)
    by_leaf = jax.jit(jax.grad(lambda m: jc.svm.kernel_loss(m, X_new[:20].toarray(), y[:20])))
    assert_allclose(by_leaf(model).bias, by_leaf(plain).bias, atol=1e-3)
    io.save_libsvm(tmp_path / "model", model)
    assert_array_equal(jc.predict(io.load_libsvm(tmp_path / "model"), X), jc.predict(model, X))


def test_the_other_formulations_and_calibration():
    target = X[:, [50, 60]].sum(1)
    for ours, theirs, labels in [
        (jc.svm.fit_regression, svm.SVR(), target),
        (jc.svm.fit_nu, svm.NuSVC(), y),
    ]:
        expected = getattr(theirs.fit(X, labels), "decision_function", theirs.predict)(X_new)
        assert_allclose(jc.decision_function(ours(X, labels)[0], X_new), expected, atol=5e-3)
    model, _ = jc.calibrate(jc.svm.fit)(X, y)
    probabilities = jc.predict_proba(model, X)
    assert model.takes_sparse and (probabilities.argmax(1) == y).mean() > 0.9
    assert_allclose(probabilities, jc.predict_proba(model, X.toarray()), atol=1e-4)


def test_a_grid_keeps_the_rows_sparse():
    X, y = text(2100, 2**20)
    search = jc.selection.grid_search(jc.svm.fit, X, y, {"C": [1.0, 3.0]}, folds=2, kernel=Linear())
    assert search.best_score > 0.8


def test_crammer_singer_certifies_many_rows_that_are_all_alike():
    X = scipy.sparse.random_array((2100, 2**20), density=2e-5, format="csr", rng=0)
    assert jc.svm.fit_crammer_singer(X, np.arange(2100) % 3, kernel=RBF(0.1))[1].converged
