"""A CSV file as a table of text: finding its separator, its header and its decimal mark."""

import csv
import dataclasses
import io
import itertools
import logging
import re
import statistics
from typing import Any

import numpy as np
import pandas as pd

__all__ = ["Table", "is_gap", "is_number", "parse_table"]

_log = logging.getLogger(__name__)

_SEPARATORS = "\t;|,"  # The comma loses a tie, because it may be a decimal mark.
_SAMPLE_ROWS = 60
_GAPS = ("", "na", "n/a", "#n/a", "nan", "null", "?", "-", ".")
_SPACES = " \u00a0\u202f'"  # These group digits whatever the decimal mark is.


def _number_pattern(decimal: str, grouping: str) -> str:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{grouping}{_SPACES}][0-9]{{3}})+)"
    return rf"[-+−]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"


_GROUPING = {".": ",", ",": "."}
_NUMBER = {mark: _number_pattern(mark, grouping) for mark, grouping in _GROUPING.items()}


def is_gap(cells: Any) -> np.ndarray:
    """Which cells are empty or say that their value is missing."""
    return _each(cells, lambda texts: texts.str.lower().isin(_GAPS))


def is_number(cells: Any, marks: str = ".,") -> np.ndarray:
    """Which cells are numbers, written with any of these decimal marks."""
    return _each(cells, lambda texts: texts.str.fullmatch("|".join(_NUMBER[m] for m in marks)))


def _each(cells: Any, function: Any) -> np.ndarray:
    """Apply a function of a Series to each distinct text once."""
    codes, texts = pd.factorize(np.asarray(cells, object))
    return function(pd.Series(texts, dtype=object)).to_numpy()[codes]


@dataclasses.dataclass(frozen=True)
class Table:
    """Cells as they were typed, less outer spaces. The index is the row's number in the file."""

    cells: pd.DataFrame
    source: str
    separator: str
    decimal: str | None
    has_header: bool

    def __len__(self) -> int:
        return len(self.cells)

    def take(self, rows: np.ndarray) -> Table:
        return dataclasses.replace(self, cells=self.cells.iloc[rows])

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
            place = f"row {self.cells.index[row]}, column {columns[column]!r}"
            return f"{self.source}, {place}: {texts[codes[row, column]]!r}"

        point, comma = is_number(texts, "."), is_number(texts, ",")
        decimal = self.decimal
        if decimal is None:
            votes = (point & ~comma)[codes].sum() - (comma & ~point)[codes].sum()
            unclear = point & comma & texts.str.contains("[.,]" if self.separator == ";" else ",")
            if votes == 0 and unclear.any():
                raise ValueError(
                    f"{first_cell(unclear.to_numpy())} may be a fraction or thousands. "
                    "Name the decimal mark with --decimal . or --decimal ,"
                )
            decimal = "," if votes < 0 else "."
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


def parse_table(
    text: str,
    source: str,
    *,
    separator: str | None = None,
    decimal: str | None = None,
    header: int | None = None,
) -> Table:
    """Parse a file's text. `header` is the row of names, from 1; 0 means that there is none."""
    if decimal not in (None, *_GROUPING):
        raise ValueError(f"--decimal must be . or , but is {decimal!r}.")
    if separator is not None and len(separator := separator.replace("\\t", "\t")) != 1:
        raise ValueError(f"--separator must be one character, but is {separator!r}.")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(f"{source}, line {line}, holds a NUL character. Is it --encoding utf-16?")
    if not text.strip():
        raise ValueError(f"{source} is empty.")
    try:
        separator = separator or max(_SEPARATORS, key=lambda mark: _regularity(text, mark))
        widths = np.array([len(record) for record in _records(text, separator)])
        cells = pd.read_csv(
            io.StringIO(text),
            sep=separator,
            names=range(widths.max()),
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except (csv.Error, pd.errors.ParserError) as error:
        raise ValueError(f"{source} is not valid CSV; is a quote left open? {error}") from error
    cells = cells.apply(
        lambda column: pd.Series(_each(column, lambda t: t.str.strip()), dtype=object)
    )
    cells.index += 1
    cells = cells[(cells != "").any(axis=1)]
    if header is None:
        header = _find_header(cells, source)
    if header and header not in cells.index:
        raise ValueError(f"{source} has no names in row {header}.")
    if skipped := (cells.index < header).sum():
        _log.info(f"Skipped {skipped} row(s) above the column names in row {header}.")
    names = cells.loc[header] if header else pd.Series(map(str, cells.columns + 1))
    cells = cells.loc[header + 1 :]
    if cells.empty:
        raise ValueError(f"{source} has no rows of data.")
    cells = _named(cells, names, widths[cells.index - 1], source)
    return Table(cells, source, separator, decimal, header > 0)


def _records(text: str, separator: str) -> Any:
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)


def _regularity(text: str, separator: str) -> int:
    """How many of the first rows this separator splits into the commonest number of fields."""
    sample = itertools.islice(filter(any, _records(text[: 2**20], separator)), _SAMPLE_ROWS)
    try:
        widths = [len(record) for record in sample if len(record) > 1]
    except csv.Error:  # The wrong separator can make a very long field.
        return 0
    return widths.count(statistics.mode(widths)) if widths else 0


def _find_header(cells: pd.DataFrame, source: str) -> int:
    """The first row that names nearly every column that most rows fill; titles name fewer."""
    if cells.empty:
        raise ValueError(f"{source} has no rows of data.")
    filled = cells.head(_SAMPLE_ROWS) != ""
    usual = filled.columns[filled.mean() >= 0.5]
    # The first column may be an index without a name.
    complete = filled[usual[1:] if len(usual) > 1 else usual].all(axis=1)
    header = int(complete.idxmax())
    names, below = cells.loc[header], cells.loc[header + 1 :].head(_SAMPLE_ROWS)
    like_data = (is_number(names) | (below == names).any())[names != ""]
    if like_data.mean() > 0.5:
        raise ValueError(
            f"{source}, row {header}, looks like data and not like column names. Pass --header 0 "
            "if the file has no names, or else the row that holds them, as in --header 1."
        )
    return header


def _named(cells: pd.DataFrame, names: pd.Series, widths: np.ndarray, source: str) -> pd.DataFrame:
    """The named columns, once it is clear that the rows line up with the names."""
    named = (names != "").to_numpy()
    width = np.flatnonzero(named)[-1] + 1
    lone = (widths == 1) & (width > 2)
    if (odd := (cells.iloc[:, width:] != "").any(axis=1).to_numpy() | lone).any():
        raise ValueError(
            f"{source}, row {cells.index[odd][0]}, has {widths[odd][0]} field(s), but there are "
            f"{width} columns. Correct the row, or pass --separator or --header."
        )
    if (short := widths < width).any():
        first = cells.index[short][0]
        _log.warning(f"{short.sum()} row(s) end early, first row {first}; the rest counts as gaps.")
    for position in np.flatnonzero(~named & (cells != "").any()):
        _log.warning(f"Left out column {position + 1}, which has no name.")
    names = names[named]
    if names.duplicated().any():
        raise ValueError(f"{source} has two columns named {names[names.duplicated()].iloc[0]!r}.")
    return cells.loc[:, named].set_axis(list(names), axis=1)


def _loosely(name: str) -> str:
    return re.sub(r"[\s_]+", " ", name).strip().casefold()
