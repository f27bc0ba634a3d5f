"""The optimality of a kernel SVM, in float64 by NumPy and SciPy, and LIBSVM as a peer.

A model is judged twice, and the worse counts: by the scores that it gives, and by those that its
coefficients give on the caller's own rows.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

__all__ = ["Formula", "Program", "crammer_singer_violation", "libsvm_violation"]

_AT_BOUND = 1e-6  # A coefficient within float32's rounding of its bound is at it.
_PEER_STEPS = 300_000


class Formula(NamedTuple):
    """A kernel by scikit-learn's name for it."""

    name: str
    gamma: float
    degree: int = 2

    def __call__(self, X: np.ndarray, Z: np.ndarray) -> np.ndarray:
        if self.name in ("rbf", "laplacian"):
            metric = "sqeuclidean" if self.name == "rbf" else "cityblock"
            return np.exp(-self.gamma * cdist(X, Z, metric))
        if self.name == "matern":
            distance = np.sqrt(6 * self.gamma) * cdist(X, Z)
            return (1 + distance) * np.exp(-distance)
        if self.name == "cosine":
            return np.nan_to_num(1 - cdist(X, Z, "cosine"))
        if self.name == "chi2":
            sizes = abs(X[:, None]) + abs(Z)
            return np.exp(-self.gamma * ((X[:, None] - Z) ** 2 / (sizes + (sizes == 0))).sum(2))
        return X @ Z.T if self.name == "linear" else (self.gamma * (X @ Z.T) + 1) ** self.degree


class Program(NamedTuple):
    """One SVM, by the name of scikit-learn's estimator. `y` holds signs or targets.

    `setting` is its C or its nu.
    """

    estimator: str
    y: np.ndarray
    weight: np.ndarray
    setting: float
    epsilon: float = 0.0

    def violation(self, coef: np.ndarray, scores: np.ndarray) -> float:
        """How far two rows, or a row and the bias, are from agreeing on the bias.

        This is LIBSVM's stopping criterion, in the units of the scores. Infeasibility counts too.
        """
        if self.estimator == "NuSVR":
            return self._tube_violation(coef, self.y - scores)
        weight, y, total = self.weight, self.y, 0.0
        if self.estimator == "OneClassSVM":
            y, lower, upper, total = 0 * weight, 0 * weight, weight, self.setting * weight.sum()
        else:
            C = self.setting
            if self.estimator == "NuSVC":  # It is the C-SVC whose coefficients have this sum.
                C = abs(coef).sum() / (self.setting * weight.sum())
            bound = np.where(weight > 0, C, 0) * weight
            both = self.estimator == "SVR"
            lower, upper = np.where(both | (y < 0), -bound, 0), np.where(both | (y > 0), bound, 0)
        outside = (coef > upper * (1 + _AT_BOUND)) | (coef < lower * (1 + _AT_BOUND))
        if outside.any() or (self.estimator == "NuSVC" and not coef.any()):
            return np.inf
        rise = y - scores - np.where(coef >= 0, self.epsilon, -self.epsilon)
        fall = y - scores - np.where(coef > 0, self.epsilon, -self.epsilon)
        floor = rise[coef < upper * (1 - _AT_BOUND)].max(initial=0)
        ceiling = fall[coef > lower * (1 - _AT_BOUND)].min(initial=0)
        imbalance = abs(coef.sum() - total) / max(abs(coef).sum(), 1e-300)
        return float(np.max([floor - ceiling, imbalance]))

    def _tube_violation(self, coef: np.ndarray, errors: np.ndarray) -> float:
        """How far the rows are from agreeing on the tube's width. `epsilon` is nu here."""
        bound, budget = self.setting * self.weight, self.setting * self.epsilon * self.weight.sum()
        if (abs(coef) > bound * (1 + _AT_BOUND)).any() or abs(coef).sum() > budget * (1 + 1e-4):
            return np.inf
        inner = bound * (1 - _AT_BOUND)
        floor = np.r_[errors[coef < inner], -errors[coef > -inner], 0].max()
        spare = [0.0] * bool(abs(coef).sum() < budget * (1 - 1e-4))
        ceiling = np.r_[errors[coef > 0], -errors[coef < 0], spare, np.inf].min()
        # Coefficients of the two sides that cancel leave their rounding, of the budget's size.
        return float(max(floor - ceiling, abs(coef.sum()) / budget))


def crammer_singer_violation(
    y: np.ndarray, bound: np.ndarray, coef: np.ndarray, scores: np.ndarray
) -> float:
    """The most by which a row's best class beats one whose (n, k) coefficient could still rise."""
    own = np.eye(coef.shape[1])[y]
    upper, slack, size = own * bound[:, None], scores - own, max(abs(coef).sum(), 1e-300)
    if (coef > upper * (1 + _AT_BOUND)).any():
        return np.inf
    lowest = np.where(coef < upper * (1 - _AT_BOUND), slack, np.inf).min(1)
    imbalance = (abs(coef.sum(0)).sum() + abs(coef.sum(1)).sum()) / size
    return float(np.max([(slack.max(1) - lowest).max(), imbalance]))


def libsvm_violation(program: Program, formula: Formula, X: np.ndarray, tol: float) -> float:
    """The violation that LIBSVM is left with; it gets a kernel that it lacks as a matrix."""
    import sklearn.svm

    kept = program.weight > 0
    X, program = X[kept], program._replace(y=program.y[kept], weight=program.weight[kept])
    options: dict[str, Any] = {"tol": tol, "max_iter": max(_PEER_STEPS, 100 * len(X))}
    options["C" if program.estimator in ("SVC", "SVR", "NuSVR") else "nu"] = min(
        program.setting, 1e15
    )
    if program.estimator in ("SVR", "NuSVR"):
        options["epsilon" if program.estimator == "SVR" else "nu"] = program.epsilon
    options |= {"gamma": formula.gamma, "degree": formula.degree, "coef0": 1.0}
    name, rows = (
        ("precomputed", formula(X, X))
        if formula.name not in ("rbf", "linear", "poly")
        else (formula.name, X)
    )
    try:
        peer = getattr(sklearn.svm, program.estimator)(kernel=name, **options)
        peer.fit(rows, program.y, sample_weight=program.weight)
    except ValueError:  # Its coefficients are not finite.
        return np.inf
    coef = np.zeros(len(X))
    coef[peer.support_] = peer.dual_coef_[0]
    scores = formula(X, X[peer.support_]) @ peer.dual_coef_[0] + peer.intercept_[0]
    return program.violation(coef, scores)
