"""Timing a row: alternating warm runs in this process, and a first call in a fresh one."""

import functools
import multiprocessing
import pickle
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np

from experiments.benchmark.row import OURS, Contender, Row, all_rows
from experiments.datasets import Split

_RUNS, _MOST_RUNS = 3, 51
_ENOUGH_SECONDS = 0.3  # Quick calls are repeated until they have taken this long in all.
_COLD_SECONDS = 2.0  # A peer's first run may be mostly warm-up if it is shorter than this.
_SLOW_SECONDS = 20.0  # A peer that takes longer runs once.
_OUTRUN = 2  # So does one that takes this many times as long as another peer.


def measure(
    row: Row, split: Split, peers: list[str] | None, fresh: bool, seed: int = 0
) -> list[dict[str, Any]]:
    """A result for the row's fit, and for its predictions if it times them."""
    contenders = _set_up(row, split, peers)
    seconds, fitted = race({name: contender.fit for name, contender in contenders.items()})
    targets = ("speedup", "allowance", "quick", "objective_slack", "accuracy_slack")
    common = {"row": row.name, "target": {name: getattr(row, name) for name in targets}}
    fit = {**common, "call": "fit", "seconds": seconds}
    results = [fit]

    def predictions(rows: slice) -> dict[str, Callable[[], Any]]:
        return {
            name: functools.partial(
                c.predict, fitted[name], (split.X_test if c.X_test is None else c.X_test)[rows]
            )
            for name, c in contenders.items()
            if c.predict
        }

    if row.time_predict:
        seconds, labels = race(predictions(slice(None)))
        target = common["target"] | {"speedup": row.predict_speedup}
        results.append({**common, "target": target, "call": "predict", "seconds": seconds})
        if flops := contenders[OURS].flops:
            results[-1]["product_seconds"] = flops(fitted[OURS], split.X_test) / _peak_flops()
        seconds, _ = race(predictions(slice(1)))
        results.append({**common, "call": "predict one", "seconds": seconds})
    else:
        labels = {name: call() for name, call in predictions(slice(None)).items()}
    fit["accuracy"] = {
        name: float(np.mean(np.asarray(y) == split.y_test)) for name, y in labels.items()
    }
    fit["objective"] = {
        name: float(c.objective(fitted[name])) for name, c in contenders.items() if c.objective
    }
    if fresh:
        fit.update(_in_fresh_process(row, split, seed))
    return results


def _set_up(row: Row, split: Split, peers: list[str] | None) -> dict[str, Contender]:
    contenders = {OURS: row.contenders[OURS](split)}
    for name, set_up in row.contenders.items():
        if name != OURS and (peers is None or name in peers):
            try:
                contenders[name] = set_up(split)
            except ModuleNotFoundError as error:
                print(f"  {name} is left out: {error}", file=sys.stderr)
    return contenders


def race(
    calls: dict[str, Callable[[], Any]], ours: tuple[str, ...] = (OURS,)
) -> tuple[dict[str, float], dict[str, Any]]:
    """The median seconds and the result of each call, from runs that take turns."""
    times: dict[str, list[float]] = {}
    results, fastest = {}, np.inf
    for name, call in calls.items():
        seconds, results[name] = timed(call)
        times[name] = [seconds] if name not in ours and seconds > _COLD_SECONDS else []
        fastest = fastest if name in ours else min(fastest, seconds)
    slow = np.clip(_OUTRUN * fastest, _COLD_SECONDS, _SLOW_SECONDS)

    def wants_more(name: str) -> bool:
        runs = times[name]
        if name not in ours and runs and runs[0] > slow:
            return False
        return len(runs) < _RUNS or (sum(runs) < _ENOUGH_SECONDS and len(runs) < _MOST_RUNS)

    while waiting := [name for name in calls if wants_more(name)]:
        for name in waiting:
            times[name].append(timed(calls[name])[0])
    return {name: statistics.median(runs) for name, runs in times.items()}, results


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = jax.block_until_ready(call())
    return time.perf_counter() - started, result


@functools.cache
def _peak_flops() -> float:
    """Operations per second of a large float32 product on the default device."""
    size = 2048
    square = jax.device_put(np.ones((size, size), np.float32))
    product = jax.jit(lambda A: jax.numpy.matmul(A, A, precision="highest"))
    return 2 * size**3 / race({OURS: lambda: product(square)})[0][OURS]


def _in_fresh_process(row: Row, split: Split, seed: int) -> dict[str, float]:
    # A spawned process would inherit this one's peak memory; the fork server's children do not.
    context = multiprocessing.get_context("forkserver")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, context) as pool:
        path = Path(folder, "split")
        with path.open("wb") as file:
            pickle.dump(split, file, protocol=5)
        return pool.submit(_first_call, row.name, seed, path).result()


def _first_call(name: str, seed: int, path: Path) -> dict[str, float]:
    with path.open("rb") as file:
        contender = all_rows(seed)[name].contenders[OURS](pickle.load(file))
    seconds, _ = timed(contender.fit)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "first_seconds": seconds,
        "peak_bytes": peak * (1 if sys.platform == "darwin" else 1024),
    }
