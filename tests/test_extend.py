"""The model of docs/extending.md gets from the driver all that the page promises."""

import functools
import inspect
import os
import pickle
import pydoc
import re
import signal
import threading
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize

import jaxclf as jc

PAGE = (Path(__file__).parents[1] / "docs" / "extending.md").read_text(encoding="utf-8")
BLOCKS = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
(MODEL,) = (block for block in BLOCKS if "class NearestMedian" in block)


@pytest.fixture(scope="module")
def example():
    names = {"__name__": __name__}
    exec(BLOCKS[0] + MODEL, names)
    return names


def test_it_has_forty_lines():
    assert len([line for line in MODEL.splitlines() if line.strip()]) <= 40


def test_it_finds_the_medians_of_timestamps(example, X3, y3):
    model, info = example["fit_medians"](X3 + 1.7e9, y3 == 2)
    rows = X3[y3 == 2]
    best = minimize(lambda m: np.sqrt(((rows - m) ** 2).sum(1) + 0.01).sum(), rows.mean(0)).x
    assert info.converged
    assert_allclose(np.asarray(model.medians[1]) + (model.origin - 1.7e9), best, atol=1e-3)


def test_it_gets_validation(example, X3, y3):
    fit = example["fit_medians"]
    for arguments, error, message in [
        ({"X": X3 * np.nan}, ValueError, "X contains NaN"),
        ({"y": y3}, ValueError, "takes two"),
        ({"smoothing": -1.0}, ValueError, "smoothing must be positive"),
        ({"smoth": 1.0}, TypeError, r"^fit_medians\(\) .* Did you mean 'smoothing'"),
    ]:
        with pytest.raises(error, match=message):
            fit(**{"X": X3, "y": y3 == 2} | arguments)
    status = jax.jit(lambda s: fit(X3, y3 == 2, smoothing=s)[1].status)(-1.0)
    assert status == jc.Status.INVALID_INPUT


def test_it_gets_padding(example, X3, y3, compilations):
    example["fit_medians"](X3, y3 == 2)
    compilations.clear()
    for rows in range(50, 60):
        example["fit_medians"](X3[:rows], y3[:rows] == 2, smoothing=rows / 100)
    assert not compilations


@pytest.mark.parametrize("wrap", [lambda fit: fit, jc.multiclass.one_vs_rest])
def test_it_gets_ctrl_c(example, wrap, X3, y3, monkeypatch):
    step, started = example["step"], threading.Event()

    def endless(problem, state):
        started.set()
        return step(problem, state)._replace(status=state.status)

    def interrupt():
        started.wait()
        threading.Event().wait(2)
        os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setitem(example, "step", endless)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Thread(target=interrupt, daemon=True).start()
            wrap(example["fit_medians"])(X3, y3 == 2)
    finally:
        signal.signal(signal.SIGINT, previous)


def test_it_gets_checkpoints(example, X3, y3, tmp_path):
    with jc.checkpoint(tmp_path):
        example["fit_medians"](X3, y3 == 2)
        (path,) = tmp_path.iterdir()
        with np.load(path) as saved:
            state = dict(saved)
        np.savez(path, **state | {".steps": np.int32(12345)})
        assert example["fit_medians"](X3, y3 == 2)[1].steps == 12345


@pytest.mark.parametrize("ensemble", [jc.multiclass.one_vs_one, jc.multiclass.one_vs_rest])
def test_it_gets_ensembles_and_grids(example, ensemble, X3, y3):
    search = jc.selection.grid_search(
        ensemble(example["fit_medians"]), X3, y3, {"smoothing": [1.0]}
    )
    assert search.best_score > 0.6 and search.info.converged.shape == (3,)


def test_its_members_are_the_plain_fits_and_get_checkpoints(example, X3, y3, tmp_path):
    X, fit = X3 + 1.7e9, example["fit_medians"]
    with jc.checkpoint(tmp_path):
        model, info = jc.multiclass.one_vs_one(fit)(X, y3)
    assert info.converged.all() and len(list(tmp_path.iterdir())) == 3
    plain = jc.decision_function(fit(X[20:], y3[20:])[0], X)
    assert_allclose(jc.decision_function(model.members, X)[:, 2], plain, atol=1e-3)


def test_an_authors_slips_are_named(example, X3, y3):
    def body(rows, *, size=1):
        return Certain(), jc.Info(0, 0, 0.0, 0.0)

    @jc.pytree
    class Certain(jc.Model):
        classes = (0, 1)

        def scores(self, X):
            return X[:, 0]

        def probabilities(self, scores):
            return scores

    with pytest.raises(TypeError, match="Did you mean 'size'"):
        jc.extend.driven("binary", checks={"sise": jc.extend.positive})(body)
    fit = jc.extend.driven("binary", checks={"size": lambda name, value: value > 0})(body)
    with pytest.raises(ValueError, match="size=-1 fails the check of body"):
        fit(X3, y3 == 2, size=-1)
    with pytest.raises(ValueError, match=r"Certain\.probabilities must give a column"):
        jc.predict_proba(Certain(), X3)


def test_a_fit_looks_like_a_function():
    assert list(inspect.signature(jc.svm.fit_nu).parameters)[:4] == ["X", "y", "nu", "kernel"]
    text = pydoc.render_doc(jc.svm.fit, renderer=pydoc.plaintext)
    assert "cache_mb: the memory" in text and "sample_weight: (n,)" in text
    assert pickle.loads(pickle.dumps(jc.svm.fit)) is jc.svm.fit
    assert {"svm", "tree", "mlp", "predict"} <= set(dir(jc))


def test_combinators_keep_bound_options_and_can_be_pickled(X3, y3):
    fit = jc.calibrate(jc.multiclass.one_vs_one(functools.partial(jc.svm.fit, C=7.0)))
    direct = jc.multiclass.one_vs_one(jc.svm.fit)(X3, y3, C=7.0)[1]
    assert_array_equal(pickle.loads(pickle.dumps(fit))(X3, y3)[1].objective, direct.objective)
