"""Transforms that are learned inside a fit, so that nothing leaks across folds."""

from jaxclf.preprocessing.fitting import standardize, transformed
from jaxclf.preprocessing.model import Transformed
from jaxclf.preprocessing.scaling import Scaler
from jaxclf.preprocessing.targets import Rescaled as Rescaled

__all__ = ["Scaler", "Transformed", "standardize", "transformed"]
