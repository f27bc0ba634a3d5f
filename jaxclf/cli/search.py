"""`jaxclf train --search`."""

import sys
import warnings
from typing import Any

import jax
import numpy as np

import jaxclf as jc
from jaxclf.cli.recipes import Recipe
from jaxclf.cli.terminal import say
from jaxclf.core.fit import FitFunction
from jaxclf.selection.held_out import fit_options

__all__ = ["best_arguments"]

_FOLDS = 5
_MOST_ROWS = 5000
_COSTS = [0.1, 1.0, 10.0, 100.0, 1000.0]


def best_arguments(
    recipe: Recipe, fit: FitFunction, X: Any, y: Any, arguments: dict[str, Any], fixed: set[str]
) -> dict[str, Any]:
    """`arguments` with the C and γ, unless they are `fixed`, that cross-validate best."""
    kernel, grid = arguments.get("kernel"), {}
    if "C" in recipe.options:
        grid["C"] = _COSTS if kernel else [0.001, 0.01, *_COSTS]
    if kernel and hasattr(kernel, "gamma") and recipe.task != "outliers":
        # A polynomial's values, and so the time of its fit, explode with γ.
        powers = range(-3, 4 if kernel.stationary else 2)
        grid["gamma"] = [float(f"{kernel.gamma * 4.0**power:.3g}") for power in powers]
    if not (grid := {name: values for name, values in grid.items() if name not in fixed}):
        raise ValueError("--search has nothing to choose: it needs a C or γ that is not given.")

    rows = np.arange(len(y))
    if kernel and len(y) > _MOST_ROWS:
        rows = np.sort(np.random.default_rng(0).permutation(rows)[:_MOST_ROWS])
    with warnings.catch_warnings(action="ignore", category=jc.ConvergenceWarning):
        result = jc.selection.grid_search(
            fit,
            X[rows],
            y[rows],
            grid,
            folds=min(_FOLDS, len(rows)),
            fold_key=jax.random.key(0),
            refit=False,
            progress=sys.stderr.isatty(),
            **arguments,
        )
    chosen = " ".join(f"--{name} {value:g}" for name, value in result.best_params.items())
    measure = "R²" if recipe.task == "regression" else "accuracy"
    say(f"Chose {chosen}: cross-validated {measure} {result.best_score:.4f} on {len(rows):,} rows.")
    return fit_options(fit, arguments | result.best_params)
