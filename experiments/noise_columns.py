"""One gamma per feature against the best grid point, on svmguide1 with 16 noise columns added.

Both see the same 400 training rows and folds. `tune` starts from C=1 and γ=1/columns.
"""

import jax
import numpy as np

import jaxclf as jc
from experiments.datasets import Datasets
from experiments.runner import run, subsample

_ROWS, _NOISE_COLUMNS = 400, 16
_GRID = {"C": 2.0 ** np.arange(-3, 12, 2), "gamma": 2.0 ** np.arange(-11, 2, 2)}


def trial(datasets: Datasets, seed: int, quick: bool) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    clean = subsample(datasets.libsvm("svmguide1"), _ROWS, rng)
    X, X_test = (
        np.c_[rows, rng.normal(size=(len(rows), _NOISE_COLUMNS)).astype(np.float32)]
        for rows in (clean.X, clean.X_test)
    )
    folds = jc.selection.stratified_folds(clean.y, key=jax.random.key(seed))
    search = jc.selection.grid_search(jc.svm.fit, X, clean.y, _GRID, folds=folds)
    start = {"C": 1.0, "gamma": np.full(X.shape[1], 1 / X.shape[1])}
    tuned = jc.selection.tune(jc.svm.fit, X, clean.y, start, folds=folds, steps=3 if quick else 50)
    without_noise = jc.selection.grid_search(jc.svm.fit, clean.X, clean.y, _GRID, folds=folds)
    real, noise = np.split(tuned.best_params["gamma"], [clean.X.shape[1]])

    def accuracy(model: jc.Model, rows: np.ndarray) -> float:
        return np.mean(jc.predict(model, rows) == clean.y_test)

    return {
        "accuracy, best grid point": accuracy(search.model, X_test),
        "accuracy, tuned": accuracy(tuned.model, X_test),
        "accuracy, best grid point without the noise": accuracy(without_noise.model, clean.X_test),
        "share of gamma on the real columns": real.sum() / (real.sum() + noise.sum()),
    }


def main(arguments: list[str] | None = None) -> dict:
    return run(trial, __doc__, 3, arguments)


if __name__ == "__main__":
    main()
