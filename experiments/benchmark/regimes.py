"""Kinds of data. A seed draws each problem's size, difficulty and settings."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from experiments.datasets import Split

__all__ = ["KERNEL_REGIMES", "OTHER_REGIMES", "Problem", "Settings", "problems"]

_TEST_ROWS = 4000


class Settings(NamedTuple):
    """In scikit-learn's terms. A `gamma` of None is its "scale"."""

    C: float
    gamma: float | None = None
    kernel: str = "rbf"
    balanced: bool = False


class Problem(NamedTuple):
    """`draw(rng, labels, features)` gives a row for each label; `shares` are the classes'."""

    regime: str
    rows: int
    features: int
    shares: np.ndarray
    settings: Settings
    draw: Callable[[Generator, np.ndarray, int], Any]
    seed: int

    def __str__(self) -> str:
        return f"{self.regime}, {self.rows:,} x {self.features:,}, {len(self.shares)} classes"

    def split(self) -> Split:
        rng, classes = np.random.default_rng(self.seed), len(self.shares)
        y = rng.choice(classes, self.rows + min(self.rows // 2, _TEST_ROWS), p=self.shares)
        y[rng.choice(self.rows, 5 * classes, replace=False)] = np.arange(5 * classes) % classes
        X = self.draw(rng, y, self.features).astype(np.float32)
        return Split(X[: self.rows], y[: self.rows], X[self.rows :], y[self.rows :])


def problems(seed: int, regimes: Iterable[str], count: int = 2) -> Iterator[Problem]:
    """`count` problems of each of these regimes."""
    known = KERNEL_REGIMES | OTHER_REGIMES
    for regime in regimes:
        number, state = list(known).index(regime), known[regime]
        for index in range(count):
            rng = np.random.default_rng([seed, number, index])
            rows, features, shares, settings, draw = state(rng)
            seeded = int(rng.integers(2**31))
            yield Problem(regime, rows, features, shares / shares.sum(), settings, draw, seeded)


def _table(apart: float, rng: Generator, y: np.ndarray, features: int) -> np.ndarray:
    """Clusters about `apart` deviations apart, in correlated columns, some skewed or rounded."""
    informative, clusters = min(features, 12), 3 * (y.max() + 1)
    centres = rng.normal(size=(clusters, informative)) * apart / np.sqrt(2 * informative)
    X = rng.normal(size=(len(y), features))
    X[:, :informative] += centres[3 * y + rng.integers(3, size=len(y))]
    X = X @ (np.linalg.qr(rng.normal(size=(features, features)))[0] * rng.uniform(0.5, 1, features))
    kind = rng.integers(5, size=features)
    X = np.where(kind == 0, np.logaddexp(0, 2 * X), np.where(kind == 1, np.round(2 * X), X))
    return (X - X.mean(0)) / X.std(0)


def _embeddings(apart: float, rng: Generator, y: np.ndarray, features: int) -> np.ndarray:
    """Unit vectors with a slowly decaying spectrum."""
    centres = rng.normal(size=(y.max() + 1, features)) * apart / np.sqrt(2 * features)
    X = (centres[y] + rng.normal(size=(len(y), features))) * np.arange(1, features + 1) ** -0.2
    X = X @ np.linalg.qr(rng.normal(size=(features, features)))[0]
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def _one_hot(rng: Generator, y: np.ndarray, features: int) -> np.ndarray:
    """Twenty categorical columns, whose levels' frequencies depend a little on the class."""
    X = np.zeros((len(y), features))
    for levels in np.array_split(np.arange(features), 20):
        odds = -np.log(np.arange(1, len(levels) + 1)) + 0.4 * rng.normal(size=(2, len(levels)))
        chosen = (odds[y] + rng.gumbel(size=(len(y), len(levels)))).argmax(1)
        X[np.arange(len(y)), levels[chosen]] = 1
    return X


def _text(rng: Generator, y: np.ndarray, features: int) -> Any:
    """TF-IDF of words drawn by Zipf's law. A class has its own order for some of them."""
    from scipy.sparse import csr_array
    from sklearn.feature_extraction.text import TfidfTransformer

    row = np.repeat(np.arange(len(y)), rng.lognormal(4.7, 0.5, len(y)).astype(int) + 5)
    rank = (np.exp(rng.uniform(np.log(3), np.log(features), len(row))) - 3).astype(int)
    topical = rng.random(len(row)) < 0.15 * rng.random(len(y))[row]
    word = rng.permutation(features)[(rank + topical * 97 * (1 + y[row])) % features]
    places = row.astype(np.int32), word.astype(np.int32)
    counts = csr_array((np.ones(len(row)), places), (len(y), features))
    return csr_array(TfidfTransformer(sublinear_tf=True).fit_transform(counts))


def _between(rng: Generator, low: float, high: float) -> int:
    """A whole number whose logarithm is uniform."""
    return round(np.exp(rng.uniform(np.log(low), np.log(high))))


def _sizes(rng: Generator, *ranges: tuple[float, float]) -> tuple[int, int, np.ndarray]:
    """Rows, features, and the shares of some roughly equal classes."""
    rows, features, classes = (_between(rng, *each) for each in ranges)
    return rows, features, rng.uniform(1, 2, classes)


def _clusters(rng: Generator, low: float, high: float) -> Any:
    return functools.partial(_table, rng.uniform(low, high))


def _small(rng: Generator) -> Any:
    sizes = _sizes(rng, (200, 2000), (5, 100), (3, 25))
    return *sizes, Settings(_between(rng, 1, 10)), _clusters(rng, 4, 8)


def _middling(rng: Generator) -> Any:
    sizes, kernel = _sizes(rng, (2000, 8000), (20, 100), (2, 10)), ("rbf", "linear", "poly")
    kernel = kernel[rng.integers(3)]
    C = 1 if kernel == "linear" else _between(rng, 1, 10)
    return *sizes, Settings(C, kernel=kernel), _clusters(rng, 4, 8)


def _hard(rng: Generator) -> Any:
    linear = rng.random() < 1 / 3
    settings = Settings(100, kernel="linear") if linear else Settings(_between(rng, 100, 10_000))
    return *_sizes(rng, (500, 8000), (10, 100), (2, 5)), settings, _clusters(rng, 3, 6)


def _lopsided(rng: Generator) -> Any:
    rows, features, shares = _sizes(rng, (20_000, 60_000), (5, 20), (4, 10))
    largest, rare = rng.uniform(0.7, 0.9), len(shares) // 3
    shares = np.r_[0, 2.0 ** -np.arange(len(shares) - 1 - rare), np.zeros(rare)]
    shares *= (1 - largest) / shares.sum()
    shares[0], shares[-rare:] = largest, 6 / rows
    return rows, features, shares, Settings(_between(rng, 1, 100)), _clusters(rng, 12, 18)


def _noisy(rng: Generator) -> Any:
    sizes = _sizes(rng, (15_000, 60_000), (2, 60), (2, 2))
    return *sizes, Settings(_between(rng, 1, 4)), _clusters(rng, 2, 4)


def _embedded(rng: Generator) -> Any:
    sizes = _sizes(rng, (5000, 20_000), (300, 1024), (2, 30))
    draw = functools.partial(_embeddings, rng.uniform(2.5, 4.5))
    return *sizes, Settings(_between(rng, 1, 10)), draw


def _categorical(rng: Generator) -> Any:
    rows, features, _ = _sizes(rng, (5000, 10_000), (300, 1000), (2, 2))
    shares = np.array([1, rng.uniform(0.1, 0.4)])
    return rows, features, shares, Settings(_between(rng, 1, 4), balanced=True), _one_hot


def _many(rng: Generator) -> Any:
    sizes = _sizes(rng, (10_000, 20_000), (30, 100), (50, 200))
    return *sizes, Settings(_between(rng, 1, 10)), _clusters(rng, 7, 11)


def _texts(rng: Generator) -> Any:
    sizes = _sizes(rng, (2000, 20_000), (30_000, 2**20), (2, 20))
    return *sizes, Settings(_between(rng, 1, 10), 1.0, ("rbf", "linear")[rng.integers(2)]), _text


def _narrow(rng: Generator) -> Any:
    sizes = _sizes(rng, (15_000, 60_000), (5, 60), (2, 10))
    return *sizes, Settings(1), _clusters(rng, 3, 7)


def _long_texts(rng: Generator) -> Any:
    sizes = _sizes(rng, (10_000, 60_000), (100_000, 100_000), (2, 20))
    return *sizes, Settings(_between(rng, 1, 3)), _text


def _small_and_many(rng: Generator) -> Any:
    return *_sizes(rng, (200, 2000), (5, 100), (15, 25)), Settings(1), _clusters(rng, 4, 8)


KERNEL_REGIMES = {
    "Small": _small,
    "Middling": _middling,
    "Hard": _hard,
    "Lopsided": _lopsided,
    "Noisy": _noisy,
    "Embeddings": _embedded,
    "One-hot": _categorical,
    "Many classes": _many,
    "Text": _texts,
}
OTHER_REGIMES = {
    "Narrow": _narrow,
    "Long text": _long_texts,
    "Small, many classes": _small_and_many,
}
