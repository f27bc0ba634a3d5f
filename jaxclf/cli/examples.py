"""From the rows of a data file to the examples that a model is fitted on."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxclf.cli.recipes import Task
from jaxclf.cli.terminal import say
from jaxclf.io.files import listing
from jaxclf.io.libsvm_data import IndexedRows, Indices

__all__ = ["Examples", "Selection"]

_MOST_CLASSES, _FEW_CLASSES = 1000, 20


class Selection(NamedTuple):
    """The options that name a table's columns."""

    target: str | None = None
    drop: Sequence[str] = ()
    text: Sequence[str] = ()
    number: Sequence[str] = ()

    def column(self, table: Any, task: Task | None) -> str | None:
        """The target column. Outlier detection has none, unless it is named."""
        if self.target is not None:
            return table.require(self.target)
        return None if task == "outliers" else table.cells.columns[-1]


class Examples(NamedTuple):
    """The rows of a file that have a target, and those targets."""

    data: Any
    y: Any
    task: Task
    selection: Selection

    @classmethod
    def of(cls, data: Any, selection: Selection, wanted: Task | None, sure: bool) -> Examples:
        """For the `wanted` task, or else the one that the target suggests.

        Unless the user is `sure`, a table's quantities are not taken for classes.
        """
        if isinstance(data, IndexedRows) and any(selection):
            raise ValueError(
                "--target, --drop, --text and --number name CSV columns; this is a LIBSVM file."
            )
        if wanted == "outliers":
            return cls(data, None, wanted, selection)
        y: Any
        if not isinstance(data, IndexedRows):
            data, y, task = _from_table(data, selection, wanted, sure)
        elif (y := data.y) is None:
            raise ValueError("The training file has no labels.")
        else:  # Whole numbers are classes here, as they are to svm-train.
            is_regression = y.dtype.kind == "f" and _are_quantities(y)
            task = wanted or ("regression" if is_regression else "classification")
        if task == "classification":
            _describe_classes(y)
        else:
            hint = "" if wanted else " (--task classification takes them for classes)"
            say(f"A regression on values from {y.min():,.6g} to {y.max():,.6g}{hint}.")
        return cls(data, y, task, selection)

    def take(self, chosen: np.ndarray) -> Examples:
        """Those where the mask is true."""
        return self._replace(data=self.data.take(np.flatnonzero(chosen)), y=self.y[chosen])

    def layout(self) -> Any:
        """The `Indices` or `Columns` of these rows."""
        if isinstance(self.data, IndexedRows):
            return Indices.learn(self.data)
        from jaxclf.io.columns import Columns

        _, drop, text, number = self.selection
        target = self.selection.column(self.data, self.task)
        return Columns.learn(self.data, target, text=text, drop=drop, number=number)


def _from_table(
    table: Any, selection: Selection, task: Task | None, sure: bool
) -> tuple[Any, np.ndarray, Task]:
    from jaxclf.io.columns import is_numeric, targets

    column = str(selection.column(table, task))
    hint = "" if selection.target else ", the last column (--target chooses another)"
    say(f"Target: {column}{hint}.")
    named_text = column in map(table.find, selection.text)
    if task != "regression" and not (sure or named_text) and _holds_quantities(table, column):
        if task:
            raise ValueError(
                f"The target {column!r} looks like a quantity, not like classes. Fit a regression, "
                "such as --model svr; or pass --task classification."
            )
        task = "regression"
    if task == "regression" and not is_numeric(table, column):
        raise ValueError(
            f"A regression needs numbers, but the target {column!r} does not hold them."
        )
    y, present = targets(table, column, task == "regression")
    if not present.any():
        raise ValueError(f"The target column {column!r} is empty; choose one with --target.")
    if not present.all():
        say(f"Left out {(~present).sum():,} row(s) with no target.")
    return table.take(np.flatnonzero(present)), y[present], task or "classification"


def _holds_quantities(table: Any, column: str) -> bool:
    from jaxclf.io.columns import is_numeric, targets

    cells = table.cells[column]
    if cells.nunique() <= min(_FEW_CLASSES, max(len(cells) / 2, 5)) or not is_numeric(
        table, column
    ):
        return False
    values, present = targets(table, column, numeric=True)
    return _are_quantities(values[present])


def _are_quantities(values: np.ndarray) -> bool:
    """Many values are, unless they are numbered as classes would be, and none of them is rare."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= _FEW_CLASSES:
        return len(distinct) > max(len(values) / 2, 5)
    numbered = distinct[0] in (0, 1) and (np.diff(distinct) == 1).all()
    return not (numbered and counts.min() > max(counts.mean() / 10, 1))


def _describe_classes(y: np.ndarray) -> None:
    labels, counts = np.unique(y, return_counts=True)
    if len(labels) > min(_MOST_CLASSES, max(_FEW_CLASSES, len(y) / 2)):
        raise ValueError(
            f"The target has {len(labels):,} distinct values in {len(y):,} rows, too many for "
            "classes. Choose another with --target, or a regression such as --model svr."
        )
    sizes = (f"{label} ({count:,})" for label, count in zip(labels, counts, strict=True))
    say(f"{len(labels)} classes: {listing(sizes)}.")
    if len(y) > _FEW_CLASSES and (counts == 1).any():
        rare = listing(map(repr, labels[counts == 1].tolist()))
        say(f"warning: Only one row has the class {rare}. Is it a typo, or a row of totals?")
