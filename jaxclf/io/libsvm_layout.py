"""A kernel SVM's coefficients as LIBSVM lays them out, and so scikit-learn too.

Vectors are grouped by class. In the pair (i, j) with i < j, class i is positive, where jaxclf has
j; its vectors' coefficients are in column j - 1, and those of class j in column i.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from jaxclf.core.arrays import round_up
from jaxclf.core.sparse import is_sparse
from jaxclf.kernels import Kernel
from jaxclf.svm.layouts import PairwiseLayout
from jaxclf.svm.model import KernelModel
from jaxclf.svm.sparse import sparse_vectors

__all__ = ["Packed", "pack", "reorder", "reorder_pairs", "unpack"]

_TILE = 64


class Packed(NamedTuple):
    """The score of a pair is Σ coef·K - rho.

    Attributes:
        places: (s,) each support vector's position in the `vectors` and `rows` of its model.
        counts: the number of vectors of each class; a single count if there are no pairs.
        coef: (s, k - 1), or (s, 1).
        rho: one for each pair.
    """

    places: np.ndarray
    counts: np.ndarray
    coef: np.ndarray
    rho: np.ndarray


def pack(model: KernelModel, *, pairs: bool) -> Packed:
    """Lay out a classifier's `pairs`, or else the one score of a regression or a one-class SVM."""
    coef = np.asarray(model.coef, np.float64).reshape(len(model.rows), -1)
    b = np.asarray(model.b, np.float64).ravel()
    if not pairs:
        classes, owner = 1, np.zeros(len(coef), int)
    else:
        if isinstance(model.layout, PairwiseLayout):
            owner = np.repeat(model.layout.owner, len(coef) // len(model.layout.owner))
        else:
            owner, coef = _by_class(coef)
        classes, coef = coef.shape[1], _squeeze(coef, owner)
    places = np.lexsort([np.asarray(model.rows), owner])
    places = places[coef[places].any(axis=1)]
    sign = -1 if pairs else 1
    counts = np.bincount(owner[places], minlength=classes)
    return Packed(places, counts, sign * coef[places] + 0.0, -sign * b)


def reorder(packed: Packed, order: np.ndarray) -> Packed:
    """The same pairs, with class `order[i]` in place i."""
    count, place = len(order), np.argsort(order)
    owner = np.repeat(np.arange(count), packed.counts)
    turned = np.where(
        (order[:, None] < order) == (np.arange(count)[:, None] < np.arange(count)), 1, -1
    )
    coef = _spread(packed.coef, owner)[:, order] * turned[place[owner]]
    rho = reorder_pairs(packed.rho, order, turned=-1)
    rows = np.argsort(place[owner], kind="stable")
    return Packed(
        packed.places[rows], packed.counts[order], _squeeze(coef, place[owner])[rows], rho
    )


def reorder_pairs(values: np.ndarray, order: np.ndarray, *, turned: int) -> np.ndarray:
    """A number for each pair, in that order; times `turned` if the pair turns round."""
    table, pairs = np.zeros((len(order), len(order))), np.triu_indices(len(order), 1)
    table[pairs] = values
    return (table + turned * table.T)[np.ix_(order, order)][pairs]


def unpack(
    kernel: Kernel, vectors: Any, counts: np.ndarray, coef: np.ndarray, rho: np.ndarray
) -> KernelModel:
    """The float64 model, without classes, that `pack` would lay out like this."""
    count, sparse = vectors.shape[0], is_sparse(vectors)
    origin = vectors.mean(0) if kernel.stationary and count and not sparse else None
    sizes = [round_up(max(own, 1), _TILE) for own in counts]
    rows = np.full(sum(sizes), -1, np.int32)
    real = np.concatenate([np.arange(size) < n for size, n in zip(sizes, counts, strict=True)])
    rows[real], columns = np.arange(count), np.zeros((len(rows), len(counts)))
    if sparse:
        padded: Any = sparse_vectors(vectors, rows, np.float64)
    else:
        padded = np.zeros((len(rows), vectors.shape[1]))
        padded[real] = vectors if origin is None else vectors - origin
    rest = origin, rows, vectors.shape[1], None
    if len(counts) == 1:
        columns[real] = coef
        return KernelModel(kernel, padded, columns[:, 0], np.array(-rho[0]), *rest)
    owner = np.repeat(np.arange(len(counts), dtype=np.int32), sizes)
    columns[real] = -_spread(coef, owner[real])
    return KernelModel(kernel, padded, columns, rho, *rest, PairwiseLayout(owner[::_TILE]))


def _by_class(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From a column for each pair: each vector's class, and its (s, k) coefficients against all."""
    classes = math.isqrt(2 * columns.shape[1]) + 1
    first, second = np.triu_indices(classes, 1)
    row, pair = np.nonzero(columns)
    owner, coef = np.zeros(len(columns), int), np.zeros((len(columns), classes))
    owner[row] = np.where(columns[row, pair] > 0, second[pair], first[pair])
    coef[row, (first + second)[pair] - owner[row]] = columns[row, pair]
    return owner, coef


def _squeeze(coef: np.ndarray, owner: np.ndarray) -> np.ndarray:
    """(s, k) coefficients without the column of each vector's own class."""
    classes = coef.shape[1]
    return coef[np.arange(classes) != owner[:, None]].reshape(-1, classes - 1)


def _spread(coef: np.ndarray, owner: np.ndarray) -> np.ndarray:
    """The inverse of `_squeeze`."""
    full = np.zeros((len(coef), coef.shape[1] + 1))
    full[np.arange(full.shape[1]) != owner[:, None]] = coef.ravel()
    return full
