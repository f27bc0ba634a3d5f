"""`jaxclf compare`."""

import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track
from rich.table import Column, Table

import jaxclf as jc
from jaxclf.cli.examples import Selection, labelled_rows, learn_layout
from jaxclf.cli.recipes import RECIPES, Recipe, recipe_named
from jaxclf.cli.terminal import say
from jaxclf.core.advice import caller_has
from jaxclf.io.data_files import FileModel, read_data
from jaxclf.io.files import listing
from jaxclf.io.libsvm_data import IndexedRows

__all__ = ["compare_models"]

_HOLD_OUT_EVERY = 4


def compare_models(
    path: Path | None,
    test_path: Path | None,
    names: list[str] | None,
    settings: dict[str, Any],
    selection: Selection,
    dialect: dict[str, Any],
) -> None:
    if path is None and test_path is not None:
        raise ValueError("--test needs a training FILE too.")
    names = names or [name for name, recipe in RECIPES.items() if recipe.task == "classification"]
    if others := [name for name in names if recipe_named(name).task != "classification"]:
        raise ValueError(f"compare fits classifiers, and {others[0]} is not one.")
    data = _digits() if path is None else read_data(path, **dialect)
    data, y = labelled_rows(data, selection, "classification")
    if test_path is None:
        held = _held_out(y)
        data, test, y = data.take(np.flatnonzero(~held)), data.take(np.flatnonzero(held)), y[~held]
    layout = learn_layout(data, selection, "classification")
    X = layout.encode(data)
    if test_path is not None:
        test = FileModel(None, layout).read(test_path, **dialect)
        if isinstance(test, IndexedRows) and (extra := layout.unknown(test)).nnz:
            say(f"Left out feature(s) that no training row has: {listing(np.unique(extra.col))}.")
    y_test, known = layout.targets(test, numeric=False)
    if not known.any():
        raise ValueError("There are no held-out rows with labels.")
    X_test, y_test = layout.encode(test)[known], y_test[known]
    say(f"{len(y):,} training rows, {len(y_test):,} held-out rows, {X.shape[1]:,} features.")

    numbers = (Column(title, justify="right") for title in ("Accuracy", "Fit", "Predict"))
    table = Table("Model", *numbers, box=None, caption="Times include compilation.")
    errors, remarks = Console(stderr=True), []
    for name in track(
        names, "Fitting", console=errors, transient=True, disable=not errors.is_terminal
    ):
        flags = {"--model", "-C", "--gamma"} & {*RECIPES[name].flags}
        with warnings.catch_warnings(record=True) as caught, caller_has(flags):
            try:
                cells = _trial(RECIPES[name], settings, X, y, X_test, y_test)
            except ValueError as error:
                cells = ["-"] * 3
                remarks.append(f"{name} failed: {error}")
        remarks += dict.fromkeys(f"{name}: {warning.message}" for warning in caught)
        table.add_row(name, *cells)
    if all(cell == "-" for cell in table.columns[1].cells):
        raise ValueError(remarks[0])
    Console().print(table)
    for remark in remarks:
        say(remark)


def _trial(
    recipe: Recipe, settings: dict[str, Any], X: Any, y: Any, X_test: Any, y_test: Any
) -> list[str]:
    settings = {name: value for name, value in settings.items() if name in recipe.options}
    started = time.perf_counter()
    fit, X, arguments = recipe.bind(X, y, settings)
    model, _ = fit(X, y, **arguments)
    fitted = time.perf_counter()
    accuracy = np.mean(jc.predict(model, X_test) == y_test)
    return [f"{accuracy:.2%}", f"{fitted - started:.2f} s", f"{time.perf_counter() - fitted:.2f} s"]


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
