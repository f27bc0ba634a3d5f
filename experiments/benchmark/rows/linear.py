"""Linear SVMs against LIBLINEAR, and softmax regression against L-BFGS, all at C=1."""

from collections.abc import Callable

from experiments.benchmark import Row
from experiments.benchmark.linear_contenders import Loss, contenders
from experiments.datasets import Datasets, Split

# The peers stop after 100 iterations, 3% above the minimum; this tolerance takes us below them.
_SOFTMAX_TOL = 0.05


def _svm(name: str, loss: str, load: Callable[[Datasets], Split]) -> Row:
    return Row(f"Linear: {name}", load, contenders(Loss(loss)))


_BINARY: dict[str, Callable[[Datasets], Split]] = {
    "a9a": lambda data: data.libsvm("a9a"),
    "ijcnn1": lambda data: data.libsvm("ijcnn1"),
    "Fashion-MNIST odd/even": lambda data: data.fashion(odd_even=True),
}
_MULTICLASS: dict[str, Callable[[Datasets], Split]] = {
    "sector": lambda data: data.libsvm("sector", sparse=True),
    "letter": lambda data: data.libsvm("letter"),
}

ROWS = [
    *(_svm(f"squared hinge, {name}", "squared_hinge", load) for name, load in _BINARY.items()),
    *(_svm(f"hinge, {name}", "hinge", load) for name, load in _BINARY.items()),
    *(_svm(f"one-vs-rest, {name}", "squared_hinge", load) for name, load in _MULTICLASS.items()),
    *(
        _svm(f"Crammer-Singer, {name}", "crammer_singer", load)
        for name, load in _MULTICLASS.items()
    ),
    Row(
        "Linear: softmax, Fashion-MNIST, to the peers' objective",
        lambda data: data.fashion(),
        contenders(Loss("logistic"), tol=_SOFTMAX_TOL),
    ),
]
