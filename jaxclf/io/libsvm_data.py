"""Data in LIBSVM's format, `label index:value ...`, parsed by scikit-learn."""

import dataclasses
import io
import re
from typing import Any

import numpy as np

from jaxclf.core.pytree import pytree, static

__all__ = ["IndexedRows", "Indices", "parse_rows"]

MOST_FEATURES = 10_000_000

_LABELLED = re.compile(r"^[ \t]*[^\s:#]+(?!\S)", re.MULTILINE)
_UNLABELLED = re.compile(r"^(?=[ \t]*\w+:)", re.MULTILINE)


@dataclasses.dataclass(frozen=True)
class IndexedRows:
    """A CSR matrix whose column j is the file's index j, and the labels if the file has any."""

    X: Any
    y: np.ndarray | None

    def __len__(self) -> int:
        return self.X.shape[0]

    def take(self, rows: np.ndarray) -> IndexedRows:
        return IndexedRows(self.X[rows], None if self.y is None else self.y[rows])


@pytree
class Indices:
    """The indices of a training file, `base` to `base + width - 1`, which later files keep."""

    base: int = static()
    width: int = static()

    @classmethod
    def learn(cls, rows: IndexedRows) -> Indices:
        base = 0 if (rows.X.indices == 0).any() else 1
        if (width := rows.X.shape[1] - base) > MOST_FEATURES:
            raise ValueError(f"The data have {width:,} features; the limit is {MOST_FEATURES:,}.")
        return cls(base, width)

    def encode(self, rows: IndexedRows) -> Any:
        """(n, width): the columns of the training file."""
        X = rows.X[:, self.base : self.base + self.width]
        X.resize(len(rows), self.width)
        return X

    def targets(self, rows: IndexedRows, classes: Any) -> tuple[np.ndarray, np.ndarray]:
        """Each row's label, which is a number in any case, and which rows have one."""
        if rows.y is None:
            return np.zeros(len(rows)), np.zeros(len(rows), bool)
        return rows.y, np.ones(len(rows), bool)

    def unknown(self, rows: IndexedRows) -> Any:
        """A COO array of the values at indices beyond the training file's."""
        entries = rows.X.tocoo(copy=True)
        if entries.data[entries.col < self.base].any():
            raise ValueError("The file uses feature 0, but the model's features start at 1.")
        entries.data[entries.col < self.base + self.width] = 0
        entries.eliminate_zeros()
        return entries


def parse_rows(text: str, source: str) -> IndexedRows:
    """Parse a file's text. Labels are numbers, and integers if all of them are whole."""
    labelled = _LABELLED.search(text) is not None
    text = text if labelled else _UNLABELLED.sub("0 ", text)
    try:
        X, y = _parse(text)
    except ValueError as error:
        raise ValueError(f"{source}, {_first_fault(text.split(chr(10)))}") from error
    if not len(y):
        raise ValueError(f"{source} has no rows of data.")
    whole = (y == y.round()).all() and abs(y).max() < 2**53
    return IndexedRows(X, (y.astype(np.int64) if whole else y) if labelled else None)


def _parse(text: str) -> tuple[Any, np.ndarray]:
    from sklearn.datasets import load_svmlight_file

    try:
        X, y = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)
    except OverflowError as error:
        raise ValueError(f"an index is above the limit of {MOST_FEATURES:,} features") from error
    if not (np.isfinite(X.data).all() and np.isfinite(y).all()):
        raise ValueError("a number is NaN or inf")
    return X, y


def _first_fault(lines: list[str]) -> str:
    """Find the first malformed line by bisection: the parser does not count lines."""
    start, stop, cause = 0, len(lines), ""
    while start < stop:
        middle = (start + stop + 1) // 2
        try:
            _parse("\n".join(lines[start:middle]))
            start = middle
        except ValueError as error:
            stop, cause = middle - 1, str(error).rstrip(".")
    return f"line {start + 1}, is not `label index:value ...` ({cause}): {lines[start][:60]!r}"
