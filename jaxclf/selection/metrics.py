"""Measures of held-out scores: `metric(y, scores, weight)` gives one number.

`y` holds positions in `model.classes`, or else targets; `scores` are from `jc.decision_function`.
"""

from collections.abc import Callable
from typing import TypeAlias

from jaxclf.core.arrays import Array, namespace

__all__ = ["Metric", "accuracy", "log_loss", "r_squared", "squared_error"]

Metric: TypeAlias = Callable[[Array, Array, Array], Array]


def accuracy(y: Array, scores: Array, weight: Array) -> Array:
    """The weighted share of rows, or of their labels if they have several, that are right."""
    return _mean((scores > 0 if scores.ndim == y.ndim else scores.argmax(1)) == y, weight)


def log_loss(y: Array, scores: Array, weight: Array) -> Array:
    """The mean cross-entropy of the scores, taken as logits: softplus(-y·score) for two classes."""
    xp = namespace(y, scores)
    if scores.ndim == y.ndim:
        return _mean(xp.logaddexp(0, xp.where(y > 0, -scores, scores)), weight)
    shifted = scores - scores.max(1, keepdims=True)
    own = xp.take_along_axis(shifted, y[:, None], 1)[:, 0]
    return _mean(xp.log(xp.exp(shifted).sum(1)) - own, weight)


def squared_error(y: Array, scores: Array, weight: Array) -> Array:
    """The mean of (y - score)²."""
    return _mean((y - scores) ** 2, weight)


def r_squared(y: Array, scores: Array, weight: Array) -> Array:
    """1 - squared error / variance, averaged over the targets; 0 for a missed constant target."""
    xp, share = namespace(y, scores, weight), (weight / weight.sum())[:, None]
    y, scores = y.reshape(len(y), -1), scores.reshape(len(y), -1)
    error = (share * (y - scores) ** 2).sum(0)
    offset = y - y[0]  # So that a constant's variance is exactly 0.
    variance = (share * (offset - (share * offset).sum(0)) ** 2).sum(0)
    return xp.where(variance > 0, 1 - error / (variance + (variance == 0)), error == 0).mean()


def _mean(values: Array, weight: Array) -> Array:
    return (weight * values.reshape(len(values), -1).mean(1)).sum() / weight.sum()
