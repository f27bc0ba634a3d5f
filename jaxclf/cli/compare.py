"""`jaxclf compare`."""

import time
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rich.console import Console
from rich.progress import track
from rich.table import Column, Table
from rich.text import Text

import jaxclf as jc
from jaxclf.cli.examples import Examples, Selection
from jaxclf.cli.plan import Plan
from jaxclf.cli.recipes import RECIPES, Task, recipe_named
from jaxclf.cli.report import Outcome, check_metric
from jaxclf.cli.search import search
from jaxclf.cli.terminal import inert, say
from jaxclf.io.data_files import FileModel, read_data
from jaxclf.io.files import listing
from jaxclf.io.libsvm_data import IndexedRows

__all__ = ["Comparison", "compare_models"]

_HOLD_OUT_EVERY = 4
_FEW_CLASSES = 3  # More have their recalls listed under the table.
_FLAGS = "--model", "-C", "--gamma"


class Comparison(NamedTuple):
    """The options that are neither the models' own nor about reading the files."""

    test: Path | None
    task: Task | None
    search: bool
    metric: str | None
    class_weight: list[str]
    scale: bool


def compare_models(
    path: Path | None,
    names: list[str] | None,
    settings: dict[str, Any],
    selection: Selection,
    dialect: dict[str, Any],
    options: Comparison,
) -> None:
    if path is None and options.test is not None:
        raise ValueError("--test needs a training FILE too.")
    tasks = {recipe_named(name).task for name in names or ()} | ({options.task} - {None})
    if len(tasks) > 1 or "outliers" in tasks:
        raise ValueError("compare fits classifiers or regressions, and only one kind at a time.")
    data = _digits() if path is None else read_data(path, **dialect)
    examples = Examples.of(data, selection, next(iter(tasks), None), bool(options.task))
    classes = np.unique(examples.y) if examples.task == "classification" else None
    check_metric(options.metric, classes)
    if classes is None and options.class_weight:
        raise ValueError("--class-weight does not apply to a regression.")
    layout, X, y, X_test, truth = _split(examples, options.test, dialect, classes)
    say(f"{len(y):,} training rows, {len(truth):,} held-out rows, {X.shape[1]:,} features.")

    names = names or [name for name, recipe in RECIPES.items() if recipe.task == examples.task]
    errors, remarks, results = Console(stderr=True), [], {}
    for name in track(
        names, "Fitting", console=errors, transient=True, disable=not errors.is_terminal
    ):
        own = {key: value for key, value in settings.items() if key in RECIPES[name].options}
        plan = Plan(RECIPES[name], own, options.class_weight, options.scale)
        with warnings.catch_warnings(record=True) as caught, plan.advising(layout, _FLAGS):
            try:
                if options.search:
                    plan, summary = _tuned(plan, layout, X, y, options.metric)
                    remarks.append(f"{name}: {summary}")
                results[name] = _trial(plan, layout, X, y, X_test, truth)
            except ValueError as error:
                remarks.append(f"{name} failed: {error}")
        remarks += dict.fromkeys(f"{name}: {warning.message}" for warning in caught)
    if not results:
        raise ValueError(remarks[-1])
    _print_table(names, results, options.metric)
    for remark in remarks:
        say(remark)


def _split(
    examples: Examples, test_path: Path | None, dialect: dict[str, Any], classes: Any
) -> tuple[Any, ...]:
    """The layout; and the encoded rows and the targets, for training and for the test."""
    if test_path is None:
        held = _held_out(np.zeros(len(examples.y)) if classes is None else examples.y)
        examples, test = examples.take(~held), examples.take(held).data
    layout = examples.layout()
    X = layout.encode(examples.data)
    if test_path is not None:
        test = FileModel(None, layout, tuple(dialect.items())).read(test_path)
        if isinstance(test, IndexedRows) and (extra := layout.unknown(test)).nnz:
            say(f"Left out feature(s) that no training row has: {listing(np.unique(extra.col))}.")
    truth, known = layout.targets(test, classes)
    if not known.any():
        raise ValueError("There are no held-out rows with targets.")
    if classes is not None and not np.isin(truth[known], classes).any():
        theirs, ours = (listing(map(repr, np.unique(a).tolist())) for a in (truth[known], classes))
        raise ValueError(f"The held-out labels, {theirs}, are none of the training file's: {ours}.")
    return layout, X, examples.y, layout.encode(test)[known], truth[known]


def _tuned(plan: Plan, layout: Any, X: Any, y: Any, metric: str | None) -> tuple[Plan, str]:
    if (found := search(plan, layout, X, y, metric)) is None:
        return plan, "its settings are all given."
    return plan._replace(settings=plan.settings | found[0]), found[1]


def _trial(
    plan: Plan, layout: Any, X: Any, y: Any, X_test: Any, truth: Any
) -> tuple[Outcome, list[str]]:
    """The outcome, and the times of the fit and of the prediction."""
    started = time.perf_counter()
    fit, X, arguments = plan.bind(layout, X, y)
    model, fitted = plan.fit(fit, X, y, arguments), time.perf_counter()
    outcome = Outcome.of(model, jc.decision_function(model, X_test), truth)
    return outcome, [f"{fitted - started:.2f} s", f"{time.perf_counter() - fitted:.2f} s"]


def _print_table(names: list[str], results: dict[str, Any], metric: str | None) -> None:
    first: Outcome = next(iter(results.values()))[0]
    titles = [*_cells(first, metric), "Fit", "Predict"]
    numbers = (Column(Text(inert(title)), justify="right") for title in titles)
    model = Column("Model", no_wrap=True)
    table = Table(model, *numbers, box=None, caption="Times include compilation.")
    for name in names:
        outcome, times = results.get(name, (None, []))
        table.add_row(
            name, *([*_cells(outcome, metric).values(), *times] if times else "-" * len(titles))
        )
    table.add_row("baseline", *_cells(first.baseline(), metric).values())
    console = Console()
    console.width = max(
        console.width, console.measure(table, options=console.options.update_width(400)).maximum
    )
    console.print(table)
    first.name_strangers()
    if first.classes is not None and len(first.recalls()) > _FEW_CLASSES:
        for name, (outcome, _) in results.items():
            say(f"{name}, recall: {outcome.listed_recalls()}")


def _cells(outcome: Outcome, metric: str | None) -> dict[str, str]:
    extra = {metric: f"{outcome.measure(metric):.4f}"} if metric else {}
    if outcome.classes is None:
        return {"RMSE": f"{outcome.error:,.6g}", "R²": f"{outcome.r_squared:.4f}", **extra}
    recalls = {
        f"Recall {label!s:.16}": hit / size for label, (hit, size) in outcome.recalls().items()
    }
    if len(outcome.recalls()) > _FEW_CLASSES or len(recalls) < len(outcome.recalls()):
        recalls = {"Lowest recall": min(hit / size for hit, size in outcome.recalls().values())}
    shown = {title: f"{value:.1%}" for title, value in recalls.items()}
    return {"Accuracy": f"{outcome.accuracy:.2%}", **extra, **shown}


def _digits() -> IndexedRows:
    from scipy.sparse import csr_array
    from sklearn.datasets import load_digits

    X, y = load_digits(return_X_y=True)
    say("Data: scikit-learn's 8x8 digits.")
    return IndexedRows(csr_array(np.c_[np.zeros(len(X)), X / 16]), y)


def _held_out(y: np.ndarray) -> np.ndarray:
    """A quarter of each class, at random but always the same; a rare class stays in training."""
    held, random = np.zeros(len(y), bool), np.random.default_rng(0)
    for label in np.unique(y):
        rows = np.flatnonzero(y == label)
        held[random.permutation(rows)[: (len(rows) + 1) // _HOLD_OUT_EVERY]] = True
    return held
