"""The benchmark's rows for the regimes: fits and predictions, and the studies made of fits."""

import functools
import operator
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

import jaxclf as jc
from experiments.benchmark.regimes import KERNEL_REGIMES, Problem, Settings, problems
from experiments.benchmark.row import OURS, Contender, Row
from experiments.benchmark.svm_contenders import PEERS, contenders, our_fit, peer_estimator
from experiments.datasets import Split

__all__ = ["rows"]

_QUICK = 0.02
_COSTS, _GAMMA_FACTORS = 10.0 ** np.arange(-1, 4), 3.0 ** np.arange(-2, 3)


def rows(seed: int) -> list[Row]:
    """Two problems of each regime, and studies on the smaller middling one and embedding."""
    drawn = list(problems(seed, KERNEL_REGIMES))
    found = [
        _row("Regimes", each, contenders(each.settings), time_predict=True, quick=_QUICK)
        for each in drawn
    ]
    middling, embedded = (
        min((p for p in drawn if p.regime == name), key=lambda p: p.rows * p.features)
        for name in ("Middling", "Embeddings")
    )
    for each in middling, embedded:
        found += [
            _study("Probabilities", each, _our_probabilities, _peer_probabilities, 5),
            _study("Cross-validation", each, _our_folds, _peer_folds, 5),
        ]
    with_gamma = middling._replace(settings=Settings(1))
    return [*found, _study("Grid of 5 C x 5 γ", with_gamma, _our_grid, _peer_grid, 10)]


def _row(family: str, problem: Problem, contenders: Any, **target: Any) -> Row:
    name = f"{family}: {problem}, {problem.settings.kernel}, C={problem.settings.C}"
    return Row(name, operator.methodcaller("drawn", problem), contenders, **target)


def _study(
    family: str, problem: Problem, ours: Callable[..., Any], peer: Callable[..., Any], speedup: int
) -> Row:
    # On wide rows LIBSVM is many times slower than oneDAL, as the fits' rows show.
    names = ("oneDAL",) if problem.regime == "Embeddings" else ("scikit-learn", "oneDAL")
    peers = {name: functools.partial(peer, PEERS[name], problem.settings) for name in names}
    everyone = {OURS: functools.partial(ours, problem.settings), **peers}
    return _row(
        family, problem, everyone, speedup=speedup, objective_slack=0.02, accuracy_slack=0.01
    )


def _our_probabilities(settings: Settings, split: Split) -> Contender:
    from jaxclf.sklearn import SVC

    svc = peer_estimator("sklearn.svm", settings, split)[0]
    names = "C", "kernel", "gamma", "degree", "coef0"
    return _with_probabilities(SVC(**{name: getattr(svc, name) for name in names}), split.X, split)


def _peer_probabilities(module: str, settings: Settings, split: Split) -> Contender:
    svc, X, _ = peer_estimator(module, settings, split)
    return _with_probabilities(svc, X, split)


def _with_probabilities(svc: Any, X: Any, split: Split) -> Contender:
    """The objective is the test rows' log loss."""
    from sklearn.metrics import log_loss

    def fit() -> Any:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            return svc.set_params(probability=True, random_state=0).fit(X, split.y)

    return Contender(
        fit=fit,
        predict=lambda svc, X: svc.predict(X),
        objective=lambda svc: log_loss(split.y_test, svc.predict_proba(split.X_test)),
    )


def _our_folds(settings: Settings, split: Split) -> Contender:
    """The objective is the cross-validated error, here and in the grid."""
    fit, options = our_fit(settings, split)
    return Contender(
        fit=lambda: jc.selection.cross_validate(fit, split.X, split.y, **options).scores,
        objective=lambda scores: 1 - scores.mean(),
    )


def _peer_folds(module: str, settings: Settings, split: Split) -> Contender:
    from sklearn.model_selection import cross_val_score

    svc, X, _ = peer_estimator(module, settings, split)
    return Contender(
        fit=lambda: cross_val_score(svc, X, split.y, n_jobs=2),
        objective=lambda scores: 1 - scores.mean(),
    )


def _our_grid(settings: Settings, split: Split) -> Contender:
    fit, options = our_fit(settings, split)
    grid = {"C": _COSTS, "gamma": options["kernel"].gamma * _GAMMA_FACTORS}
    return Contender(
        fit=lambda: jc.selection.grid_search(fit, split.X, split.y, grid),
        objective=lambda search: 1 - search.mean_scores.mean(),
    )


def _peer_grid(module: str, settings: Settings, split: Split) -> Contender:
    from sklearn.model_selection import GridSearchCV

    svc, X, _ = peer_estimator(module, settings, split)
    grid = {"C": _COSTS, "gamma": svc.gamma * _GAMMA_FACTORS}
    return Contender(
        fit=lambda: GridSearchCV(svc, grid, n_jobs=2).fit(X, split.y),
        objective=lambda search: 1 - search.cv_results_["mean_test_score"].mean(),
    )
