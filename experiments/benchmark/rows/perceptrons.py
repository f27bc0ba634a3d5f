"""Ten epochs of the perceptron, and Gaussian naive Bayes, against scikit-learn."""

import warnings
from typing import Any

import jaxclf as jc
from experiments.benchmark import OURS, Contender, Row
from experiments.datasets import Split

_EPOCHS = 10


def _predict(fitted: Any, X: Any) -> Any:
    return jc.predict(fitted[0], X)


def _our_perceptron(split: Split) -> Contender:
    def fit() -> Any:
        with warnings.catch_warnings(action="ignore", category=jc.ConvergenceWarning):
            return jc.perceptron.fit(split.X, split.y, epochs=_EPOCHS)

    return Contender(fit, _predict)


def _their_perceptron(split: Split) -> Contender:
    from sklearn.linear_model import Perceptron

    estimator = Perceptron(max_iter=_EPOCHS, tol=None, shuffle=False)
    return Contender(lambda: estimator.fit(split.X, split.y), Perceptron.predict)


def _our_bayes(split: Split) -> Contender:
    return Contender(lambda: jc.naive_bayes.fit(split.X, split.y), _predict)


def _their_bayes(split: Split) -> Contender:
    from sklearn.naive_bayes import GaussianNB

    return Contender(lambda: GaussianNB().fit(split.X, split.y), GaussianNB.predict)


def _perceptron(name: str, load: Any) -> Row:
    # The two rules differ at a score of zero, and the last weights swing with each mistake.
    contenders = {OURS: _our_perceptron, "scikit-learn": _their_perceptron}
    return Row(f"Perceptron: {name}, {_EPOCHS} epochs", load, contenders, accuracy_slack=0.02)


ROWS = [
    _perceptron("a9a (sparse)", lambda data: data.libsvm("a9a", sparse=True)),
    _perceptron("a9a (dense)", lambda data: data.libsvm("a9a")),
    _perceptron("Fashion-MNIST odd/even", lambda data: data.fashion(odd_even=True)),
    Row(
        "Naive Bayes: Fashion-MNIST standardised",
        lambda data: data.fashion().standardised(),  # Then both variance floors are the same.
        {OURS: _our_bayes, "scikit-learn": _their_bayes},
    ),
]
