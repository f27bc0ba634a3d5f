"""A file as a table of text, and reading its numbers."""

import dataclasses
import re
from typing import Any

import numpy as np
import pandas as pd

__all__ = ["Table", "each_text", "is_gap", "is_number"]

_GAPS = ("", "na", "n/a", "#n/a", "nan", "null", "?", "-", ".")
_SPACES = " \u00a0\u202f'"  # These group digits whatever the decimal mark is.


def _number_pattern(decimal: str, grouping: str) -> str:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{grouping}{_SPACES}][0-9]{{3}})+)"
    return rf"[-+−]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"


_GROUPING = {".": ",", ",": "."}
_NUMBER = {mark: _number_pattern(mark, grouping) for mark, grouping in _GROUPING.items()}


def is_gap(cells: Any) -> np.ndarray:
    """Which cells are empty or say that their value is missing."""
    return each_text(cells, lambda texts: texts.str.lower().isin(_GAPS))


def is_number(cells: Any, marks: str = ".,") -> np.ndarray:
    """Which cells are numbers, written with any of these decimal marks."""
    return each_text(cells, lambda texts: texts.str.fullmatch("|".join(_NUMBER[m] for m in marks)))


def each_text(cells: Any, function: Any) -> np.ndarray:
    """Apply a function of a Series to each distinct text once."""
    codes, texts = pd.factorize(np.asarray(cells, object))
    return function(pd.Series(texts, dtype=object)).to_numpy()[codes]


@dataclasses.dataclass(frozen=True)
class Table:
    """Cells as they were typed, less outer spaces. The index is the row's number in the file.

    `decimal` is the mark, if that is known; `usual_decimal` serves where no number shows it.
    """

    cells: pd.DataFrame
    source: str
    separator: str
    decimal: str | None
    has_header: bool
    usual_decimal: str | None = None
    dates: str | None = None

    def __len__(self) -> int:
        return len(self.cells)

    def take(self, rows: np.ndarray) -> Table:
        return dataclasses.replace(self, cells=self.cells.iloc[rows])

    def with_cells(self, columns: dict[str, Any]) -> Table:
        """The same rows, with other texts in these columns."""
        cells = self.cells.copy(deep=False)
        for name, texts in columns.items():
            cells[name] = pd.Series(texts, cells.index, object)
        return dataclasses.replace(self, cells=cells)

    def place(self, row: int | np.integer, column: str) -> str:
        """The cell at that position, for a message."""
        where = f"row {self.cells.index[row]}, column {column!r}"
        return f"{self.source}, {where}: {self.cells[column].iloc[row]!r}"

    def find(self, name: str) -> str | None:
        """The column of that name; or else the only one that differs in case and spacing alone."""
        if name in self.cells:
            return name
        close = [column for column in self.cells if _loosely(column) == _loosely(name)]
        return close[0] if len(close) == 1 else None

    def require(self, name: str) -> str:
        """The column that `find` gives, or an error."""
        if (column := self.find(name)) is None:
            names = ", ".join(map(repr, self.cells.columns[:20]))
            raise ValueError(f"{self.source} has no column {name!r}. Its columns begin {names}.")
        return column

    def numbers(self, columns: list[str]) -> np.ndarray:
        """(n, len(columns)) float64, with NaN for gaps. Any other word is an error."""
        codes, distinct = pd.factorize(self.cells[columns].to_numpy().ravel())
        codes, texts = codes.reshape(len(self), len(columns)), pd.Series(distinct, dtype=object)

        def first_cell(among: np.ndarray) -> str:
            row, column = np.argwhere(among[codes])[0]
            return self.place(row, columns[column])

        point, comma = is_number(texts, "."), is_number(texts, ",")
        decimal = self.decimal
        if decimal is None:
            votes = (point & ~comma)[codes].sum() - (comma & ~point)[codes].sum()
            unclear = point & comma & texts.str.contains("[.,]" if self.separator == ";" else ",")
            if votes == 0 and unclear.any() and not self.usual_decimal:
                raise ValueError(
                    f"{first_cell(unclear.to_numpy())} may be a fraction or thousands. "
                    "Name the decimal mark with --decimal . or --decimal ,"
                )
            decimal = "," if votes < 0 else "." if votes > 0 else self.usual_decimal or "."
        valid = point if decimal == "." else comma
        plain = str.maketrans(
            {**dict.fromkeys(_GROUPING[decimal] + _SPACES), decimal: ".", "−": "-"}
        )
        values = np.full(len(texts), np.nan)
        values[valid] = texts[valid].str.translate(plain).to_numpy().astype(np.float64)
        if (stray := ~np.isfinite(values) & ~is_gap(texts)).any():
            raise ValueError(
                f"{first_cell(stray)} is not a number like the rest of its column. "
                "Correct or empty the cell; or train with --text COLUMN if these are categories."
            )
        return values[codes]


def _loosely(name: str) -> str:
    return re.sub(r"[\s_]+", " ", name).strip().casefold()
