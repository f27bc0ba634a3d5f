"""The model that every linear fit returns."""

from typing import Any, ClassVar

import numpy as np

from jaxclf.core.arrays import Array, is_traced, matmul
from jaxclf.core.labels import Classes
from jaxclf.core.model import Model, softmax_probabilities
from jaxclf.core.pytree import pytree, static
from jaxclf.core.sparse import is_sparse

__all__ = ["LinearModel"]


@pytree
class LinearModel(Model):
    """Scores `X @ w + b`, for dense or sparse `X`.

    Attributes:
        w: (d,) for two classes or one target, and (d, k) otherwise.
        b: () or (k,).
        classes: the sorted labels; None for a regression.
        probabilistic: whether the scores are logits, so that `predict_proba` applies.
    """

    w: Array
    b: Array
    classes: Classes | None = static(default=None)
    probabilistic: bool = static(default=False)

    takes_sparse: ClassVar[bool] = True

    @property
    def n_features(self) -> int:
        return np.shape(self.w)[0]

    def scores(self, X: Any) -> Array:
        if not is_sparse(X):
            return matmul(X, self.w) + self.b
        if not hasattr(X, "tocsr"):
            return X @ self.w + self.b
        if not is_traced(self):
            return X @ np.asarray(self.w) + np.asarray(self.b)
        from jax.experimental.sparse import BCSR

        return BCSR.from_scipy_sparse(X) @ self.w + self.b

    def probabilities(self, scores: Array) -> Array:
        if not self.probabilistic:
            return super().probabilities(scores)
        return softmax_probabilities(scores)
