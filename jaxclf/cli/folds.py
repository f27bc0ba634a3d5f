"""`--folds`: cross-validating all that `train` does, the encoding of the columns included."""

from typing import Any

import jax
import numpy as np

import jaxclf as jc
from jaxclf.cli.examples import Examples
from jaxclf.cli.plan import Plan
from jaxclf.cli.report import Outcome
from jaxclf.cli.terminal import quietly
from jaxclf.io.data_files import FileModel

__all__ = ["cross_validated"]

_NEVER = -1e30  # The score of a class that a fold did not train on.


def cross_validated(plan: Plan, examples: Examples, count: int) -> Outcome:
    """Each row's outcome by the model that held it out."""
    y = examples.y
    classes = np.unique(y) if examples.task == "classification" else None
    strata = np.zeros(len(y)) if classes is None else y
    folds = jc.selection.stratified_folds(strata, count, key=jax.random.key(0))
    predictions = np.empty(len(y), float if classes is None else y.dtype)
    scores = np.full(
        len(y) if classes is None or len(classes) == 2 else (len(y), len(classes)), _NEVER
    )
    for held in folds.test:
        if classes is not None and len(np.unique(y[~held])) < 2:
            raise ValueError("A fold would train on one class alone: the others have too few rows.")
        model, own = _held_out(plan, examples, held)
        predictions[held] = model.decide(own)
        if scores.ndim == 1:
            scores[held] = own
        else:
            own = np.stack([-own, own], 1) if own.ndim == 1 else own
            scores[np.ix_(held, np.isin(classes, model.classes))] = own  # type: ignore[arg-type]
    return Outcome(y, predictions, scores, classes)


def _held_out(plan: Plan, examples: Examples, held: np.ndarray) -> tuple[Any, np.ndarray]:
    trained = examples.take(~held)
    with quietly():
        layout = trained.layout()
        fit, X, arguments = plan.bind(layout, layout.encode(trained.data), trained.y)
        with plan.advising(layout):
            model = FileModel(plan.fit(fit, X, trained.y, arguments), layout)
        return model, jc.decision_function(*model.encoded(examples.take(held).data))
