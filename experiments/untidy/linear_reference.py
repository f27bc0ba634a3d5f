"""Linear objectives in NumPy, and their minima by an interior-point method and by scikit-learn."""

from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse
from scipy.special import logsumexp
from sklearn import linear_model, svm

__all__ = ["EPSILON", "Stated"]

#: Half the width of the "tube" loss.
EPSILON = 0.125
_MOST_PEER_STEPS = 200_000


class Stated(NamedTuple):
    """C Σ weight · loss(X w + b, y) + ½ ridge ‖w‖² + lasso ‖w‖₁, where classes are codes from 0."""

    loss: str
    X: Any
    y: np.ndarray
    weight: np.ndarray
    C: float
    ridge: float
    lasso: float

    @property
    def outputs(self) -> int:
        return self.y.max() + 1 if self.loss in ("softmax", "Crammer-Singer") else 1

    def value(self, w: Any, b: Any) -> float:
        """The objective of a model, in extended precision so that large offsets cancel."""
        w = np.asarray(w, np.longdouble).reshape(-1, self.outputs)
        scores = self.X.astype(np.longdouble) @ w + np.asarray(b, np.longdouble)
        if self.loss == "squares":
            losses = (scores[:, 0] - self.y) ** 2 / 2
        elif self.loss == "tube":
            losses = np.maximum(abs(scores[:, 0] - self.y) - EPSILON, 0)
        elif self.outputs == 1:
            margin = (2 * self.y - 1) * scores[:, 0]
            hinge = np.maximum(1 - margin, 0)
            losses = {"hinge": hinge, "squared hinge": hinge**2}.get(
                self.loss, np.logaddexp(0, -margin)
            )
        else:
            own = np.eye(self.outputs, dtype=bool)[self.y]
            rivals = np.where(own, -np.inf, scores - scores[own][:, None]).astype(float)
            losses = np.maximum(1 + rivals.max(1), 0)
            if self.loss == "softmax":
                losses = np.logaddexp(0, logsumexp(rivals, 1))
        penalty = self.ridge * (w**2).sum() / 2 + self.lasso * abs(w).sum()
        return float(self.C * (self.weight * losses).sum() + penalty)

    def minimum(self, size: float) -> float:
        """The objective of Clarabel's solution, which is expected to be about `size`."""
        if size == 0:  # No objective is negative.
            return 0.0
        X, origin, basis = self._whitened()
        level, unit = (self.y.mean(), self.y.std()) if self.loss in ("squares", "tube") else (0, 1)
        z, b = cp.Variable((X.shape[1], self.outputs)), cp.Variable((1, self.outputs))
        scores, w, own = X @ z + b, unit * basis @ z, None
        if self.outputs > 1:
            own = np.eye(self.outputs)[self.y]
            scores -= cp.sum(cp.multiply(own, scores), axis=1, keepdims=True)
        margin = cp.multiply(2 * self.y - 1, scores[:, 0])
        losses = {
            "squares": lambda: cp.square(scores[:, 0] - (self.y - level) / unit) * unit**2 / 2,
            "tube": lambda: (
                unit * cp.pos(cp.abs(scores[:, 0] - (self.y - level) / unit) - EPSILON / unit)
            ),
            "logistic": lambda: cp.logistic(-margin),
            "hinge": lambda: cp.pos(1 - margin),
            "squared hinge": lambda: cp.square(cp.pos(1 - margin)),
            "softmax": lambda: cp.log_sum_exp(scores, axis=1),
            "Crammer-Singer": lambda: cp.max(scores + 1 - own, axis=1),
        }[self.loss]()
        # Each term is scaled inside its cone, where the solver cannot do it.
        scale = min(len(self.y), 100) / max(size, 1e-300)
        objective = scale * self.C * self.weight @ losses
        if self.ridge:
            objective += cp.sum_squares(np.sqrt(scale * self.ridge / 2) * w)
        if self.lasso:
            objective += cp.sum(cp.abs(scale * self.lasso * w))
        try:
            cp.Problem(cp.Minimize(objective)).solve(
                cp.CLARABEL,
                canon_backend=cp.SCIPY_CANON_BACKEND,
                max_threads=1,
                accept_unknown=True,
            )
        except cp.SolverError:
            return np.inf
        if z.value is None:
            return np.inf
        weights = (unit * basis @ z.value).astype(np.longdouble)
        return self.value(weights, unit * b.value[0] + level - origin @ weights)

    def peer(self) -> float:
        """The objective of scikit-learn's model, from its most reliable solver for the problem."""
        C, penalty = self.C, self.ridge + self.lasso
        if self.loss == "squares" and self.lasso:
            model = linear_model.ElasticNet(
                penalty / self.weight.sum(), l1_ratio=self.lasso / penalty
            )
        elif self.loss == "squares":
            model = linear_model.Ridge(penalty) if penalty else linear_model.LinearRegression()
        elif self.loss in ("logistic", "softmax"):
            small = self.X.shape[1] < 200 and not self.lasso
            solver = "saga" if self.lasso else "newton-cholesky" if small else "lbfgs"
            model = linear_model.LogisticRegression(
                C=C if penalty else np.inf, l1_ratio=self.lasso, solver=solver, tol=1e-8
            )
        elif self.loss == "tube":
            model = svm.SVR(kernel="linear", C=C, epsilon=EPSILON, max_iter=_MOST_PEER_STEPS)
        elif self.loss == "hinge":
            model = svm.SVC(kernel="linear", C=C, max_iter=_MOST_PEER_STEPS)
        elif self.loss == "squared hinge":
            model = svm.LinearSVC("l1" if self.lasso else "l2", C=C, dual=False)
        else:
            model = svm.LinearSVC(multi_class="crammer_singer", C=C)
        try:
            model.fit(self.X, self.y, sample_weight=self.weight)
        except ValueError:
            return np.inf
        w = model.coef_.toarray() if scipy.sparse.issparse(model.coef_) else model.coef_
        return self.value(w.T, model.intercept_)

    def _whitened(self) -> tuple[Any, np.ndarray, Any]:
        """Well-conditioned rows (X - origin) @ basis, their origin, and that basis."""
        is_sparse = scipy.sparse.issparse(self.X)
        X = self.X.toarray() if is_sparse else self.X
        origin = np.median(X, 0)
        moved = X - origin
        typical = np.ma.median(np.ma.masked_equal(abs(moved), 0), 0).filled(1)
        basis: Any = scipy.sparse.diags_array(1 / typical)
        if is_sparse:
            return scipy.sparse.csr_array(moved / typical), origin, basis
        if X.shape[1] > len(X) and not self.lasso:
            order = np.argsort(-abs(moved).max(0))
            span = np.linalg.qr(moved[:, order].T)[0][np.argsort(order)]
            basis = span / np.maximum(np.median(abs(moved @ span), 0), 1e-3 * np.median(typical))
        elif X.shape[1] < len(X):
            rows = moved / typical
            bias = 1 / np.maximum(abs(rows).max(1, keepdims=True) / 10, 1)
            # A total of two columns must not hide behind the bias, or its rounding gets fitted.
            rows = bias * (rows - (bias**2 * rows).sum(0) / (bias**2).sum())
            _, values, axes = np.linalg.svd(rows / np.sqrt(len(X)), full_matrices=False)
            rounding = 1e-13 * np.linalg.norm(axes * (1 + abs(origin) / typical), axis=1)
            kept = (values > rounding) | bool(self.ridge + self.lasso)
            basis = basis @ (axes.T / np.where(values > rounding, values, 1))[:, kept]
        return moved @ basis, origin, basis
