import subprocess
import sys
import threading
from typing import NamedTuple

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxclf as jc
from jaxclf.core import loop
from jaxclf.core.arrays import bucket
from jaxclf.core.info import first_status
from jaxclf.core.labels import Classes, encode
from jaxclf.core.loop import solve, stopped_by
from jaxclf.kernels import RBF, Laplacian


def test_classes_with_the_same_fields_have_different_structures():
    one, other = RBF(1.0), Laplacian(1.0)
    kernels = one, other, one + other, one * other
    structures = [jax.tree.structure(kernel) for kernel in kernels]
    assert all(a != b for i, a in enumerate(structures) for b in structures[:i])


@pytest.mark.parametrize(
    "labels", [[3, 3 + 2**32], [2**24, 2**24 + 1], [1.2, 1.7], ["NA", "b"], [False, True]]
)
def test_labels_come_back_as_given(labels):
    y = np.array(labels)[[1, 0, 1]]
    codes, classes = encode(y)
    assert classes == tuple(labels) and codes.tolist() == [1, 0, 1]
    assert classes.decode(codes).tolist() == y.tolist() and classes.decode(codes).dtype == y.dtype


def test_equal_labels_of_another_type_are_other_classes():
    assert Classes([0, 1]) != Classes([False, True])


@pytest.mark.parametrize("labels", [["a", "b"], [3, 3 + 2**32]])
def test_labels_that_a_tracer_cannot_hold_are_refused(labels):
    with pytest.raises(ValueError, match="cannot hold"):
        jax.jit(Classes(labels).decode)(np.arange(2))


def test_traced_labels_need_classes():
    with pytest.raises(ValueError, match="classes="):
        jax.jit(lambda y: encode(y)[0])(np.arange(2))
    assert jax.jit(lambda y: encode(y, (7, 2))[0])(np.array([7, 2, 5])).tolist() == [1, 0, -1]


@given(st.integers(0, 10**7))
def test_a_bucket_holds_its_size_with_little_to_spare(size):
    assert size <= bucket(size) <= max(1.125 * size + 128, min(2 * size, 512))
    assert bucket(bucket(size)) == bucket(size) and bucket(size) % 64 == 0


def test_models_and_info_print_briefly(X3, y3):
    model, info = jc.multiclass.one_vs_one(jc.svm.fit)(X3, y3, kernel=RBF(0.5))
    assert "RBF(gamma=0.5)" in repr(model) and len(repr(model)) < 300
    assert repr(info).startswith("Info(CONVERGED x3, steps=int32[3]")


def test_importing_changes_and_starts_nothing():
    program = """
import sys, jax
before = dict(jax.config.values)
import jaxclf as jc
jc.svm, jc.multiclass, jc.linear, jc.mlp, jc.tree, jc.selection
from jax._src import xla_bridge
assert all(jax.config.values[name] == value for name, value in before.items())
assert not xla_bridge.backends_are_initialized()
assert not {"sklearn", "matplotlib", "pandas"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_traced_solver_gives_up_when_it_is_told_to():
    stop = threading.Event()

    class Count(NamedTuple):
        steps: int
        status: int = first_status()

    def step(_, state):
        jax.debug.callback(lambda steps: steps == 3 and stop.set(), state.steps)
        return Count(state.steps + 1, first_status((state.steps >= 10**5, jc.Status.MAX_STEPS)))

    with stopped_by(stop):
        end = jax.jit(lambda zero: solve(Count, step, zero))(0)
    assert 3 <= end.steps < 10**5


def test_an_ensemble_of_perceptrons_runs_in_interruptible_chunks(X3, y3, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    monkeypatch.setattr(loop, "stop_if_cancelled", interrupt)
    with pytest.raises(KeyboardInterrupt):
        jc.multiclass.one_vs_rest(jc.perceptron.fit)(X3, y3)
