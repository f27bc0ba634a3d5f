"""Choosing hyperparameters: cross-validation, grid search, and tuning by gradient descent."""

from jaxclf.selection.class_metrics import (
    average_precision,
    balanced_accuracy,
    f1,
    f1_macro,
    f1_weighted,
    precision,
    recall,
    roc_auc,
)
from jaxclf.selection.folds import Folds, stratified_folds
from jaxclf.selection.metrics import absolute_error, accuracy, log_loss, r_squared, squared_error
from jaxclf.selection.search import GridSearch, grid_search
from jaxclf.selection.tuning import Tuning, tune
from jaxclf.selection.validation import CrossValidation, cross_validate

__all__ = [
    "CrossValidation",
    "Folds",
    "GridSearch",
    "Tuning",
    "absolute_error",
    "accuracy",
    "average_precision",
    "balanced_accuracy",
    "cross_validate",
    "f1",
    "f1_macro",
    "f1_weighted",
    "grid_search",
    "log_loss",
    "precision",
    "r_squared",
    "recall",
    "roc_auc",
    "squared_error",
    "stratified_folds",
    "tune",
]
