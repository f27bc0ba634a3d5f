"""Linear classifiers of ours, of LIBLINEAR and by L-BFGS, scored by our objective in float64.

LIBLINEAR also penalises the bias. It has no softmax, so with L1 the logistic loss is one-vs-rest.
"""

import functools
import importlib
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import jaxclf as jc
from experiments.benchmark.row import OURS, Contender
from experiments.datasets import Split

__all__ = ["Loss", "contenders"]


class Loss(NamedTuple):
    """`name` is "logistic", "hinge", "squared_hinge" or "crammer_singer"."""

    name: str
    C: float = 1.0
    l1: bool = False

    @property
    def is_softmax(self) -> bool:
        return self.name == "logistic" and not self.l1


def contenders(loss: Loss, **options: Any) -> dict[str, Callable[[Split], Contender]]:
    """Each library's set-up. `options` go to our fit."""
    ours = {OURS: functools.partial(_ours, loss, **options)}
    if not loss.is_softmax:
        return ours | {"LIBLINEAR": functools.partial(_liblinear, loss)}
    modules = {"scikit-learn": "sklearn.linear_model", "oneDAL": "sklearnex.linear_model"}
    return ours | {name: functools.partial(_lbfgs, path, loss) for name, path in modules.items()}


def _objective(split: Split, loss: Loss, w: np.ndarray, b: np.ndarray) -> float:
    from scipy.special import logsumexp

    w = np.asarray(w, np.float64).reshape(split.X.shape[1], -1)
    scores = split.X @ w + np.asarray(b)
    own = split.y[:, None] == np.unique(split.y)[-w.shape[1] :]
    margins = np.where(own, scores, -scores)
    if loss.is_softmax and w.shape[1] > 1:
        losses = logsumexp(scores, 1) - scores[own]
    elif loss.name == "crammer_singer":
        losses = (scores + ~own).max(1) - scores[own]
    elif loss.name == "logistic":
        losses = np.logaddexp(0, -margins)
    else:
        losses = np.maximum(1 - margins, 0) ** (1 if loss.name == "hinge" else 2)
    return loss.C * losses.sum() + (abs(w).sum() if loss.l1 else (w**2).sum() / 2)


def _ours(loss: Loss, split: Split, **options: Any) -> Contender:
    options = {"C": loss.C, **options} | ({"l1_ratio": 1.0} if loss.l1 else {})
    fit = {"logistic": jc.linear.fit_logistic, "crammer_singer": jc.svm.fit_crammer_singer}.get(
        loss.name, functools.partial(jc.svm.fit_linear, loss=loss.name)
    )
    if len(np.unique(split.y)) > 2 and not (loss.is_softmax or loss.name == "crammer_singer"):
        fit = jc.multiclass.one_vs_rest(fit)

    def objective(fitted: Any) -> float:
        model = getattr(fitted[0], "members", fitted[0])
        return _objective(split, loss, model.w, model.b)

    return Contender(
        fit=lambda: fit(split.X, split.y, **options),
        predict=lambda fitted, X: jc.predict(fitted[0], X),
        objective=objective,
    )


def _estimator(estimator: Any, loss: Loss, X: Any, split: Split) -> Contender:
    from sklearn.exceptions import ConvergenceWarning

    def fit() -> Any:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return estimator.fit(X, split.y)

    def objective(fitted: Any) -> float:
        members = getattr(fitted, "estimators_", [fitted])
        w, b = zip(*((each.coef_.T, each.intercept_) for each in members), strict=True)
        return _objective(split, loss, np.hstack(w), np.hstack(b))

    return Contender(fit=fit, predict=lambda fitted, X: fitted.predict(X), objective=objective)


def _liblinear(loss: Loss, split: Split) -> Contender:
    from scipy.sparse import csr_matrix
    from sklearn.linear_model import LogisticRegression
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.svm import LinearSVC

    if loss.name == "logistic":
        member = LogisticRegression(C=loss.C, l1_ratio=1, solver="liblinear", random_state=0)
        estimator = OneVsRestClassifier(member)
    else:
        options = {"multi_class" if loss.name == "crammer_singer" else "loss": loss.name}
        estimator = LinearSVC("l1" if loss.l1 else "l2", C=loss.C, random_state=0, **options)
    X = csr_matrix(split.X, dtype=np.float64)  # The layout that it works in.
    return _estimator(estimator, loss, X, split)


def _lbfgs(module: str, loss: Loss, split: Split) -> Contender:
    estimator = importlib.import_module(module).LogisticRegression(C=loss.C)
    return _estimator(estimator, loss, split.X, split)
