"""Scaling each feature to a mean of 0 and a variance of 1."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, constant, namespace, on_host
from jaxclf.core.data import Data
from jaxclf.core.digits import Precise, is_far
from jaxclf.core.moments import class_moments, weighted_mean
from jaxclf.core.pytree import pytree
from jaxclf.core.sparse import dense, is_sparse, traceable

__all__ = ["Scaler"]


@pytree
class Scaler(Precise):
    """x becomes (x - mean) / scale. Sparse training rows are only scaled, and so stay sparse.

    Attributes:
        origin, shift: (d,) two parts of the `mean`, or None. The first is far, and constant.
        scale: (d,) the standard deviations; 1 for a feature that does not vary.

    >>> import jaxclf as jc
    >>> model, _ = jc.standardize(jc.svm.fit)([[1.0], [5.0]], [0, 1])
    >>> model.transform.mean.tolist(), model.transform.scale.tolist()
    ([3.0], [2.0])
    """

    origin: Array | None
    shift: Array | None
    scale: Array

    @classmethod
    @np.errstate(over="ignore")  # The fit reports an overflow.
    def learn(cls, X: Any, y: Any, weight: Array) -> Scaler:
        """From checked rows and their weights."""
        data = Data(X, np.zeros(X.shape[0], np.int32), weight, True, (0,))  # type: ignore[arg-type]
        if is_sparse(X):
            return cls(None, None, _deviation(_sparse_variance(data)))
        origin = constant(data.centre())
        # NumPy measures from a row of its own, in X's precision, and copies nothing.
        offset = 0 if namespace(data) is np else origin
        _, mean, variance = class_moments(replace(data, X=X - offset) if np.ndim(offset) else data)
        return cls(origin, mean[0] + (offset - origin), _deviation(variance[0]))

    @classmethod
    def to_unit_range(cls, X: Any, y: Any, weight: np.ndarray) -> Scaler:
        """Concrete rows to [-1, 1], as by `svm-scale`; sparse ones by their largest size."""
        X = X[weight > 0]
        low, high = (dense(each).astype(float) for each in (X.min(0), X.max(0)))
        origin = None if is_sparse(X) else low / 2 + high / 2
        scale = np.maximum(-low, high) if origin is None else high - origin
        return cls(origin, None if origin is None else 0 * origin, np.where(scale > 0, scale, 1))

    @property
    def mean(self) -> Array:
        return 0 * self.scale if self.origin is None else self.origin + self.shift

    def needs_float64(self) -> bool:
        if self.origin is None:
            return False
        return is_far(self.origin, self.scale if namespace(self.scale) is np else 1.0)

    def __call__(self, X: Any) -> Any:
        if self.origin is not None:
            centred = (dense(X) - on_host(self.origin)) - on_host(self.shift)
            return centred / on_host(self.scale)
        if not is_sparse(X):
            return X / on_host(self.scale)
        if namespace(X, self.scale) is not np:
            X = traceable(X)
        values = X.data / namespace(X, self.scale).asarray(self.scale)[X.indices]
        return type(X)((values, X.indices, X.indptr), shape=X.shape)


def _sparse_variance(data: Data) -> Array:
    if namespace(data) is np:
        return class_moments(data).variance[0]
    X = traceable(data.X)
    squares = type(X)((X.data**2, X.indices, X.indptr), shape=X.shape)
    mean, second = (weighted_mean(each, jnp.asarray(data.weight)) for each in (X, squares))
    variance = second - mean**2
    return jnp.where(variance > 8 * jnp.finfo(variance.dtype).eps * second, variance, 0)


def _deviation(variance: Array) -> Array:
    xp = namespace(variance)
    return xp.sqrt(xp.where(variance == 0, 1, variance))
