import functools
import gc
import lzma
import os
from pathlib import Path

# Idle BLAS threads spin, and would take a core from the other test process.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import jax
import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=15, database=None)
settings.load_profile("seeded")

# Most of the tests' time is compilation, and many of them compile the same program.
jax.config.update("jax_compilation_cache_dir", str(Path(__file__).parents[1] / ".jax_cache"))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
jax.config.update("jax_disable_most_optimizations", True)

# Tracing makes many short-lived objects, and each full collection walks all that are cached.
gc.set_threshold(50_000, 20, 100)


@pytest.fixture(scope="session")
def data_folder():
    """The public data sets: $JAXCLF_DATA, or else ../shared/data."""
    folder = Path(os.environ.get("JAXCLF_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("needs the public data sets; set JAXCLF_DATA to their folder")
    return folder


@pytest.fixture(scope="session")
def dataset(data_folder):
    """`dataset("a9a.xz", "a9a.t.xz")` gives X, y, X_test, y_test."""
    from sklearn.datasets import load_svmlight_files

    @functools.cache
    def load(*names, sparse=False, multilabel=False):
        files = [(lzma.open if n.endswith(".xz") else open)(data_folder / n, "rb") for n in names]
        arrays = load_svmlight_files(files, multilabel=multilabel)
        for file in files:
            file.close()
        return [a.toarray() if hasattr(a, "toarray") and not sparse else a for a in arrays]

    return load


@pytest.fixture
def y3():
    return np.repeat([0, 1, 2], 20)


@pytest.fixture
def X3(y3):
    return np.random.default_rng(0).normal(size=(60, 2)) + 2 * y3[:, None]


@pytest.fixture(autouse=True, scope="module")
def _release_compiled_code():
    """Each compiled kernel holds memory maps, and Linux allows a process only 65,530."""
    yield
    jax.clear_caches()
    gc.collect()


@pytest.fixture(autouse=True)
def _optimisation(request, monkeypatch):
    """Do not optimise, here or in subprocesses, unless the test is marked `optimised`."""
    skipped = request.node.get_closest_marker("optimised") is None
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", str(int(skipped)))
    if jax.config.read("jax_disable_most_optimizations") != skipped:
        jax.config.update("jax_disable_most_optimizations", skipped)
        jax.clear_caches()  # They do not tell the two apart.


@pytest.fixture
def compilations():
    """A list that grows by one with each compilation."""
    events = []

    def listen(event, *_, **__):
        events.extend([event] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)
