"""`jaxclf train`."""

import sys
import time
from pathlib import Path
from typing import Any

from jaxclf.cli.examples import Selection, labelled_rows, learn_layout
from jaxclf.cli.recipes import recipe_named
from jaxclf.cli.terminal import say
from jaxclf.core.advice import caller_has
from jaxclf.core.files import check_writable
from jaxclf.io.data_files import FileModel, read_data
from jaxclf.io.libsvm_data import Indices
from jaxclf.io.libsvm_model import save_libsvm
from jaxclf.io.saving import save

__all__ = ["train_file"]


def train_file(
    path: Path,
    output: Path,
    name: str,
    settings: dict[str, Any],
    selection: Selection,
    dialect: dict[str, Any],
    *,
    search: bool,
    libsvm: bool,
) -> None:
    recipe = recipe_named(name)
    if extra := settings.keys() - set(recipe.options):
        raise ValueError(f"--{min(extra)} does not apply to --model {name}.")
    if libsvm and "kernel" not in recipe.options:
        raise ValueError(f"--libsvm writes kernel SVMs, and --model {name} is not one.")
    check_writable(output)
    if output.exists() and output.samefile(path):
        raise ValueError(f"{output} is the data file; write the model to another.")

    data, y = labelled_rows(read_data(path, **dialect), selection, recipe.task)
    layout = learn_layout(data, selection, recipe.task)
    if libsvm and not isinstance(layout, Indices):
        raise ValueError("--libsvm needs LIBSVM-format data: its models cannot hold CSV columns.")
    fit, X, arguments = recipe.bind(layout.encode(data), y, settings)
    started = time.perf_counter()
    if search:
        from jaxclf.cli.search import best_arguments

        arguments = best_arguments(recipe, fit, X, y, arguments, fixed=set(settings))
    if recipe.shows_progress and sys.stderr.isatty():
        arguments["progress"] = True
    with caller_has(recipe.flags):
        model, _ = fit(X, y, **arguments)
    seconds = time.perf_counter() - started
    if libsvm:
        save_libsvm(output, FileModel(model, layout), order=y)
    else:
        save(output, FileModel(model, layout))
    rows, width = X.shape
    say(f"Fitted {name} on {rows:,} rows of {width:,} features in {seconds:.1f} s; wrote {output}.")
