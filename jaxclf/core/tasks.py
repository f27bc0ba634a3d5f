"""Checking a fit's input by what its `y` holds."""

from typing import Any

from jaxclf.core.data import Data, labelled, unlabelled, with_targets
from jaxclf.core.fit import Task
from jaxclf.core.members import Members

__all__ = ["checked"]


def checked(task: Task, X: Any, y: Any, sample_weight: Any, classes: Any) -> Data:
    if task == "rows":
        return unlabelled(X, sample_weight)
    if y is None:
        raise TypeError(f"This fit needs y, the {'targets' if task == 'targets' else 'labels'}.")
    if task == "targets":
        return with_targets(X, y, sample_weight)
    data = labelled(X, y, sample_weight, classes)
    if task == "binary":
        Members.binary(data)
    return data
