import gc
import subprocess
import sys
import weakref

import jax
import numpy as np
import pytest

import jaxclf as jc
from jaxclf.core import compiled as store
from jaxclf.core.arrays import sorted_columns
from jaxclf.core.compiled import compiled


def test_the_least_recently_used_programs_are_released_and_no_others(monkeypatch, compilations):
    monkeypatch.setattr(store, "_CAPACITY", 3 * (store._OVERHEAD + 1))
    ours, theirs = compiled(lambda x: x + x), jax.jit(lambda x: x + x)
    theirs(np.ones(1))
    ours(np.ones(2))
    old = weakref.ref(ours.trace(np.ones(2)).jaxpr)
    for size in 3, 4, 3, 5, 3, 6:
        np.testing.assert_array_equal(ours(np.ones(size)), np.full(size, 2))
    gc.collect()
    assert old() is None
    before = len(compilations)
    theirs(np.ones(1)), ours(np.ones(3))
    assert len(compilations) == before
    ours(np.ones(4))
    assert len(compilations) == before + 1


@pytest.mark.parametrize(
    "fit", [jc.multiclass.one_vs_one(jc.svm.fit), jc.naive_bayes.fit, jc.tree.fit]
)
def test_other_labels_compile_nothing(fit, X3, y3, compilations):
    names = np.array(["a", "b", "c"])
    codes = jc.predict(fit(X3, y3)[0], X3)
    compilations.clear()
    np.testing.assert_array_equal(jc.predict(fit(X3, names[y3])[0], X3), names[codes])
    assert not compilations


def test_a_model_of_ones_own_may_score_with_its_labels():
    @jc.pytree
    class Nearest(jc.Model):
        classes: tuple = jc.static()

        def scores(self, X):
            return -abs(X - np.asarray(self.classes))

    classes = jc.naive_bayes.fit([[0.0], [1.0], [2.0]], [10, 20, 30])[0].classes
    assert jc.predict(Nearest(classes), [[19.0]]).tolist() == [20]


@pytest.mark.parametrize("fit", [jc.svm.fit, jc.linear.fit_logistic])
def test_nearby_widths_share_a_solver(fit, compilations):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(100, 16)), rng.integers(2, size=100)
    fit(X, y)
    compilations.clear()
    for width in range(9, 16):
        assert fit(X[:, :width], y)[0].n_features == width
    assert not compilations


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork")
def test_a_fit_in_a_forked_child_says_to_use_spawn():
    script = """
import multiprocessing, jaxclf as jc
def fit(): jc.perceptron.fit([[0.0], [1.0]], [0, 1])
fit()
child = multiprocessing.get_context("fork").Process(target=fit)
child.start()
child.join()
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert b"RuntimeError: This process was forked" in process.stderr
    assert b"spawn" in process.stderr


@pytest.mark.parametrize("rows", [32, 256])
def test_traced_columns_sort_as_numpys_do(rows):
    X = np.random.default_rng(0).normal(size=(rows, 3)).round(1).astype(np.float32)
    np.testing.assert_array_equal(jax.jit(sorted_columns)(X), np.sort(X, 0))
