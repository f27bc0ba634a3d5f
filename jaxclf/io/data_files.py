"""A data file of either format, and a model that remembers how its training file was read."""

import dataclasses
import logging
import re
from typing import Any

import numpy as np

from jaxclf.core.arrays import Array
from jaxclf.core.files import PathLike
from jaxclf.core.labels import Classes
from jaxclf.core.model import Model, predict
from jaxclf.core.pytree import pytree
from jaxclf.io.files import listing, plain_suffix, read_text
from jaxclf.io.libsvm_data import IndexedRows, Indices, parse_rows
from jaxclf.kernels import RBF, Laplacian

__all__ = ["FileModel", "read_data"]

_log = logging.getLogger(__name__)

_FIRST_LINE = re.compile(r"^[ \t]*([^\s#].*)", re.MULTILINE)
_LIBSVM_LINE = re.compile(r"(\S+\s+)?(qid|-?\d+):|[-+.\d]+\s*$")


def read_data(path: PathLike, *, encoding: str = "utf-8", **dialect: Any) -> Any:
    """A `Table` from a CSV file, or `IndexedRows` from one in LIBSVM's format.

    A file is CSV if its name ends in .csv or .tsv, if a `separator`, `decimal` or `header` is
    given, or if its first line is neither `label index:value ...` nor a number alone.
    """
    text = read_text(path, encoding)
    first = _FIRST_LINE.search(text)
    declared = plain_suffix(path) in (".csv", ".tsv") or any(
        v is not None for v in dialect.values()
    )
    if not declared and (first is None or _LIBSVM_LINE.match(first[1].partition("#")[0])):
        return parse_rows(text, str(path))
    from jaxclf.io.table import parse_table

    return parse_table(text, str(path), **dialect)


@pytree
class FileModel(Model):
    """What `jaxclf train` saves: a model, and the `Indices` or `Columns` of its training file."""

    model: Any
    layout: Any

    def predict_file(self, path: PathLike, **dialect: Any) -> np.ndarray:
        """A prediction for each row of a file. The options are those of `read_data`."""
        return self.predict_rows(self.read(path, **dialect))

    def read(self, path: PathLike, **dialect: Any) -> Any:
        """`read_data`, in the format of the training file."""
        if not isinstance(self.layout, Indices) and not self.layout.has_header:
            dialect.setdefault("header", 0)
        data = read_data(path, **dialect)
        if isinstance(data, IndexedRows) != isinstance(self.layout, Indices):
            formats = ["CSV", "LIBSVM-format"][:: 1 if isinstance(data, IndexedRows) else -1]
            raise ValueError(
                f"The model takes {formats[0]} data, but {path} is a {formats[1]} file."
            )
        return data

    def predict_rows(self, data: Any) -> np.ndarray:
        """A prediction for each row of the result of `read`."""
        X = self.layout.encode(data)
        if isinstance(self.layout, Indices) and (extra := self.layout.unknown(data)).nnz:
            return predict(*_with_new_features(self.model, X, extra))
        return predict(self.model, X)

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

    def decide(self, scores: Array) -> Array:
        return self.model.decide(scores)


def _with_new_features(model: Any, X: Any, extra: Any) -> tuple[Any, Any]:
    """A model and rows that score features which were 0 in all training rows, as LIBSVM does.

    They add to every distance, so one more column holds their norm. In a product they are nothing.
    """
    from scipy.sparse import hstack

    inner = getattr(model, "members", model)
    kernel, names = getattr(inner, "kernel", None), listing(np.unique(extra.col))
    if not isinstance(kernel, RBF | Laplacian) or np.ndim(kernel.gamma):
        _log.warning(f"The model does not know feature(s) {names}, so they have no effect.")
        return model, X
    _log.warning(f"The model does not know feature(s) {names}; they add to all distances.")
    power = 2 if isinstance(kernel, RBF) else 1
    norms = np.bincount(extra.row, abs(extra.data) ** power, X.shape[0]) ** (1 / power)
    wider = dataclasses.replace(
        inner,
        vectors=np.pad(inner.vectors, [(0, 0), (0, 1)]),
        origin=None if inner.origin is None else np.append(inner.origin, 0),
        width=inner.width + 1,
    )
    model = wider if inner is model else dataclasses.replace(model, members=wider)
    return model, hstack([X, norms[:, None]], format="csr")
