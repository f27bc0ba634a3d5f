"""The multi-layer perceptrons."""

import functools
from typing import Any, ClassVar, Self

import numpy as np
import optax
from jax.tree_util import Partial
from sklearn.model_selection import train_test_split
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import column_or_1d

import jaxclf as jc
from jaxclf.core.arrays import precision
from jaxclf.core.sparse import dense
from jaxclf.sklearn.base import Classifier, Estimator, ProbabilityMixin, Regressor, as_float64
from jaxclf.sklearn.incremental import is_first_batch, one_epoch
from jaxclf.sklearn.parameters import NON_NEGATIVE, one_of

__all__ = ["MLPClassifier", "MLPRegressor"]

_ACTIVATIONS = {"identity": "linear", "logistic": "sigmoid", "tanh": "tanh", "relu": "relu"}
_OUTPUTS = {"regression": "identity", "softmax": "softmax"}
_LBFGS_TOL_SHARE = 1e-2  # scikit-learn's L-BFGS stops on the gradient, and ours on the loss.
_FLOAT64_ENTRIES = 2**11  # Up to this size a fit is too quick for float32 to be worth it.


def _sgd(
    rate: float, power: float, batch_size: float, momentum: float, nesterov: bool = False
) -> Any:
    """The rate falls as the rows seen to this `power`."""
    return optax.sgd(lambda count: rate / (count * batch_size + 1.0) ** power, momentum, nesterov)


_nesterov_sgd = functools.partial(_sgd, nesterov=True)


def _is_stochastic(estimator: Any) -> bool:
    return estimator.solver != "lbfgs"


class _MLP(Estimator):
    _rules: ClassVar = {"solver": one_of("adam", "sgd", "lbfgs"), "tol": NON_NEGATIVE}
    _supported: ClassVar = {"learning_rate": ("constant", "invscaling"), "max_fun": (15000,)}
    #: jaxclf's loss over scikit-learn's.
    _loss_factor: ClassVar[int] = 1

    def _learn(self, X: Any, y: Any, weight: Any, resume: bool, epochs: int, **task: Any) -> Self:
        """Train, from the present network if `resume`, and set the fitted attributes."""
        stochastic, factor = _is_stochastic(self), self._loss_factor
        if self.early_stopping and not stochastic:
            raise self._refusal("early_stopping", "use solver='adam' or 'sgd'")
        if self.early_stopping:
            X, y, weight, task["validation"] = self._hold_out(X, y, weight, "classes" in task)
        if resume:
            task["init"] = self.model_
        batch = len(y)
        if stochastic:
            batch = min(200 if self.batch_size == "auto" else self.batch_size, batch)
        batch_weight = batch * (1 if weight is None else weight.mean())
        # The core takes a regression's tolerance as a share of the variance, as R² does.
        unit = _variance(y, weight) / factor if factor > 1 and not self.early_stopping else 1
        small = X.shape[0] * X.shape[1] <= _FLOAT64_ENTRIES
        options = {
            "key": self._key(),
            "hidden": self.hidden_layer_sizes,
            "activation": _ACTIVATIONS[self.activation],
            "optimizer": self._optimizer(batch),
            "epochs": epochs,
            "batch_size": batch if stochastic else None,
            "l2": factor * self.alpha / batch_weight,
            "tol": self.tol / unit * (1 if stochastic else _LBFGS_TOL_SHARE),
            "patience": self.n_iter_no_change + 1,
            "shuffle": self.shuffle,
            "monitor": "error",
            "progress": bool(self.verbose),
        }
        with precision(X.dtype if small else np.float32):
            self._run(jc.mlp.fit, X, y, sample_weight=weight, **options, **task)
        self._describe(len(y), resume, task.get("validation"))
        return self

    def _hold_out(self, X: Any, y: Any, weight: Any, stratify: bool) -> tuple[Any, ...]:
        parts = train_test_split(
            X, y, np.ones(len(y)) if weight is None else weight, test_size=self.validation_fraction,
            random_state=self.random_state, stratify=y if stratify else None,
        )  # fmt: skip
        return *parts[::2], tuple(parts[1::2])

    def _optimizer(self, batch_size: int) -> Partial:
        """With its numbers as leaves, so that a search over them compiles once."""
        rate = float(self.learning_rate_init)
        if self.solver == "lbfgs":
            return Partial(optax.lbfgs)
        if self.solver == "adam":
            return Partial(optax.adam, rate, *map(float, (self.beta_1, self.beta_2, self.epsilon)))
        return Partial(
            _nesterov_sgd if self.nesterovs_momentum else _sgd,
            rate=rate / self._loss_factor,
            power=float(self.power_t if self.learning_rate == "invscaling" else 0),
            batch_size=float(batch_size),
            momentum=float(self.momentum),
        )

    def _describe(self, rows: int, resumed: bool, validation: Any) -> None:
        model, history = self.model_, self.info_.history
        self.coefs_, self.intercepts_ = (
            [*map(as_float64, part)] for part in (model.weights, model.biases)
        )
        self.n_layers_, self.n_outputs_ = len(model.weights) + 1, len(model.biases[-1])
        self.out_activation_ = _OUTPUTS.get(model.head, "logistic")
        self.n_iter_ = int(self.info_.steps)
        curve, seen = (self.loss_curve_, self.t_) if resumed else ([], 0)
        self.loss_curve_: list[float] = curve + (history["loss"] / self._loss_factor).tolist()
        self.t_: int = seen + self.n_iter_ * rows
        self.loss_, self.best_loss_ = self.loss_curve_[-1], min(self.loss_curve_)
        self.validation_scores_ = self.best_validation_score_ = None
        if validation is not None:
            unit = _variance(*validation[1:]) if model.head == "regression" else 1
            self.validation_scores_ = (1 - history["validation"] / unit).tolist()
            self.best_validation_score_, self.best_loss_ = max(self.validation_scores_), None

    def _fit(self, X: Any, y: Any, weight: Any, **task: Any) -> Self:
        resume = self.warm_start and hasattr(self, "model_")
        return self._learn(X, y, weight, resume, self.max_iter, **task)

    def _partial_fit(self, X: Any, y: Any, weight: Any, **task: Any) -> Self:
        if self.early_stopping:
            raise self._refusal("early_stopping", "partial_fit makes a single epoch")
        if resume := hasattr(self, "model_"):
            task["optimizer_state"] = self.info_.history["optimizer_state"]
        with one_epoch():
            return self._learn(X, y, weight, resume, 1, **task)


def _variance(y: np.ndarray, weight: Any) -> float:
    mean = np.average(y, 0, weight)
    return float(np.average((y - mean) ** 2, 0, weight).mean()) or 1.0


def _targets(y: Any) -> np.ndarray:
    """`y` as an array; a single column becomes a vector, with scikit-learn's warning."""
    y = dense(y)
    return column_or_1d(y, warn=True) if y.ndim == 2 and y.shape[1] == 1 else y


class MLPClassifier(ProbabilityMixin, Classifier, _MLP):
    """`jc.mlp.fit` as an estimator, for two classes, many, or a multilabel matrix."""

    def __init__(
        self,
        hidden_layer_sizes: Any = (100,),
        activation: str = "relu",
        *,
        solver: str = "adam",
        alpha: float = 1e-4,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 1e-3,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: Any = None,
        tol: float = 1e-4,
        verbose: bool = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: int = 10,
        max_fun: int = 15000,
    ) -> None:
        self._keep(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train until the loss, or the validation score, stops improving."""
        *data, task = self._task(X, y, sample_weight, None, True)
        return self._fit(*data, **task)

    @available_if(_is_stochastic)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """One epoch on a batch of rows. The first call needs all `classes`."""
        *data, task = self._task(X, y, sample_weight, classes, is_first_batch(self, classes))
        return self._partial_fit(*data, **task)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """(n, k) log-probabilities, of the classes or of each label by itself."""
        if not hasattr(self, "model_") or self.model_.head != "multilabel":
            return super().predict_log_proba(X)
        return -np.logaddexp(0, -as_float64(jc.decision_function(self.model_, self._rows(X))))

    def predict(self, X: Any) -> np.ndarray:
        """The label of each row, or a row of 0 and 1 for multilabel data."""
        labels = super().predict(X)
        return labels.astype(int) if labels.ndim == 2 else labels

    def _task(self, X: Any, y: Any, weight: Any, classes: Any, first: bool) -> tuple[Any, ...]:
        X, y, weight = self._training_data(
            X, y, weight, reset=first, classes=classes, multi_output=True
        )
        if (y := _targets(y)).ndim == 1:
            return X, y, weight, {"classes": self.classes_}
        if (kind := type_of_target(y)) != "multilabel-indicator":
            raise ValueError(f"y must be labels or a multilabel matrix of 0 and 1, but is {kind}.")
        self.classes_ = np.arange(y.shape[1])
        return X, y, weight, {"head": "multilabel"}


class MLPRegressor(Regressor, _MLP):
    """`jc.mlp.fit` as an estimator, for one real target or several."""

    _supported: ClassVar = _MLP._supported | {"loss": ("squared_error",)}
    _loss_factor = 2

    def __init__(
        self,
        loss: str = "squared_error",
        hidden_layer_sizes: Any = (100,),
        activation: str = "relu",
        *,
        solver: str = "adam",
        alpha: float = 1e-4,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 1e-3,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: Any = None,
        tol: float = 1e-4,
        verbose: bool = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: int = 10,
        max_fun: int = 15000,
    ) -> None:
        self._keep(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train until the loss, or the validation score, stops improving."""
        return self._fit(*self._task(X, y, sample_weight, True), head="regression")

    @available_if(_is_stochastic)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """One epoch on a batch of rows."""
        data = self._task(X, y, sample_weight, not hasattr(self, "model_"))
        return self._partial_fit(*data, head="regression")

    def _task(self, X: Any, y: Any, weight: Any, first: bool) -> tuple[Any, ...]:
        X, y, weight = self._training_data(
            X, y, weight, reset=first, multi_output=True, y_numeric=True
        )
        return X, _targets(y), weight
