"""Parquet, Excel, ARFF and JSON Lines files, as the same tables of text that CSV files become."""

import io
import re
import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from jaxclf.core.files import PathLike
from jaxclf.io.csv_text import table_of
from jaxclf.io.files import MOST_CHARACTERS, read_text
from jaxclf.io.table import Table

__all__ = ["read_typed"]

# Each cell becomes a Python string, and a few bytes of these formats can stand for millions.
_MOST_CELLS = 2**26


class _TooLargeError(ValueError):
    pass


def read_typed(
    path: PathLike, suffix: str, encoding: str, decimal: str | None, header: int | None
) -> Table:
    """The table in a file of the format that `suffix` names."""
    kind, reader = _READERS[suffix]
    text = read_text(path, encoding) if kind in ("ARFF", "JSON Lines") else None
    try:
        frame = reader(path if text is None else text)
    except _TooLargeError as error:
        raise ValueError(f"{path} is past the limit of {error}.") from error
    except FileNotFoundError, PermissionError, MemoryError, ImportError:
        raise
    except Exception as error:  # Each parser has exceptions of its own.
        cause = str(error).rstrip(".") or "it ends early"
        raise ValueError(f"{path} cannot be read as {kind}: {cause}.") from error
    if frame.empty:
        raise ValueError(f"{path} has no rows of data.")
    cells = np.column_stack([_texts(frame.iloc[:, j], decimal) for j in range(frame.shape[1])])
    if kind != "Excel":  # Only a sheet has its names among its rows.
        cells, header = np.vstack([np.array(list(map(str, frame.columns)), object), cells]), 1
    widths = np.full(len(cells), cells.shape[1])
    return table_of(
        pd.DataFrame(cells, dtype=object), widths, str(path), "", decimal or ".", header
    )


def _texts(column: pd.Series, decimal: str | None) -> np.ndarray:
    def text(value: Any) -> str:
        if isinstance(value, bytes):
            return value.decode(errors="backslashreplace")
        if isinstance(value, float):
            return repr(float(value)).removesuffix(".0").replace(".", decimal or ".")
        return str(value)

    return np.array(
        [text(value) for value in column.astype(object).where(column.notna(), "")], object
    )


def _check_size(cells: int, size: int = 0) -> None:
    if cells > _MOST_CELLS:
        raise _TooLargeError(f"{_MOST_CELLS:,} cells: it has {cells:,}")
    if size > MOST_CHARACTERS:
        raise _TooLargeError(f"{MOST_CHARACTERS:,} bytes: it unpacks to {size:,}")


def _parquet(path: PathLike) -> pd.DataFrame:
    from pyarrow.parquet import read_metadata

    about = read_metadata(path)
    size = sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
    _check_size(about.num_rows * about.num_columns, size)
    frame = pd.read_parquet(path)
    return frame.reset_index(drop=not any(frame.index.names))


def _excel(path: PathLike) -> pd.DataFrame:
    with zipfile.ZipFile(path) as archive:
        _check_size(0, sum(member.file_size for member in archive.infolist()))
    with pd.ExcelFile(path, engine="openpyxl") as book:
        sheet = book.book.worksheets[0]
        _check_size((sheet.max_row or 0) * (sheet.max_column or 0))
        return pd.read_excel(book, header=None, dtype=object, na_filter=False)


def _arff(text: str) -> pd.DataFrame:
    """Its rows are CSV. SciPy's reader refuses strings, and quotes that the first row lacks."""
    parts = re.split(r"(?im)^\s*@data\s*$", re.sub(r"(?m)^\s*%.*", "", text), maxsplit=1)
    if len(parts) < 2 or parts[1].lstrip().startswith("{"):
        raise ValueError("it has no @data line with dense rows after it")
    names = re.findall(r"""(?im)^\s*@attribute\s+(?:'(.*?)'|"(.*?)"|([^\s{]+))""", parts[0])
    frame = pd.read_csv(
        io.StringIO(parts[1]),
        sep="," if "," in parts[1] else r"\s+",
        header=None,
        dtype=object,
        na_filter=False,
        skipinitialspace=True,
        quotechar=max("'\"", key=parts[1].count),
        escapechar="\\",
    )
    return frame.set_axis(["".join(name) for name in names], axis=1).replace("?", "")


def _json_lines(text: str) -> pd.DataFrame:
    return pd.read_json(io.StringIO(text), lines=True, precise_float=True, dtype=False)


_READERS: dict[str, tuple[str, Callable[[Any], pd.DataFrame]]] = {
    ".parquet": ("Parquet", _parquet),
    ".xlsx": ("Excel", _excel),
    ".arff": ("ARFF", _arff),
    ".jsonl": ("JSON Lines", _json_lines),
    ".ndjson": ("JSON Lines", _json_lines),
}
