"""`jaxclf predict`."""

import csv
import io
import re
import sys
from pathlib import Path
from typing import Any

from jaxclf.cli.report import Outcome, check_metric
from jaxclf.cli.terminal import inert
from jaxclf.core.model import Model, decision_function, predict_proba
from jaxclf.io.data_files import FileModel
from jaxclf.io.libsvm_data import IndexedRows, Indices
from jaxclf.io.saving import read_model

__all__ = ["predict_file"]

_FORMULA = re.compile(r"\s*[-=+@＝＋－＠]")
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]*)?([eE][-+]?[0-9]+)?")


def predict_file(
    model_path: Path,
    path: Path,
    dialect: dict[str, Any],
    keep: list[str],
    probabilities: bool,
    metric: str | None,
) -> None:
    if model_path == path == Path("/dev/stdin"):
        raise ValueError("Only one of MODEL and FILE can come from standard input.")
    model = _open_model(model_path)
    check_metric(metric, model.classes)
    data = model.read(path, **dialect)
    truth, known = model.layout.targets(data, model.classes)
    if metric and not known.any():
        raise ValueError(f"--metric needs targets, and {path} has none.")
    inner, X = model.encoded(data)
    scores = decision_function(inner, X)
    columns = [*_kept(data, keep), ("prediction", inner.decide(scores))]
    if probabilities:
        columns += zip(model.classes or (), _probabilities(inner, X).T, strict=True)
    if len(columns) == 1:
        print("\n".join(inert(value) for value in columns[0][1]))
    else:
        _write_csv(columns)
    sys.stdout.flush()
    if known.any():
        Outcome.of(inner, scores[known], truth[known]).report(metric)


def _open_model(path: Path) -> FileModel:
    with path.open("rb") as file:  # Once, since it may be a pipe.
        if re.search(b"svm_type|solver_type", file.peek(16)[:16]):
            from jaxclf.io.libsvm_model import parse_libsvm

            return parse_libsvm(io.TextIOWrapper(file, "utf-8-sig").read(), path)
        model = read_model(file, path)
    if isinstance(model, FileModel):
        return model
    if not isinstance(model, Model) or model.n_features is None:
        raise ValueError(
            f"{path} holds a {type(model).__name__}, which cannot be applied to a file."
        )
    return FileModel(model, Indices(1, model.n_features))


def _kept(data: Any, names: list[str]) -> list[tuple[Any, Any]]:
    if names and isinstance(data, IndexedRows):
        raise ValueError("--keep names a table's column; this is a LIBSVM file.")
    return [(column, data.cells[column]) for column in map(data.require, names)] if names else []


def _probabilities(model: Model, X: Any) -> Any:
    if model.classes is None:
        raise ValueError("--probabilities needs a classifier, and this model is a regression.")
    try:
        return predict_proba(model, X)
    except TypeError as error:
        raise ValueError(
            "This model gives no probabilities. Train it with --probabilities, or svm-train -b 1."
        ) from error


def _write_csv(columns: list[tuple[Any, Any]]) -> None:
    names = [str(name) for name, _ in columns]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"The output would have two columns named {twice[0]!r}.")
    rows = zip(*(values for _, values in columns), strict=True)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerows(map(_as_text, row) for row in (names, *rows))


def _as_text(value: Any) -> str:
    """A cell that a spreadsheet would run as a formula gets an apostrophe."""
    text = inert(value)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
