"""The kernel SVMs."""

import functools
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import OutlierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

import jaxclf as jc
from jaxclf.calibration import Calibrated, calibrate
from jaxclf.core.arrays import Array
from jaxclf.core.data import unlabelled
from jaxclf.core.fit import FitFunction
from jaxclf.core.sparse import dense, is_sparse
from jaxclf.io.libsvm_layout import pack
from jaxclf.sklearn.base import (
    Classifier,
    Estimator,
    ProbabilityMixin,
    Regressor,
    ScoreMixin,
    as_float64,
)
from jaxclf.sklearn.parameters import Rule, count
from jaxclf.svm.model import KernelModel

__all__ = ["SVC", "SVR", "NuSVC", "NuSVR", "OneClassSVM"]

_CACHE_MB = 2048


class _KernelSVM(Estimator):
    """Kernels, solver options and LIBSVM's fitted attributes."""

    _rules: ClassVar = {"max_iter": count(1) | Rule(lambda value: np.array_equal(value, -1), "-1")}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the model. A weight equals repeating the row, for `gamma="scale"` too."""
        if callable(self.kernel):
            self._fitted_rows = X = X.copy() if hasattr(X, "copy") else X
            X = dense(self.kernel(X, X))
        checks = {"by_class": False} if isinstance(self, Classifier) else {}
        X, y, weight = self._training_data(X, y, sample_weight, **checks)
        options = {"kernel": self._kernel(X, weight), "tol": self.tol}
        options |= {"cache_mb": self.cache_size, "progress": bool(self.verbose)}
        if self.max_iter != -1:
            options["max_steps"] = self.max_iter
        fit, own = self._problem()
        self._run(fit, X, y, sample_weight=weight, **own, **options)
        self._describe(X)
        return self

    def _problem(self) -> tuple[FitFunction, dict[str, Any]]:
        """The fit, and the parameters that are its own."""
        raise NotImplementedError

    def _kernel(self, X: Array, weight: Any) -> jc.kernels.Kernel:
        if callable(self.kernel) or self.kernel == "precomputed":
            return jc.kernels.Precomputed()
        if self.kernel == "linear":
            return jc.kernels.Linear()
        if self.gamma == "scale":
            self._gamma = jc.kernels.scale_gamma(unlabelled(X, weight))
        else:
            self._gamma = 1 / X.shape[1] if self.gamma == "auto" else float(self.gamma)
        if self.kernel == "poly":
            return jc.kernels.Polynomial(self.degree, self._gamma, float(self.coef0))
        if self.kernel == "sigmoid":
            return jc.kernels.Sigmoid(self._gamma, float(self.coef0))
        return jc.kernels.RBF(self._gamma)

    def _rows(self, X: Any) -> Array:
        if callable(self.kernel):
            check_is_fitted(self)
            X = dense(self.kernel(X, self._fitted_rows))
        return super()._rows(X)

    @property
    def _expansion(self) -> KernelModel:
        uncalibrated = getattr(self.model_, "model", self.model_)
        return getattr(uncalibrated, "members", uncalibrated)

    def _describe(self, X: Array) -> None:
        model, pairs = self._expansion, isinstance(self, Classifier)
        packed = pack(model, pairs=pairs)
        sign = -1 if len(packed.counts) == 2 else 1  # Two classes are LIBSVM's pair, turned round.
        self.support_ = np.asarray(model.rows, np.int32)[packed.places]
        precomputed = isinstance(model.kernel, jc.kernels.Precomputed)
        vectors = np.empty((0, 0)) if precomputed else X[self.support_]
        self.support_vectors_ = vectors.astype(np.float64, copy=False)
        self.n_support_ = packed.counts.astype(np.int32)
        self.dual_coef_ = (type(X) if is_sparse(X) else np.asarray)(sign * packed.coef.T)
        self.intercept_ = -sign * packed.rho
        steps = np.array(self.info_.steps, np.int32, ndmin=1)
        self.n_iter_ = steps if pairs else steps.item()
        self.fit_status_ = int(not np.all(self.info_.converged))
        self.shape_fit_ = X.shape

    @property
    def coef_(self) -> Any:
        """The weights of each score, for the linear kernel. They are derived, so read-only."""
        if self.kernel != "linear":
            raise AttributeError("coef_ is only available when using a linear kernel")
        check_is_fitted(self)
        w = as_float64(self._expansion.w)
        w = w[None] if w.ndim == 1 else -w.T
        w.flags.writeable = False
        return type(self.dual_coef_)(w) if is_sparse(self.dual_coef_) else w


class _KernelClassifier(Classifier, _KernelSVM):
    def _wrapped(self, fit: FitFunction) -> FitFunction:
        fit = fit if len(self.classes_) == 2 else jc.multiclass.one_vs_one(fit)
        if self.class_weight is not None:  # The calibration's sigmoids see the true shares.
            fit = functools.partial(fit, class_weight=self.class_weight_)
        return calibrate(fit, fold_key=self._key()) if self._has_probabilities() else fit

    def _has_probabilities(self) -> bool:
        return self.probability not in (False, "deprecated")  # scikit-learn 1.9's word for False.

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """(n, k) probabilities, by `jc.calibrate`."""
        return np.exp(self.predict_log_proba(X))

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        if not isinstance(getattr(self, "model_", None), Calibrated):
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )
        return ProbabilityMixin.predict_log_proba(self, X)

    @property
    def _decider(self) -> jc.Model:
        """The probabilities undo any class weights, which the labels must still follow."""
        weighted = isinstance(self.model_, Calibrated) and self.class_weight is not None
        return self.model_.model if weighted else self.model_

    def decision_function(self, X: Any) -> np.ndarray:
        """A score for each class; or with `decision_function_shape="ovo"`, for each pair."""
        check_is_fitted(self)
        if self.decision_function_shape == "ovo" and len(self.classes_) > 2:
            return -as_float64(jc.decision_function(self._expansion, self._rows(X)))
        return as_float64(jc.decision_function(self._decider, self._rows(X)))

    def predict(self, X: Any) -> np.ndarray:
        """The label of each row. With `break_ties=False`, tied votes go to the first class."""
        check_is_fitted(self)
        if self.break_ties or not isinstance(self._decider, jc.multiclass.OneVsOne):
            return jc.predict(self._decider, self._rows(X))
        return self.classes_[np.round(jc.decision_function(self._decider, self._rows(X))).argmax(1)]


class SVC(_KernelClassifier):
    """C-support vector classification, as `sklearn.svm.SVC`, on `jc.svm.fit`."""

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = _CACHE_MB,
        class_weight: Any = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = True,
        random_state: Any = None,
    ) -> None:
        self._keep(locals())

    def _problem(self) -> tuple[FitFunction, dict[str, Any]]:
        return self._wrapped(jc.svm.fit), {"C": float(self.C)}


class NuSVC(_KernelClassifier):
    """ν-support vector classification, as `sklearn.svm.NuSVC`, on `jc.svm.fit_nu`."""

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = _CACHE_MB,
        class_weight: Any = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = True,
        random_state: Any = None,
    ) -> None:
        self._keep(locals())

    def _problem(self) -> tuple[FitFunction, dict[str, Any]]:
        return self._wrapped(jc.svm.fit_nu), {"nu": float(self.nu)}


class SVR(Regressor, _KernelSVM):
    """ε-support vector regression, as `sklearn.svm.SVR`, on `jc.svm.fit_regression`."""

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
        shrinking: bool = True,
        cache_size: float = _CACHE_MB,
        verbose: bool = False,
        max_iter: int = -1,
    ) -> None:
        self._keep(locals())

    def _problem(self) -> tuple[FitFunction, dict[str, Any]]:
        return jc.svm.fit_regression, {"C": float(self.C), "epsilon": float(self.epsilon)}


class NuSVR(Regressor, _KernelSVM):
    """ν-support vector regression, as `sklearn.svm.NuSVR`, on `jc.svm.fit_nu_regression`."""

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = _CACHE_MB,
        verbose: bool = False,
        max_iter: int = -1,
    ) -> None:
        self._keep(locals())

    def _problem(self) -> tuple[FitFunction, dict[str, Any]]:
        return jc.svm.fit_nu_regression, {"C": float(self.C), "nu": float(self.nu)}


class OneClassSVM(OutlierMixin, ScoreMixin, _KernelSVM):
    """Outlier detection, as `sklearn.svm.OneClassSVM`, on `jc.svm.fit_one_class`."""

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        nu: float = 0.5,
        shrinking: bool = True,
        cache_size: float = _CACHE_MB,
        verbose: bool = False,
        max_iter: int = -1,
    ) -> None:
        self._keep(locals())

    def _problem(self) -> tuple[FitFunction, dict[str, Any]]:
        return jc.svm.fit_one_class, {"nu": float(self.nu)}

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the region that holds most rows. `y` is not used."""
        super().fit(X, None, sample_weight)
        self.offset_ = -self.intercept_
        return self

    def predict(self, X: Any) -> np.ndarray:
        """1 inside the region, and -1 for an outlier."""
        return np.where(self.decision_function(X) > 0, 1, -1)

    def score_samples(self, X: Any) -> np.ndarray:
        """`decision_function`, before `offset_` is subtracted."""
        return self.decision_function(X) + self.offset_
