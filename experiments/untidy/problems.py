"""One seeded generator of untidy problems: tables with the flaws that real ones have.

A table starts as Gaussian columns that carry a signal. Each flaw then rewrites some columns, cells
or rows in place, so the shape stays as asked and compiled code is reused.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

__all__ = ["FLAWS", "Table", "cost", "labels", "table", "targets", "weights"]


class Table(NamedTuple):
    """(n, d) float64 rows, (n, 4) standardised signals that they predict, and their flaws."""

    X: np.ndarray
    signals: np.ndarray
    flaws: tuple[str, ...]


def table(rng: Generator, rows: int, width: int, density: float = 1.0) -> Table:
    """A table of at least 6 columns with up to three flaws; about `density` of it is not zero."""
    hidden = rng.normal(size=(rows, width))
    if density < 1:
        hidden *= rng.random((rows, width)) < density
    X, flaws = hidden.copy(), rng.choice(list(FLAWS), rng.integers(4), replace=False)
    direction = rng.normal(size=(width, 4))
    for name in sorted(flaws, key=list(FLAWS).index):
        columns = rng.choice(width, 4, replace=False)
        FLAWS[name](rng, X, hidden, columns)
        direction[columns] *= np.sqrt(1 + density * width / 8)  # The flawed columns must matter.
    signals = hidden @ direction
    return Table(X, (signals - signals.mean(0)) / signals.std(0), tuple(map(str, flaws)))


def labels(rng: Generator, table: Table, classes: int = 2) -> np.ndarray:
    """Codes from 0, from separable to very noisy; sometimes the last class has just a few rows."""
    scores = table.signals[:, :classes]
    scores = scores + rng.choice([0, 0.1, 0.5, 2]) * rng.normal(size=scores.shape)
    y = scores.argmax(1)
    if rng.random() < 0.2:
        y = scores[:, :-1].argmax(1)
        y[np.argsort(scores[:, -1])[-rng.integers(2, 6) :]] = classes - 1
    y[:classes] = np.where(np.isin(range(classes), y[classes:]), y[:classes], range(classes))
    return y


def targets(rng: Generator, table: Table) -> np.ndarray:
    """Real targets of any unit and level, with Gaussian or heavy-tailed noise."""
    noise = rng.standard_t(rng.choice([2, 100]), len(table.X)) * rng.choice([0.01, 0.3, 1])
    unit = 10.0 ** rng.choice([-6, -2, 0, 0, 0, 2, 5, 9])
    return unit * (table.signals[:, 0] + noise + rng.choice([0, 0, 10, 1e4]))


def weights(rng: Generator, y: np.ndarray | int) -> np.ndarray:
    """Equal weights, counts with zeros, or weights over six decades; for labels, or `y` rows.

    The first row of each class has weight.
    """
    y = np.zeros(y) if isinstance(y, int) else y
    kinds = np.ones(len(y)), rng.poisson(1, len(y)) * 1.0, 10 ** rng.uniform(-3, 3, len(y))
    weight = kinds[rng.choice(3, p=[0.6, 0.2, 0.2])]
    first = np.unique(y, return_index=True)[1]
    weight[first] += weight[first] == 0
    return weight


def cost(rng: Generator, decades: float = 6) -> float:
    """A value of C: near 1 half of the time, and otherwise anywhere within `decades` of it."""
    return float(10 ** (rng.uniform(-1, 1) * rng.choice([1, decades])))


def _dummies(rng: Generator, X: np.ndarray, hidden: np.ndarray, columns: np.ndarray) -> None:
    share = [0.25] * 4 if rng.random() < 0.5 else [0.6, 0.3, 0.08, 0.02]
    X[:, columns] = hidden[:, columns] = np.eye(4)[rng.choice(4, len(X), p=share)]


def _heavy_tails(rng: Generator, X: np.ndarray, hidden: np.ndarray, columns: np.ndarray) -> None:
    X[:, columns[0]] = np.exp(8 + 2 * hidden[:, columns[0]])
    X[:, columns[1]] = hidden[:, columns[1]] / abs(rng.normal(size=len(X)))


def _timestamps(rng: Generator, X: np.ndarray, hidden: np.ndarray, columns: np.ndarray) -> None:
    """Seconds or milliseconds; sometimes a start and an end, whose difference is what matters."""
    start, end = columns[:2]
    hidden[:, start] = rng.normal(size=len(X))
    X[:, start] = np.round(1.7e9 + 10 ** rng.uniform(3, 7.5) * hidden[:, start])
    if rng.random() < 0.5:
        X[:, end] = X[:, start] + 10 + 3 * hidden[:, end]
    X[:, [start, end]] *= rng.choice([1, 1000])


def _powers(rng: Generator, X: np.ndarray, hidden: np.ndarray, columns: np.ndarray) -> None:
    year, columns = rng.integers(1950, 2025, len(X)), columns[: rng.integers(2, 5)]
    powers = 1 + np.arange(len(columns))
    X[:, columns] = year[:, None].astype(float) ** powers
    hidden[:, columns] = ((year[:, None] - 1987) / 25) ** powers


def _units(rng: Generator, X: np.ndarray, hidden: np.ndarray, columns: np.ndarray) -> None:
    if rng.random() < 0.5:
        X[:, columns] *= 10 ** rng.uniform(-8, 8, len(columns))
    else:
        X *= 10 ** rng.uniform(-4, 4)


def _offsets(rng: Generator, X: np.ndarray, hidden: np.ndarray, columns: np.ndarray) -> None:
    X[:, columns] += 10 ** rng.uniform(1, 7, len(columns))


def _collinear(rng: Generator, X: np.ndarray, hidden: np.ndarray, columns: np.ndarray) -> None:
    """A copy of a column, or a total of two; exactly, or but for a trace of its own signal."""
    first, second, total = columns[:3]
    X[:, total] = X[:, first] + rng.choice([0, 2]) * X[:, second]
    X[:, total] += rng.choice([0, 0, 1e-3, 1e-6]) * X[:, total].std() * hidden[:, total]


def _constant(rng: Generator, X: np.ndarray, hidden: np.ndarray, columns: np.ndarray) -> None:
    X[:, columns[:2]] = 0, rng.choice([1, 0.1, 2024])


def _near_duplicates(rng: Generator, X: np.ndarray, hidden: np.ndarray, _: np.ndarray) -> None:
    source, copy = rng.integers(len(X), size=(2, len(X) // 3))
    jitter = rng.choice([0, 1e-7, 1e-4]) * rng.normal(size=(len(copy), X.shape[1]))
    X[copy], hidden[copy] = X[source] * (1 + jitter), hidden[source]


def _sentinels(rng: Generator, X: np.ndarray, hidden: np.ndarray, columns: np.ndarray) -> None:
    rows = rng.choice(len(X), rng.choice([1, 1, 5, len(X) // 20]), replace=False)
    value = rng.choice([-999, -9999, 99999, 999999999, 2**31 - 1])
    X[np.ix_(rows, columns[: rng.choice([1, 1, 3])])] = value


#: `flaw(rng, X, hidden, columns)` rewrites X, and `hidden` too if the signal follows the change.
FLAWS: dict[str, Callable[[Generator, np.ndarray, np.ndarray, np.ndarray], None]] = {
    "dummies": _dummies,
    "heavy tails": _heavy_tails,
    "timestamps": _timestamps,
    "powers of a year": _powers,
    "units": _units,
    "offsets": _offsets,
    "collinear": _collinear,
    "constant": _constant,
    "near-duplicate rows": _near_duplicates,
    "sentinels": _sentinels,
}
