"""Columns that hold numbers in other clothes: with a unit, as in $1,200 or 40.3 mm, or as dates."""

import re

import numpy as np
import pandas as pd

from jaxclf.io.table import Table, each_text, is_gap

__all__ = ["CURRENCY", "DATE_ORDERS", "date_order", "days", "is_dates", "unit_of", "without_unit"]

DATE_ORDERS = "day-first", "month-first"

CURRENCY = "[$€£¥₹]"
_MEASURE = (
    rf"(?P<open>\()?(?P<sign>[-+−]?)(?P<before>{CURRENCY}?)\s?"
    r"(?P<number>[-+−]?[0-9.,](?:[0-9.,'\s]*[0-9])?(?:[eE][-+]?[0-9]+)?)\s?"
    rf"(?P<after>(?:{CURRENCY}|%|°?[^\W\d_]{{1,7}}(?:/[^\W\d_]{{1,3}})?[²³]?|°)?)(?(open)\))"
)
_IN_THOUSANDS = r"-?[0-9]{1,3}(?:,[0-9]{3})+"

_TIME = r"(?:[ T,]+\d{1,2}:\d\d.{0,22})?"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[A-Za-z]*\.?"
_YEAR_LAST = rf"(\d\d?)([-/.])(\d\d?)\2(\d{{4}}|\d\d)({_TIME})"
_CLEAR_DATE = (
    rf"(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[- ]{_MONTH}[-, ]+(?:\d\d){{1,2}}"
    rf"|{_MONTH} \d\d?,? \d{{4}}){_TIME}"
)
_MOSTLY = 0.9
_CENTURY_TURNS = 69  # As in POSIX, 68 is 2068 and 69 is 1969.


def unit_of(counts: pd.Series) -> str:
    """The one unit that most of the counted texts carry, or ""."""
    parts = pd.Series(counts.index, dtype=object).str.extract(f"^{_MEASURE}$")
    totals = pd.Series(counts.to_numpy()).groupby(parts["before"] + parts["after"]).sum()
    units = totals.drop("", errors="ignore")
    if units.empty or units.max() <= counts.sum() / 2 or units.max() < _MOSTLY * units.sum():
        return ""
    return str(units.idxmax())


def without_unit(cells: pd.Series, unit: str) -> np.ndarray:
    """The cells' numbers. A cell with another unit stays as it is, and so is no number."""

    def bare(text: str) -> str:
        found = re.fullmatch(_MEASURE, text)
        own = found and found["before"] + found["after"]
        if found and not own and unit == "%":  # A spreadsheet writes 62% as 0.62 too.
            return f"{text} (without %)"
        if not found or own not in (unit, ""):
            return text
        number = ("-" if found["open"] else found["sign"]) + found["number"]
        is_grouped = unit in ("$", "£") and re.fullmatch(_IN_THOUSANDS, number)
        return number.replace(",", "") if is_grouped else number

    return each_text(cells, lambda texts: texts.map(bare))


def is_dates(counts: pd.Series) -> bool:
    """Whether nearly all of the counted texts are dates."""
    dated = counts.index.str.fullmatch(f"{_YEAR_LAST}|{_CLEAR_DATE}")
    return bool(counts[dated].sum() >= min(_MOSTLY * counts.sum(), max(counts.sum() - 1, 2)))


def date_order(table: Table, column: str, usual: str = "") -> str:
    """Whether the day or the month comes first: as named, as shown, or as `usual`."""
    if table.dates:
        return table.dates
    codes, texts = pd.factorize(table.cells[column])
    parts = pd.Series(texts, dtype=object).str.extract(f"^{_YEAR_LAST}$")
    first, second = (parts[k].astype(float).to_numpy() for k in (0, 2))
    shown = [
        order for order, big in zip(DATE_ORDERS, (first, second), strict=True) if (big > 12).any()
    ]
    unclear = (abs(first - second) > 0) & (parts[1] != ".").to_numpy()
    if shown or usual or not unclear.any():
        return (*shown, usual or DATE_ORDERS[0] * (parts[1] == ".").any().item())[0]
    raise ValueError(
        f"{table.place(unclear[codes].argmax(), column)} may have the day or the month first. "
        "Say which with --dates day-first or --dates month-first."
    )


def days(table: Table, column: str, order: str) -> np.ndarray:
    """(n,) days since 1970, with NaN for gaps."""

    def year_first(found: re.Match[str]) -> str:
        day, month = found.group(3, 1) if order == DATE_ORDERS[1] else found.group(1, 3)
        year = int(found[4])
        year += 0 if year > 99 else 1900 if year >= _CENTURY_TURNS else 2000
        return f"{year}-{month:0>2}-{day:0>2}{found[5]}"

    def parsed(texts: pd.Series) -> pd.Series:
        texts = texts.str.replace(f"^{_YEAR_LAST}$", year_first, regex=True)
        # The parser would take a thirteenth month for a day.
        sound = texts.str.fullmatch(_CLEAR_DATE) & ~texts.str.match(r"\d{4}\D(1[3-9]|[2-9]\d)")
        dates = pd.to_datetime(texts.where(sound), format="mixed", errors="coerce", utc=True)
        return (dates - pd.Timestamp(0, unit="s", tz="UTC")) / pd.Timedelta(days=1)

    values = each_text(table.cells[column], parsed).astype(float)
    if (stray := np.isnan(values) & ~is_gap(table.cells[column])).any():
        raise ValueError(
            f"{table.place(stray.argmax(), column)} is not a date like the rest of its column. "
            "Correct or empty the cell; or train with --text COLUMN if these are categories."
        )
    return values
