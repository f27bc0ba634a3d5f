"""CART against scikit-learn."""

import functools
from typing import Any

import jaxclf as jc
from experiments.benchmark import OURS, Contender, Row
from experiments.datasets import Split


def _ours(options: dict[str, Any], split: Split) -> Contender:
    return Contender(
        lambda: jc.tree.fit(split.X, split.y, **options), lambda fitted, X: jc.predict(fitted[0], X)
    )


def _theirs(options: dict[str, Any], split: Split) -> Contender:
    from sklearn.tree import DecisionTreeClassifier

    estimator = DecisionTreeClassifier(random_state=0, **options)
    return Contender(lambda: estimator.fit(split.X, split.y), DecisionTreeClassifier.predict)


def tree_row(name: str, load: Any, target: dict[str, Any] | None = None, **options: Any) -> Row:
    contenders = {
        OURS: functools.partial(_ours, options),
        "scikit-learn": functools.partial(_theirs, options),
    }
    # The two break ties differently.
    return Row(name, load, contenders, **{"accuracy_slack": 0.005} | (target or {}))


ROWS = [
    tree_row(
        "Tree: Fashion-MNIST, entropy, depth 10",
        lambda data: data.fashion(),
        {"speedup": 4},
        criterion="entropy",
        max_depth=10,
    ),
    tree_row("Tree: letter, unlimited depth", lambda data: data.libsvm("letter")),
    tree_row("Tree, other data: generated 20,000 x 30", lambda data: data.generated(20_000, 30)),
]
