"""The RBF SVM against LIBSVM (through scikit-learn), oneDAL and cuML, all at tol=1e-3."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_array, csr_matrix

import jaxclf as jc
from experiments.benchmark import OURS, Contender, Row
from experiments.datasets import Datasets, Split
from jaxclf.core.sparse import dense, is_sparse

_PEERS = {"scikit-learn": "sklearn.svm", "oneDAL": "sklearnex.svm", "cuML": "cuml.svm"}
_SPARSE_BELOW = 0.2  # LIBSVM is faster on sparse input under this share of non-zeros.
_TILE = 1024


def _gamma(X: np.ndarray, gamma: float | None) -> float:
    return gamma or 1 / (X.shape[1] * float(X.var(dtype=np.float64)))


def _dual(vectors: np.ndarray, coefficients: np.ndarray, gamma: float) -> float:
    """½ cᵀKc - Σ|c| in float64, summed over the columns c of `coefficients`."""
    vectors, coefficients = vectors.astype(np.float64), np.asarray(coefficients, np.float64)
    norms, total = (vectors * vectors).sum(1), -np.abs(coefficients).sum()
    for start in range(0, len(norms), _TILE):
        tile, rest = slice(start, start + _TILE), slice(start, None)
        block = dense(2 * gamma * vectors[tile] @ vectors[rest].T)
        block -= gamma * norms[tile, None]
        block -= gamma * norms[rest]
        np.exp(block, out=block)
        block[:, :_TILE] /= 2  # The blocks to the right also stand for their mirror images.
        total += np.vdot(coefficients[tile], block @ coefficients[rest])
    return total


def _ours(C: float, gamma: float | None, split: Split) -> Contender:
    fit = jc.svm.fit if len(np.unique(split.y)) == 2 else jc.multiclass.one_vs_one(jc.svm.fit)
    kernel = jc.kernels.RBF(_gamma(split.X, gamma))

    def expansion(fitted: Any) -> Any:
        return getattr(fitted[0], "members", fitted[0])

    def objective(fitted: Any) -> float:
        return _dual(split.X[expansion(fitted).support], expansion(fitted).dual_coef, kernel.gamma)

    return Contender(
        fit=lambda: fit(split.X, split.y, kernel=kernel, C=C, tol=1e-3),
        predict=lambda fitted, X: jc.predict(fitted[0], X),
        objective=objective,
        flops=lambda fitted, X: 2 * X.size * len(expansion(fitted).support),
    )


def _peer(module: str, C: float, gamma: float | None, split: Split) -> Contender:
    SVC = importlib.import_module(module).SVC
    gamma, X, X_test = _gamma(split.X, gamma), split.X, split.X_test
    if is_sparse(X):
        X, X_test = csr_matrix(X, dtype=np.float64), csr_matrix(X_test, dtype=np.float64)
    elif module == "sklearn.svm":
        layout = csr_matrix if np.count_nonzero(X) < _SPARSE_BELOW * X.size else np.asarray
        X, X_test = layout(X.astype(np.float64)), layout(X_test.astype(np.float64))

    def objective(svc: Any) -> float:
        return _dual(split.X[svc.support_], _by_pair(svc), gamma)

    return Contender(
        fit=lambda: SVC(C=C, gamma=gamma, tol=1e-3, cache_size=2000).fit(X, split.y),
        predict=lambda svc, X: svc.predict(X),
        objective=None if module == "cuml.svm" else objective,
        X_test=X_test,
    )


def _by_pair(svc: Any) -> np.ndarray:
    """LIBSVM's packed coefficients as a column for each pair of classes."""
    packed = svc.dual_coef_.toarray() if hasattr(svc.dual_coef_, "toarray") else svc.dual_coef_
    owner = np.repeat(np.arange(len(svc.classes_)), svc.n_support_)[:, None]
    first, second = np.triu_indices(len(svc.classes_), 1)
    return (owner == first) * packed[second - 1].T + (owner == second) * packed[first].T


def _row(
    name: str,
    load: Callable[[Datasets], Split],
    C: float,
    gamma: float | None = None,
    peers: tuple[str, ...] = tuple(_PEERS),
    **target: Any,
) -> Row:
    contenders = {OURS: functools.partial(_ours, C, gamma)}
    contenders |= {peer: functools.partial(_peer, _PEERS[peer], C, gamma) for peer in peers}
    return Row(f"{name}, C={C}, γ={gamma or 'scale'}", load, contenders, **target)


def _sector_odd_even(data: Datasets) -> Split:
    X, y, X_test, y_test = data.libsvm("sector", sparse=True)
    return Split(csr_array(X), y % 2, csr_array(X_test), y_test % 2)


_main = functools.partial(_row, time_predict=True)

ROWS = [
    _main("Kernel SVM: a9a", lambda data: data.libsvm("a9a"), 1, 0.05),
    _main("Kernel SVM: w8a", lambda data: data.libsvm("w8a"), 8, 0.05),
    _main("Kernel SVM: ijcnn1", lambda data: data.libsvm("ijcnn1"), 32, 2),
    _main("Kernel SVM: Fashion-MNIST odd/even", lambda d: d.fashion(20_000, odd_even=True), 10),
    _main("Kernel SVM: Fashion-MNIST 10 classes", lambda data: data.fashion(20_000), 10),
    _main("Kernel SVM: letter", lambda data: data.libsvm("letter"), 16, 2),
    _main("Kernel SVM: satimage", lambda data: data.libsvm("satimage"), 16, 1),
    _main("Kernel SVM, other data: pendigits", lambda data: data.libsvm("pendigits"), 10),
    _main("Kernel SVM, other data: generated 20,000 x 30", lambda d: d.generated(20_000, 30), 1),
    _row("Kernel SVM, wide: sparse sector odd/even", _sector_odd_even, 10, 1.0),
    _row(
        "Kernel SVM, wide: generated 9,000 x 600, 12 classes",
        lambda data: data.generated(9_000, 600, 12),
        1,
        peers=("oneDAL", "cuML"),
    ),
    _row(
        "Kernel SVM, small: generated 200 x 10",
        lambda data: data.generated(200, 10),
        1,
        peers=("scikit-learn",),
        speedup=1,
        allowance=0.002,
    ),
    _row(
        "Kernel SVM, large: generated 200,000 x 20", lambda d: d.generated(200_000, 20), 1, peers=()
    ),
    _row(
        "Kernel SVM, large: Fashion-MNIST 60,000 standardised",
        lambda data: data.fashion().standardised(),
        10,
        peers=("oneDAL", "cuML"),
    ),
]
