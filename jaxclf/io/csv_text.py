"""From a file's rows to a `Table`: finding the separator and the row of names."""

import csv
import io
import itertools
import logging
import re
import statistics
from typing import Any

import numpy as np
import pandas as pd

from jaxclf.io.table import Table, each_text, is_number

__all__ = ["parse_table", "table_of"]

_log = logging.getLogger(__name__)

_SEPARATORS = "\t;|,"  # The comma loses a tie, because it may be a decimal mark.
_SAMPLE_ROWS, _SAMPLE_CHARACTERS = 60, 2**20


def parse_table(
    text: str,
    source: str,
    *,
    separator: str | None = None,
    decimal: str | None = None,
    header: int | None = None,
) -> Table:
    """Parse a file's text. `header` is the row of names, from 1; 0 means that there is none."""
    if decimal not in (None, ".", ","):
        raise ValueError(f"--decimal must be . or , but is {decimal!r}.")
    if separator is not None and len(separator := separator.replace("\\t", "\t")) != 1:
        raise ValueError(f"--separator must be one character, but is {separator!r}.")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(f"{source}, line {line}, holds a NUL character. Is it --encoding utf-16?")
    if not text.strip():
        raise ValueError(f"{source} is empty.")
    if re.match(r'\s*\[?\s*\{\s*"', text):
        raise ValueError(f"{source} holds JSON, not CSV. JSON Lines is read if it is named .jsonl.")
    try:
        separator = separator or _find_separator(text)
        widths = _widths(text, separator, source)
        cells = pd.read_csv(
            io.StringIO(text),
            sep=separator,
            names=range(widths.max()),
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            engine="c" if separator.isascii() else "python",
        )
    except (csv.Error, pd.errors.ParserError) as error:
        raise ValueError(f"{source} is not valid CSV; is a quote left open? {error}") from error
    return table_of(cells.fillna(""), widths, source, separator, decimal, header)


def table_of(
    cells: pd.DataFrame,
    widths: np.ndarray,
    source: str,
    separator: str,
    decimal: str | None,
    header: int | None,
) -> Table:
    """From all rows of a file as texts, and the number of fields in each."""
    cells = cells.apply(
        lambda column: pd.Series(each_text(column, lambda t: t.str.strip()), dtype=object)
    )
    cells.index += 1
    cells = cells[(cells != "").any(axis=1)]
    if cells.empty:
        raise ValueError(f"{source} has no rows of data.")
    if header != 0:
        cells = _with_row_names(cells, widths)
    if header is None:
        header = _find_header(cells, source)
    if header and header not in cells.index:
        raise ValueError(f"{source} has no names in row {header}.")
    first = header or _first_full_row(cells)
    if skipped := (cells.index < first).sum():
        above = "column names" if header else "data"
        _log.info(f"Skipped {skipped} row(s) above the {above} in row {first}.")
    names = cells.loc[header] if header else pd.Series(map(str, cells.columns + 1))
    cells = cells.loc[first + bool(header) :]
    if cells.empty:
        raise ValueError(f"{source} has no rows of data.")
    cells = _without_totals(cells)
    if not header:  # A remark may have had more fields than the data.
        names[widths[cells.index - 1].max() :] = ""
    cells = _named(cells, names, widths[cells.index - 1], source)
    return Table(cells, source, separator, decimal, header > 0)


def _without_totals(cells: pd.DataFrame) -> pd.DataFrame:
    """A last row that is called Total, and holds nothing else but numbers, is no example."""
    words = cells.iloc[-1][lambda row: (row != "") & ~is_number(row)]
    is_total = len(words) == 1 and re.fullmatch("(?i)(grand )?totals?:?|sum:?", words.iloc[0])
    if not is_total or len(cells) < 3 or (cells[words.index[0]] == words.iloc[0]).sum() > 1:
        return cells
    _log.warning(f"Left out row {cells.index[-1]}, which holds totals.")
    return cells.iloc[:-1]


def _widths(text: str, separator: str, source: str) -> np.ndarray:
    """The fields in each row. A field that holds whole rows began with a stray quote."""
    widths, suspects = [], []
    for record in _records(text, separator):
        widths.append(len(record))
        if "\n" in "".join(record):
            suspects += [(len(widths), field.split("\n")) for field in record if "\n" in field]
    marks = statistics.mode(filter(None, widths)) - 1 if any(widths) else 0
    for row, lines in suspects:
        whole = sum(line.count(separator) >= marks for line in lines[1:])
        ends = (lines[0] + lines[-1]).count(separator)
        if marks and (whole > max(1, len(lines) / 2) or (marks > 2 and ends == marks)):
            raise ValueError(
                f'{source}, row {row}, opens a quote (") that swallows the next {len(lines) - 1} '
                "line(s). Remove it, or close it."
            )
    return np.array(widths)


def _find_separator(text: str) -> str:
    best = max(_SEPARATORS, key=lambda mark: _regularity(text, mark)[0])
    (rows, width), (spaced_rows, spaced_width) = (_regularity(text, mark) for mark in (best, " "))
    # Spaces also occur in texts, and beside other separators.
    beside = re.search(f"{re.escape(best)} | {re.escape(best)}", text[:_SAMPLE_CHARACTERS])
    by_spaces = (
        spaced_rows > rows and spaced_width >= width and not (beside and 2 * rows > spaced_rows)
    )
    return " " if by_spaces else best


def _with_row_names(cells: pd.DataFrame, widths: np.ndarray) -> pd.DataFrame:
    """R writes one name fewer than fields, since the first field names the row."""
    own, width = widths[cells.index - 1], cells.shape[1]
    rows = cells.iloc[1:]
    if width < 3 or own[0] != width - 1 or not len(rows) or (own[1:] != width).any():
        return cells
    names = cells.iloc[0, :-1]
    is_title = not is_number(rows.iloc[0]).any() and is_number(rows.iloc[-1]).any()
    if is_title or (names == "").any() or (rows[width - 1] == "").all() or not rows[0].is_unique:
        return cells
    cells = cells.copy()
    cells.iloc[0] = ["", *names]
    return cells


def _records(text: str, separator: str) -> Any:
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)


def _regularity(text: str, separator: str) -> tuple[int, int]:
    """How many of the first rows it splits into the commonest number of fields, and that number."""
    records = filter(any, _records(text[:_SAMPLE_CHARACTERS], separator))
    try:
        widths = [len(each) for each in itertools.islice(records, _SAMPLE_ROWS) if len(each) > 1]
    except csv.Error:  # The wrong separator can make a very long field.
        return 0, 0
    return (widths.count(mode := statistics.mode(widths)), mode) if widths else (0, 0)


def _first_full_row(cells: pd.DataFrame) -> int:
    """The first row that is no remark, in a file without names."""
    top = cells.head(_SAMPLE_ROWS)
    filled, numbers = (top != "").sum(axis=1), top.apply(is_number).sum(axis=1)
    wordy = (filled == 1) | top[0].str.startswith("#") | (numbers < numbers.median() / 2)
    return int((~wordy | (filled == filled.median())).idxmax())


def _find_header(cells: pd.DataFrame, source: str) -> int:
    """The first row that names nearly every column that most rows fill; titles name fewer."""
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
