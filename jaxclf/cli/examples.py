"""From the rows of a data file to the examples that a model is fitted on."""

from typing import Any, NamedTuple

import numpy as np

from jaxclf.cli.recipes import Task
from jaxclf.cli.terminal import say
from jaxclf.io.files import listing
from jaxclf.io.libsvm_data import IndexedRows, Indices

__all__ = ["Selection", "labelled_rows", "learn_layout"]

_MOST_CLASSES = 1000


class Selection(NamedTuple):
    """The options that name CSV columns."""

    target: str | None
    drop: list[str]
    text: list[str]

    def column(self, table: Any, task: Task) -> str | None:
        """The target column. Outlier detection has none, unless it is named."""
        if self.target is not None:
            return table.require(self.target)
        return None if task == "outliers" else table.cells.columns[-1]


def labelled_rows(data: Any, selection: Selection, task: Task) -> tuple[Any, Any]:
    """The rows that have a target, and those targets."""
    if isinstance(data, IndexedRows) and any(selection):
        raise ValueError("--target, --drop and --text name CSV columns; this is a LIBSVM file.")
    if task == "outliers":
        return data, None
    if isinstance(data, IndexedRows):
        if (y := data.y) is None:
            raise ValueError("The training file has no labels.")
    else:
        from jaxclf.io.columns import report_look_alikes, targets

        column = str(selection.column(data, task))
        hint = "" if selection.target else ", the last column (--target chooses another)"
        say(f"Target: {column}{hint}.")
        y, present = targets(data, column, task == "regression")
        if not present.any():
            raise ValueError(f"The target column {column!r} is empty; choose one with --target.")
        if not present.all():
            say(f"Left out {(~present).sum():,} row(s) with no target.")
        data, y = data.take(np.flatnonzero(present)), y[present]
        if task == "classification":
            report_look_alikes(column, np.unique(y))
    if task == "classification":
        _describe_classes(y)
    return data, y


def learn_layout(data: Any, selection: Selection, task: Task) -> Any:
    """The `Indices` or `Columns` of the training rows."""
    if isinstance(data, IndexedRows):
        return Indices.learn(data)
    from jaxclf.io.columns import Columns

    target = selection.column(data, task)
    return Columns.learn(data, target, text=selection.text, drop=selection.drop)


def _describe_classes(y: np.ndarray) -> None:
    labels, counts = np.unique(y, return_counts=True)
    if len(labels) > min(_MOST_CLASSES, max(20, len(y) / 2)):
        raise ValueError(
            f"The target has {len(labels):,} distinct values in {len(y):,} rows, too many for "
            "classes. Choose another with --target, or a regression such as --model svr."
        )
    sizes = (f"{label} ({count:,})" for label, count in zip(labels, counts, strict=True))
    say(f"{len(labels)} classes: {listing(sizes)}.")
    if len(y) > 20 and (counts == 1).any():
        rare = listing(map(repr, labels[counts == 1].tolist()))
        say(f"warning: Only one row has the class {rare}. Is it a typo, or a row of totals?")
