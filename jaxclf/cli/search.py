"""`--search`: choosing a model's settings by cross-validation."""

import itertools
import sys
import warnings
from typing import Any

import jax
import numpy as np

import jaxclf as jc
from jaxclf.cli.plan import Plan
from jaxclf.core.fit import FitFunction

__all__ = ["FOLDS", "search"]

FOLDS = 5
_MOST_ROWS = 5000
_EXTENSIONS = 3
_COSTS = [0.1, 1.0, 10.0, 100.0, 1000.0]
_VALUES: dict[str, list[Any]] = {
    "nu": [0.05, 0.1, 0.2, 0.35, 0.5],
    "ridge": [0.001, 0.01, 0.1, 1.0, 10.0, 100.0],
    "smoothing": [1e-9, 1e-7, 1e-5, 1e-3, 1e-1],
    "depth": [2, 3, 4, 6, 8, 12, 16, 32],
    "epochs": [5, 15, 50, 150],
}
#: The factor between neighbours, on the axes that go on past their ends.
_STEPS = {"C": 10.0, "gamma": 4.0, "ridge": 10.0}

#: The settings, and a sentence about them.
type Choice = tuple[dict[str, Any], str]


def search(plan: Plan, layout: Any, X: Any, y: Any, metric: str | None) -> Choice | None:
    """The best values of the settings that are not given, if any. At its edge, the grid grows."""
    fit, X, arguments = plan.bind(layout, X, y)
    if not (grid := _first_grid(plan, arguments.get("kernel"), y)):
        return None
    rows = np.arange(len(y))
    if "kernel" in arguments and len(y) > _MOST_ROWS:
        rows = np.sort(np.random.default_rng(0).permutation(rows)[:_MOST_ROWS])
    scores: dict[tuple[Any, ...], float] = {}
    for extension in range(_EXTENSIONS + 1):
        new = [point for point in itertools.product(*grid.values()) if point not in scores]
        names = list(map(plan.recipe.keyword, grid))
        points = [{n: [value] for n, value in zip(names, point, strict=True)} for point in new]
        found = _mean_scores(fit, X[rows], y[rows], points, metric, arguments)
        scores |= zip(new, found, strict=True)
        best = max(scores, key=scores.__getitem__)
        if extension == _EXTENSIONS or not _extend(grid, best, scores):
            break
    chosen = dict(zip(grid, best, strict=True))
    measure = metric or ("R²" if plan.recipe.task == "regression" else "accuracy")
    flags = " ".join(f"--{name} {value:g}" for name, value in chosen.items())
    return chosen, f"{flags}: cross-validated {measure} {scores[best]:.4f} on {len(rows):,} rows."


def _first_grid(plan: Plan, kernel: Any, y: Any) -> dict[str, list[Any]]:
    options = plan.recipe.options
    grid = {name: list(_VALUES[name]) for name in options if name in _VALUES}
    if "C" in options:
        grid = {"C": list(_COSTS) if kernel else [0.001, 0.01, *_COSTS]}
    elif "hidden" in options:  # A network stops by itself, and its penalty is on a mean.
        grid = {"ridge": [1e-5, 1e-4, 1e-3, 1e-2]}
    elif "nu" in options:  # As shares of the largest that these classes allow.
        counts = np.unique(y, return_counts=True)[1]
        most = 2 * counts.min() / (counts.min() + counts.max())
        grid["nu"] = [_rounded(1.5 * most * value) for value in grid["nu"]]
    if hasattr(kernel, "gamma"):
        # A polynomial's values, and so the time of its fit, explode with γ.
        powers = range(-3, 4 if kernel.stationary else 2)
        grid["gamma"] = [_rounded(kernel.gamma * _STEPS["gamma"] ** power) for power in powers]
    return {name: values for name, values in grid.items() if name not in plan.settings}


def _mean_scores(
    fit: FitFunction, X: Any, y: Any, points: Any, metric: str | None, arguments: dict[str, Any]
) -> list[float]:
    with warnings.catch_warnings(action="ignore", category=jc.ConvergenceWarning):
        result = jc.selection.grid_search(
            fit,
            X,
            y,
            points,
            folds=min(FOLDS, len(y)),
            metric=metric,
            fold_key=jax.random.key(0),
            refit=False,
            progress=sys.stderr.isatty(),
            **arguments,
        )
    return np.nan_to_num(result.mean_scores, nan=-np.inf).tolist()


def _extend(grid: dict[str, list[Any]], best: tuple[Any, ...], scores: Any) -> bool:
    """Add a value past each end at which `best` beats its neighbour. Whether there was any."""
    grew = False
    for axis, (name, values) in enumerate(grid.items()):
        if name not in _STEPS or best[axis] not in (values[0], values[-1]):
            continue
        top = best[axis] == values[-1]
        neighbour = (*best[:axis], values[-2 if top else 1], *best[axis + 1 :])
        if scores[best] > scores[neighbour]:
            further = _rounded(best[axis] * _STEPS[name] ** (1 if top else -1))
            grid[name], grew = sorted([*values, further]), True
    return grew


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
