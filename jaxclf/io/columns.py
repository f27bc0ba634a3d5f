"""From a table of text to a matrix: what is learned from the training rows, and applying it."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from jaxclf.core.pytree import pytree, static
from jaxclf.io import measures
from jaxclf.io.files import MOST_ENTRIES, listing
from jaxclf.io.spellings import matched, unified
from jaxclf.io.table import Table, is_gap, is_number

__all__ = ["Columns", "NumberColumn", "TextColumn", "is_numeric", "targets"]

_log = logging.getLogger(__name__)

_MOST_CATEGORIES = 1000
_FEW = 10
_NAMES_A_ROW = r"(?i:(^|[\W_])(id|no|nr|key|index|row|unnamed)($|[\W_]))|[a-z]I[dD]$|^#$"
_NAMES_A_TIME = r"(?i)(^|[\W_])(year|month|week|day|hour|time|age)s?($|[\W_])"


@pytree
class NumberColumn:
    """One feature, `(value - mean) / scale`, with `fill` in the gaps.

    Its cells may carry a `unit`. If `dates` is not None they are dates, in that order if known.
    """

    name: str = static()
    fill: float = static()
    mean: float = static()
    scale: float = static()
    unit: str = static(default="")
    dates: str | None = static(default=None)


@pytree
class TextColumn:
    """A 0/1 feature for each category. A gap is the category ""."""

    name: str = static()
    categories: tuple[str, ...] = static()


@pytree
class Columns:
    """How a table becomes features: the numbers first, and then the categories."""

    numbers: tuple[NumberColumn, ...]
    texts: tuple[TextColumn, ...]
    target: str | None = static()
    has_header: bool = static(default=True)

    @classmethod
    def learn(
        cls,
        table: Table,
        target: str | None,
        *,
        text: Sequence[str] = (),
        drop: Sequence[str] = (),
        number: Sequence[str] = (),
    ) -> Columns:
        """Decide on each column but the target, unless it is named as `text` or as a `number`."""
        text, drop, number = ([*map(table.require, names)] for names in (text, drop, number))
        numeric, texts, left_out = [], [], {}
        # In order of name, so that the order in the file changes nothing.
        for name in sorted(set(table.cells) - {target, *drop}):
            cells = table.cells[name]
            counts = _counts(cells)
            if counts.empty or (len(counts) == 1 and counts.sum() == len(cells)):
                left_out[name] = "constant or empty"
            elif name not in text and (column := _as_numbers(table, name, name in number)):
                numeric.append(column)
            elif name not in text and _is_identifier(counts):
                left_out[name] = "like an identifier"
            else:
                texts.append(
                    TextColumn(name, tuple(sorted(set(unified(name, _categories(cells))))))
                )
        values = dict(zip(numeric, _values(table, numeric).T, strict=True))
        counters = [
            c for c in numeric if c.name not in number and _counts_rows(table, c, values[c])
        ]
        if len(counters) < len(numeric) + len(texts):
            left_out |= {c.name: "numbering the rows (--number keeps one)" for c in counters}
        numbers = tuple(_standardiser(c, values[c]) for c in numeric if c.name not in left_out)
        _report(numbers, texts, left_out)
        if not numbers and not texts:
            raise ValueError(f"{table.source} has no column to learn from. Is --separator needed?")
        return cls(numbers, tuple(texts), target, table.has_header)

    def require(self, table: Table) -> None:
        """Raise unless the table has all these columns."""
        for column in (*self.numbers, *self.texts):
            table.require(column.name)  # type: ignore[attr-defined]

    def encode(self, table: Table) -> np.ndarray:
        """(n, d) float64. Columns are matched by name, and others are passed over."""
        width = len(self.numbers) + sum(len(column.categories) for column in self.texts)
        if len(table) * width > MOST_ENTRIES:
            raise ValueError(
                f"{len(table):,} rows of {width:,} features pass the limit of "
                f"{MOST_ENTRIES:,} entries."
            )
        return np.hstack([self._standardised(table), *(_one_hot(c, table) for c in self.texts)])

    def targets(
        self, table: Table, classes: Sequence[object] | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Labels spelled as in `classes`, or numbers if that is None; and which rows have one."""
        if self.target is None or (column := table.find(self.target)) is None:
            return np.zeros(len(table)), np.zeros(len(table), bool)
        if classes is None:
            return targets(table, column, numeric=True)
        known = list(map(str, classes))
        labels = matched(table.cells[column].to_numpy(), known).astype(str)
        return labels, np.isin(labels, known) | ~is_gap(labels)

    def _standardised(self, table: Table) -> np.ndarray:
        values = _values(table, self.numbers)
        gaps = {}
        for column, cells in zip(self.numbers, values.T, strict=True):
            missing = np.isnan(cells)
            gaps[column.name] = missing.sum()
            cells[:] = (np.where(missing, column.fill, cells) - column.mean) / column.scale
        if counts := [f"{name} ({count})" for name, count in gaps.items() if count]:
            _log.info(f"Filled gaps with the training median: {listing(counts)}.")
        return values


def targets(table: Table, column: str, numeric: bool) -> tuple[np.ndarray, np.ndarray]:
    """A column as labels or as numbers; and which rows have one."""
    cells = table.cells[column]
    if numeric:
        own = NumberColumn(column, 0, 0, 1, measures.unit_of(_counts(cells)))
        values = _values(table, [own])[:, 0]
        return values, ~np.isnan(values)
    gaps = [
        word for word in cells[is_gap(cells)].unique() if word and _marks_gaps(table, word, column)
    ]
    if gaps:
        _log.info(
            f"{column}: {listing(map(repr, gaps))} is a gap, as it is among this file's numbers."
        )
    labels = cells.where(~cells.isin(gaps), "").to_numpy()
    return unified(column, labels).astype(str), labels != ""


def is_numeric(table: Table, column: str) -> bool:
    """Whether the column holds numbers, with a unit or without."""
    found = not _counts(table.cells[column]).empty and _as_numbers(table, column, False)
    return bool(found and found.dates is None)


def _marks_gaps(table: Table, word: str, target: str) -> bool:
    """Whether the word stands among the numbers of another column."""
    others = (name for name in table.cells if name != target)
    return any((table.cells[name] == word).any() and is_numeric(table, name) for name in others)


def _counts(cells: pd.Series) -> pd.Series:
    return cells[~is_gap(cells)].value_counts()


def _as_numbers(table: Table, name: str, surely: bool) -> NumberColumn | None:
    """How to read a column's numbers, or None if it holds none."""
    counts = _counts(table.cells[name])
    if _has_few_words(counts):
        return NumberColumn(name, 0, 0, 1)
    if measures.is_dates(counts):
        return NumberColumn(name, 0, 0, 1, dates=measures.date_order(table, name))
    unit = measures.unit_of(counts)
    bare = counts.set_axis(measures.without_unit(counts.index, unit)) if unit else counts
    return NumberColumn(name, 0, 0, 1, unit) if surely or _has_few_words(bare) else None


def _values(table: Table, columns: Sequence[NumberColumn]) -> np.ndarray:
    """(n, columns) with NaN for gaps."""
    names = {column: table.require(column.name) for column in columns}
    units = {name: column.unit or _currency(table.cells[name]) for column, name in names.items()}
    bare = {name: measures.without_unit(table.cells[name], u) for name, u in units.items() if u}
    plain = [column.dates is None for column in columns]
    values = np.empty((len(table), len(columns)))
    values[:, plain] = table.with_cells(bare).numbers(
        [n for c, n in names.items() if c.dates is None]
    )
    for place, (column, name) in enumerate(names.items()):
        if column.dates is not None:
            order = measures.date_order(table, name, column.dates)
            values[:, place] = measures.days(table, name, order)
    return values


def _currency(cells: pd.Series) -> str:
    """Amounts that were plain numbers in training may have been formatted since."""
    shown = cells.head(_FEW).str.contains(measures.CURRENCY).any()
    unit = measures.unit_of(_counts(cells)) if shown else ""
    return unit if re.fullmatch(measures.CURRENCY, unit) else ""


def _has_few_words(counts: pd.Series) -> bool:
    """Whether the words in a column, if there are any, are strays among numbers."""
    number = is_number(counts.index)
    numbers, words = counts[number], counts[~number]
    rare = words.sum() <= max(1, counts.sum() / 10) and words.sum() < numbers.sum()
    return bool(rare or (len(words) <= 2 and len(numbers) > _FEW))


def _counts_rows(table: Table, column: NumberColumn, values: np.ndarray) -> bool:
    """Whether whole numbers only tell the rows apart. In a sorted file they leak the class."""
    if column.unit or column.dates is not None or (values % 1 != 0).any() or len(values) <= 4:
        return False
    distinct = len(np.unique(values)) == len(values)
    if distinct and re.search(_NAMES_A_ROW, column.name):
        return True
    if len(values) <= _FEW or re.search(_NAMES_A_TIME, column.name):
        return False
    # Some rows may have been held out, or left blank.
    steps, apart = abs(np.diff(values)), np.diff(table.cells.index)
    in_turn = ((steps == 1) | (steps == apart)).mean() > 0.9 and abs(
        np.sign(np.diff(values)).mean()
    ) > 0.8
    return bool(in_turn or (distinct and np.ptp(values) < 1.5 * len(values)))


def _report(
    numbers: Sequence[NumberColumn], texts: Sequence[TextColumn], left_out: dict[str, str]
) -> None:
    if numbers:
        notes = ("dates" if c.dates is not None else c.unit for c in numbers)
        names = (c.name + f" ({note})" * bool(note) for c, note in zip(numbers, notes, strict=True))
        _log.info(f"Standardised {len(numbers)} numeric column(s): {listing(names)}.")
    if texts:
        sizes = (f"{column.name} ({len(column.categories)})" for column in texts)
        _log.info(f"One-hot encoded {len(texts)} text column(s): {listing(sizes)}.")
    for reason in dict.fromkeys(left_out.values()):
        _log.warning(
            f"Left out, as {reason}: {listing(n for n in left_out if left_out[n] == reason)}."
        )


def _is_identifier(counts: pd.Series) -> bool:
    mostly_distinct = len(counts) > max(_FEW, counts.sum() / 2)
    all_distinct = len(counts) == counts.sum() > 4
    return bool(mostly_distinct or all_distinct or len(counts) > _MOST_CATEGORIES)


def _standardiser(column: NumberColumn, values: np.ndarray) -> NumberColumn:
    fill = float(np.nanmedian(values))
    # Offsets are exactly 0 in a constant column, and in units of the largest cannot overflow.
    offsets = np.nan_to_num(values - fill)
    unit = abs(offsets).max() or 1.0
    offsets /= unit
    mean, scale = float(fill + unit * offsets.mean()), float(unit * offsets.std()) or 1.0
    return replace(column, fill=fill, mean=mean, scale=scale)


def _categories(cells: pd.Series) -> np.ndarray:
    return np.where(is_gap(cells), "", cells.to_numpy())


def _one_hot(column: TextColumn, table: Table) -> np.ndarray:
    cells = matched(_categories(table.cells[table.require(column.name)]), column.categories)
    codes = pd.Index(column.categories, dtype=object).get_indexer(cells)
    if len(unseen := cells[codes < 0]):
        _log.warning(
            f"{column.name}: {len(unseen)} row(s) hold a category not seen in training, which "
            f"counts as none of the others: {listing(map(repr, sorted(set(unseen))))}."
        )
    return (codes[:, None] == np.arange(len(column.categories))).astype(np.float64)
