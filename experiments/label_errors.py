"""Planted label errors ranked by the gradient in the sample weights, on svmguide1.

A tenth of 1,000 training labels are flipped. A row is suspect if more weight on it would raise
the loss on 500 clean rows. The baseline is the row's own loss, which needs no clean rows.
"""

import jax
import numpy as np
from sklearn.metrics import roc_auc_score

import jaxclf as jc
from experiments.datasets import Datasets
from experiments.runner import run, subsample

_ROWS, _FLIPPED = 1500, 0.1
_OPTIONS = {"kernel": jc.kernels.RBF(0.25), "C": 1.0, "classes": (-1, 1)}


@jax.jit
@jax.grad
def influence(weight, X, y, X_clean, y_clean) -> jax.Array:
    model, _ = jc.svm.fit(X, y, sample_weight=weight, **_OPTIONS)
    return jax.nn.softplus(-y_clean * jc.decision_function(model, X_clean)).mean()


def trial(datasets: Datasets, seed: int, quick: bool) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    split = subsample(datasets.libsvm("svmguide1"), _ROWS, rng)
    n = 2 * len(split.y) // 3
    (X, X_clean), (y, y_clean) = np.split(split.X, [n]), np.split(2 * split.y - 1, [n])
    count = int(_FLIPPED * n)
    flipped = rng.permutation(n) < count
    y = np.where(flipped, -y, y)

    def accuracy(model: jc.Model) -> float:
        return np.mean(jc.predict(model, split.X_test) == 2 * split.y_test - 1)

    model, _ = jc.svm.fit(X, y, **_OPTIONS)
    figures = {"accuracy, all rows": accuracy(model)}
    rankings = {
        "gradient": np.asarray(influence(np.ones(n, np.float32), X, y, X_clean, y_clean)),
        "own loss": -y * jc.decision_function(model, X),
    }
    for name, suspicion in rankings.items():
        kept = np.argsort(np.argsort(-suspicion)) >= count
        cleaned, _ = jc.svm.fit(X, y, sample_weight=kept, **_OPTIONS)
        figures |= {
            f"AUC, {name}": roc_auc_score(flipped, suspicion),
            f"errors among the top tenth, {name}": flipped[~kept].mean(),
            f"accuracy without the top tenth, {name}": accuracy(cleaned),
        }
    return figures


def main(arguments: list[str] | None = None) -> dict:
    return run(trial, __doc__, 10, arguments)


if __name__ == "__main__":
    main()
