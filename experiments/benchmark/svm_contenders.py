"""A kernel SVM in jaxclf, LIBSVM (through scikit-learn), oneDAL and cuML, all at tol=1e-3."""

import functools
import importlib
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix

import jaxclf as jc
from experiments.benchmark.regimes import Settings
from experiments.benchmark.row import OURS, Contender
from experiments.datasets import Split
from jaxclf.core.sparse import is_sparse
from jaxclf.svm.layouts import PairwiseLayout

__all__ = ["PEERS", "contenders", "our_fit", "peer_estimator"]

PEERS = {"scikit-learn": "sklearn.svm", "oneDAL": "sklearnex.svm", "cuML": "cuml.svm"}
_SPARSE_BELOW = 0.2  # LIBSVM is faster on sparse input under this share of non-zeros.
_TILE = 256
_DEGREE = 3


def contenders(
    settings: Settings, peers: tuple[str, ...] = tuple(PEERS)
) -> dict[str, Callable[[Split], Contender]]:
    others = {peer: functools.partial(_peer, PEERS[peer], settings) for peer in peers}
    return {OURS: functools.partial(_ours, settings), **others}


def our_fit(settings: Settings, split: Split) -> tuple[Any, dict[str, Any]]:
    """The fit and its options."""
    counts, gamma = np.unique(split.y, return_counts=True)[1], _gamma(settings, split)
    kernel = {
        "rbf": jc.kernels.RBF(gamma),
        "linear": jc.kernels.Linear(),
        "poly": jc.kernels.Polynomial(_DEGREE, gamma),
    }[settings.kernel]
    options = {"kernel": kernel, "C": settings.C}
    if settings.balanced:
        options["sample_weight"] = counts.mean() / counts[_codes(split)]
    return jc.svm.fit if len(counts) == 2 else jc.multiclass.one_vs_one(jc.svm.fit), options


def peer_estimator(module: str, settings: Settings, split: Split) -> tuple[Any, Any, Any]:
    """An `SVC`, and the training and test rows in the layout that it prefers."""
    X, X_test = split.X, split.X_test
    if is_sparse(X):
        X, X_test = csr_matrix(X, dtype=np.float64), csr_matrix(X_test, dtype=np.float64)
    elif module == "sklearn.svm":
        layout = csr_matrix if np.count_nonzero(X) < _SPARSE_BELOW * X.size else np.asarray
        X, X_test = layout(X.astype(np.float64)), layout(X_test.astype(np.float64))
    svc = importlib.import_module(module).SVC(
        C=settings.C,
        kernel=settings.kernel,
        gamma=_gamma(settings, split),
        degree=_DEGREE,
        coef0=1.0,
        class_weight="balanced" if settings.balanced else None,
        cache_size=2000,
    )
    return svc, X, X_test


def _ours(settings: Settings, split: Split) -> Contender:
    fit, options = our_fit(settings, split)

    def expansion(fitted: Any) -> Any:
        return getattr(fitted[0], "members", fitted[0])

    def objective(fitted: Any) -> float:
        model = expansion(fitted)
        if isinstance(model.layout, PairwiseLayout):
            rows = np.asarray(model.rows).astype(int)
            return _dual(settings, split, rows[rows >= 0], np.asarray(model.coef)[rows >= 0])
        own, count = _codes(split)[model.support, None], len(model.classes)
        pair = np.zeros((count, count), int)
        pair[np.triu_indices(count, 1)] = np.arange(count * (count - 1) // 2)
        by_pair = model.dual_coef.reshape(len(own), -1)
        by_rival = np.take_along_axis(by_pair, (pair + pair.T)[own[:, 0]], 1)
        return _dual(settings, split, model.support, by_rival * (own != np.arange(count)))

    def flops(fitted: Any, X: Any) -> float:
        return 2 * X.size * int((np.asarray(expansion(fitted).rows) >= 0).sum())

    return Contender(
        fit=lambda: fit(split.X, split.y, **options),
        predict=lambda fitted, X: jc.predict(fitted[0], X),
        objective=objective,
        flops=None if is_sparse(split.X) else flops,
    )


def _peer(module: str, settings: Settings, split: Split) -> Contender:
    svc, X, X_test = peer_estimator(module, settings, split)

    def objective(svc: Any) -> float:
        packed = svc.dual_coef_.toarray() if is_sparse(svc.dual_coef_) else svc.dual_coef_
        own, rivals = _codes(split)[svc.support_, None], np.arange(len(svc.classes_))
        by_rival = np.take_along_axis(packed.T, np.maximum(rivals - (rivals >= own), 0), 1)
        return _dual(settings, split, svc.support_, by_rival * (own != rivals))

    return Contender(
        fit=lambda: svc.fit(X, split.y),
        predict=lambda svc, X: svc.predict(X),
        objective=None if module == "cuml.svm" else objective,
        X_test=X_test,
    )


def _codes(split: Split) -> np.ndarray:
    return np.unique(split.y, return_inverse=True)[1]


def _gamma(settings: Settings, split: Split) -> float:
    return settings.gamma or 1 / (split.X.shape[1] * float(split.X.var(dtype=np.float64)))


def _dual(settings: Settings, split: Split, support: np.ndarray, coef: np.ndarray) -> float:
    """½ cᵀKc - Σ|c| in float64, over all pairs of classes.

    `coef[i, k]` is that of row `support[i]` in the pair of its own class and class k.
    """
    from sklearn.metrics.pairwise import pairwise_kernels

    own = _codes(split)[support]
    order, ends = np.argsort(own, kind="stable"), np.bincount(own).cumsum()
    vectors, own = split.X[support[order]].astype(np.float64), own[order]
    coef, total = np.abs(coef[order], dtype=np.float64), 0.0
    parameters = {"gamma": _gamma(settings, split), "degree": _DEGREE, "coef0": 1}
    for start, stop in pairwise(np.union1d(np.arange(0, len(own), _TILE), ends)):
        K = pairwise_kernels(
            vectors[start:stop], vectors[start:], settings.kernel, filter_params=True, **parameters
        )
        K[:, : stop - start] /= 2  # The blocks to the right also stand for their mirror images.
        end = ends[own[start]]
        total += np.vdot(coef[start:stop], K[:, : end - start] @ coef[start:end])
        total -= (K[:, end - start :] * coef[start:stop][:, own[end:]]).sum(0) @ coef[
            end:, own[start]
        ]
    return total - coef.sum()
