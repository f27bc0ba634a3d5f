"""`LinearSVC`, `LinearSVR` and `LogisticRegression`."""

from typing import Any, ClassVar

import numpy as np

import jaxclf as jc
from jaxclf.core.fit import FitFunction
from jaxclf.sklearn.base import (
    Classifier,
    Estimator,
    ProbabilityMixin,
    Regressor,
    ScoreMixin,
    as_float64,
)
from jaxclf.sklearn.parameters import NON_NEGATIVE, NONE, RULES, count, one_of

__all__ = ["LinearSVC", "LinearSVR", "LogisticRegression"]

_DEFAULT_TOL = 1e-4
_UNSET = "deprecated"  # scikit-learn's default for a parameter that it is giving up.
_SOLVERS = "auto lbfgs liblinear newton-cd newton-cd-gram newton-cg newton-cholesky sag saga"


class _Linear(Estimator):
    def _fit(self, fit: FitFunction, X: Any, y: Any, weight: Any, **options: Any) -> None:
        # The fit's own default is this tolerance too, but goes further where that is cheap.
        tol = None if self.tol == _DEFAULT_TOL else self.tol
        options |= {"tol": tol, "max_steps": self.max_iter, "progress": self.verbose > 0}
        self._run(fit, X, y, sample_weight=weight, bias=bool(self.fit_intercept), **options)
        linear = getattr(self.model_, "members", self.model_)
        self.coef_ = np.atleast_2d(as_float64(linear.w).T)
        self.intercept_ = np.atleast_1d(as_float64(linear.b))


class LinearSVC(ScoreMixin, Classifier, _Linear):
    """scikit-learn's `LinearSVC` on `jc.svm.fit_linear` and `jc.svm.fit_crammer_singer`.

    The intercept is not penalised. `tol` bounds the relative duality gap, and `max_iter` the Newton
    steps. One deterministic solver reaches the optimum for any `dual` and `random_state`.
    """

    _rules: ClassVar = {
        "loss": one_of("hinge", "squared_hinge"),
        "max_iter": count(0),
        "penalty": one_of("l1", "l2"),
    }
    _supported: ClassVar = {"intercept_scaling": (1,)}

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: bool | str = "auto",
        tol: float = _DEFAULT_TOL,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
    ) -> None:
        self.penalty = penalty
        self.loss = loss
        self.dual = dual
        self.tol = tol
        self.C = C
        self.multi_class = multi_class
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.verbose = verbose
        self.random_state = random_state
        self.max_iter = max_iter

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> LinearSVC:
        X, y, weight = self._training_data(X, y, sample_weight, by_class=False)
        is_joint = self.multi_class == "crammer_singer"
        if self.penalty == "l1" and (is_joint or self.loss == "hinge"):
            raise self._refusal("penalty", "it needs loss='squared_hinge' and multi_class='ovr'")
        options = {"C": self.C, "loss": self.loss, "l1_ratio": float(self.penalty == "l1")}
        if is_joint:
            self._fit(jc.svm.fit_crammer_singer, X, y, self._by_class(y, weight), C=self.C)
        elif len(self.classes_) <= 2:
            self._fit(jc.svm.fit_linear, X, y, self._by_class(y, weight), **options)
        else:
            if self.class_weight is not None:  # As in LIBLINEAR, "the rest" has no class weight.
                options["positive_weight"] = self.class_weight_
            self._fit(jc.multiclass.one_vs_rest(jc.svm.fit_linear), X, y, weight, **options)
        self.n_iter_ = int(np.max(self.info_.steps))
        return self


class LinearSVR(Regressor, _Linear):
    """scikit-learn's `LinearSVR` on `jc.svm.fit_linear_regression`, as `LinearSVC` is."""

    _rules: ClassVar = {
        "loss": one_of("epsilon_insensitive", "squared_epsilon_insensitive"),
        "max_iter": count(0),
    }
    _supported: ClassVar = {"intercept_scaling": (1,)}

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        tol: float = _DEFAULT_TOL,
        C: float = 1.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        dual: bool | str = "auto",
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
    ) -> None:
        self._keep(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> LinearSVR:
        X, y, weight = self._training_data(X, y, sample_weight, y_numeric=True)
        options = {"C": self.C, "epsilon": self.epsilon, "loss": self.loss}
        self._fit(jc.svm.fit_linear_regression, X, y, weight, **options)
        self.coef_, self.n_iter_ = self.coef_.ravel(), int(self.info_.steps)
        return self


class LogisticRegression(ProbabilityMixin, ScoreMixin, Classifier, _Linear):
    """scikit-learn's `LogisticRegression` on `jc.linear.fit_logistic`.

    `tol` bounds the relative distance to the minimum, and `max_iter` the Newton steps. One
    deterministic solver reaches the optimum for any `solver`, `dual`, `random_state` and `n_jobs`.
    `alpha` is 1 / `C`, and as in scikit-learn it counts only while `C` has its default.
    """

    _rules: ClassVar = {
        "C": RULES["C"] | one_of(_UNSET),
        "l1_ratio": RULES["l1_ratio"] | NONE,
        "max_iter": count(0),
        "penalty": one_of("l1", "l2", "elasticnet", _UNSET) | NONE,
        "solver": one_of(*_SOLVERS.split()),
        "tol": NON_NEGATIVE,
    }
    _supported: ClassVar = {"intercept_scaling": (1, _UNSET)}

    def __init__(
        self,
        penalty: str | None = _UNSET,
        *,
        alpha: float = 1.0,
        C: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = _DEFAULT_TOL,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        random_state: Any = None,
        solver: str = "lbfgs",
        max_iter: int = 100,
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.penalty = penalty
        self.alpha = alpha
        self.C = C
        self.l1_ratio = l1_ratio
        self.dual = dual
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.random_state = random_state
        self.solver = solver
        self.max_iter = max_iter
        self.verbose = verbose
        self.warm_start = warm_start
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> LogisticRegression:
        X, y, weight = self._training_data(X, y, sample_weight)
        # As in scikit-learn, the older `penalty` overrides `l1_ratio` and `C`.
        l1_ratio = {"l1": 1.0, "l2": 0.0}.get(str(self.penalty), self.l1_ratio or 0.0)
        C = self.C if self.C not in (1, _UNSET) else 1 / self.alpha if self.alpha else np.inf
        C = np.inf if self.penalty is None else C
        init = getattr(self, "model_", None) if self.warm_start else None
        self._fit(jc.linear.fit_logistic, X, y, weight, C=C, l1_ratio=l1_ratio, init=init)
        self.n_iter_ = np.array([self.info_.steps], np.int32)
        return self
