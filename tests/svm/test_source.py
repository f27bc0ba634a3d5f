"""The engine gives LIBSVM's scores from each source of kernel values, and at each size."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import svm

import jaxclf as jc
from jaxclf.selection import cross_validate, grid_search, log_loss
from jaxclf.svm import engine, lending, pairs, source, storing

ONE_VS_ONE = jc.multiclass.one_vs_one(jc.svm.fit)


@pytest.fixture
def matrices(monkeypatch):
    """The size of each matrix that is stored, and whether its rows were taken as sparse."""
    found, stored = [], lending.stored

    def recording(kernel, rows, size, dtype):
        found.append((size, not isinstance(rows, np.ndarray)))
        return stored(kernel, rows, size, dtype)

    monkeypatch.setattr(lending, "stored", recording)
    return found


def assert_libsvms_scores(model, info, X, y, shift=0, **options):
    theirs = svm.SVC(tol=1e-6, decision_function_shape="ovo", **options).fit(X - shift, y)
    expected = theirs.decision_function(X[::5] - shift) * (1 if len(model.classes) == 2 else -1)
    assert np.all(info.converged)
    assert_allclose(
        jc.decision_function(getattr(model, "members", model), X[::5]), expected, atol=3e-3
    )


def untidy(rows, width):
    """Unequal classes in a mixed order, with an offset, repeated rows and a wild cell."""
    random = np.random.default_rng(0)
    y = random.choice(4, rows, p=[0.5, 0.3, 0.17, 0.03])
    X = random.normal(size=(rows, width)) + 0.2 * random.normal(size=(4, width))[y] + 1e4
    X[:30], y[:30], X[40, 3] = X[30:60], y[30:60], 1e4 + 300
    return X, y


@pytest.mark.parametrize(("width", "cache_mb", "count"), [(400, 8, 1), (8, 8, 0), (400, 1.7, 0)])
def test_pairs_equal_libsvms_whether_or_not_the_matrix_is_stored(matrices, width, cache_mb, count):
    X, y = untidy(600, width)  # More than one tile, and no whole number of them.
    fitted = ONE_VS_ONE(X, y, kernel=jc.kernels.RBF(1 / width), C=2.0, cache_mb=cache_mb)
    assert matrices[:1] == [(640, False)] * count
    assert_libsvms_scores(*fitted, X, y, 1e4, gamma=1 / width, C=2.0)


@pytest.mark.parametrize(("apart", "count"), [(0.1, 1), (1.0, 0)])
def test_a_trial_on_two_classes_stores_only_for_many_vectors(matrices, monkeypatch, apart, count):
    monkeypatch.setattr(storing, "_WORTH_A_TRIAL", 0)
    random, y = np.random.default_rng(0), np.arange(1100) % 2
    X = random.normal(size=(1100, 400)) + apart * y[:, None]
    fitted = jc.svm.fit(X, y, kernel=jc.kernels.RBF(0.001))
    assert len(matrices) == count
    assert_libsvms_scores(*fitted, X, y, gamma=0.001)


def test_dense_rows_of_mostly_zeros_are_multiplied_as_sparse_ones(matrices):
    random = np.random.default_rng(0)
    levels = np.minimum(random.zipf(1.3, (1100, 8)), 60) - 1
    X = np.column_stack([*np.eye(60)[levels.T], 100 + random.normal(size=1100)])
    y = (levels[:, 0] < 2) ^ (random.random(1100) < 0.25)
    fitted = jc.svm.fit(X, y, kernel=jc.kernels.RBF(0.1))
    assert matrices == [(1152, True)]
    assert_libsvms_scores(*fitted, X, y, gamma=0.1)


@pytest.mark.parametrize("counts", [[130, 0, 90, 1, 200, 60, 110, 45] * 3, [300] * 7 + [520]])
def test_pairs_on_matrices_of_two_groups_equal_libsvms(matrices, monkeypatch, counts):
    monkeypatch.setattr(pairs, "_GROUP_ROWS", 256)
    random = np.random.default_rng(0)
    y = random.permutation(np.repeat(np.arange(len(counts)), counts))
    X = random.normal(size=(len(y), 100)) + 0.2 * random.normal(size=(len(counts), 100))[y] + 1e4
    joints, joint = [], pairs.PairMatrices.joint
    monkeypatch.setattr(pairs.PairMatrices, "joint", lambda *a: joints.append(a[1:]) or joint(*a))
    monkeypatch.setattr(source, "rows_to_store", lambda *a: a[4])
    fitted = ONE_VS_ONE(X, y, kernel=jc.kernels.RBF(0.01), C=2.0, cache_mb=24)
    assert len(set(joints)) > 10 and not matrices
    assert_libsvms_scores(*fitted, X, y, 1e4, gamma=0.01, C=2.0)


def test_a_class_without_weight_has_no_rows_in_any_group(monkeypatch):
    monkeypatch.setattr(pairs, "_GROUP_CLASSES", 2)
    monkeypatch.setattr(pairs, "_TILE", 32)
    y = np.arange(600) % 20
    X = np.random.default_rng(0).normal(size=(600, 100)) + y[:, None] % 5
    options = {"kernel": jc.kernels.RBF(0.01), "sample_weight": 1.0 * (y % 7 != 0)}
    monkeypatch.setattr(source, "rows_to_store", lambda *a: None)
    expected = jc.decision_function(ONE_VS_ONE(X, y, **options)[0], X)
    monkeypatch.setattr(source, "rows_to_store", lambda *a: a[4])
    assert_allclose(jc.decision_function(ONE_VS_ONE(X, y, **options)[0], X), expected, atol=2e-3)


def test_a_small_pair_is_not_padded_to_the_largest(monkeypatch):
    sizes, solve_queue = set(), engine._solve_queue
    monkeypatch.setattr(engine, "_solve_queue", lambda *a: sizes.add(a[5]) or solve_queue(*a))
    y = np.repeat([0, 1, 2, 3], [800, 50, 30, 1])
    X = np.random.default_rng(0).normal(size=(len(y), 3)) + y[:, None]
    assert_libsvms_scores(*ONE_VS_ONE(X, y, kernel=jc.kernels.RBF(0.3)), X, y, gamma=0.3)
    assert sizes == {896, 96}


def test_folds_and_costs_share_one_matrix_and_score_as_separate_fits_do(matrices):
    X, y = untidy(600, 400)
    options = {"kernel": jc.kernels.RBF(1 / 400), "metric": log_loss, "folds": 3}
    shared = grid_search(ONE_VS_ONE, X, y, {"C": [0.5, 4.0]}, refit=False, **options).scores
    assert [size for size, _ in matrices] == [2080]  # The least size, which small fits share.

    def opaque(X, y, **options):
        return ONE_VS_ONE(X, y, **options)

    apart, together = (cross_validate(fit, X, y, C=4.0, **options) for fit in (opaque, ONE_VS_ONE))
    assert_allclose([shared[1], together.scores], [apart.scores] * 2, atol=2e-3)
    assert_allclose(together.info.objective, apart.info.objective, rtol=1e-4)
    apart, together = (
        jc.predict_proba(jc.calibrate(fit, folds=3)(X, y, kernel=options["kernel"])[0], X)
        for fit in (opaque, ONE_VS_ONE)
    )
    assert_allclose(together, apart, atol=5e-3)


@pytest.mark.parametrize(("classes", "width"), [(2, 3), (3, 300), (14, 3)])
@pytest.mark.parametrize("kernel", [jc.kernels.RBF(0.01), jc.kernels.Linear()])
def test_a_few_rows_score_on_the_host_as_they_do_in_a_batch(classes, width, kernel):
    y = np.arange(140) % classes
    X = np.random.default_rng(0).normal(size=(140, width)) + y[:, None] % 3 + 1e6
    model = ONE_VS_ONE(X, y, kernel=kernel, C=0.1)[0].members
    assert model.is_quick_on_host(X[:1]) and not model.is_quick_on_host(X)
    for count in (1, 7):
        assert_allclose(
            jc.decision_function(model, X[:count]),
            jc.decision_function(model, X)[:count],
            atol=2e-5,
        )


def test_members_against_the_rest_and_a_kernel_of_ones_own(matrices):
    X, y = untidy(400, 600)
    kernel = jc.kernels.from_function(lambda _, x, z: 1 / (1 + ((x - z) ** 2).mean()))
    model, info = jc.multiclass.one_vs_rest(jc.svm.fit)(X - 1e4, y, kernel=kernel)
    assert info.converged.all() and matrices
    K = kernel(X - 1e4)
    expected = svm.SVC(kernel="precomputed", tol=1e-6).fit(K, y == 1).decision_function(K)
    assert_allclose(jc.decision_function(model, X - 1e4)[:, 1], expected, atol=3e-3)
