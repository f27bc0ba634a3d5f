"""`jaxclf train`."""

import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxclf.cli.examples import Examples, Selection
from jaxclf.cli.plan import Plan
from jaxclf.cli.recipes import DEFAULTS, Task, recipe_named
from jaxclf.cli.report import check_metric
from jaxclf.cli.terminal import say
from jaxclf.core.files import check_writable
from jaxclf.io.data_files import FileModel, read_data
from jaxclf.io.libsvm_data import IndexedRows
from jaxclf.io.saving import save

__all__ = ["Training", "train_file"]

_LIBSVM_MODELS = "svm", "nu-svm", "svr", "nu-svr", "one-class"


class Training(NamedTuple):
    """The options that are neither the model's own nor about reading the file."""

    output: Path | None
    libsvm: bool
    task: Task | None
    search: bool
    folds: int | None
    metric: str | None
    class_weight: list[str]
    scale: bool
    probabilities: bool


def train_file(
    path: Path,
    name: str | None,
    settings: dict[str, Any],
    selection: Selection,
    dialect: dict[str, Any],
    options: Training,
) -> None:
    _check(path, name, options)
    wanted = recipe_named(name).task if name else options.task
    examples = Examples.of(read_data(path, **dialect), selection, wanted, bool(options.task))
    name = name or DEFAULTS[examples.task]
    extras = options.class_weight, options.scale, options.probabilities
    plan, y = Plan(recipe_named(name), settings, *extras), examples.y
    plan.check(name)
    check_metric(options.metric, np.unique(y) if examples.task == "classification" else None)
    if options.libsvm and not isinstance(examples.data, IndexedRows):
        raise ValueError("--libsvm needs LIBSVM-format data: its models cannot hold CSV columns.")
    layout, started = examples.layout(), time.perf_counter()
    X = layout.encode(examples.data)
    if options.search:
        from jaxclf.cli.search import search

        if (found := search(plan, layout, X, y, options.metric)) is None:
            raise ValueError("--search has nothing to choose: the model's settings are all given.")
        say(f"Chose {found[1]}")
        plan = plan._replace(settings=settings | found[0])
    if options.search or options.folds is not None:
        _report_folds(plan, examples, options)
    if options.output is None:
        return
    fit, X, arguments = plan.bind(layout, X, y)
    if plan.recipe.shows_progress and sys.stderr.isatty():
        arguments["progress"] = True
    with plan.advising(layout):
        model = FileModel(plan.fit(fit, X, y, arguments), layout, tuple(dialect.items()))
    seconds = time.perf_counter() - started
    if options.libsvm:
        from jaxclf.io.libsvm_model import save_libsvm

        save_libsvm(options.output, model, order=y)
    else:
        save(options.output, model)
    size = "{:,} rows of {:,} features".format(*X.shape)
    say(f"Fitted {name} on {size} in {seconds:.1f} s; wrote {options.output}.")


def _check(path: Path, name: str | None, options: Training) -> None:
    """What can be refused before the file is read."""
    task, judges = recipe_named(name).task if name else None, options.search or options.folds
    if task and options.task not in (None, task):
        raise ValueError(f"--model {name} does not do --task {options.task}.")
    if task == "outliers" and judges:
        raise ValueError(f"--search and --folds need targets, which --model {name} does not use.")
    if options.metric and not judges:
        raise ValueError("--metric needs --search or --folds, or nothing is measured.")
    if options.libsvm and name not in (None, *_LIBSVM_MODELS):
        raise ValueError(f"--libsvm writes kernel SVMs, and --model {name} is not one.")
    if options.libsvm and options.scale:
        raise ValueError("--libsvm cannot store --scale; scale the file with svm-scale instead.")
    if options.output is None:
        if options.folds is None:
            raise ValueError("Name the model file to write with -o; or only measure, with --folds.")
        return
    check_writable(options.output)
    if options.output.exists() and options.output.samefile(path):
        raise ValueError(f"{options.output} is the data file; write the model to another.")


def _report_folds(plan: Plan, examples: Examples, options: Training) -> None:
    from jaxclf.cli.folds import cross_validated
    from jaxclf.cli.search import FOLDS

    count = min(FOLDS, len(examples.y)) if options.folds is None else options.folds
    outcome = cross_validated(plan, examples, count)
    say(f"Held out in {count} folds{', which also chose the settings' * options.search}:")
    outcome.report(options.metric)
