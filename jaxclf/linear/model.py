"""The model that every linear fit returns."""

from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np

from jaxclf.core.arrays import Array, matmul, namespace, on_host
from jaxclf.core.digits import is_far
from jaxclf.core.labels import Classes
from jaxclf.core.model import Model, softmax_probabilities
from jaxclf.core.pytree import pytree, static
from jaxclf.core.sparse import is_sparse, traceable

__all__ = ["LinearModel"]

_SAMPLE = 16
_CACHED_ENTRIES = 2**17


@pytree
class LinearModel(Model):
    """Scores `X @ w + b`, for dense or sparse `X`.

    Attributes:
        w: (d,) for two classes or one target, and (d, k) otherwise.
        b: () or (k,).
        classes: the sorted labels; None for a regression.
        probabilistic: whether the scores are logits, so that `predict_proba` applies.

    >>> import numpy as np, jaxclf as jc
    >>> jc.predict(LinearModel(np.array([2.0, -1.0]), 0.5), [[1.0, 1.0]]).tolist()
    [1.5]
    """

    w: Array
    b: Array
    classes: Classes | None = static(default=None)
    probabilistic: bool = static(default=False)

    takes_sparse: ClassVar[bool] = True

    @property
    def n_features(self) -> int:
        return np.shape(self.w)[0]

    def with_columns(self, change: Callable[[Array], Array]) -> Self:
        """The model with `change` applied to the arrays whose last axis runs over its scores."""
        return replace(self, w=change(on_host(self.w)), b=change(on_host(self.b)))

    def needs_float64(self) -> bool:
        """Large terms make small scores by cancelling."""
        return is_far(self.w) or is_far(self.b)

    def fitted_to(self, X: Array) -> Self:
        """Small weights make large terms too, of columns such as two timestamps."""
        if (
            not isinstance(self.w, np.ndarray)
            or namespace(X) is not np
            or X.shape[1] != len(self.w)
        ):
            return self
        with np.errstate(over="ignore"):
            cancels = is_far(abs(X[:_SAMPLE]) @ abs(self.w).reshape(len(self.w), -1).max(1))
        return replace(self, _exact=True) if cancels else self

    def is_quick_on_host(self, X: np.ndarray) -> bool:
        return isinstance(self.w, np.ndarray) and self.w.dtype == float and namespace(self.b) is np

    def scores(self, X: Array) -> Array:
        if isinstance(X, np.ndarray) and self.is_quick_on_host(X):
            with np.errstate(all="ignore"):  # An overflow is reported by the prediction.
                return self._on_host(X)
        if not is_sparse(X):
            return matmul(X, self.w) + self.b
        if namespace(X, self.w, self.b) is np and hasattr(X, "tocsr"):
            return X @ np.asarray(self.w) + np.asarray(self.b)
        return traceable(X) @ self.w + self.b

    def _on_host(self, X: np.ndarray) -> np.ndarray:
        if X.dtype == np.float64:
            return X @ self.w + np.asarray(self.b)
        batches = np.array_split(X, X.size // _CACHED_ENTRIES + 1)  # Widened a few at a time.
        return np.concatenate([rows @ self.w for rows in batches]) + np.asarray(self.b)

    def probabilities(self, scores: Array) -> Array:
        if not self.probabilistic:
            return super().probabilities(scores)
        return softmax_probabilities(scores)
