"""Measures of held-out scores: `metric(y, scores, weight)` gives one number.

`y` holds positions in `model.classes`, or else targets; `scores` are from `jc.decision_function`.
A metric may say which way is better by an attribute, `greater_is_better`.
"""

import functools
from collections.abc import Callable

from jaxclf.core.arrays import Array, namespace

__all__ = [
    "Metric",
    "absolute_error",
    "accuracy",
    "better",
    "log_loss",
    "r_squared",
    "sense",
    "squared_error",
]

type Metric = Callable[[Array, Array, Array], Array]


def sense(metric: Metric | None, default: int) -> int:
    """1 if more of `metric` is better, -1 if less is, and `default` if it does not say."""
    while isinstance(metric, functools.partial):
        metric = metric.func
    greater = getattr(metric, "greater_is_better", None)
    return default if greater is None else 1 if greater else -1


def better(*, greater: bool) -> Callable[[Metric], Metric]:
    """A decorator that says which way a metric is better."""

    def mark(metric: Metric) -> Metric:
        vars(metric)["greater_is_better"] = greater
        return metric

    return mark


@better(greater=True)
def accuracy(y: Array, scores: Array, weight: Array) -> Array:
    """The weighted share of rows, or of their labels if they have several, that are right.

    Args:
        y: (n,) positions in `model.classes`, or (n, k) of 0 and 1.
        scores: (n,) or (n, k), from `jc.decision_function`.
        weight: (n,) weights.

    Returns:
        A share; higher is better.

    >>> import numpy as np
    >>> float(accuracy(np.array([0, 1]), np.array([-2.0, -1.0]), np.ones(2)))
    0.5
    """
    return _mean((scores > 0 if scores.ndim == y.ndim else scores.argmax(1)) == y, weight)


@better(greater=False)
def log_loss(y: Array, scores: Array, weight: Array) -> Array:
    """The mean cross-entropy of the scores, taken as logits: softplus(-y·score) for two classes.

    Cross-validation gives it the logits of `jc.predict_proba`, if the model has that.

    Args:
        y: (n,) positions in `model.classes`, or (n, k) of 0 and 1.
        scores: (n,) or (n, k), from `jc.decision_function`.
        weight: (n,) weights.

    Returns:
        The loss, in nats; lower is better.

    >>> import numpy as np
    >>> round(float(log_loss(np.array([1]), np.zeros(1), np.ones(1))), 4)
    0.6931
    """
    xp = namespace(y, scores)
    if scores.ndim == y.ndim:
        return _mean(xp.logaddexp(0, xp.where(y > 0, -scores, scores)), weight)
    shifted = scores - scores.max(1, keepdims=True)
    own = xp.take_along_axis(shifted, y[:, None], 1)[:, 0]
    return _mean(xp.log(xp.exp(shifted).sum(1)) - own, weight)


@better(greater=False)
def squared_error(y: Array, scores: Array, weight: Array) -> Array:
    """The mean of (y - score)².

    Args:
        y: (n,) or (n, k) targets.
        scores: predictions of the same shape.
        weight: (n,) weights.

    Returns:
        The error; lower is better.

    >>> import numpy as np
    >>> float(squared_error(np.array([1.0, 2.0]), np.array([1.0, 4.0]), np.ones(2)))
    2.0
    """
    return _mean((y - scores) ** 2, weight)


@better(greater=False)
def absolute_error(y: Array, scores: Array, weight: Array) -> Array:
    """The mean of |y - score|.

    Args:
        y: (n,) or (n, k) targets.
        scores: predictions of the same shape.
        weight: (n,) weights.

    Returns:
        The error; lower is better.

    >>> import numpy as np
    >>> float(absolute_error(np.array([1.0, 2.0]), np.array([1.0, 4.0]), np.ones(2)))
    1.0
    """
    return _mean(abs(y - scores), weight)


@better(greater=True)
def r_squared(y: Array, scores: Array, weight: Array) -> Array:
    """1 - squared error / variance, averaged over the targets; 0 for a missed constant target.

    Args:
        y: (n,) or (n, k) targets.
        scores: predictions of the same shape.
        weight: (n,) weights.

    Returns:
        At most 1; higher is better.

    >>> import numpy as np
    >>> float(r_squared(np.array([0.0, 2.0]), np.array([0.0, 1.0]), np.ones(2)))
    0.5
    """
    xp, share = namespace(y, scores, weight), (weight / weight.sum())[:, None]
    y, scores = y.reshape(len(y), -1), scores.reshape(len(y), -1)
    error = (share * (y - scores) ** 2).sum(0)
    offset = y - y[0]  # So that a constant's variance is exactly 0.
    variance = (share * (offset - (share * offset).sum(0)) ** 2).sum(0)
    return xp.where(variance > 0, 1 - error / (variance + (variance == 0)), error == 0).mean()


def _mean(values: Array, weight: Array) -> Array:
    return (weight * values.reshape(len(values), -1).mean(1)).sum() / weight.sum()
