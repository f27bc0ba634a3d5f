"""What the estimators share. A subclass has an `__init__`, and a `fit` of this form:

X, y, weight = self._training_data(X, y, sample_weight)
self._run(jc.linear.fit_logistic, X, y, sample_weight=weight, C=self.C)
return self
"""

import re
import warnings
from typing import Any, ClassVar

import jax
import numpy as np
from scipy.special import log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

import jaxclf as jc
from jaxclf.core.advice import speaking_for
from jaxclf.core.arrays import Array
from jaxclf.core.data import unlabelled
from jaxclf.core.fit import FitFunction
from jaxclf.core.labels import encode
from jaxclf.sklearn.parameters import RULES, Rule, check
from jaxclf.solvers.remedies import ALL_REMEDIES

__all__ = ["Classifier", "Estimator", "ProbabilityMixin", "Regressor", "ScoreMixin", "as_float64"]

#: The fits' words, in an error, for what an estimator's user knows by other names.
_OWN_WORDS = {"init": "the model to continue", "hidden": "hidden_layer_sizes"}


def as_float64(array: Array) -> np.ndarray:
    """A writable float64 copy, which is how scikit-learn gives scores and fitted attributes."""
    return np.array(array, np.float64)


def _checked_weights(weight: Any, rows: int) -> np.ndarray | None:
    if weight is None:
        return None
    weight = np.full(rows, weight) if np.isscalar(weight) else weight
    weight = check_array(weight, ensure_2d=False, input_name="sample_weight")
    return unlabelled(np.zeros((rows, 1), np.float32), weight).weight


class Estimator(BaseEstimator):
    """Checks input as scikit-learn does, and keeps a fit's result in `model_` and `info_`."""

    #: The ranges of the parameters, where they differ from `RULES`.
    _rules: ClassVar[dict[str, Rule]] = {}
    #: For each parameter that is honoured only in part, the values that are.
    _supported: ClassVar[dict[str, tuple[Any, ...]]] = {}
    _takes_sparse: ClassVar[bool] = True

    model_: Any
    info_: jc.Info

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self._takes_sparse
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's `locals()` as the parameters."""
        for name in arguments.keys() - {"self"}:
            setattr(self, name, arguments[name])

    def _training_data(
        self, X: Any, y: Any, sample_weight: Any, *, reset: bool = True, **checks: Any
    ) -> tuple[Array, Any, np.ndarray | None]:
        """Check the parameters and the data. `checks` go to scikit-learn's `check_X_y`."""
        check(type(self).__name__, self.get_params(deep=False), {**RULES, **self._rules})
        for name, values in self._supported.items():
            if not any(np.array_equal(getattr(self, name), value) for value in values):
                raise self._refusal(name, f"use {' or '.join(map(repr, values))}")
        if y is None and not self.__sklearn_tags__().target_tags.required:
            X = self._validate(X, reset=reset)
        else:
            X, y = self._validate(X, y, reset=reset, **checks)
        return X, y, _checked_weights(sample_weight, X.shape[0])

    def _rows(self, X: Any) -> Array:
        """Check rows to predict on. Call it before reading `model_`."""
        check_is_fitted(self)
        return self._validate(X, reset=False)

    def _validate(self, *arrays: Any, **checks: Any) -> Any:
        # The core looks for NaN and inf in X; one pass is enough.
        sparse = "csr" if self._takes_sparse else False
        return validate_data(self, *arrays, accept_sparse=sparse, ensure_all_finite=False, **checks)

    def _refusal(self, name: str, advice: str) -> ValueError:
        """The error for a parameter value that jaxclf cannot honour."""
        setting = f"{name}={getattr(self, name)!r}"
        return ValueError(f"jaxclf's {type(self).__name__} does not support {setting}; {advice}.")

    def _key(self) -> jax.Array:
        """A JAX key drawn from `random_state`."""
        return jax.random.key(check_random_state(self.random_state).randint(2**31 - 1))

    def _run(self, fit: FitFunction, *data: Any, **options: Any) -> None:
        """Set `model_` and `info_` from a fit, and warn in scikit-learn's own category."""
        with speaking_for(self.get_params(deep=False), ALL_REMEDIES):
            try:
                with warnings.catch_warnings(action="ignore", category=jc.ConvergenceWarning):
                    self.model_, self.info_ = fit(*data, **options)
            except ValueError as error:
                if options.get("init") is not None:
                    error.args = (re.sub(r"\w+", lambda w: _OWN_WORDS.get(w[0], w[0]), str(error)),)
                raise
            if (worst := jc.Status(int(np.max(self.info_.status)))) != jc.Status.CONVERGED:
                message = f"{type(self).__name__} did not converge: it {worst.message}."
                warnings.warn(message, ConvergenceWarning, stacklevel=3)


class Classifier(ClassifierMixin, Estimator):
    """Adds `classes_`, `class_weight` and `predict`."""

    def _training_data(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        *,
        reset: bool = True,
        classes: Any = None,
        by_class: bool = True,
        **checks: Any,
    ) -> tuple[Array, Any, np.ndarray | None]:
        """Also set `classes_`; and if `by_class`, multiply the weights by `class_weight`.

        A `partial_fit` passes `classes`, and `reset=False` after its first call.
        """
        X, y, weight = super()._training_data(X, y, sample_weight, reset=reset, **checks)
        if y.ndim > 1 or y.dtype.kind not in "biuU":  # These are labels; the check would sort them.
            check_classification_targets(y)
        if reset:
            self.classes_ = np.unique(y if classes is None else classes)
        self.class_weight_ = np.ones(len(self.classes_))
        if getattr(self, "class_weight", None) is None:
            return X, y, weight
        with np.errstate(divide="ignore"):
            factors = compute_class_weight(
                self.class_weight, classes=self.classes_, y=y, sample_weight=weight
            )
        # A class of zero weight is absent, and must not count in the balance of the others.
        present = np.isfinite(factors)
        self.class_weight_ = np.where(present, factors, 0) / present.mean()
        return X, y, self._by_class(y, weight) if by_class else weight

    def _by_class(self, y: Any, weight: Any) -> Any:
        """The rows' weights times those of their classes."""
        if self.class_weight is None:
            return weight
        by_row = self.class_weight_[encode(y, self.classes_)[0]]
        return by_row if weight is None else by_row * weight

    def predict(self, X: Any) -> np.ndarray:
        """The label of each row."""
        X = self._rows(X)
        return jc.predict(self.model_, X)


class Regressor(RegressorMixin, Estimator):
    """Adds `predict`."""

    def predict(self, X: Any) -> np.ndarray:
        """The target of each row."""
        X = self._rows(X)
        return as_float64(jc.predict(self.model_, X))


class ScoreMixin(Estimator):
    """Adds `decision_function`."""

    def decision_function(self, X: Any) -> np.ndarray:
        """(n,) scores, positive for `classes_[1]` of two; or (n, k), a column for each class."""
        X = self._rows(X)
        return as_float64(jc.decision_function(self.model_, X))


class ProbabilityMixin(Estimator):
    """Adds `predict_proba` and `predict_log_proba`, to a model whose scores are logits."""

    def predict_proba(self, X: Any) -> np.ndarray:
        """(n, k) probabilities, a column for each of `classes_`."""
        return np.exp(self.predict_log_proba(X))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`, finite even where that underflows."""
        X = self._rows(X)
        logits = as_float64(jc.decision_function(self.model_, X))
        if logits.ndim == 1:
            return -np.logaddexp(0, np.stack([logits, -logits], 1))
        return log_softmax(logits, axis=1)
