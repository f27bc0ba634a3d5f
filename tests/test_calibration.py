import jax
import numpy as np
import pytest
import scipy.sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

import jaxclf as jc
from jaxclf.calibration import couple
from jaxclf.svm import lending

RBF = jc.kernels.RBF(0.5)
one_vs_one, one_vs_rest = (
    jc.multiclass.one_vs_one(jc.svm.fit),
    jc.multiclass.one_vs_rest(jc.svm.fit),
)


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("classes", [2, 3])
def test_probabilities_are_scikit_learns(X3, y3, classes, layout):
    fit, y = jc.svm.fit if classes == 2 else one_vs_rest, y3 % classes
    model, info = jc.calibrate(fit)(layout(X3), y, kernel=RBF)
    peer = CalibratedClassifierCV(OneVsRestClassifier(SVC(gamma=0.5)), ensemble=False).fit(X3, y)
    np.testing.assert_allclose(
        jc.predict_proba(model, layout(X3)), peer.predict_proba(X3), atol=2e-3
    )
    assert np.all(info.converged)


def test_each_pair_gets_the_sigmoid_of_its_own_rows(X3, y3):
    model, _ = jc.calibrate(one_vs_one)(X3, y3, kernel=RBF)
    pair, _ = jc.calibrate(jc.svm.fit)(X3[20:], y3[20:], kernel=RBF)
    np.testing.assert_allclose(
        [model.slope[2], model.offset[2]], np.r_[pair.slope, pair.offset], atol=5e-3
    )


def test_coupling_recovers_consistent_probabilities():
    p = np.random.default_rng(0).dirichlet(np.ones(5), 20).astype(np.float32)
    first, second = np.triu_indices(5, 1)
    pairwise = p[:, second] / (p[:, first] + p[:, second])
    np.testing.assert_allclose(jax.jit(couple)(pairwise, np.ones(5, np.float32)), p, atol=1e-5)


@pytest.mark.parametrize("fit", [one_vs_one, one_vs_rest, jc.naive_bayes.fit, jc.tree.fit])
def test_outputs_agree_and_survive_a_file(X3, y3, fit, tmp_path):
    y, X = np.array([7, 2, 4])[y3], np.r_[X3, 100 * X3]
    model, _ = jc.calibrate(fit)(X3, y)
    probabilities = jc.predict_proba(model, X)
    np.testing.assert_allclose(probabilities.sum(1), 1, 1e-5)
    np.testing.assert_array_equal(
        jc.predict(model, X), np.array([2, 4, 7])[probabilities.argmax(1)]
    )
    np.testing.assert_allclose(jc.predict_proba(model, X[:1]), probabilities[:1], atol=1e-5)
    assert np.mean(jc.predict(model, X3) == y) > 0.8
    jc.save(tmp_path / "model", model)
    np.testing.assert_array_equal(jc.predict_proba(jc.load(tmp_path / "model"), X), probabilities)


@pytest.mark.parametrize("fit", [one_vs_one, one_vs_rest])
def test_a_class_without_weight_has_no_probability(X3, y3, fit):
    model, _ = jc.calibrate(fit)(X3, y3, kernel=RBF, sample_weight=(y3 != 0) * 1.0)
    pair, _ = jc.calibrate(jc.svm.fit)(X3[20:], y3[20:], kernel=RBF)
    expected = np.c_[np.zeros(60), jc.predict_proba(pair, X3)]
    np.testing.assert_allclose(jc.predict_proba(model, X3), expected, atol=2e-3)


def test_a_shift_changes_nothing(X3, y3):
    near, far = (
        jc.predict_proba(jc.calibrate(one_vs_one)(X, y3, kernel=RBF)[0], X)
        for X in (X3, X3 + 1.7e9)
    )
    np.testing.assert_allclose(near, far, atol=2e-3)


def test_constant_rows_give_platts_prior():
    model, _ = jc.calibrate(jc.svm.fit)(np.zeros((10, 2)), np.arange(10) > 1)
    assert jc.predict_proba(model, np.zeros((1, 2)))[0, 1] == pytest.approx(0.75, abs=0.05)


@pytest.mark.parametrize("y", [[0, 1], [0, 0, 1], [0, 0, 0, 0, 0, 0, 1]])
def test_classes_too_small_to_hold_out_are_still_told_apart(y):
    X = np.c_[10.0 * np.array(y), np.arange(len(y)) / 10]
    model, _ = jc.calibrate(jc.svm.fit)(X, y, C=100.0)
    assert jc.predict(model, X).tolist() == y


def test_gradients_pass_through_the_sigmoid(X3, y3):
    def loss(C):
        model, _ = jc.calibrate(jc.svm.fit, folds=3)(X3, y3 % 2, kernel=RBF, C=C, tol=1e-9)
        return (jc.predict_proba(model, X3)[:, 0] ** 2).mean()

    with jax.enable_x64():
        value, slope = jax.jit(jax.value_and_grad(loss))(2.0)
        assert value == pytest.approx(loss(2.0), 1e-6)
        assert slope == pytest.approx((loss(2.001) - loss(1.999)) / 0.002, 1e-3)


def test_a_regression_is_refused(X3, y3):
    with pytest.raises(ValueError, match="needs a classifier"):
        jc.calibrate(jc.linear.fit_least_squares)(X3, X3[:, 0])


@pytest.mark.parametrize("kernel", [jc.kernels.RBF(0.003), jc.kernels.Linear()])
def test_the_fit_and_its_folds_compute_one_matrix(monkeypatch, kernel):
    stored, calls = lending.stored, []
    monkeypatch.setattr(lending, "stored", lambda *each: calls.append(1) or stored(*each))
    rng, y = np.random.default_rng(0), np.arange(750) % 2
    X = 5 + rng.normal(size=(750, 300)) + 0.15 * y[:, None]
    options = {"kernel": kernel, "C": 0.01 if isinstance(kernel, jc.kernels.Linear) else 1.0}
    shared, info = jc.calibrate(jc.svm.fit)(X, y, **options)
    assert info.converged and len(calls) == 1 and lending._loan.last is None
    # A plain function declares no path, so each of its fits stands alone.
    apart, _ = jc.calibrate(lambda X, y, **own: jc.svm.fit(X, y, **own))(X, y, **options)
    np.testing.assert_allclose(jc.predict_proba(shared, X), jc.predict_proba(apart, X), atol=2e-3)
