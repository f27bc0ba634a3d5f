"""Gaussian naive Bayes."""

from typing import Any, Self

import numpy as np

import jaxclf as jc
from jaxclf.sklearn.base import Classifier, ProbabilityMixin, as_float64
from jaxclf.sklearn.incremental import is_first_batch

__all__ = ["GaussianNB"]

_LEAST_SMOOTHING = 1e-30  # Keeps a feature that is constant within a class from dividing by zero.


class GaussianNB(ProbabilityMixin, Classifier):
    """`jc.naive_bayes.fit` as an estimator. `epsilon_` has an entry for each feature."""

    def __init__(self, *, priors: Any = None, var_smoothing: float = 1e-9) -> None:
        self._keep(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Estimate the classes' priors, means and variances."""
        return self._learn(X, y, sample_weight, None, True)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch of rows. The first call needs all `classes`."""
        return self._learn(X, y, sample_weight, classes, is_first_batch(self, classes))

    def predict_joint_log_proba(self, X: Any) -> np.ndarray:
        """(n, k) log P(class) + log p(x | class)."""
        X = self._rows(X)
        return as_float64(jc.naive_bayes.joint_log_likelihood(self.model_, X))

    def _learn(self, X: Any, y: Any, weight: Any, classes: Any, first: bool) -> Self:
        X, y, weight = self._training_data(X, y, weight, reset=first, classes=classes)
        self._run(
            jc.naive_bayes.fit, X, y, sample_weight=weight, classes=self.classes_,
            priors=self.priors, smoothing=max(self.var_smoothing, _LEAST_SMOOTHING),
            init=None if first else self.model_,
        )  # fmt: skip
        model = self.model_
        self.class_count_, self.class_prior_ = map(as_float64, (model.weight, model.class_priors()))
        self.theta_, self.epsilon_ = map(as_float64, (model.mean, model.variance_floor()))
        self.var_ = as_float64(model.variance + model.stand_in) + self.epsilon_
        return self
