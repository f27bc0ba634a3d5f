"""What a row of the benchmark states."""

import dataclasses
import importlib
import pkgutil
from collections.abc import Callable
from typing import Any

from experiments.datasets import Datasets, Split

#: The name of our own contender; all others are peers.
OURS = "jaxclf"


@dataclasses.dataclass(frozen=True)
class Contender:
    """One library, set up for one data set.

    Attributes:
        fit: The timed call, from NumPy arrays to a fitted result.
        predict: `(fitted, X)` to labels, which give the test accuracy.
        objective: `(fitted)` to the minimised value, by one formula for all contenders.
        X_test: The test rows, if this library prefers another layout than the data set's.
        flops: `(fitted, X)` to the operations in the matrix product that `predict` cannot avoid.
    """

    fit: Callable[[], Any]
    predict: Callable[[Any, Any], Any] | None = None
    objective: Callable[[Any], float] | None = None
    X_test: Any = None
    flops: Callable[[Any, Any], float] | None = None


@dataclasses.dataclass(frozen=True)
class Row:
    """One problem, and what counts as meeting the target on it.

    Attributes:
        name: "family: details". Filters match it, and each family gets a geometric mean.
        load: Gives the data.
        contenders: Each library's untimed set-up. A peer that is not installed is left out.
        time_predict: Whether to time `predict` too, on the test set and on one row.
        speedup, allowance: The target is `ours <= fastest peer / speedup + allowance` seconds.
        predict_speedup: That of a batch prediction.
        quick: If the fastest peer takes fewer seconds, the target is to be no slower.
        objective_slack: How far our objective may be above the best peer's, relatively.
        accuracy_slack: How far our accuracy may be below the fastest peer's.
    """

    name: str
    load: Callable[[Datasets], Split]
    contenders: dict[str, Callable[[Split], Contender]]
    time_predict: bool = False
    speedup: float = 2.0
    predict_speedup: float = 2.0
    allowance: float = 0.0
    quick: float = 0.0
    objective_slack: float = 1e-4
    accuracy_slack: float = 0.002


def all_rows(seed: int = 0) -> dict[str, Row]:
    """Every row, by name. `seed` draws those of the regimes."""
    package = importlib.import_module("experiments.benchmark.rows")
    names = [module.name for module in pkgutil.iter_modules(package.__path__)]
    modules = [importlib.import_module(f"{package.__name__}.{name}") for name in names]
    drawers = (f"experiments.benchmark.{name}_rows" for name in ("regime", "linear_regime"))
    drawn = [row for name in drawers for row in importlib.import_module(name).rows(seed)]
    fixed = [row for module in modules for row in module.ROWS]
    return {row.name: row for row in (*drawn, *fixed)}
