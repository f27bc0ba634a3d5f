"""The grid of LIBSVM's practical guide, against scikit-learn's search on the same five folds."""

import numpy as np

import jaxclf as jc
from experiments.benchmark import OURS, Contender, Row
from experiments.datasets import Split

_GRID = {"C": 2.0 ** np.arange(-5, 16, 2), "gamma": 2.0 ** np.arange(-15, 4, 2)}


def _ours(split: Split) -> Contender:
    return Contender(
        fit=lambda: jc.selection.grid_search(jc.svm.fit, split.X, split.y, _GRID),
        predict=lambda search, X: jc.predict(search.model, X),
        objective=lambda search: 1 - search.mean_scores.mean(),
    )


def _peer(split: Split) -> Contender:
    from sklearn.model_selection import GridSearchCV
    from sklearn.svm import SVC

    svc = SVC(cache_size=2000)
    return Contender(
        fit=lambda: GridSearchCV(svc, _GRID, n_jobs=2).fit(split.X, split.y),
        predict=lambda search, X: search.predict(X),
        objective=lambda search: 1 - search.cv_results_["mean_test_score"].mean(),
    )


ROWS = [
    # The objective is the cross-validated error, averaged over the grid.
    Row(
        "Grid search: svmguide1, 11 C x 10 γ x 5 folds",
        lambda data: data.libsvm("svmguide1").scaled(),
        {OURS: _ours, "scikit-learn": _peer},
        speedup=5,
        objective_slack=0.002,
    )
]
