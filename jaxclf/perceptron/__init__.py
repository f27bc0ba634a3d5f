"""Perceptrons: the sign unit with its mistake-driven rule, and the sigmoid unit."""

from jaxclf.perceptron.rule import PerceptronModel, fit, update
from jaxclf.perceptron.sigmoid import fit_sigmoid, sigmoid_loss

__all__ = ["PerceptronModel", "fit", "fit_sigmoid", "sigmoid_loss", "update"]
