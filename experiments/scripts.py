"""Ordinary scikit-learn scripts, as they are and with jaxclf's estimators in place of its own.

Each runs in a fresh process without a disk cache, so its time holds all imports and compilation.
"""

import argparse
import importlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

_ALLOWANCE, _LONG, _SPEEDUP = 1.0, 5.0, 2.0

#: A script takes the module of its estimators, and gives one figure of quality.
SCRIPTS: dict[str, Callable[[Any], float]] = {}


def _script(function: Callable[[Any], float]) -> Callable[[Any], float]:
    SCRIPTS[function.__name__] = function
    return function


def _table(rows: int, features: int, classes: int = 2) -> list[np.ndarray]:
    """Training and test rows, and their labels."""
    from sklearn.datasets import make_classification
    from sklearn.model_selection import train_test_split

    informative = features // 2
    X, y = make_classification(
        rows, features, n_informative=informative, n_classes=classes, flip_y=0.05, random_state=0
    )
    return train_test_split(X, y, random_state=0)


def _digits() -> tuple[np.ndarray, np.ndarray]:
    from sklearn.datasets import load_digits

    X, y = load_digits(return_X_y=True)
    return X / 16, y


@_script
def pipeline(svm: Any) -> float:
    from sklearn.model_selection import cross_val_score
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    X, _, y, _ = _table(8000, 30, 3)
    return cross_val_score(make_pipeline(StandardScaler(), svm.SVC()), X, y).mean()


@_script
def grid_search(svm: Any) -> float:
    from sklearn.model_selection import GridSearchCV

    X, _, y, _ = _table(6000, 20)
    grid = {"C": [0.1, 1, 10, 100], "gamma": [0.001, 0.01, 0.1]}
    return GridSearchCV(svm.SVC(), grid, n_jobs=2).fit(X, y).best_score_


@_script
def probabilities(svm: Any) -> float:
    from sklearn.metrics import roc_auc_score

    X, X_test, y, y_test = _table(12_000, 30)
    svc = svm.SVC(probability=True, random_state=0).fit(X, y)
    return roc_auc_score(y_test, svc.predict_proba(X_test)[:, 1])


@_script
def feature_elimination(svm: Any) -> float:
    from sklearn.feature_selection import RFE

    X, y = _digits()
    return RFE(svm.SVC(kernel="linear"), n_features_to_select=1).fit(X, y).score(X, y)


@_script
def bagging(svm: Any) -> float:
    from sklearn.ensemble import BaggingClassifier

    X, X_test, y, y_test = _table(8000, 20)
    return BaggingClassifier(svm.SVC(), random_state=0).fit(X, y).score(X_test, y_test)


@_script
def stacking(svm: Any) -> float:
    from sklearn.ensemble import StackingClassifier

    X, X_test, y, y_test = _table(6000, 20)
    members = [("smooth", svm.SVC()), ("sharp", svm.SVC(C=10, gamma=0.05))]
    return StackingClassifier(members).fit(X, y).score(X_test, y_test)


@_script
def learning_curve(svm: Any) -> float:
    from sklearn import model_selection

    return model_selection.learning_curve(svm.SVC(), *_digits())[2].mean()


@_script
def tf_idf(svm: Any) -> float:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline

    rng = np.random.default_rng(0)
    y = rng.integers(4, size=5000)
    words = rng.zipf(1.2, (5000, 100)) % 50_000 + 97 * y[:, None] * (rng.random((5000, 100)) < 0.05)
    texts = [" ".join(f"w{word}" for word in row) for row in words]
    model = make_pipeline(TfidfVectorizer(), svm.SVC(kernel="linear")).fit(texts[:4000], y[:4000])
    return model.score(texts[4000:], y[4000:])


@_script
def one_class(svm: Any) -> float:
    X, X_test, _, _ = _table(8000, 20)
    return np.mean(svm.OneClassSVM(nu=0.1).fit(X).predict(X_test) > 0)


@_script
def regression(svm: Any) -> float:
    from sklearn.datasets import make_friedman1

    X, y = make_friedman1(8000, noise=1, random_state=0)
    return svm.SVR(C=10).fit(X[:6000], y[:6000]).score(X[6000:], y[6000:])


@_script
def network(neural_network: Any) -> float:
    X, y = _digits()
    mlp = neural_network.MLPClassifier(random_state=0, max_iter=500).fit(X[:1400], y[:1400])
    return mlp.score(X[1400:], y[1400:])


def run_here(name: str, library: str) -> None:
    """Run one script, and print its figure and the seconds that it took after the import."""
    own = "neural_network" if name == "network" else "svm"
    module = importlib.import_module("jaxclf.sklearn" if library == "jaxclf" else f"sklearn.{own}")
    started = time.perf_counter()
    print(json.dumps([float(SCRIPTS[name](module)), time.perf_counter() - started]))


def _timed(code: str) -> tuple[float, str]:
    """The seconds and the output of a fresh Python."""
    clean = {name: value for name, value in os.environ.items() if "COMPILATION_CACHE" not in name}
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-Wignore", "-c", code], env=clean, stdout=subprocess.PIPE, check=True
    )
    return time.perf_counter() - started, done.stdout.decode()


def measure(name: str, runs: int) -> dict[str, Any]:
    """Median seconds of the processes, which take turns; and the most that ours may take."""
    call = f"from experiments.scripts import run_here; run_here({name!r}, {{!r}})"
    codes = {library: call.format(library) for library in ("scikit-learn", "jaxclf")}
    turns = [
        {key: _timed(code) for key, code in (codes | {"import jax": "import jax"}).items()}
        for _ in range(runs)
    ]
    seconds = {key: float(np.median([turn[key][0] for turn in turns])) for key in turns[0]}
    printed = {library: json.loads(turns[0][library][1]) for library in codes}
    limit = seconds["scikit-learn"] + seconds["import jax"] + _ALLOWANCE
    if printed["scikit-learn"][1] > _LONG:
        limit = seconds["scikit-learn"] / _SPEEDUP
    quality = {library: each[0] for library, each in printed.items()}
    return {"script": name, "seconds": seconds, "limit": limit, "quality": quality}


def main(arguments: list[str] | None = None) -> list[dict[str, Any]]:
    from experiments.benchmark.report import record  # It imports JAX, which a script may not.

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=SCRIPTS, help="by default, all")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--json", type=Path, help="write the results to this file")
    options = parser.parse_args(arguments)
    print("| Script | scikit-learn | jaxclf | Target | Quality |\n|---|---|---|---|---|")
    results = []
    for name in options.names or SCRIPTS:
        results.append(found := measure(name, options.runs))
        times = found["seconds"]["scikit-learn"], found["seconds"]["jaxclf"], found["limit"]
        quality = ", ".join(f"{each:.3f}" for each in found["quality"].values())
        print(f"| {name} | {' | '.join(f'{each:.1f} s' for each in times)} | {quality} |")
    record(options.json, results)
    return results


if __name__ == "__main__":
    main()
