"""The RBF SVM on public data sets, and at sizes that the regimes do not reach."""

import functools
from collections.abc import Callable
from typing import Any

from scipy.sparse import csr_array

from experiments.benchmark import Row
from experiments.benchmark.regimes import Settings
from experiments.benchmark.svm_contenders import PEERS, contenders
from experiments.datasets import Datasets, Split


def _row(
    name: str,
    load: Callable[[Datasets], Split],
    C: float,
    gamma: float | None = None,
    peers: tuple[str, ...] = tuple(PEERS),
    **target: Any,
) -> Row:
    name = f"{name}, C={C}, γ={gamma or 'scale'}"
    return Row(name, load, contenders(Settings(C, gamma), peers), **target)


def _sector_odd_even(data: Datasets) -> Split:
    X, y, X_test, y_test = data.libsvm("sector", sparse=True)
    return Split(csr_array(X), y % 2, csr_array(X_test), y_test % 2)


_main = functools.partial(_row, time_predict=True)

ROWS = [
    _main("Kernel SVM: a9a", lambda data: data.libsvm("a9a"), 1, 0.05),
    _main("Kernel SVM: w8a", lambda data: data.libsvm("w8a"), 8, 0.05),
    _main("Kernel SVM: ijcnn1", lambda data: data.libsvm("ijcnn1"), 32, 2),
    _main("Kernel SVM: Fashion-MNIST odd/even", lambda d: d.fashion(20_000, odd_even=True), 10),
    _main("Kernel SVM: Fashion-MNIST 10 classes", lambda data: data.fashion(20_000), 10),
    _main("Kernel SVM: letter", lambda data: data.libsvm("letter"), 16, 2),
    _main("Kernel SVM: satimage", lambda data: data.libsvm("satimage"), 16, 1),
    _main("Kernel SVM, other data: pendigits", lambda data: data.libsvm("pendigits"), 10),
    _main("Kernel SVM, other data: generated 20,000 x 30", lambda d: d.generated(20_000, 30), 1),
    _row("Kernel SVM, wide: sparse sector odd/even", _sector_odd_even, 10, 1.0),
    _row(
        "Kernel SVM, wide: generated 9,000 x 600, 12 classes",
        lambda data: data.generated(9_000, 600, 12),
        1,
        peers=("oneDAL", "cuML"),
    ),
    _row(
        "Kernel SVM, small: generated 200 x 10",
        lambda data: data.generated(200, 10),
        1,
        peers=("scikit-learn",),
        speedup=1,
        allowance=0.002,
    ),
    _row(
        "Kernel SVM, large: generated 200,000 x 20", lambda d: d.generated(200_000, 20), 1, peers=()
    ),
    _row(
        "Kernel SVM, large: Fashion-MNIST 60,000 standardised",
        lambda data: data.fashion().standardised(),
        10,
        peers=("oneDAL", "cuML"),
    ),
]
