"""The options that all convex linear fits take."""

from typing import Any

from jaxclf.core.data import positive
from jaxclf.core.model import Model
from jaxclf.core.pytree import pytree, static
from jaxclf.core.types import Key, Optimizer, Scalar
from jaxclf.kernels import FeatureMap

__all__ = ["Settings"]


@pytree
class Settings:
    """The keyword options of the linear fits.

    Attributes:
        init: a model to start from.
        bias: whether to fit `b`, which is never penalised.
        tol: how far above its minimum the objective may end, relatively. By default 1e-4, and
            nearly all digits if the problem is small or in float64; 1e-3 with an optimizer.
        max_steps: the most Newton steps. One that factorises thousands of unknowns, to rescue an
            ill-conditioned multiclass fit, counts as up to 16.
        progress: whether to report on standard error.
        optimizer: an optax transformation to train with, in place of Newton's method.
        epochs, batch_size, key: it runs for at most `epochs`, on all rows or on minibatches of
            `batch_size` that `key` shuffles.
        features: a `FeatureMap`; Newton's method then fits `features(X)`, without storing it.
    """

    init: Model | None = None
    bias: bool = static(default=True)
    tol: Scalar | None = None
    max_steps: int = 1000
    progress: bool = static(default=False)
    optimizer: Optimizer | None = static(default=None)
    epochs: int = static(default=1000)
    batch_size: int | None = static(default=None)
    key: Key | None = None
    features: FeatureMap | None = None

    def width(self, X: Any) -> int:
        """The number of weights of each score."""
        return X.shape[1] if self.features is None else self.features.size

    def check(self) -> Any:
        """Raise on a setting out of range, or if it is traced, say whether all are valid."""
        if self.optimizer is not None and self.features is not None:
            raise ValueError("features needs Newton's method; give an optimizer features(X).")
        if self.optimizer is None and self.batch_size is not None:
            raise ValueError("batch_size needs an optimizer; Newton's method uses all rows.")
        valid = positive("max_steps", self.max_steps, zero=True)
        return valid & (self.tol is None or positive("tol", self.tol, zero=True))
