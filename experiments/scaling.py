"""Time and peak memory as generated data of 20 columns grow, each fit in a fresh process.

The RBF kernel has γ=0.05, and C=1. The feature maps have 1,000 features and the squared hinge.
"""

import argparse
import multiprocessing
import resource
import sys
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxclf as jc
from experiments.benchmark.report import record
from experiments.datasets import generated

_METHODS = ("exact", "nystrom", "fourier")
_TEST_ROWS = 25_000


def measure(method: str, rows: int, size: int) -> dict[str, float]:
    """One first call, compilation included, and the peak memory of the whole process."""
    X, y, X_test, y_test = generated(rows, 20)
    fit, options = jc.svm.fit, {"kernel": jc.kernels.RBF(0.05)}
    if method != "exact":
        fit = getattr(jc.approximate, method)(jc.svm.fit_linear, size, key=jax.random.key(0))
        options["loss"] = "squared_hinge"
    started = time.perf_counter()
    model, _ = fit(X, y, **options)
    seconds = time.perf_counter() - started
    accuracy = np.mean(jc.predict(model, X_test[:_TEST_ROWS]) == y_test[:_TEST_ROWS])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    return {"seconds": seconds, "gigabytes": peak / 1e9, "accuracy": float(accuracy)}


def main(arguments: list[str] | None = None) -> list[dict[str, Any]]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=_METHODS, default=_METHODS)
    parser.add_argument("--rows", nargs="+", type=int, default=[10_000, 100_000, 1_000_000])
    parser.add_argument("--limit", type=float, default=120, help="seconds before a fit is given up")
    parser.add_argument("--quick", action="store_true", help="200 rows and 32 features")
    parser.add_argument("--json", type=Path, help="write the results to this file")
    options = parser.parse_args(arguments)
    sizes, features = ([200], 32) if options.quick else (options.rows, 1000)
    results = []
    print("| Method | Rows | Seconds | Peak GB | Accuracy |\n|---|---|---|---|---|")
    for method in options.methods:
        for rows in sizes:
            # A spawned process would inherit this one's peak memory; the fork server's do not.
            with multiprocessing.get_context("forkserver").Pool(1) as pool:
                try:
                    found = pool.apply_async(measure, (method, rows, features)).get(options.limit)
                    cells = "{seconds:.1f} | {gigabytes:.2f} | {accuracy:.4f}".format(**found)
                except multiprocessing.TimeoutError:
                    found, cells = {"given_up_after": options.limit}, f"over {options.limit:g} | |"
            results.append({"method": method, "rows": rows, **found})
            print(f"| {method} | {rows:,} | {cells} |", flush=True)
    record(options.json, results)
    return results


if __name__ == "__main__":
    main()
