"""From a table of text to a matrix: what is learned from the training rows, and applying it."""

import collections
import logging
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from jaxclf.core.pytree import pytree, static
from jaxclf.io.files import MOST_ENTRIES, listing
from jaxclf.io.table import Table, is_gap, is_number

__all__ = ["Columns", "NumberColumn", "TextColumn", "report_look_alikes", "targets"]

_log = logging.getLogger(__name__)

_MOST_CATEGORIES = 1000
_FEW = 10
_ADORNED_NUMBER = r"[-($€£]*[\d.,]+ ?[^\d\s]{0,4}"  # As in 39 mm, $5, (2.5) and 7%.


@pytree
class NumberColumn:
    """One feature, `(value - mean) / scale`, with `fill` in the gaps."""

    name: str = static()
    fill: float = static()
    mean: float = static()
    scale: float = static()


@pytree
class TextColumn:
    """A 0/1 feature for each category. A gap is the category ""."""

    name: str = static()
    categories: tuple[str, ...] = static()


@pytree
class Columns:
    """How a CSV file becomes features: the numbers first, and then the categories."""

    numbers: tuple[NumberColumn, ...]
    texts: tuple[TextColumn, ...]
    target: str | None = static()
    has_header: bool = static(default=True)

    @classmethod
    def learn(
        cls, table: Table, target: str | None, *, text: Sequence[str] = (), drop: Sequence[str] = ()
    ) -> Columns:
        """Decide on each column but the target. Those in `text` are categories in any case."""
        text, drop = ([table.require(name) for name in names] for names in (text, drop))
        numeric, texts, left_out = [], [], {}
        # In order of name, so that the order in the file changes nothing.
        for name in sorted(set(table.cells) - {target, *drop}):
            cells = table.cells[name]
            gaps = is_gap(cells)
            counts = cells[~gaps].value_counts()
            if counts.empty or (len(counts) == 1 and not gaps.any()):
                left_out[name] = "constant or empty"
            elif name not in text and _is_numeric(counts):
                numeric.append(name)
            elif name not in text and _is_identifier(counts):
                adorned = counts.index.str.fullmatch(_ADORNED_NUMBER).mean() > 0.9
                left_out[name] = "numbers with units or marks" if adorned else "like an identifier"
            else:
                texts.append(TextColumn(name, tuple(sorted(set(_categories(cells))))))
                report_look_alikes(name, texts[-1].categories)
        numbers = tuple(map(_standardiser, numeric, table.numbers(numeric).T, strict=True))
        if numbers:
            _log.info(f"Standardised {len(numbers)} numeric column(s): {listing(numeric)}.")
        if texts:
            sizes = (f"{column.name} ({len(column.categories)})" for column in texts)
            _log.info(f"One-hot encoded {len(texts)} text column(s): {listing(sizes)}.")
        for reason in dict.fromkeys(left_out.values()):
            names = (name for name in left_out if left_out[name] == reason)
            _log.warning(f"Left out, as {reason}: {listing(names)}.")
        if not numbers and not texts:
            raise ValueError(f"{table.source} has no column to learn from. Is --separator needed?")
        return cls(numbers, tuple(texts), target, table.has_header)

    def encode(self, table: Table) -> np.ndarray:
        """(n, d) float64. Columns are matched by name, and others are passed over."""
        width = len(self.numbers) + sum(len(column.categories) for column in self.texts)
        if len(table) * width > MOST_ENTRIES:
            raise ValueError(
                f"{len(table):,} rows of {width:,} features pass the limit of "
                f"{MOST_ENTRIES:,} entries."
            )
        return np.hstack([self._standardised(table), *(_one_hot(c, table) for c in self.texts)])

    def targets(self, table: Table, numeric: bool) -> tuple[np.ndarray, np.ndarray]:
        """See `targets`. No row is labelled if the table lacks the target column."""
        if self.target is None or (column := table.find(self.target)) is None:
            return np.zeros(len(table)), np.zeros(len(table), bool)
        return targets(table, column, numeric)

    def _standardised(self, table: Table) -> np.ndarray:
        values = table.numbers([table.require(column.name) for column in self.numbers])
        gaps = {}
        for column, cells in zip(self.numbers, values.T, strict=True):
            missing = np.isnan(cells)
            gaps[column.name] = missing.sum()
            cells[:] = (np.where(missing, column.fill, cells) - column.mean) / column.scale
        if counts := [f"{name} ({count})" for name, count in gaps.items() if count]:
            _log.info(f"Filled gaps with the training median: {listing(counts)}.")
        return values


def targets(table: Table, column: str, numeric: bool) -> tuple[np.ndarray, np.ndarray]:
    """A column as labels, kept as typed, or as numbers; and which rows have one."""
    if numeric:
        values = table.numbers([column])[:, 0]
        return values, ~np.isnan(values)
    labels = table.cells[column].to_numpy()
    return labels.astype(str), labels != ""


def report_look_alikes(name: str, texts: Iterable[str]) -> None:
    """Warn of values that are kept apart although they are probably one, typed in two ways."""
    spellings = collections.defaultdict(list)
    for text in texts:
        plain = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
        spellings[plain.rstrip(".")].append(repr(str(text)))
    if alike := [" and ".join(group) for group in spellings.values() if len(group) > 1]:
        _log.warning(f"{name}: these look alike, but count as different: {listing(alike)}.")


def _is_numeric(counts: pd.Series) -> bool:
    """Whether the words in a column, if there are any, are strays among numbers."""
    number = is_number(counts.index)
    numbers, words = counts[number], counts[~number]
    rare = words.sum() <= max(1, counts.sum() / 10) and words.sum() < numbers.sum()
    return bool(rare or (len(words) <= 2 and len(numbers) > _FEW))


def _is_identifier(counts: pd.Series) -> bool:
    mostly_distinct = len(counts) > max(_FEW, counts.sum() / 2)
    all_distinct = len(counts) == counts.sum() > 4
    return bool(mostly_distinct or all_distinct or len(counts) > _MOST_CATEGORIES)


def _standardiser(name: str, values: np.ndarray) -> NumberColumn:
    fill = float(np.nanmedian(values))
    # Offsets are exactly 0 in a constant column, and in units of the largest cannot overflow.
    offsets = np.nan_to_num(values - fill)
    unit = abs(offsets).max() or 1.0
    offsets /= unit
    return NumberColumn(
        name, fill, float(fill + unit * offsets.mean()), float(unit * offsets.std()) or 1.0
    )


def _categories(cells: pd.Series) -> np.ndarray:
    return np.where(is_gap(cells), "", cells.to_numpy())


def _one_hot(column: TextColumn, table: Table) -> np.ndarray:
    cells = _categories(table.cells[table.require(column.name)])
    codes = pd.Index(column.categories, dtype=object).get_indexer(cells)
    if len(unseen := cells[codes < 0]):
        _log.warning(
            f"{column.name}: {len(unseen)} row(s) hold a category not seen in training, which "
            f"counts as none of the others: {listing(map(repr, sorted(set(unseen))))}."
        )
    return (codes[:, None] == np.arange(len(column.categories))).astype(np.float64)
