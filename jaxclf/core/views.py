"""Evaluating more of a model than its scores."""

from collections.abc import Callable
from typing import Any

from jaxclf.core.arrays import Array
from jaxclf.core.model import Model, decision_function
from jaxclf.core.pytree import pytree, static

__all__ = ["evaluate"]


def evaluate(function: Callable[..., Array], model: Model, X: Any, *options: Any) -> Array:
    """`function(model, X, *options)`, with the checks and the batches of a prediction."""
    return decision_function(_View(model, function, options), X)


@pytree
class _View(Model):
    model: Model
    function: Callable[..., Array] = static()
    options: tuple[Any, ...] = static()

    @property
    def n_features(self) -> int | None:
        return self.model.n_features

    def scores(self, X: Array) -> Array:
        return self.function(self.model, X, *self.options)
