"""A design whose rows are kernel features, computed in tiles whenever they are needed."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp

from jaxclf.core.arrays import Array, namespace
from jaxclf.core.pytree import pytree
from jaxclf.core.sparse import dense
from jaxclf.kernels.features import FeatureMap
from jaxclf.kernels.products import kernel_matmul
from jaxclf.solvers.newton.designs import Dense

__all__ = ["feature_design"]

_SAMPLE = 1024


def feature_design(features: FeatureMap, X: Any, rows: int, dtype: Any) -> Dense:
    """The design `features(X)`, padded to `rows` rows, in the memory of `X` alone."""
    vectors, mixing = (namespace(a).asarray(a, dtype) for a in (features.vectors, features.mixing))
    features = replace(features, vectors=vectors, mixing=mixing)
    return _FeatureDesign(
        _FeatureRows(replace(features, origin=None), features.points(dense(X), rows))
    )


@pytree
class _FeatureRows:
    """As much of a matrix as a Hessian needs: its shape, and any of its rows."""

    features: FeatureMap
    points: Array

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.points), self.features.size

    @property
    def size(self) -> int:
        return len(self.points) * self.features.size

    @property
    def dtype(self) -> Any:
        return self.points.dtype

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, rows: Any) -> Array:
        return self.features.of_points(jnp.asarray(self.points)[rows])


@pytree
class _FeatureDesign(Dense):
    """Products mix the weights, not the rows, so a pass costs one kernel value per entry.

    Squared entries would need the mixed rows. They only set scales, so a sample estimates them.
    """

    def matvec(self, weights: Array) -> Array:
        features = self.X.features
        return self._product(self.X.points, features.vectors, features.mix(weights, transpose=True))

    def rmatvec(self, gradient: Array) -> Array:
        features = self.X.features
        return features.mix(self._product(features.vectors, self.X.points, gradient))

    def squared(self) -> Any:
        return _AlikeRows(self._mean_squares())

    def norms(self, scale: Array = 1) -> Array:
        return jnp.full(len(self.X), (scale**2 * self._mean_squares()).sum())

    def _mean_squares(self) -> Array:
        return (self.X[:: -(-len(self.X) // _SAMPLE)] ** 2).mean(0)

    def _product(self, A: Array, B: Array, rows: Array) -> Array:
        basis = self.X.features.basis
        if len(rows) == 1:  # A product with a vector is fused with the kernel.
            return kernel_matmul(basis, A, B, rows[0])[None]
        return kernel_matmul(basis, A, B, rows.T).T


@pytree
class _AlikeRows:
    row: Array

    def rmatvec(self, gradient: Array) -> Array:
        return gradient.sum(1, keepdims=True) * self.row
