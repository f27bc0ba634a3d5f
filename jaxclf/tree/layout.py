"""Laying the features out, once, for the search of splits."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, bucket, is_traced, namespace, pad_rows
from jaxclf.core.data import Data, require
from jaxclf.core.moments import class_moments
from jaxclf.core.sparse import dense, is_sparse
from jaxclf.tree.splits.columns import Columns
from jaxclf.tree.splits.table import Table

__all__ = ["by_relevance", "lay_out"]

_FEW_VALUES = 32  # On average over the features; beyond it, sorted columns are faster.
_TABLE_BYTES = 2**26
_BLOCK = 16  # Columns that share a cache line.
_TILE = 2048


def by_relevance(data: Data) -> Array:
    """The features by the falling share of their variance that lies between the classes."""
    xp = namespace(data)
    with np.errstate(all="ignore"):
        within, between = class_moments(data).spread()
        return xp.argsort(-xp.nan_to_num(between / (within + between)).round(3), stable=True)


def lay_out(X: Array, rows: int) -> Table | Columns:
    """Dense or sparse `X` for the search that suits it; a table's size depends on its values."""
    if is_traced(X):
        return _sort_traced(dense(X))
    return _tabulate(X, rows) or _sort_columns(X)


def _tabulate(X: Any, rows: int) -> Table | None:
    """The table of all thresholds, with `rows` rows; None if it would be too large."""
    n, d = X.shape
    most = min(_FEW_VALUES * d, _TABLE_BYTES // rows)
    if d > most or _count_thresholds(dense(X[: 4 * _FEW_VALUES])) > most:
        return None
    columns = np.ascontiguousarray(dense(X).T)
    values = [np.unique(column) for column in columns]
    bounds = np.cumsum([1] + [len(distinct) - 1 for distinct in values])
    if bounds[-1] > most or max(map(len, values)) > 256:
        return None
    width = bucket(int(bounds[-1]) + 1, 256)
    exceeds = pad_rows(np.empty((0, width), np.uint8), rows)
    exceeds[:, 0] = 1
    feature, above, below = np.zeros((3, width), np.int32)
    for j, (column, distinct) in enumerate(zip(columns, values, strict=True)):
        place, count = slice(bounds[j], bounds[j + 1]), len(distinct)
        rank = (distinct[:, None] < column).view(np.uint8).sum(0, np.uint8)
        exceeds[:n, place] = np.tri(count, count - 1, -1, np.uint8).take(rank, 0)
        example = np.empty(count, np.int32)
        example[rank] = np.arange(n, dtype=np.int32)
        feature[place], above[place], below[place] = j, example[1:], example[:-1]
    return Table(exceeds, feature, above, below)


def _count_thresholds(X: np.ndarray) -> int:
    ordered = np.sort(X, 0)
    return int((ordered[1:] != ordered[:-1]).sum())


def _sort_columns(X: Any) -> Columns:
    """Only the entries above each column's minimum, which in sparse data are few."""
    n, d = X.shape
    X = X.tocsc() if is_sparse(X) else X
    lowest = dense(X.min(0))
    if is_sparse(X):  # Zeros lie above the minimum in a column with negative values.
        above = np.bincount(X.tocoo().col, X.data > np.repeat(lowest, np.diff(X.indptr)), d)
        counts = above + (lowest < 0) * (n - np.diff(X.indptr))
    else:
        counts = sum(
            (X[start : start + _TILE] > lowest).sum(0, np.uint16).astype(int)
            for start in range(0, n, _TILE)
        )
    bounds = np.concatenate([[0], np.cumsum(counts, dtype=int)])
    _check_size(int(bounds[-1]))
    entries = pad_rows(np.empty(0, np.uint32), bucket(max(int(bounds[-1]), 4096)))

    def sort_block(first: int) -> None:
        for j, (rows, values) in enumerate(_above_minimum(X, first, lowest), first):
            order = values.argsort()[::-1]
            values, column = values[order], entries[bounds[j] : bounds[j + 1]]
            column[:] = 2 * rows[order]
            column[1:] += values[1:] != values[:-1]

    with ThreadPoolExecutor(2) as pool:
        list((pool.map if bounds[-1] > 2**18 else map)(sort_block, range(0, d, _BLOCK)))
    bounds = bounds.astype(np.uint32)
    return Columns(entries, bounds[:-1], bounds[1:])


def _above_minimum(X: Any, first: int, lowest: Array) -> Any:
    """For each column of a block, the rows above its minimum and their values."""
    lowest = lowest[first : first + _BLOCK]
    if is_sparse(X) and not lowest.any():
        for j in range(first, first + len(lowest)):
            stored = slice(X.indptr[j], X.indptr[j + 1])
            above = X.data[stored] > 0
            yield X.indices[stored][above], X.data[stored][above]
        return
    block = dense(X[:, first : first + _BLOCK])
    columns = np.empty(block.shape[::-1], block.dtype)
    for start in range(0, len(block), _TILE):
        columns[:, start : start + _TILE] = block[start : start + _TILE].copy().T
    for column, minimum in zip(columns, lowest, strict=True):
        rows = np.flatnonzero(column > minimum)
        yield rows, column[rows]


def _sort_traced(X: Array) -> Columns:
    (n, d), lowest = X.shape, X.min(0)
    _check_size(n * d)
    order = jnp.argsort(X.T, axis=1, descending=True)
    values = jnp.take_along_axis(X.T, order, 1)
    entries = (2 * order + (values != jnp.roll(values, 1, 1))).astype(np.uint32).ravel()
    start = n * jnp.arange(d, dtype=np.uint32)
    return Columns(entries, start, start + (lowest < X).sum(0, np.uint32))


def _check_size(entries: int) -> None:
    require(entries < 2**31, f"X has {entries:,} entries to sort; a tree takes fewer than 2³¹.")
