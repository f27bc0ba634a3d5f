"""Kernel ridge and logistic regression, the ν and the linear SVR, and a grid on a pipeline."""

import functools
import importlib
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg

import jaxclf as jc
from experiments.benchmark import OURS, Contender, Row
from experiments.datasets import Datasets, Split

_GAMMA, _EPSILON, _WIDTH = 0.05, 0.1, 20
_KERNEL = jc.kernels.RBF(_GAMMA)
_GRID = {"C": 10.0 ** np.arange(-1, 4), "gamma": _GAMMA * 3.0 ** np.arange(-2, 3)}


def _rbf(X: np.ndarray, Z: np.ndarray) -> np.ndarray:
    from sklearn.metrics.pairwise import rbf_kernel

    return rbf_kernel(X, Z, gamma=_GAMMA)


def _objective(name: str, split: Split, coef: np.ndarray, bias: float) -> float:
    """From each row's coefficient or, for the linear fit, the weights. The ν-SVR's is its dual."""
    X, y, coef = np.float64(split.X), split.y, np.float64(coef)
    if name == "linear SVR":
        return coef @ coef / 2 + np.maximum(abs(X @ coef + bias - y) - _EPSILON, 0).sum()
    scores = np.concatenate([_rbf(rows, X) @ coef for rows in np.array_split(X, len(X) // 256 + 1)])
    loss = {
        "kernel ridge": ((scores - y) ** 2).sum() / 2,
        "kernel logistic": np.logaddexp(0, (1 - 2 * y) * (scores + bias)).sum(),
        "ν-SVR": -y @ coef,
    }
    return coef @ scores / 2 + loss[name]


_FITS: dict[str, Callable[..., Any]] = {
    "kernel ridge": functools.partial(jc.linear.fit_least_squares, kernel=_KERNEL, bias=False),
    "kernel logistic": functools.partial(jc.linear.fit_logistic, kernel=_KERNEL),
    "ν-SVR": functools.partial(jc.svm.fit_nu_regression, kernel=_KERNEL),
    "linear SVR": functools.partial(jc.svm.fit_linear_regression, epsilon=_EPSILON),
}


def _ours(name: str, split: Split) -> Contender:
    def objective(model: Any) -> float:
        coef = model.w if name == "linear SVR" else model.dual_coef_by_row(len(split.X))
        return _objective(name, split, coef, float(model.b))

    return Contender(lambda: _FITS[name](split.X, split.y)[0], objective=objective)


def _peer(name: str, fit: Callable[[Split], tuple[np.ndarray, float]], split: Split) -> Contender:
    return Contender(lambda: fit(split), objective=lambda found: _objective(name, split, *found))


def _kernel_ridge(split: Split) -> tuple[np.ndarray, float]:
    from sklearn.kernel_ridge import KernelRidge

    return KernelRidge(kernel="rbf", gamma=_GAMMA).fit(split.X, split.y).dual_coef_, 0.0


def _logistic_on_a_factor(split: Split) -> tuple[np.ndarray, float]:
    """scikit-learn has no such estimator; the rows of K's Cholesky factor are exact features."""
    from sklearn.linear_model import LogisticRegression

    K = _rbf(split.X, split.X)
    K[np.diag_indices(len(K))] += 1e-4  # Or float32 could not factorise it.
    upper = scipy.linalg.cholesky(K.T, overwrite_a=True, check_finite=False)
    model = LogisticRegression(max_iter=1000).fit(upper.T, split.y)
    coef = scipy.linalg.solve_triangular(upper, model.coef_[0], check_finite=False)
    return coef, model.intercept_[0]


def _nu_svr(module: str, split: Split) -> tuple[np.ndarray, float]:
    model = importlib.import_module(module).NuSVR(gamma=_GAMMA, cache_size=2000)
    model.fit(split.X, split.y)
    return np.bincount(model.support_, model.dual_coef_[0], len(split.X)), 0.0


def _linear_svr(split: Split) -> tuple[np.ndarray, float]:
    from sklearn.svm import LinearSVR

    with warnings.catch_warnings(action="ignore"):  # It stops at its limit.
        model = LinearSVR(epsilon=_EPSILON, random_state=0).fit(split.X, split.y)
    return model.coef_, model.intercept_[0]


def _load(name: str, rows: int, data: Datasets) -> Split:
    split = data.generated(rows, _WIDTH)
    targets = np.sin(split.X[:, 0]) + split.X[:, 1] / 2 + np.float32(split.y / 2)
    return split if name == "kernel logistic" else split._replace(y=targets)


def _our_grid(split: Split) -> Contender:
    fit = jc.standardize(jc.multiclass.one_vs_one(jc.svm.fit))
    return Contender(
        lambda: jc.selection.grid_search(fit, split.X, split.y, _GRID),
        objective=lambda search: 1 - search.mean_scores.mean(),
    )


def _peer_grid(split: Split) -> Contender:
    from sklearn import model_selection, pipeline, preprocessing, svm

    steps = pipeline.make_pipeline(preprocessing.StandardScaler(), svm.SVC(cache_size=2000))
    grid = {f"svc__{name}": values for name, values in _GRID.items()}
    return Contender(
        lambda: model_selection.GridSearchCV(steps, grid, n_jobs=2).fit(split.X, split.y),
        objective=lambda search: 1 - search.cv_results_["mean_test_score"].mean(),
    )


_PEERS = {
    "kernel ridge": {"scikit-learn": _kernel_ridge},
    "kernel logistic": {"scikit-learn": _logistic_on_a_factor},
    "ν-SVR": {
        "scikit-learn": functools.partial(_nu_svr, "sklearn.svm"),
        "oneDAL": functools.partial(_nu_svr, "sklearnex.svm"),
    },
    "linear SVR": {"LIBLINEAR": _linear_svr},
}


def _set_up(name: str, peer: str, split: Split) -> Contender:
    if peer == "oneDAL":
        importlib.import_module("sklearnex")  # Without it, that peer is left out.
    return _peer(name, _PEERS[name][peer], split)


ROWS = [
    *(
        Row(
            f"More fits: {name}, generated {rows:,} x {_WIDTH}",
            functools.partial(_load, name, rows),
            {OURS: functools.partial(_ours, name)}
            | {peer: functools.partial(_set_up, name, peer) for peer in peers},
        )
        for name, peers in _PEERS.items()
        for rows in (5000, 20_000)
    ),
    Row(
        "Grid on a pipeline: generated 4,000 x 20, 4 classes, 5 C x 5 γ x 5 folds",
        lambda data: data.generated(4000, _WIDTH, 4),
        {OURS: _our_grid, "scikit-learn": _peer_grid},
        speedup=8,
        objective_slack=0.02,
    ),
]
