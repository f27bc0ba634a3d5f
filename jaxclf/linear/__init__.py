"""Linear models: least squares, and logistic or softmax regression."""

from jaxclf.linear.model import LinearModel

__all__ = ["LinearModel"]
