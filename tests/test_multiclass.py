import functools

import jax
import numpy as np
import pytest
import scipy.sparse
import scipy.special
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.svm import SVC

import jaxclf as jc
from jaxclf.kernels import RBF, Precomputed
from jaxclf.multiclass import one_vs_one, one_vs_rest
from jaxclf.svm.layouts import PairwiseLayout

STRATEGIES = {one_vs_one: OneVsOneClassifier, one_vs_rest: OneVsRestClassifier}
strategies = pytest.mark.parametrize("strategy", STRATEGIES)


def users_fit(X, y, *, sample_weight, classes, C=1.0):
    return jc.svm.fit(X, y, sample_weight=sample_weight, classes=classes, kernel=RBF(0.5), C=C)


@strategies
@pytest.mark.parametrize("route", ["shared", "user's", "traced"])
def test_scores_equal_scikit_learns(strategy, route, X3, y3):
    X, y = X3[7:], np.array([7, 2, 4])[y3[7:]]
    expected = STRATEGIES[strategy](SVC(gamma=0.5, C=2, tol=1e-6)).fit(X, y).decision_function(X3)
    fit = strategy(
        users_fit if route == "user's" else functools.partial(jc.svm.fit, kernel=RBF(0.5))
    )
    fit = functools.partial(fit, C=2.0, classes=(2, 4, 7))
    model, info = (jax.jit(fit) if route == "traced" else fit)(X, y)
    assert model.classes == (2, 4, 7) and info.converged.tolist() == [True] * 3
    scores = jc.decision_function(model, X3)
    np.testing.assert_allclose(scores, expected, atol=2e-3)
    assert (jc.predict(model, X3) == np.take(model.classes, scores.argmax(1))).all()


def test_many_classes_share_their_support_vectors_compactly():
    random = np.random.default_rng(0)
    y = random.integers(14, size=300)
    X = random.normal(size=(14, 3))[y] * 2 + random.normal(size=(300, 3))
    model, info = one_vs_one(jc.svm.fit)(X, y, kernel=RBF(0.5))
    members = model.members
    assert isinstance(members.layout, PairwiseLayout) and members.coef.shape[1] == 14
    expected = (
        -SVC(gamma=0.5, tol=1e-6, decision_function_shape="ovo").fit(X, y).decision_function(X)
    )
    np.testing.assert_allclose(jc.decision_function(members, X), expected, atol=3e-3)
    textbook = jc.kernels.gram(RBF(0.5), X, X[members.support]) @ members.dual_coef + members.b
    np.testing.assert_allclose(textbook, expected, atol=3e-3)
    _, warm = one_vs_one(jc.svm.fit)(X, y, kernel=RBF(0.5), init=model)
    assert warm.steps.sum() < info.steps.sum() / 10


@strategies
def test_a_class_without_weight_keeps_its_column_and_is_never_predicted(strategy, X3, y3):
    model, _ = strategy(jc.svm.fit)(X3, y3, sample_weight=(y3 != 0) * 1.0)
    everywhere = np.r_[X3, 100 * X3]
    assert jc.decision_function(model, everywhere).shape == (120, 3)
    assert set(jc.predict(model, everywhere)) == {1, 2}
    assert model.members.support.min() >= 20


@strategies
def test_two_classes_need_one_member(strategy, X3, y3):
    model, info = strategy(jc.svm.fit)(X3, y3 > 0)
    alone, _ = jc.svm.fit(X3, y3 > 0)
    assert info.status.shape == (1,) and jc.predict(model, X3).dtype == bool
    np.testing.assert_allclose(*(jc.decision_function(m, X3) for m in (model, alone)), atol=1e-6)


def test_pairs_take_their_own_block_of_a_precomputed_kernel(X3, y3):
    K = jc.kernels.gram(RBF(0.5), X3)
    from_matrix, _ = one_vs_one(jc.svm.fit)(K, y3, kernel=Precomputed())
    from_rows, _ = one_vs_one(jc.svm.fit)(X3, y3, kernel=RBF(0.5))
    np.testing.assert_allclose(
        jc.decision_function(from_matrix, K[:9]), jc.decision_function(from_rows, X3[:9]), atol=2e-3
    )


def test_a_users_fit_keeps_the_guarantees_of_a_concrete_one(X3, y3):
    fit = one_vs_one(users_fit)
    near, far = (jc.decision_function(fit(X[7:], y3[7:], C=2.0)[0], X) for X in (X3, X3 + 1.7e9))
    np.testing.assert_allclose(far, near, atol=2e-3)
    with pytest.raises(ValueError, match="C must be positive"):
        fit(X3[7:], y3[7:], C=-1.0)


def test_tied_votes_go_to_the_summed_confidence():
    # 1 beats 0, 0 beats 2, and 2 beats 1 by the most.
    members = jc.linear.LinearModel(np.zeros((1, 3)), np.array([1.0, -2.0, 5.0]), None)
    model = jc.multiclass.OneVsOne(members, np.ones(3), jc.core.labels.Classes(["a", "b", "c"]))
    assert jc.decision_function(model, [[0]]).round().tolist() == [[1, 1, 1]]
    assert jc.predict(model, [[0]]).tolist() == ["c"]


def test_very_negative_scores_still_give_probabilities(X3, y3):
    model, _ = one_vs_rest(jc.linear.fit_logistic)(X3, y3)
    probabilities = model.probabilities(np.array([[-800.0, -900, -1000], [30, 40, 20]], np.float32))
    np.testing.assert_allclose(probabilities[0], [1, 0, 0], atol=1e-6)
    assert probabilities[1].argmax() == 1


def test_a_binary_fit_points_to_the_ensembles(X3, y3):
    with pytest.raises(ValueError, match=r"3 classes.*one_vs_one"):
        jc.svm.fit(X3, y3)


@strategies
def test_a_member_of_a_class_without_rows_still_gets_both_labels(strategy, X3, y3):
    def count_labels(X, y, *, sample_weight, classes):
        both = (y > 0).any() & (y < 0).any()
        info = jc.Info(jax.numpy.int32(0), both, 0.0, 0.0)
        return jc.linear.LinearModel(X[0], sample_weight.sum()), info

    _, info = strategy(count_labels)(X3, y3, classes=range(5))
    assert info.steps.all()


@pytest.mark.parametrize("fit", [jc.svm.fit, jc.linear.fit_logistic, jc.naive_bayes.fit])
def test_multilabel_equals_a_fit_of_each_column(fit, X3):
    Y, ensemble = np.c_[X3 > 2, X3.sum(1) > 1].astype(int), jc.multiclass.one_vs_rest(fit)
    model, info = ensemble(X3, scipy.sparse.csr_array(Y))
    expected = np.stack([jc.decision_function(fit(X3, column)[0], X3) for column in Y.T], 1)
    np.testing.assert_allclose(jc.decision_function(model, X3), expected, 1e-3, 3e-3)
    assert info.converged.shape == (3,) and (jc.predict(model, X3) == (expected > 0)).all()
    if fit is jc.naive_bayes.fit:
        traced = jax.jit(lambda Y: jc.predict_proba(ensemble(X3, Y)[0], X3))(Y)
        np.testing.assert_allclose(traced, scipy.special.expit(expected), atol=1e-4)
        assert jc.selection.cross_validate(ensemble, X3, Y, metric="f1_macro").scores.max() > 0.8
        with pytest.raises(ValueError, match="0 and 1"):
            ensemble(X3, 2 * Y)
