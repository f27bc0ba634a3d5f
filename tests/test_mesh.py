"""`mesh=` on four simulated devices and in two processes. Both need interpreters of their own."""

import json
import os
import re
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxclf as jc
from experiments import several_hosts
from jaxclf.core import staged
from tests.svm.reference import two_blobs

on_four_devices = pytest.mark.skipif(jax.device_count("cpu") != 4, reason="run by the next test")
CPU = os.environ | {"JAX_PLATFORMS": "cpu"}


@pytest.fixture
def mesh():
    return jax.sharding.Mesh(np.array(jax.devices("cpu")).reshape(2, 2), ("a", "b"))


def problem(n):
    X, y = two_blobs(0, n=n, width=7)
    return X, {
        "two": np.where(y > 0, "a", "b"),
        "three": (y > 0) * 1 + (X[:, 0] > 1),
        "real": X[:, 0] + y,
    }


def network(X, y, **options):
    return jc.mlp.fit(X, y, key=jax.random.key(0), hidden=(8,), epochs=30, tol=None, **options)


FITS = {
    "kernel SVM": (jc.svm.fit, "two", 1e-5),
    "nu": (jc.svm.fit_nu, "two", 1e-3),
    "regression": (jc.svm.fit_regression, "real", 1e-5),
    "one class": (jc.svm.fit_one_class, "real", 1e-5),
    "linear SVM": (jc.svm.fit_linear, "two", 1e-4),
    "Crammer-Singer": (jc.svm.fit_crammer_singer, "three", 1e-3),
    "softmax": (jc.linear.fit_logistic, "three", 1e-4),
    "least squares": (jc.linear.fit_least_squares, "real", 1e-4),
    "naive Bayes": (jc.naive_bayes.fit, "three", 1e-4),
    "network": (network, "three", 3e-2),  # Padding changes which rows share a minibatch.
    "one-vs-one": (jc.multiclass.one_vs_one(jc.svm.fit), "three", 1e-5),
    "one-vs-rest": (jc.multiclass.one_vs_rest(jc.linear.fit_logistic), "three", 1e-4),
}
QUICK = "kernel SVM", "softmax", "naive Bayes"


@on_four_devices
@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in FITS]
)
def test_sharded_fit_reaches_the_objective_of_one_device(name, mesh):
    fit, kind, tolerance = FITS[name]
    X, targets = problem(5003 if name == "kernel SVM" else 2003)
    (model, info), (alone, expected) = (fit(X, targets[kind], mesh=m) for m in (mesh, None))
    np.testing.assert_allclose(info.objective, expected.objective, rtol=tolerance)
    assert model.classes == alone.classes
    if model.classes:
        assert (jc.predict(model, X) == jc.predict(alone, X)).mean() > 0.97
    if isinstance(model, jc.svm.KernelModel):
        np.testing.assert_allclose(model.support_vectors, X[model.support], atol=1e-5)


@on_four_devices
@pytest.mark.parametrize("name", ["kernel SVM", "linear SVM", "softmax", "network"])
def test_sharded_rows_stay_put_and_traffic_per_round_does_not_grow(name, mesh, monkeypatch):
    def compile_only(*arguments, call=staged._call):
        raise StopIteration(call.trace(*arguments).lower().compile().as_text())

    def traffic_in_loops(n):
        (X, targets), (fit, kind, _) = problem(n), FITS[name]
        with pytest.raises(StopIteration) as stop:
            fit(X, targets[kind], mesh=mesh)
        program = stop.value.value
        assert not re.search(rf"f32\[({n},[78]|[78],{n})\]", program)
        exchanged = re.findall(
            r"= (.*) (?:all-\w+|all-to-all|collective-permute)\(.*while/body", program
        )
        return sorted(re.findall(r"\w+\[[\d,]*\]", " ".join(exchanged)))

    monkeypatch.setattr(staged, "_call", compile_only)
    assert traffic_in_loops(2**15) == traffic_in_loops(2**16) != []


@on_four_devices
def test_sharded_members_and_folds_use_every_device(mesh, X3, y3):
    used = set()

    def spy(X, y, **options):
        used.add(jax.config.jax_default_device)
        return jc.linear.fit_logistic(X, y, **options)

    grid = {"C": np.geomspace(0.01, 10, 8)}
    spread = jc.selection.grid_search(spy, X3, y3, grid, mesh=mesh)
    assert len(used - {None}) > 1
    np.testing.assert_allclose(spread.scores, jc.selection.grid_search(spy, X3, y3, grid).scores)


@pytest.mark.skipif(jax.device_count("cpu") == 4, reason="the tests above run directly")
@pytest.mark.parametrize("tier", ["not slow", pytest.param("slow", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_four_devices(request, tier):
    command = [sys.executable, "-m", "pytest", __file__, "-q", "-k", "test_sharded", "-m", tier]
    run = subprocess.run(
        command,
        env=CPU | {"JAX_NUM_CPU_DEVICES": "4"},
        cwd=request.config.rootpath,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0 and "skipped" not in run.stdout, run.stdout


@pytest.mark.slow
def test_two_processes_that_each_load_their_own_rows(request):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [
        sys.executable,
        "-m",
        "experiments.several_hosts",
        "--coordinator",
        address,
        "--hosts=2",
    ]
    hosts = [
        subprocess.Popen(
            [*command, f"--host={host}"],
            env=CPU,
            cwd=request.config.rootpath,
            stdout=subprocess.PIPE,
            text=True,
        )
        for host in range(2)
    ]
    try:
        X, y = map(np.concatenate, zip(*map(several_hosts.load_rows, range(2)), strict=True))
        expected = {
            name: float(fit(X, y)[1].objective.sum()) for name, fit in several_hosts.FITS.items()
        }
        for host in hosts:
            lines = host.communicate(timeout=600)[0].splitlines()
            results = [json.loads(line) for line in lines if line.startswith("{")]
            assert {r["fit"]: r["objective"] for r in results} == pytest.approx(expected, rel=1e-4)
            assert min(r["accuracy"] for r in results) > 0.6
    finally:
        for host in hosts:
            host.kill()
