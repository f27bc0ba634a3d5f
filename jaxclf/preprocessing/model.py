"""A model behind a learned transform."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxclf.core.arrays import Array, is_staged
from jaxclf.core.labels import Classes
from jaxclf.core.model import Model, decision_function
from jaxclf.core.pytree import pytree, static
from jaxclf.core.sparse import dense, is_sparse

__all__ = ["Transformed", "untransformed"]


@pytree
class Transformed(Model):
    """`model`, applied to `transform(X)`.

    Attributes:
        transform: a pytree that is called on rows.
        model: the model of the transformed rows.
        width: the number of features before the transform.
        sparse: whether the transform was learned from sparse rows, and so takes them.

    >>> import jaxclf as jc
    >>> model, _ = jc.standardize(jc.linear.fit_least_squares)([[1.0], [5.0]], [0.0, 8.0])
    >>> model.model.w.round(6).tolist()
    [4.0]
    """

    transform: Any
    model: Model
    width: int = static()
    sparse: bool = static(default=False)

    @property
    def classes(self) -> Classes | None:  # type: ignore[override]
        return self.model.classes

    @property
    def n_features(self) -> int:
        return self.width

    @property
    def takes_sparse(self) -> bool:  # type: ignore[override]
        return self.sparse

    def is_quick_on_host(self, X: np.ndarray) -> bool:
        return not is_staged(self)

    def scores(self, X: Array) -> Array:
        rows = self.transform(X)
        if not is_staged(self, rows):  # The model then has its own ways for concrete rows.
            return decision_function(self.model, rows if is_sparse(rows) else np.asarray(rows))
        return self.model.scores(rows if self.model.takes_sparse else dense(rows))

    def probabilities(self, scores: Array) -> Array:
        return self.model.probabilities(scores)

    def decide(self, scores: Array) -> Array:
        return self.model.decide(scores)

    def with_model(self, model: Model) -> Transformed:
        """The same transform before another model."""
        return replace(self, model=model)


def untransformed(model: Model) -> Model:
    """The model behind all its transforms."""
    return untransformed(model.model) if isinstance(model, Transformed) else model
