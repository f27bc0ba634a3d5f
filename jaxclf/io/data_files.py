"""A data file of any format, and a model that remembers how its training file was read."""

import contextlib
import dataclasses
import logging
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import numpy as np

from jaxclf.core.arrays import Array
from jaxclf.core.files import PathLike
from jaxclf.core.labels import Classes
from jaxclf.core.model import Model, predict
from jaxclf.core.pytree import pytree, static
from jaxclf.io.files import listing, plain_suffix, read_text
from jaxclf.io.libsvm_data import IndexedRows, Indices, parse_rows
from jaxclf.kernels import RBF, Laplacian

if TYPE_CHECKING:  # It needs pandas.
    from jaxclf.io.table import Table

__all__ = ["FileModel", "read_data"]

_log = logging.getLogger(__name__)

_FIRST_LINE = re.compile(r"^[ \t]*([^\s#].*)", re.MULTILINE)
_TYPED = ".parquet", ".xlsx", ".arff", ".jsonl", ".ndjson"
_OTHER_FORMATS = {".xls": ".xlsx or CSV", ".ods": ".xlsx or CSV", ".json": "JSON Lines, .jsonl"}
_LIBSVM_LINE = re.compile(r"(?![{\[])(\S+\s+)?(qid|-?\d+):|[-+.\d]+\s*$")


type DataFile = Table | IndexedRows


class _Dialect(TypedDict, total=False):
    """The keywords of `read_data`."""

    encoding: str
    separator: str | None
    decimal: str | None
    header: int | None
    dates: str | None


def read_data(
    path: PathLike,
    *,
    encoding: str = "utf-8",
    separator: str | None = None,
    decimal: str | None = None,
    header: int | None = None,
    dates: str | None = None,
) -> DataFile:
    """Read a table, or a file in LIBSVM's format.

    The suffixes .parquet, .xlsx, .arff and .jsonl name their formats. A file is CSV if its name
    ends in .csv or .tsv, if a `separator`, `decimal` or `header` is given, or if its first line is
    neither `label index:value ...` nor a number alone.

    Args:
        path: The file. One of text may be packed as .gz, .bz2 or .xz.
        encoding: That of its text.
        separator: One character; by default it is found.
        decimal: "." or ","; by default it is found.
        header: The row of names, from 1, or 0 for none; by default it is found.
        dates: "day-first" or "month-first"; by default it is found.

    Returns:
        A `Table` of the cells as they were typed, or `IndexedRows` with a sparse `X` and `y`.

    >>> import pathlib, tempfile
    >>> folder = tempfile.TemporaryDirectory()
    >>> path = pathlib.Path(folder.name, "rows")
    >>> _ = path.write_text("1 1:0.5\\n-1 2:2")
    >>> read_data(path).y.tolist()
    [1, -1]
    >>> folder.cleanup()
    """
    if dates not in (None, "day-first", "month-first"):
        raise ValueError(f"dates must be 'day-first' or 'month-first', but is {dates!r}.")
    if (suffix := plain_suffix(path)) in _OTHER_FORMATS:
        raise ValueError(
            f"{path}: {suffix} files are not read. Save it as {_OTHER_FORMATS[suffix]}."
        )
    if suffix in _TYPED:
        from jaxclf.io.typed_files import read_typed

        return dataclasses.replace(read_typed(path, suffix, encoding, decimal, header), dates=dates)
    text = read_text(path, encoding)
    first = _FIRST_LINE.search(text)
    declared = (separator, decimal, header) != (None, None, None) or suffix in (".csv", ".tsv")
    if not declared and (first is None or _LIBSVM_LINE.match(first[1].partition("#")[0])):
        return parse_rows(text, str(path))
    from jaxclf.io.csv_text import parse_table

    table = parse_table(text, str(path), separator=separator, decimal=decimal, header=header)
    return dataclasses.replace(table, dates=dates)


@pytree
class FileModel(Model):
    """What `jaxclf train` saves: a model, and the `Indices` or `Columns` of its training file.

    `predict_file(path)` reads a file as the training file was read, and predicts its rows.

    Attributes:
        model: The model of the encoded rows.
        layout: How a file's rows are encoded.
        dialect: The pairs of options and values that the training file was read with.
    """

    model: Any
    layout: Any
    dialect: tuple[tuple[str, Any], ...] = static(default=())

    def predict_file(self, path: PathLike, **dialect: Unpack[_Dialect]) -> np.ndarray:
        """A prediction for each row of a file. The options are those of `read_data`."""
        return predict(*self.encoded(self.read(path, **dialect)))

    def read(self, path: PathLike, **dialect: Unpack[_Dialect]) -> DataFile:
        """`read_data`, in the training file's format, and with its options if they are needed."""
        trained: Any = dict(self.dialect) | dialect
        if not isinstance(self.layout, Indices) and not self.layout.has_header:
            dialect.setdefault("header", 0)
        if (
            trained.keys() - dialect.keys() and Path(path).is_file()
        ):  # A pipe can be read only once.
            with contextlib.suppress(ValueError):
                return self._read(path, dialect)
        return self._read(path, dialect | trained)

    def _read(self, path: PathLike, dialect: Any) -> DataFile:
        data = read_data(path, **dialect)
        if isinstance(data, IndexedRows) != isinstance(self.layout, Indices):
            formats = ["CSV", "LIBSVM-format"][:: 1 if isinstance(data, IndexedRows) else -1]
            raise ValueError(
                f"The model takes {formats[0]} data, but {path} is a {formats[1]} file."
            )
        if isinstance(data, IndexedRows):
            return data
        self.layout.require(data)
        return dataclasses.replace(data, usual_decimal=dict(self.dialect).get("decimal"))

    def encoded(self, data: Any) -> tuple[Model, Any]:
        """The model and its rows, for the result of `read`."""
        X = self.layout.encode(data)
        if isinstance(self.layout, Indices) and (extra := self.layout.unknown(data)).nnz:
            return _with_new_features(self.model, X, extra)
        return self.model, X

    @property
    def classes(self) -> Classes | None:  # type: ignore[override]
        return self.model.classes

    @property
    def takes_sparse(self) -> bool:  # type: ignore[override]
        return self.model.takes_sparse

    @property
    def n_features(self) -> int | None:
        if not isinstance(self.layout, Indices):
            raise TypeError(
                "This model was trained on the named columns of a CSV file: call its predict_file, "
                "or give its .model rows that are already standardised and encoded."
            )
        return self.model.n_features

    def scores(self, X: Array) -> Array:
        return self.model.scores(X)

    def probabilities(self, scores: Array) -> Array:
        return self.model.probabilities(scores)

    def probabilities_of(self, X: Array) -> Array:
        return self.model.probabilities_of(X)

    def decide(self, scores: Array) -> Array:
        return self.model.decide(scores)


def _with_new_features(model: Any, X: Any, extra: Any) -> tuple[Any, Any]:
    """A model and rows that score features which were 0 in all training rows, as LIBSVM does.

    They add to every distance, so one more column holds their norm. In a product they are nothing.
    """
    from scipy.sparse import hstack

    for field in ("calibrated", "model", "members"):
        if hasattr(model, field) and not hasattr(model, "transform"):
            inner, X = _with_new_features(getattr(model, field), X, extra)
            return dataclasses.replace(model, **{field: inner}), X
    kernel, names = getattr(model, "kernel", None), listing(np.unique(extra.col))
    if not isinstance(kernel, RBF | Laplacian) or np.ndim(kernel.gamma):
        _log.warning(f"The model does not know feature(s) {names}, so they have no effect.")
        return model, X
    _log.warning(f"The model does not know feature(s) {names}; they add to all distances.")
    power = 2 if isinstance(kernel, RBF) else 1
    norms = np.bincount(extra.row, abs(extra.data) ** power, X.shape[0]) ** (1 / power)
    wider = dataclasses.replace(
        model,
        vectors=model.vectors if model.takes_sparse else np.pad(model.vectors, [(0, 0), (0, 1)]),
        origin=None if model.origin is None else np.append(model.origin, 0),
        width=model.width + 1,
    )
    return wider, hstack([X, norms[:, None]], format="csr")
