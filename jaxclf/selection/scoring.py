"""From what a caller passes as `metric`, a function, a name or several, to a judge of folds."""

import difflib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxclf.core.arrays import Array, namespace
from jaxclf.core.data import as_real
from jaxclf.core.labels import encode
from jaxclf.core.model import Model, decision_function, predict_proba
from jaxclf.selection import class_metrics
from jaxclf.selection.held_out import Judge, Study
from jaxclf.selection.metrics import (
    Metric,
    absolute_error,
    accuracy,
    better,
    log_loss,
    r_squared,
    squared_error,
)

__all__ = ["METRICS", "MetricLike", "Scoring", "judge_by", "metric_named"]

type MetricLike = Metric | str | Sequence[Metric | str] | Mapping[str, Metric | str] | None

_LEAST_PROBABILITY = 1e-30  # Smaller ones are near float32's underflow.
_LOG_ZERO = float(np.log(np.finfo(float).eps))  # Where scikit-learn's log_loss clips.


def _negative(loss: Metric, power: float = 1) -> Metric:
    return better(greater=True)(lambda *fold: -(loss(*fold) ** power))


#: By scikit-learn's names, and so with its signs.
METRICS: dict[str, Metric] = {
    "accuracy": accuracy,
    **{name: getattr(class_metrics, name) for name in class_metrics.__all__},
    "neg_log_loss": _negative(log_loss),
    "r2": r_squared,
    "neg_mean_squared_error": _negative(squared_error),
    "neg_root_mean_squared_error": _negative(squared_error, 0.5),
    "neg_mean_absolute_error": _negative(absolute_error),
}


def metric_named(metric: Any) -> Metric:
    """A function as it is, or the one of that name."""
    if callable(metric):
        return metric
    if isinstance(metric, str) and metric in METRICS:
        return METRICS[metric]
    close = difflib.get_close_matches(str(metric), METRICS, 1)
    hint = f"Did you mean {close[0]!r}?" if close else f"The names are {', '.join(METRICS)}."
    raise ValueError(f"There is no metric {metric!r}. {hint}")


class Scoring(NamedTuple):
    """`metrics`, where None is the default; and their `names`, unless there is just one."""

    metrics: list[Metric | None]
    names: list[str] | None

    @classmethod
    def of(cls, metric: MetricLike) -> Scoring:
        if not isinstance(metric, list | tuple | Mapping):
            return cls([None if metric is None else metric_named(metric)], None)
        if not metric:
            raise ValueError("metric is empty; name at least one.")
        if isinstance(metric, Mapping):
            return cls([*map(metric_named, metric.values())], list(metric))
        names = [getattr(each, "__name__", str(each)) for each in metric]
        if len(set(names)) < len(names):
            raise ValueError(f"The metrics {names} need different names; pass them as a dict.")
        return cls([*map(metric_named, metric)], names)

    def judge(self, study: Study) -> Judge:
        """It gives (metrics,) values."""
        judges = [judge_by(study, metric, accuracy, r_squared) for metric in self.metrics]

        def judge(model: Model, X: Array, rows: Array, weight: Array) -> Array:
            scores = decision_function(model, X)
            values = [each(model, X, rows, weight, scores) for each in judges]
            return namespace(values).stack(values)

        return judge

    def of_labels(self, y: Array, scores: Array, weight: Array) -> Array:
        """The same values from a classifier's scores."""
        return np.stack([(metric or accuracy)(y, scores, weight) for metric in self.metrics])

    def named(self, values: Array) -> Any:
        """(..., metrics) values as the caller asked for them: one array, or a dict of them."""
        if self.names is None:
            return values[..., 0]
        return {name: values[..., index] for index, name in enumerate(self.names)}


def judge_by(study: Study, metric: Metric | None, of_labels: Metric, of_targets: Metric) -> Any:
    """Apply `metric` to a fold, or if it is None, the one of the others that suits the model."""
    if (metric or of_targets) is r_squared and study.y.dtype.kind in "iuf":
        of_targets = _pooling_r_squared(study)
        metric = metric and of_targets

    def judge(model: Model, X: Array, rows: Array, weight: Array, scores: Array = None) -> Array:
        scores = decision_function(model, X) if scores is None else scores
        if model.classes is None:
            y, is_regression = as_real("y", study.y), model.decide(scores) is scores
        else:
            y, is_regression = encode(study.y, model.classes)[0], False
        measure = metric or (of_targets if is_regression else of_labels)
        if measure in (log_loss, METRICS["neg_log_loss"]) and model.classes is not None:
            scores = _logits(model, X, scores)
        return measure(namespace(y, rows).asarray(y)[rows], scores, weight)

    return judge


def _logits(model: Model, X: Array, scores: Array) -> Array:
    """The logits of the model's probabilities; its `scores` if it has none."""
    try:
        p = predict_proba(model, X)
    except TypeError:
        return scores
    xp = namespace(p, scores)
    columns = xp.stack([0 * scores, scores], 1) if scores.ndim == 1 else scores
    # A probability that underflows came from scores like logits; one of a tree is truly zero.
    tail = xp.minimum(columns - columns.max(1, keepdims=True), _LOG_ZERO)
    logs = xp.where(p > _LEAST_PROBABILITY, xp.log(xp.maximum(p, _LEAST_PROBABILITY)), tail)
    return logs[:, 1] - logs[:, 0] if scores.ndim == 1 else logs


def _pooling_r_squared(study: Study) -> Metric:
    """A fold's R². If any fold has none, its part in the R² of all held-out rows together."""
    xp, y = namespace(study.folds, study.weight, study.y), as_real("y", study.y)
    y, tested = y.reshape(len(y), -1), (study.folds.test * study.weight > 0)[..., None]
    flat = xp.where(tested, y, np.inf).min(1) == xp.where(tested, y, -np.inf).max(1)
    share = (study.folds.test.sum(0) * study.weight)[:, None]
    offset = y - xp.asarray(y)[share.argmax()]  # So that a constant's variance is exactly 0.
    squares = (share * (offset - (share * offset).sum(0) / share.sum()) ** 2).sum(0)
    pool = (flat & (squares > 0)).any()

    def measure(y: Array, scores: Array, weight: Array) -> Array:
        xp = namespace(y, scores, weight, squares, pool)
        errors = (weight[:, None] * (y - scores).reshape(len(y), -1) ** 2).sum(0)
        part = 1 - len(study.folds) * errors / (squares + (squares == 0))
        pooled = xp.where(squares > 0, part, errors == 0).mean()
        return xp.where(pool, pooled, r_squared(y, scores, weight))

    return measure
