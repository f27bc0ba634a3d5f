"""Sorting each feature once, for the search of splits."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, bucket, is_traced, pad_rows
from jaxclf.core.data import require
from jaxclf.core.sparse import dense, is_sparse
from jaxclf.solvers.splits import Columns

__all__ = ["sort_columns"]

_BLOCK = 16  # Columns that share a cache line.
_TILE = 2048


def sort_columns(X: Any) -> tuple[Columns, Array]:
    """The sorted columns of a dense or sparse `X`, and the minimum of each."""
    n, d = X.shape
    if is_traced(X):
        return _sort_traced(dense(X))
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
    entries = pad_rows(np.empty(0, np.uint32), bucket(int(bounds[-1]), 4096))

    def sort_block(first: int) -> None:
        for j, (rows, values) in enumerate(_above_minimum(X, first, lowest), first):
            order = values.argsort()[::-1]
            values, column = values[order], entries[bounds[j] : bounds[j + 1]]
            column[:] = 2 * rows[order]
            column[1:] += values[1:] != values[:-1]

    with ThreadPoolExecutor(2) as pool:
        list((pool.map if bounds[-1] > 2**18 else map)(sort_block, range(0, d, _BLOCK)))
    bounds = bounds.astype(np.uint32)
    return Columns(entries, bounds[:-1], bounds[1:]), lowest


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


def _sort_traced(X: Array) -> tuple[Columns, Array]:
    (n, d), lowest = X.shape, X.min(0)
    _check_size(n * d)
    order = jnp.argsort(X.T, axis=1, descending=True)
    values = jnp.take_along_axis(X.T, order, 1)
    entries = (2 * order + (values != jnp.roll(values, 1, 1))).astype(np.uint32).ravel()
    start = n * jnp.arange(d, dtype=np.uint32)
    return Columns(entries, start, start + (lowest < X).sum(0, np.uint32)), lowest


def _check_size(entries: int) -> None:
    require(entries < 2**31, f"X has {entries:,} entries to sort; a tree takes fewer than 2³¹.")
