"""Files from earlier releases keep opening, and keep their answers."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxclf as jc
from tests.io.make_saved import FITS, FOLDER, cauchy, evaluate


def check(name, folder=FOLDER):
    functions = [cauchy] if name.startswith("svm-own-kernel") else []
    model, rows, labels, scores = saved = jc.load(folder / f"{name}.model", functions)
    new_labels, new_scores = evaluate(model, rows)
    np.testing.assert_allclose(new_scores, scores, rtol=1e-5, atol=1e-5, err_msg=name)
    if model.classes is not None:
        np.testing.assert_array_equal(new_labels, labels, err_msg=name, strict=True)
    return saved


@pytest.mark.parametrize("name", FITS)
def test_a_saved_model_gives_its_recorded_answers_and_can_be_saved_again(name, tmp_path):
    saved = check(name)
    jc.save(tmp_path / f"{name}.model", saved)
    again = check(name, tmp_path)
    assert jax.tree.structure(again) == jax.tree.structure(saved)
    for new, old in zip(jax.tree.leaves(again), jax.tree.leaves(saved), strict=True):
        np.testing.assert_array_equal(new, old, strict=True)


def test_a_new_process_with_x64_gives_the_same_answers():
    program = "from tests.io.test_saved import FITS, check; [check(name) for name in FITS]"
    environment = os.environ | {"JAX_ENABLE_X64": "1"}
    subprocess.run(
        [sys.executable, "-c", program], env=environment, cwd=Path(__file__).parents[2], check=True
    )


def test_a_bare_import_finds_every_class_that_a_model_may_hold():
    program = """
import importlib, pkgutil, jaxclf as jc
from jaxclf.core.pytree import PYTREES
from jaxclf.io import saving

def storable():
    kinds = jc.Model, jc.kernels.Kernel
    return {c for c in PYTREES.values() if issubclass(c, kinds) and c.__name__[0] != "_"}

try:
    saving._find("Nothing")
except ValueError:
    findable = storable()
for module in pkgutil.walk_packages(jc.__path__, "jaxclf."):
    if module.name.split(".")[1] not in saving._WAYS_IN:
        importlib.import_module(module.name)
assert storable() == findable, storable() - findable
names = [saving._name(c) for c in PYTREES.values()]
assert not [c for c in findable if names.count(saving._name(c)) > 1], "two classes share a name"
"""
    subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parents[2], check=True)
