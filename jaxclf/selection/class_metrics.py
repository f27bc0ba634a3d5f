"""Metrics that look at each class, as imbalanced data need. They equal scikit-learn's.

Of two classes, the positive one is `model.classes[1]`.
"""

from typing import NamedTuple

import numpy as np

from jaxclf.core.arrays import Array, namespace
from jaxclf.selection.metrics import better

__all__ = [
    "average_precision",
    "balanced_accuracy",
    "f1",
    "f1_macro",
    "f1_weighted",
    "precision",
    "recall",
    "roc_auc",
]


@better(greater=True)
def balanced_accuracy(y: Array, scores: Array, weight: Array) -> Array:
    """The mean recall of the classes that occur.

    Args:
        y: (n,) positions in `model.classes`, or (n, k) of 0 and 1.
        scores: (n,) or (n, k), from `jc.decision_function`.
        weight: (n,) weights.

    Returns:
        A share; higher is better.

    >>> import numpy as np
    >>> y, scores = np.array([0, 0, 0, 1]), np.array([-2.0, -1.0, 2.0, 1.0])
    >>> round(float(balanced_accuracy(y, scores, np.ones(4))), 3)
    0.833
    """
    tally = _tally(y, scores, weight)
    return _average(_share(tally.hits, tally.true), tally.true > 0)


@better(greater=True)
def precision(y: Array, scores: Array, weight: Array) -> Array:
    """The share of the predicted positives that are right, for two classes.

    Args:
        y: (n,) positions in `model.classes`, or (n, k) of 0 and 1.
        scores: (n,) or (n, k), from `jc.decision_function`.
        weight: (n,) weights.

    Returns:
        A share; higher is better.

    >>> import numpy as np
    >>> y, scores = np.array([0, 0, 0, 1]), np.array([-2.0, -1.0, 2.0, 1.0])
    >>> round(float(precision(y, scores, np.ones(4))), 3)
    0.5
    """
    tally = _positive("precision", y, scores, weight)
    return _share(tally.hits, tally.predicted)


@better(greater=True)
def recall(y: Array, scores: Array, weight: Array) -> Array:
    """The share of the positives that are found, for two classes.

    Args:
        y: (n,) positions in `model.classes`, or (n, k) of 0 and 1.
        scores: (n,) or (n, k), from `jc.decision_function`.
        weight: (n,) weights.

    Returns:
        A share; higher is better.

    >>> import numpy as np
    >>> y, scores = np.array([0, 0, 0, 1]), np.array([-2.0, -1.0, 2.0, 1.0])
    >>> round(float(recall(y, scores, np.ones(4))), 3)
    1.0
    """
    tally = _positive("recall", y, scores, weight)
    return _share(tally.hits, tally.true)


@better(greater=True)
def f1(y: Array, scores: Array, weight: Array) -> Array:
    """The harmonic mean of `precision` and `recall`, for two classes.

    Args:
        y: (n,) positions in `model.classes`, or (n, k) of 0 and 1.
        scores: (n,) or (n, k), from `jc.decision_function`.
        weight: (n,) weights.

    Returns:
        A share; higher is better.

    >>> import numpy as np
    >>> y, scores = np.array([0, 0, 0, 1]), np.array([-2.0, -1.0, 2.0, 1.0])
    >>> round(float(f1(y, scores, np.ones(4))), 3)
    0.667
    """
    return _positive("f1", y, scores, weight).f1


@better(greater=True)
def f1_macro(y: Array, scores: Array, weight: Array) -> Array:
    """The mean F1 of the classes that occur or are predicted, or of all labels.

    Args:
        y: (n,) positions in `model.classes`, or (n, k) of 0 and 1.
        scores: (n,) or (n, k), from `jc.decision_function`.
        weight: (n,) weights.

    Returns:
        A share; higher is better.

    >>> import numpy as np
    >>> y, scores = np.array([0, 0, 0, 1]), np.array([-2.0, -1.0, 2.0, 1.0])
    >>> round(float(f1_macro(y, scores, np.ones(4))), 3)
    0.733
    """
    tally = _tally(y, scores, weight)
    return _average(tally.f1, (tally.true + tally.predicted > 0) | (y.ndim == 2))


@better(greater=True)
def f1_weighted(y: Array, scores: Array, weight: Array) -> Array:
    """The mean F1 of the classes, each counted by its weight.

    Args:
        y: (n,) positions in `model.classes`, or (n, k) of 0 and 1.
        scores: (n,) or (n, k), from `jc.decision_function`.
        weight: (n,) weights.

    Returns:
        A share; higher is better.

    >>> import numpy as np
    >>> y, scores = np.array([0, 0, 0, 1]), np.array([-2.0, -1.0, 2.0, 1.0])
    >>> round(float(f1_weighted(y, scores, np.ones(4))), 3)
    0.767
    """
    tally = _tally(y, scores, weight)
    return _average(tally.f1, tally.true)


@better(greater=True)
def roc_auc(y: Array, scores: Array, weight: Array) -> Array:
    """The chance that a positive row outscores a negative one; a tie counts half.

    With more classes or labels it is the mean of each against the rest. It is NaN for one class.

    Args:
        y: (n,) positions in `model.classes`, or (n, k) of 0 and 1.
        scores: (n,) or (n, k), from `jc.decision_function`.
        weight: (n,) weights.

    Returns:
        A share; higher is better.

    >>> import numpy as np
    >>> y, scores = np.array([0, 0, 0, 1]), np.array([-2.0, -1.0, 2.0, 1.0])
    >>> round(float(roc_auc(y, scores, np.ones(4))), 3)
    0.667
    """
    xp, areas = namespace(y, scores, weight), []
    for score, positive, negative in _columns(y, scores, weight):
        beaten = (_weight_below(score, negative, side) for side in ("left", "right"))
        with np.errstate(invalid="ignore"):
            areas.append((positive * sum(beaten)).sum() / (2 * positive.sum() * negative.sum()))
    return _mean_of_defined(xp.stack(areas))


@better(greater=True)
def average_precision(y: Array, scores: Array, weight: Array) -> Array:
    """The mean precision at the score of each positive row.

    With more classes or labels it is the mean of each against the rest.

    Args:
        y: (n,) positions in `model.classes`, or (n, k) of 0 and 1.
        scores: (n,) or (n, k), from `jc.decision_function`.
        weight: (n,) weights.

    Returns:
        A share; higher is better.

    >>> import numpy as np
    >>> y, scores = np.array([0, 0, 0, 1]), np.array([-2.0, -1.0, 2.0, 1.0])
    >>> round(float(average_precision(y, scores, np.ones(4))), 3)
    0.5
    """
    xp, means = namespace(y, scores, weight), []
    for score, positive, negative in _columns(y, scores, weight):
        hits, misses = (_weight_below(-score, each, "right") for each in (positive, negative))
        means.append(_average(_share(hits, hits + misses), positive))
    return xp.stack(means).mean()


class _Tally(NamedTuple):
    """For each class, the weight of the rows that have it, are given it, and both."""

    true: Array
    predicted: Array
    hits: Array

    @property
    def f1(self) -> Array:
        return _share(2 * self.hits, self.true + self.predicted)


def _tally(y: Array, scores: Array, weight: Array) -> _Tally:
    _check_labels(y)
    if y.ndim == 2:
        true, predicted = y > 0, scores > 0
    else:
        codes = scores > 0 if scores.ndim == 1 else scores.argmax(1)
        classes = np.arange(2 if scores.ndim == 1 else scores.shape[1])
        true, predicted = y[:, None] == classes, codes[:, None] == classes
    masks = true, predicted, true & predicted
    return _Tally(*((weight[:, None] * mask).sum(0) for mask in masks))


def _positive(name: str, y: Array, scores: Array, weight: Array) -> _Tally:
    if scores.ndim != 1:
        raise ValueError(
            f"{name} is for two classes, but there are {scores.shape[1]}. "
            "Use f1_macro or balanced_accuracy."
        )
    return _Tally(*(each[1] for each in _tally(y, scores, weight)))


def _columns(y: Array, scores: Array, weight: Array) -> list[tuple[Array, Array, Array]]:
    """For each score, the weights of its positive and of its negative rows."""
    _check_labels(y)
    true = y > 0 if y.ndim == scores.ndim else y[:, None] == np.arange(scores.shape[1])
    pairs = zip(scores.reshape(len(y), -1).T, true.reshape(len(y), -1).T, strict=True)
    return [(score, weight * own, weight * ~own) for score, own in pairs]


def _weight_below(score: Array, weight: Array, side: str) -> Array:
    """For each row, the weight of those that score less; on the "right" side, or the same."""
    xp = namespace(score, weight)
    score, weight = xp.asarray(score), xp.asarray(weight)
    order = xp.argsort(score)
    return xp.pad(weight[order].cumsum(), (1, 0))[xp.searchsorted(score[order], score, side)]


def _check_labels(y: Array) -> None:
    if y.ndim == 1 and y.dtype.kind == "f":
        raise ValueError("This metric is for classes, but the model predicts targets.")


def _mean_of_defined(values: Array) -> Array:
    xp = namespace(values)
    defined = ~xp.isnan(values)
    return xp.where(defined.any(), _average(xp.where(defined, values, 0), defined), np.nan)


def _share(part: Array, whole: Array) -> Array:
    return part / (whole + (whole == 0))


def _average(values: Array, weight: Array) -> Array:
    return _share((values * weight).sum(), weight.sum())
