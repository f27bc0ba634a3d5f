"""Choosing hyperparameters: cross-validation, grid search, and tuning by gradient descent."""

from jaxclf.selection.folds import Folds, stratified_folds
from jaxclf.selection.metrics import accuracy, log_loss, r_squared, squared_error
from jaxclf.selection.search import GridSearch, grid_search
from jaxclf.selection.tuning import Tuning, tune
from jaxclf.selection.validation import CrossValidation, cross_validate

__all__ = [
    "CrossValidation",
    "Folds",
    "GridSearch",
    "Tuning",
    "accuracy",
    "cross_validate",
    "grid_search",
    "log_loss",
    "r_squared",
    "squared_error",
    "stratified_folds",
    "tune",
]
