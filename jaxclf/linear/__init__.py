"""Linear models: least squares, and logistic or softmax regression."""

from jaxclf.linear.least_squares import fit_least_squares, least_squares_loss
from jaxclf.linear.logistic import fit_logistic, logistic_loss
from jaxclf.linear.model import LinearModel

__all__ = [
    "LinearModel",
    "fit_least_squares",
    "fit_logistic",
    "least_squares_loss",
    "logistic_loss",
]
