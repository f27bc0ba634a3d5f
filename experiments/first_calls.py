"""What a first call costs beyond a warm one, each in a fresh process without a disk cache."""

import argparse
import functools
import multiprocessing
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxclf as jc
from experiments.benchmark.measure import timed
from experiments.benchmark.report import record
from experiments.datasets import generated
from jaxclf.cli.recipes import RECIPES


def _fit_and_predict(name: str, rows: int) -> Callable[[], Any]:
    X, y, X_test, _ = generated(rows, 20)
    recipe = RECIPES[name]
    y = {"outliers": None, "regression": X[:, 0] + y}.get(recipe.task, y)
    fit, X, options = recipe.bind(X, y, {"epochs": 10} if "epochs" in recipe.options else {})
    return lambda: jc.predict(fit(X, y, **options)[0], X_test[: rows // 4])


def _gradient(name: str, rows: int) -> Callable[[], Any]:
    """Of a few-shot head in its rows, or of an SVM in a γ for each feature."""
    X, y, X_test, _ = generated(rows, 640 if name == "few-shot" else 20)

    def head(X: Any) -> Any:
        options = {"kernel": jc.kernels.Linear(), "C": 0.1}
        return jc.svm.fit_crammer_singer(X, np.arange(rows) % 5, **options)[0]

    def svm(gamma: Any) -> Any:
        return jc.svm.fit(X, y, kernel=jc.kernels.RBF(gamma))[0]

    fit, point = (head, X) if name == "few-shot" else (svm, np.full(20, 0.05, np.float32))
    loss = jax.value_and_grad(lambda at: (jc.decision_function(fit(at), X_test[:75]) ** 2).mean())
    return functools.partial(jax.jit(loss), point)


def measure(name: str, rows: int) -> dict[str, Any]:
    jax.config.update("jax_enable_compilation_cache", False)
    call = (_fit_and_predict if name in RECIPES else _gradient)(name, rows)
    with warnings.catch_warnings(action="ignore", category=jc.ConvergenceWarning):
        return {"call": name, "rows": rows, "first": timed(call)[0], "warm": timed(call)[0]}


def main(arguments: list[str] | None = None) -> list[dict[str, Any]]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=RECIPES, help="only these; no gradients")
    parser.add_argument("--rows", nargs="+", type=int, default=[500, 5000, 20_000])
    parser.add_argument("--json", type=Path, help="write the results to this file")
    options = parser.parse_args(arguments)
    cases = [(name, rows) for name in options.models or RECIPES for rows in options.rows]
    cases += [] if options.models else [("few-shot", 25), ("gradient", 10_000)]
    print("| Call | Rows | First | Warm |\n|---|---|---|---|")
    results = []
    for case in cases:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            results.append(found := pool.apply(measure, case))
        print("| {call} | {rows:,} | {first:.2f} s | {warm:.2f} s |".format(**found))
    record(options.json, results)
    return results


if __name__ == "__main__":
    main()
