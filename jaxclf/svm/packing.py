"""Laying support vectors out in a model."""

import numpy as np

from jaxclf.core.arrays import Array, as_leaf, bucket, gather_rows, round_up
from jaxclf.svm.duplicates import Duplicates
from jaxclf.svm.job import Job
from jaxclf.svm.layouts import MergedLayout, PairwiseLayout, PlainLayout
from jaxclf.svm.model import KernelModel, row_numbers
from jaxclf.svm.reading import Solution, entries_of
from jaxclf.svm.sparse import sparse_vectors
from jaxclf.svm.table import Table

_DENSE_PAIRS = 66  # Up to 12 classes, one wide product beats a narrow one for each class.
_SMALL = 2**14
_FEW_VECTORS = 1024  # Up to here, scoring equal vectors once saves next to nothing.


@np.errstate(all="ignore")  # An overflow is reported by the status.
def pack(job: Job, table: Table, solutions: list[Solution]) -> KernelModel:
    """The model that has a score for each solution."""
    row, column, value = entries_of(solutions)
    bias = np.array([solution.bias for solution in solutions])
    data, points, columns = job.data, table.points, len(bias)
    support = np.flatnonzero(np.bincount(row, minlength=points.shape[0]))
    # In a mixed order the terms of a score cancel as they come, which keeps partial sums small.
    support = np.random.default_rng(0).permutation(support)
    layout = PlainLayout()
    if job.members is None or job.members.negative is None or columns <= _DENSE_PAIRS:
        if table.twins is not None and not table.sparse and len(support) > _FEW_VECTORS:
            support, layout = _distinct_first(points, support)
        rows = _padded(support, -1)
    else:
        columns = len(data.classes or ())
        column = (job.members.positive + job.members.negative)[column] - data.y[row]
        rows, owner = _tiles_by_class(support, data.y[support], columns)
        layout = PairwiseLayout(owner)

    place = np.zeros(points.shape[0] + 1, int)
    place[rows] = np.arange(len(rows))
    coef = np.zeros((len(rows), columns), bias.dtype)
    coef[place[row], column] = value
    if table.sparse:
        vectors: Array = sparse_vectors(points, rows, bias.dtype)
    else:  # Padding repeats a real row, so its kernel values are as finite as the others.
        filled = np.where(rows < 0, rows.max(initial=0), rows)
        vectors = _leaf(gather_rows(points, filled, len(rows), bias.dtype, table.origin))
    leaves = vectors, _leaf(coef), bias, table.origin, row_numbers(rows, len(place))
    return KernelModel(job.kernel, *leaves, data.X.shape[1], data.classes, layout)


def _leaf(array: np.ndarray) -> Array:
    """A small array reaches a prediction faster than it can be put on the device."""
    return array if array.size <= _SMALL else as_leaf(array)


def _padded(values: Array, filler: int) -> Array:
    return np.pad(values, (0, bucket(len(values)) - len(values)), constant_values=filler)


def _distinct_first(points: Array, support: Array) -> tuple[Array, MergedLayout]:
    """`support` with its repeated points last, and the layout that scores each once."""
    leader = Duplicates.of_points(points[support]).leader
    repeated = leader != np.arange(len(support))
    order = np.argsort(repeated, kind="stable")
    leader = row_numbers(np.argsort(order)[leader[order]], len(order))
    return support[order], MergedLayout(_padded(leader, 0), bucket((~repeated).sum()))


def _tiles_by_class(support: Array, codes: Array, count: int) -> tuple[Array, Array]:
    """Rows in equal tiles of one class each, padded with -1, and each tile's class."""
    tile = min(bucket(len(support) // (4 * count), 64), 256)
    by_class = [support[codes == code] for code in range(count)]
    tiles = [round_up(len(rows), tile) // tile for rows in by_class]
    tiles[-1] += round_up(max(sum(tiles), 1), max(bucket(sum(tiles), 1) // 8, 4)) - sum(tiles)
    padded = [
        np.pad(rows, (0, size * tile - len(rows)), constant_values=-1)
        for rows, size in zip(by_class, tiles, strict=True)
    ]
    return np.concatenate(padded), np.repeat(np.arange(count, dtype=np.int32), tiles)
