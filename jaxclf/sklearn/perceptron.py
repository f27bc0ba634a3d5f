"""The perceptron."""

from typing import Any, ClassVar, Self

import numpy as np

import jaxclf as jc
from jaxclf.core.digits import map_arrays
from jaxclf.sklearn.base import Classifier, ScoreMixin, as_float64
from jaxclf.sklearn.incremental import is_first_batch, one_epoch
from jaxclf.sklearn.parameters import NON_NEGATIVE, NONE, count, one_of

__all__ = ["Perceptron"]


class Perceptron(ScoreMixin, Classifier):
    """`jc.perceptron.fit` as an estimator. More than two classes use the multiclass rule."""

    _rules: ClassVar = {
        "n_iter_no_change": count(1),
        "penalty": one_of("l1", "l2", "elasticnet") | NONE,
        "tol": NON_NEGATIVE | NONE,
    }
    _supported: ClassVar = {"early_stopping": (False,), "n_jobs": (None, 1, -1)}

    def __init__(
        self,
        *,
        penalty: str | None = None,
        alpha: float = 1e-4,
        l1_ratio: float = 0.15,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-3,
        shuffle: bool = True,
        verbose: int = 0,
        eta0: float = 1.0,
        n_jobs: int | None = None,
        random_state: Any = 0,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        class_weight: Any = None,
        warm_start: bool = False,
    ) -> None:
        self._keep(locals())

    def fit(
        self,
        X: Any,
        y: Any,
        coef_init: Any = None,
        intercept_init: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Train until an epoch has no mistake, or the mistakes stop falling."""
        X, y, weight = self._training_data(X, y, sample_weight)
        init = getattr(self, "model_", None) if self.warm_start else None
        if coef_init is not None or intercept_init is not None:
            outputs = 1 if len(self.classes_) == 2 else len(self.classes_)
            w = np.zeros((outputs, X.shape[1])) if coef_init is None else np.atleast_2d(coef_init)
            b = np.zeros(outputs) if intercept_init is None else np.atleast_1d(intercept_init)
            init = jc.linear.LinearModel(w.T, b)
        return self._learn(X, y, weight, init, self.max_iter, 0)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """One epoch on a batch of rows. The first call needs all `classes`."""
        if self.class_weight == "balanced":
            raise self._refusal("class_weight", "partial_fit needs the weights as a dict")
        first = is_first_batch(self, classes)
        X, y, weight = self._training_data(X, y, sample_weight, reset=first, classes=classes)
        with one_epoch():
            init, time = (None, 0) if first else (self.model_, self.t_ - 1)
            return self._learn(X, y, weight, init, 1, time)

    def _learn(self, X: Any, y: Any, weight: Any, init: Any, epochs: int, time: float) -> Self:
        # With y in {-1, +1} the rule adds twice the rate, where scikit-learn's adds it once.
        double = 2 if len(self.classes_) == 2 else 1
        penalty = {}
        if self.penalty is not None:
            share = {"l1": 1.0, "l2": 0.0, "elasticnet": self.l1_ratio}[self.penalty]
            penalty = {"l1": double * self.alpha * share, "l2": double * self.alpha * (1 - share)}
        self._run(
            jc.perceptron.fit, X, y, sample_weight=weight, classes=self.classes_, init=init,
            rate=self.eta0 / double, epochs=epochs, bias=self.fit_intercept, time=time,
            key=self._key() if self.shuffle else None, tol=self.tol or 0.0,
            patience=None if self.tol is None else self.n_iter_no_change,
            progress=bool(self.verbose), **penalty,
        )  # fmt: skip
        # In float32, a row's score would round differently alone and in a batch.
        self.model_ = map_arrays(as_float64, self.model_)
        self.coef_ = np.atleast_2d(as_float64(self.model_.w).T)
        self.intercept_ = np.atleast_1d(as_float64(self.model_.b))
        self.n_iter_, self.t_ = int(self.info_.steps), float(self.info_.history["time"]) + 1
        return self
