"""Exact SVMs and the classical classifiers as pure JAX functions."""

import importlib.util
from types import ModuleType

from jaxclf.calibration import calibrate
from jaxclf.core.checkpoints import checkpoint
from jaxclf.core.fit import Fit
from jaxclf.core.info import ConvergenceWarning, FitError, Info, Status
from jaxclf.core.model import Model, decision_function, predict, predict_proba
from jaxclf.core.pytree import pytree, static
from jaxclf.io.saving import load, save
from jaxclf.preprocessing import standardize, transformed

__all__ = [
    "ConvergenceWarning",
    "Fit",
    "FitError",
    "Info",
    "Model",
    "Status",
    "calibrate",
    "checkpoint",
    "decision_function",
    "load",
    "predict",
    "predict_proba",
    "pytree",
    "save",
    "standardize",
    "static",
    "transformed",
]


_MODULES = (
    "approximate",
    "extend",
    "io",
    "kernels",
    "linear",
    "mlp",
    "multiclass",
    "naive_bayes",
    "perceptron",
    "preprocessing",
    "selection",
    "svm",
    "tree",
)


def __getattr__(name: str) -> ModuleType:
    """Import a subpackage on first use, so that a program pays only for the models it needs."""
    if importlib.util.find_spec(f"{__name__}.{name}") is None:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")


def __dir__() -> list[str]:
    """`plot` and `sklearn` are left out, since they need extras."""
    return sorted([*__all__, *_MODULES])
