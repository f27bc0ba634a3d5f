import functools
import signal
import subprocess
import sys

import jax
import numpy as np
import optax
import pytest
from jax.tree_util import Partial

import jaxclf as jc
from jaxclf.core import checkpoints
from tests.svm.reference import two_blobs

KILLED_DURING_THE_THIRD_WRITE = """
import itertools, os, signal, sys
import jaxclf as jc
from tests.svm.reference import two_blobs
writes = itertools.count(1)
os.fsync = lambda _: next(writes) == 3 and os.kill(os.getpid(), signal.SIGKILL)
jc.core.loop._CHUNK_SECONDS = 0
with jc.checkpoint(sys.argv[1], seconds=0):
    jc.svm.fit(*two_blobs(0, n=9000), C=3.0)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGKILL")
def test_a_fit_killed_while_it_saves_resumes_from_the_last_checkpoint(tmp_path, capsys, request):
    program = [
        sys.executable,
        "-c",
        "import jaxclf.core.loop" + KILLED_DURING_THE_THIRD_WRITE,
        tmp_path,
    ]
    assert subprocess.run(program, cwd=request.config.rootpath).returncode == -signal.SIGKILL
    (saved,) = tmp_path.glob("*.npz")
    with np.load(saved) as state:
        done = state[".current.steps"]
    _, whole = jc.svm.fit(*two_blobs(0, n=9000), C=3.0)
    with jc.checkpoint(tmp_path):
        _, resumed = jc.svm.fit(*two_blobs(0, n=9000), C=3.0, progress=True)
    first_report = int(capsys.readouterr().err.split()[1].replace(",", ""))
    assert 0 < done < first_report <= resumed.steps
    assert resumed.converged and resumed.objective == pytest.approx(whole.objective, rel=1e-6)


@pytest.mark.parametrize(
    "fit",
    [
        lambda X, y: jc.mlp.fit(X, y, key=jax.random.key(0), hidden=(8,), epochs=2000),
        jc.linear.fit_logistic,
        jc.multiclass.one_vs_one(jc.svm.fit),
    ],
)
def test_an_interrupted_fit_resumes_and_other_data_start_afresh(fit, X3, y3, tmp_path, monkeypatch):
    write = checkpoints.write_atomically

    def write_and_stop(*arguments):
        write(*arguments)
        raise KeyboardInterrupt

    with jc.checkpoint(tmp_path, seconds=0), monkeypatch.context() as patch:
        patch.setattr(checkpoints, "write_atomically", write_and_stop)
        with pytest.raises(KeyboardInterrupt):
            fit(X3, y3)
    assert list(tmp_path.iterdir())
    for X in X3, X3[::-1]:
        with jc.checkpoint(tmp_path):
            _, resumed = fit(X, y3)
        np.testing.assert_allclose(resumed.objective, fit(X, y3)[1].objective, rtol=1e-5)


def test_closures_of_one_function_have_their_own_states(X3, y3, tmp_path):
    def fit(middle_rate):
        rates = np.where(np.arange(5000) == 2500, middle_rate, 0.1).astype(np.float32)
        optimizer = optax.sgd(lambda count: jax.numpy.asarray(rates)[2500 + count])
        return jc.mlp.fit(X3, y3, hidden=4, optimizer=optimizer, epochs=2, tol=None)[1].objective

    with jc.checkpoint(tmp_path):
        found = [fit(rate) for rate in (0.1, 0.5, 0.1)]
    assert found[0] == found[2] != found[1] and len(list(tmp_path.iterdir())) == 2


def test_optimizers_that_differ_in_kind_or_rate_have_their_own_states(X3, y3, tmp_path):
    optimizers = Partial(optax.sgd, 0.1), Partial(optax.sgd, 0.5), Partial(optax.adagrad, 0.1)
    fit = functools.partial(jc.mlp.fit, X3, y3, hidden=4, epochs=2, tol=None)
    with jc.checkpoint(tmp_path):
        found = {float(fit(optimizer=each)[1].objective) for each in optimizers}
    assert len(found) == len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:500], lambda b: b[:200] + b"\xff" * 8 + b[208:]]
)
def test_a_damaged_state_is_named_and_passed_over(X3, y3, tmp_path, damage):
    fit = functools.partial(jc.mlp.fit, X3, y3, hidden=4, epochs=2, tol=None)
    with jc.checkpoint(tmp_path):
        _, expected = fit()
        (path,) = tmp_path.iterdir()
        path.write_bytes(damage(path.read_bytes()))
        with pytest.warns(UserWarning, match=f"{path.name} is damaged"):
            assert fit()[1].objective == expected.objective
