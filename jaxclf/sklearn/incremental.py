"""What the estimators with a `partial_fit` share."""

import contextlib
import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from jaxclf.core.data import require

__all__ = ["is_first_batch", "one_epoch"]


def is_first_batch(estimator: Any, classes: Any) -> bool:
    """Whether `partial_fit` starts a model, for which it needs `classes`; later they must agree."""
    if not hasattr(estimator, "model_"):
        require(classes is not None, "classes must be passed on the first call to partial_fit.")
        return True
    same = classes is None or np.array_equal(np.unique(classes), estimator.classes_)
    require(same, f"classes={classes!r} is not the same as before: {estimator.classes_!r}.")
    return False


def one_epoch() -> contextlib.AbstractContextManager[Any]:
    """A context for a fit that is not meant to converge."""
    return warnings.catch_warnings(action="ignore", category=ConvergenceWarning)
