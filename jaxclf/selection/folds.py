"""Folds as masks over the rows, so that every fold's fit has the same shapes."""

import numbers
from collections.abc import Iterable
from typing import Any, Protocol

import jax
import numpy as np

from jaxclf.core.arrays import Array, is_traced, lenient, namespace, on_host
from jaxclf.core.data import require
from jaxclf.core.pytree import pytree
from jaxclf.core.types import Key, Labels, Vector

__all__ = ["Folds", "FoldsLike", "resolve_folds", "stratified_folds"]


@pytree
class Folds:
    """(folds, n) counts of how often each fold trains on a row, and how often it tests on it."""

    train: Array
    test: Array

    def __len__(self) -> int:
        return len(self.train)


class _Splitter(Protocol):
    def get_n_splits(self) -> int: ...


#: A number of folds, a scikit-learn splitter, pairs of training and test rows, or `Folds`.
type FoldsLike = int | _Splitter | Iterable[tuple[Vector, Vector]] | Folds


@lenient()
def stratified_folds(
    y: Labels, count: int = 5, *, key: Key | None = None, sample_weight: Vector | None = None
) -> Folds:
    """Deal the rows of each label evenly to `count` folds; rows without weight go last.

    Without a `key` to shuffle by, these are the folds of scikit-learn's `StratifiedKFold`.
    Targets that never repeat are dealt out in turn, and rows of several targets in blocks.

    Args:
        y: (n,) labels.
        count: the number of folds.
        key: shuffles the rows first.
        sample_weight: (n,) weights, of which only the zeros count.

    Returns:
        The `Folds`.

    >>> stratified_folds(["a", "a", "b", "b"], 2).test.astype(int).tolist()
    [[1, 0, 1, 0], [0, 1, 0, 1]]
    """
    y = on_host(y)
    n = len(y)
    used = np.ones(n, bool) if sample_weight is None else on_host(sample_weight) > 0
    rows = n if is_traced(used) else used.sum()
    if not 2 <= count <= rows:
        raise ValueError(f"folds must be between 2 and the number of rows, {rows}, but is {count}.")
    shuffled = np.arange(n) if key is None else on_host(jax.random.permutation(key, n))
    xp = namespace(y, used, shuffled)
    stratum = _strata(y, used)
    order = xp.lexsort((shuffled, stratum))
    dealt = xp.arange(n) % count
    fold = dealt[xp.lexsort((dealt, stratum[order]))][xp.argsort(order)]
    test = fold == xp.arange(count)[:, None]
    return Folds(~test, test)


def resolve_folds(folds: Any, key: Array | None, X: Array, y: Array, weight: Array) -> Folds:
    """`Folds` from a count, a scikit-learn splitter, or pairs of training and test rows."""
    if isinstance(folds, numbers.Integral):
        return stratified_folds(y, int(folds), key=key, sample_weight=weight)
    if not isinstance(folds, Folds):
        folds = _from_pairs(folds.split(X, y) if hasattr(folds, "get_n_splits") else folds, len(y))
    for name, counts in ("training", on_host(folds.train)), ("test", on_host(folds.test)):
        if counts.shape != (len(folds), len(y)):
            raise ValueError(f"folds has shape {counts.shape}, but X has {len(y)} rows.")
        require((counts * (weight > 0)).any(1), f"One of the folds has no {name} row with weight.")
    return jax.tree.map(on_host, folds)


def _strata(y: Array, used: Array) -> Array:
    """(n,) numbers that order the labels by their first used row, and the unused rows last."""
    xp, n = namespace(y, used), len(y)
    if y.ndim > 1:
        return ~used
    order = xp.argsort(~used, stable=True)
    size = {} if xp is np else {"size": n}
    try:
        labels = xp.asarray(y if is_traced(y) else np.unique(y, return_inverse=True)[1])
    except TypeError as error:
        raise ValueError("y has missing labels, or labels of mixed types.") from error
    _, first, label = xp.unique(labels[order], return_index=True, return_inverse=True, **size)
    return xp.where(used, first[label][xp.argsort(order)], n)


def _from_pairs(pairs: Any, n: int) -> Folds:
    def counts(rows: Any) -> np.ndarray:
        tally = np.bincount(np.arange(n)[np.asarray(rows) if len(rows) else []], minlength=n)
        return tally.astype(np.min_scalar_type(tally.max()))

    try:
        train, test = zip(*((counts(train), counts(test)) for train, test in pairs), strict=True)
    except (TypeError, ValueError, IndexError) as error:
        raise ValueError(
            "folds must be a number, a scikit-learn splitter, or pairs of training and test "
            f"rows among the {n} of X: {error}."
        ) from error
    return Folds(np.stack(train), np.stack(test))
