"""The benchmark's rows for the regimes of linear models, trees and networks."""

import operator
from collections.abc import Callable, Iterator
from typing import Any

from experiments.benchmark.linear_contenders import Loss, contenders
from experiments.benchmark.regimes import Problem, problems
from experiments.benchmark.row import Row
from experiments.benchmark.rows.networks import Job, network_row
from experiments.benchmark.rows.trees import tree_row

__all__ = ["rows"]

_TARGET = {"time_predict": True, "predict_speedup": 1, "quick": 0.02}
_LOSSES = {
    Loss("logistic"): ("Narrow", "Embeddings", "One-hot", "Many classes", "Long text"),
    Loss("logistic", l1=True): ("Long text",),
    Loss("squared_hinge"): ("Long text",),
    Loss("squared_hinge", l1=True): ("Long text",),
    Loss("hinge"): ("Long text",),
    Loss("crammer_singer"): ("Small, many classes", "Lopsided"),
}


def rows(seed: int) -> Iterator[Row]:
    """Two problems for each model and regime."""
    for loss, regimes in _LOSSES.items():
        for each in problems(seed, regimes):
            # A lopsided problem's C is drawn for a kernel; LIBLINEAR takes minutes with it.
            own = loss._replace(C=1 if each.regime == "Lopsided" else each.settings.C)
            name = f"Linear regimes: {loss.name}{', L1' * loss.l1}, {each}, C={own.C}"
            yield Row(name, _loader(each), contenders(own), accuracy_slack=0.005, **_TARGET)
    for each in problems(seed, ("Lopsided", "One-hot")):
        yield tree_row(f"Tree regimes: {each}", _loader(each), _TARGET | {"accuracy_slack": 0.015})
    for each in problems(seed, ("Embeddings",)):
        name, job = f"MLP regimes: {each}", Job(1, 100, 200, 10)
        yield network_row(name, _loader(each), job, accuracy_slack=0.015, **_TARGET)


def _loader(problem: Problem) -> Callable[[Any], Any]:
    return operator.methodcaller("drawn", problem)
