"""Every model through every interface, at three sizes, beside its fastest peer.

The data are `make_classification` rows of 25 features, on which nothing was tuned.
"""

import argparse
import contextlib
import functools
import importlib
import json
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from sklearn.datasets import dump_svmlight_file, make_classification

import jaxclf as jc
from experiments.benchmark.measure import race, timed
from experiments.benchmark.report import duration, environment, markdown_table, merge_into
from experiments.datasets import Split
from jaxclf.cli.recipes import RECIPES

_INTERFACES = ("function", "jit", "estimator", "command")
_LIBSVM_ROWS = 5000  # Past this, LIBSVM is timed only where oneDAL has no such model.
_EPOCHS = 10


class Case(NamedTuple):
    """A model of the command line, and the scikit-learn class that fits the same."""

    estimator: str
    parameters: dict[str, Any] = {}  # noqa: RUF012
    settings: dict[str, Any] = {}  # noqa: RUF012
    classes: int = 3


CASES = {
    "svm": Case("svm.SVC"),
    "nu-svm": Case("svm.NuSVC", {"nu": 0.3}, {"nu": 0.3}, classes=2),
    "svr": Case("svm.SVR"),
    "nu-svr": Case("svm.NuSVR"),
    "linear-svr": Case("svm.LinearSVR", {"epsilon": 0.1}),
    "ridge": Case("linear_model.Ridge"),
    "kernel-ridge": Case(
        "kernel_ridge.KernelRidge", {"kernel": "rbf", "gamma": 0.05}, {"gamma": 0.05}
    ),
    "mlp-regression": Case(
        "neural_network.MLPRegressor", {"max_iter": _EPOCHS}, {"epochs": _EPOCHS}
    ),
    "one-class": Case("svm.OneClassSVM", {"nu": 0.05}, {"nu": 0.05}),
    "linear-svm": Case("svm.LinearSVC", {"loss": "hinge"}),
    "crammer-singer": Case("svm.LinearSVC", {"multi_class": "crammer_singer"}),
    "logistic": Case("linear_model.LogisticRegression"),
    "least-squares": Case("linear_model.RidgeClassifier"),
    "perceptron": Case(
        "linear_model.Perceptron", {"max_iter": _EPOCHS, "tol": None}, {"epochs": _EPOCHS}
    ),
    "naive-bayes": Case("naive_bayes.GaussianNB"),
    "tree": Case("tree.DecisionTreeClassifier", {"max_depth": 10}, {"depth": 10}),
    "mlp": Case("neural_network.MLPClassifier", {"max_iter": _EPOCHS}, {"epochs": _EPOCHS}),
}


class Way(NamedTuple):
    """`predict` takes the result of `fit`, and gives the test rows' labels."""

    fit: Callable[[], Any]
    predict: Callable[[Any], Any]


def _data(name: str, rows: int) -> Split:
    X, y = make_classification(
        rows + rows // 4, 25, n_informative=12, n_classes=CASES[name].classes, random_state=1
    )
    X = (X / X.std(0)).astype(np.float32)
    if RECIPES[name].task == "regression":
        y = np.tanh(X[:, 0] + X[:, 1] * X[:, 2] / 2)
    return Split(X[:rows], y[:rows], X[rows:], y[rows:])


def _functions(name: str, split: Split) -> dict[str, Way]:
    fit, X, options = RECIPES[name].bind(split.X, split.y, CASES[name].settings)
    if RECIPES[name].task == "classification":
        options["classes"] = np.unique(split.y)

    def fit_rows(X: Any) -> Any:
        return fit(X, split.y, **options)[0]

    return {
        way: Way(
            functools.partial(stage(fit_rows), X),
            functools.partial(stage(jc.predict), X=split.X_test),
        )
        for way, stage in {"function": lambda function: function, "jit": jax.jit}.items()
    }


def _estimators(name: str, split: Split) -> dict[str, Way]:
    case, ways = CASES[name], {}
    module, _, title = case.estimator.partition(".")
    homes = {"estimator": "jaxclf.sklearn", "scikit-learn": f"sklearn.{module}"}
    for way, home in (homes | {"oneDAL": f"sklearnex.{module}"}).items():
        with contextlib.suppress(ModuleNotFoundError, AttributeError):
            model = getattr(importlib.import_module(home), title)(**case.parameters)
            if way != "estimator" and hasattr(model, "cache_size"):
                model.set_params(cache_size=2000)
            fit = functools.partial(model.fit, split.X, split.y)
            ways[way] = Way(fit, lambda fitted: fitted.predict(split.X_test))
    if module == "svm" and "oneDAL" in ways and len(split.y) > _LIBSVM_ROWS:
        del ways["scikit-learn"]
    return ways


def _command(name: str, split: Split) -> dict[str, dict[str, float]]:
    """Whole processes: with an empty compilation cache, and then with a full one."""
    with tempfile.TemporaryDirectory() as folder:
        dump_svmlight_file(split.X, split.y, f"{folder}/train", zero_based=False)
        dump_svmlight_file(split.X_test, split.y_test, f"{folder}/test", zero_based=False)
        settings = [f"--{option}={value}" for option, value in CASES[name].settings.items()]
        run = functools.partial(
            subprocess.run,
            cwd=folder,
            env=os.environ | {"XDG_CACHE_HOME": folder},
            check=True,
            capture_output=True,
        )
        program = [sys.executable, "-m", "jaxclf.cli"]
        calls = {
            "fit": [*program, "train", "train", "-o", "model", "-m", name, *settings],
            "predict": [*program, "predict", "model", "test"],
        }
        return {
            call: {when: timed(functools.partial(run, words))[0] for when in ("first", "warm")}
            for call, words in calls.items()
        }


def measure(name: str, rows: int, interfaces: list[str]) -> Iterator[dict[str, Any]]:
    """A result for the fit and one for the prediction."""
    split = _data(name, rows)
    ways = _functions(name, split) | _estimators(name, split)
    ways = {way: ways[way] for way in ways if way in interfaces or way not in _INTERFACES}
    first: dict[str, dict[str, float]] = {"fit": {}, "predict": {}}
    for way in [way for way in ("jit", "function") if way in ways]:  # Estimators use the latter.
        jax.clear_caches()
        first["fit"][way], model = timed(ways[way].fit)
        first["predict"][way], _ = timed(functools.partial(ways[way].predict, model))
    fits, fitted = race({way: ways[way].fit for way in ways}, ours=_INTERFACES)
    predictions, labels = race(
        {way: functools.partial(ways[way].predict, fitted[way]) for way in ways}, ours=_INTERFACES
    )
    command = _command(name, split) if "command" in interfaces else {}
    for call, seconds in {"fit": fits, "predict": predictions}.items():
        if command:
            first[call]["command"], seconds["command"] = command[call].values()
        result = {"row": f"{name}, {rows:,}", "call": call, "seconds": seconds}
        yield result | {"first_seconds": first[call], "quality": _quality(name, split, labels)}


def _quality(name: str, split: Split, labels: dict[str, Any]) -> dict[str, float]:
    """Accuracy, R², or the share of rows inside the region."""
    score = {
        "classification": lambda y: np.mean(y == split.y_test),
        "regression": lambda y: 1 - np.mean((y - split.y_test) ** 2) / split.y_test.var(),
        "outliers": lambda y: np.mean(y == 1),
    }[RECIPES[name].task]
    return {way: float(score(np.asarray(y))) for way, y in labels.items()}


def _cells(result: dict[str, Any]) -> dict[str, str]:
    seconds, first = result["seconds"], result["first_seconds"]
    peer = min(seconds.keys() - set(_INTERFACES), key=seconds.get)
    cells = {"Model, rows": result["row"], "Fastest peer": f"{duration(seconds[peer])} {peer}"}
    for way in _INTERFACES:
        text = duration(seconds.get(way))
        if text and way != "command":
            text += f", {seconds[peer] / seconds[way]:.1f}x"
        cells[way.capitalize()] = text + (f" ({duration(first[way])})" if way in first else "")
    qualities = (f"{result['quality'].get(way, np.nan):.3f}" for way in ("function", peer))
    return cells | {"Quality, and the peer's": " / ".join(qualities) * (result["call"] == "fit")}


def speedups(results: list[dict[str, Any]], call: str, way: str) -> dict[str, list[float]]:
    """For each model, the speed-up of one interface at each size."""
    found: dict[str, list[float]] = {}
    for result in results:
        seconds = result["seconds"]
        if result["call"] == call and way in seconds:
            peer = min(seconds[name] for name in seconds.keys() - set(_INTERFACES))
            found.setdefault(result["row"].partition(", ")[0], []).append(peer / seconds[way])
    return found


def summary(results: list[dict[str, Any]]) -> str:
    """A line for each model, with the range of its speed-ups over the sizes."""
    lines: dict[str, dict[str, str]] = {}
    columns = [(call, way) for call in ("fit", "predict") for way in _INTERFACES[:-1]]
    for call, way in columns:
        for model, ratios in speedups(results, call, way).items():
            blank = {"Model": model} | {f"{c.capitalize()}, {w}": "" for c, w in columns}
            cell = f"{min(ratios):.1f} to {max(ratios):.1f}"
            lines.setdefault(model, blank)[f"{call.capitalize()}, {way}"] = cell
    return markdown_table(list(lines.values())) if lines else ""


def markdown(results: list[dict[str, Any]]) -> str:
    """A table for each call. A cell is the warm time, the speed-up, and the first call."""
    parts = [
        f"### {call.capitalize()}\n\n"
        + markdown_table([_cells(result) for result in results if result["call"] == call])
        for call in ("fit", "predict")
    ]
    machines = dict.fromkeys(f"Measured on {result['environment']}" for result in results)
    return "\n\n".join([*parts, summary(results), *machines])


def main(arguments: list[str] | None = None) -> list[dict[str, Any]]:
    parser = argparse.ArgumentParser(prog="python -m experiments.sweep", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--rows", nargs="+", type=int, default=[200, 5000, 50_000])
    parser.add_argument("--interfaces", nargs="+", choices=_INTERFACES, default=list(_INTERFACES))
    parser.add_argument("--quick", action="store_true", help="naive Bayes on 200 rows")
    parser.add_argument("--json", type=Path, help="merge the results into this file")
    parser.add_argument("--table", type=Path, help="print this JSON file as Markdown; run nothing")
    options = parser.parse_args(arguments)
    results = json.loads(options.table.read_text()) if options.table else []
    models, sizes = (["naive-bayes"], [200]) if options.quick else (options.models, options.rows)
    for name in [] if options.table else models:
        for rows in sizes:
            print(name, rows, file=sys.stderr)
            with warnings.catch_warnings(action="ignore"):  # Fits of a few epochs stop early.
                measured = list(measure(name, rows, options.interfaces))
            results += [result | {"environment": environment()} for result in measured]
            if options.json:
                merge_into(options.json, results)
    print(markdown(results))
    return results


if __name__ == "__main__":
    main()
