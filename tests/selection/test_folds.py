import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import ShuffleSplit, StratifiedKFold

from jaxclf.selection import stratified_folds
from jaxclf.selection.folds import resolve_folds


@given(st.integers(0, 1000), st.integers(2, 5))
def test_default_folds_are_scikit_learns(seed, count):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.repeat(["c", "a", "b"], rng.integers(5, 20, 3)))
    folds = stratified_folds(y, count)
    for fold, (train, test) in enumerate(StratifiedKFold(count).split(y, y)):
        assert np.flatnonzero(folds.train[fold]).tolist() == train.tolist()
        assert np.flatnonzero(folds.test[fold]).tolist() == test.tolist()


def test_a_key_shuffles_within_each_class(y3):
    folds = stratified_folds(y3, key=jax.random.key(0))
    assert (folds.test.sum(0) == 1).all()
    assert all(np.bincount(y3[test]).tolist() == [4, 4, 4] for test in folds.test)
    assert (folds.test != stratified_folds(y3).test).any()


def test_traced_labels_give_the_same_folds(y3):
    traced = jax.jit(stratified_folds)(y3[::-1])
    np.testing.assert_array_equal(traced.test, stratified_folds(y3[::-1]).test)


def test_a_row_without_weight_is_as_good_as_gone():
    rng = np.random.default_rng(0)
    y, kept = rng.integers(3, size=70), rng.random(70) < 0.6
    y[:2], kept[:2] = (2, 1), False
    masked = stratified_folds(y, sample_weight=kept)
    np.testing.assert_array_equal(masked.test[:, kept], stratified_folds(y[kept]).test)


def test_own_folds_count_repeated_rows(X3, y3):
    folds = resolve_folds([([0, 0, 59], y3 == 1)], None, X3, y3, np.ones(60))
    assert folds.train[0, [0, 1, 59]].tolist() == [2, 0, 1]
    assert folds.test.sum() == 20
    assert len(resolve_folds(ShuffleSplit(3), None, X3, y3, np.ones(60))) == 3


@pytest.mark.parametrize(
    ("folds", "cause"),
    [
        (1, "between 2"),
        (61, "between 2"),
        (2.5, "must be a number"),
        ("five", "must be a number"),
        ([], "must be a number"),
        ([([0], [60])], "out of bounds"),
        ([([0], [])], "no test row"),
    ],
)
def test_bad_folds_are_named(X3, y3, folds, cause):
    with pytest.raises(ValueError, match=cause):
        resolve_folds(folds, None, X3, y3, np.ones(60))
