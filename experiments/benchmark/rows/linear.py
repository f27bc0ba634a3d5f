"""Linear SVMs against LIBLINEAR, and softmax regression against L-BFGS, all at C=1.

Every contender is scored by our objective, in float64. LIBLINEAR also penalises the bias.
"""

import functools
import importlib
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

import jaxclf as jc
from experiments.benchmark import OURS, Contender, Row
from experiments.datasets import Datasets, Split

# The peers stop after 100 iterations, 3% above the minimum; this tolerance takes us below them.
_SOFTMAX_TOL = 0.05


def _objective(split: Split, loss: str, w: np.ndarray, b: np.ndarray) -> float:
    from scipy.special import logsumexp

    w = np.asarray(w, np.float64).reshape(split.X.shape[1], -1)
    scores = split.X @ w + b
    own = split.y[:, None] == np.unique(split.y)[-w.shape[1] :]
    if loss == "softmax":
        losses = logsumexp(scores, 1) - scores[own]
    elif loss == "crammer_singer":
        losses = (scores + ~own).max(1) - scores[own]
    else:
        losses = np.maximum(1 - np.where(own, scores, -scores), 0) ** (1 if loss == "hinge" else 2)
    return losses.sum() + (w**2).sum() / 2


def _ours(loss: str, split: Split, **options: Any) -> Contender:
    if loss == "softmax":
        fit = jc.linear.fit_logistic
    elif loss == "crammer_singer":
        fit = jc.svm.fit_crammer_singer
    else:
        fit = functools.partial(jc.svm.fit_linear, loss=loss)
        fit = jc.multiclass.one_vs_rest(fit) if len(np.unique(split.y)) > 2 else fit

    def objective(fitted: Any) -> float:
        model = getattr(fitted[0], "members", fitted[0])
        return _objective(split, loss, model.w, model.b)

    return Contender(
        fit=lambda: fit(split.X, split.y, **options),
        predict=lambda fitted, X: jc.predict(fitted[0], X),
        objective=objective,
    )


def _estimator(estimator: Any, loss: str, X: Any, split: Split) -> Contender:
    from sklearn.exceptions import ConvergenceWarning

    def fit() -> Any:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return estimator.fit(X, split.y)

    return Contender(
        fit=fit,
        predict=lambda fitted, X: fitted.predict(X),
        objective=lambda fitted: _objective(split, loss, fitted.coef_.T, fitted.intercept_),
    )


def _liblinear(loss: str, split: Split) -> Contender:
    from scipy.sparse import csr_matrix
    from sklearn.svm import LinearSVC

    options = {"multi_class" if loss == "crammer_singer" else "loss": loss}
    X = csr_matrix(split.X, dtype=np.float64)  # The layout that it works in.
    return _estimator(LinearSVC(random_state=0, **options), loss, X, split)


def _lbfgs(module: str, split: Split) -> Contender:
    estimator = importlib.import_module(module).LogisticRegression()
    return _estimator(estimator, "softmax", split.X, split)


def _svm(name: str, loss: str, load: Callable[[Datasets], Split]) -> Row:
    ours, peer = functools.partial(_ours, loss), functools.partial(_liblinear, loss)
    return Row(f"Linear: {name}", load, {OURS: ours, "LIBLINEAR": peer})


def _softmax(name: str, **options: Any) -> Row:
    contenders = {
        OURS: functools.partial(_ours, "softmax", **options),
        "scikit-learn": functools.partial(_lbfgs, "sklearn.linear_model"),
        "oneDAL": functools.partial(_lbfgs, "sklearnex.linear_model"),
    }
    return Row(name, lambda data: data.fashion(), contenders)


_BINARY: dict[str, Callable[[Datasets], Split]] = {
    "a9a": lambda data: data.libsvm("a9a"),
    "ijcnn1": lambda data: data.libsvm("ijcnn1"),
    "Fashion-MNIST odd/even": lambda data: data.fashion(odd_even=True),
}
_MULTICLASS: dict[str, Callable[[Datasets], Split]] = {
    "sector": lambda data: data.libsvm("sector", sparse=True),
    "letter": lambda data: data.libsvm("letter"),
}

ROWS = [
    *(_svm(f"squared hinge, {name}", "squared_hinge", load) for name, load in _BINARY.items()),
    *(_svm(f"hinge, {name}", "hinge", load) for name, load in _BINARY.items()),
    *(_svm(f"one-vs-rest, {name}", "squared_hinge", load) for name, load in _MULTICLASS.items()),
    *(
        _svm(f"Crammer-Singer, {name}", "crammer_singer", load)
        for name, load in _MULTICLASS.items()
    ),
    _softmax("Linear: softmax, Fashion-MNIST, to the peers' objective", tol=_SOFTMAX_TOL),
]
