"""Models that score a row by its kernel values against support vectors."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, bucket, matmul, namespace
from jaxclf.core.labels import Classes
from jaxclf.core.members import Members
from jaxclf.core.model import Model
from jaxclf.core.pytree import pytree, static
from jaxclf.kernels.base import Kernel
from jaxclf.kernels.products import kernel_matmul
from jaxclf.kernels.standard import Linear, Precomputed
from jaxclf.solvers.primitives import scramble

_FEW_ROWS = 64  # Scoring fewer takes less time than merging the vectors does.


@pytree
class KernelModel(Model):
    """score(x) = Σᵢ coefᵢ K(vectorsᵢ, x - origin) + bias.

    The fields are laid out for speed: centred, in a mixed order, and padded with zero
    coefficients. `support`, `support_vectors`, `dual_coef`, `b` and `w` are the textbook values.

    Attributes:
        vectors: (s, d); for a precomputed kernel, (s, 1) row numbers.
        coef: (s,), or (s, k) for k scores that share the vectors. `bias` is () or (k,).
        origin: (d,) float64, or None where the kernel does not allow centring.
        rows: (s,) each vector's row in the training set, as `row_numbers`; -1 for padding.
        width: the number of columns of `X`.
    """

    kernel: Kernel
    vectors: Array
    coef: Array
    bias: Array
    origin: Array | None
    rows: Array
    width: int = static()
    classes: Classes | None = static()

    @property
    def n_features(self) -> int:
        return self.width

    def scores(self, X: Array) -> Array:
        centred = X if self.origin is None else X - self.origin
        return self._expansion(centred.astype(self.coef.dtype)) + self.bias

    def _expansion(self, X: Array) -> Array:
        return kernel_matmul(self.kernel, X, self.vectors, self.coef)

    def columns(self) -> Array:
        """(s,) or (s, k) coefficients, a column for each score."""
        return self.coef

    @property
    def support(self) -> np.ndarray:
        """The training rows that are support vectors, ascending."""
        return np.asarray(self.rows)[self._support_order()].astype(np.int32)

    @property
    def support_vectors(self) -> np.ndarray:
        """`X[support]`, to the precision of the fit."""
        vectors = np.asarray(self.vectors)[self._support_order()]
        return vectors if self.origin is None else vectors + np.asarray(self.origin)

    @property
    def dual_coef(self) -> np.ndarray:
        """αᵢyᵢ for each of `support`, with a column for each score if there are several."""
        return np.asarray(self.columns())[self._support_order()]

    @property
    def w(self) -> Array:
        """Σᵢ αᵢyᵢxᵢ, for the linear kernel."""
        if not isinstance(self.kernel, Linear):
            raise AttributeError("Only a model with the linear kernel has weights w.")
        return _product(self.vectors.T, self.columns())

    @property
    def b(self) -> Array:
        """The bias for rows that are not centred."""
        if self.origin is None or self.kernel.stationary:
            return self.bias
        return self.bias - _product(self.origin, self.w)

    def squared_norm(self) -> Array:
        """‖w‖² in the kernel's feature space, for each score."""
        if isinstance(self.kernel, Precomputed):
            raise ValueError("A model with a precomputed kernel does not hold what ‖w‖ needs.")
        return (self.columns() * self._expansion(self.vectors)).sum(0)

    def without_idle_rows(self, numbers: Array) -> KernelModel:
        """A traced fit's model with only its support vectors; `numbers` renumbers the rows."""
        return _keep_support(self, numbers, min(bucket(int(_count_support(self))), len(self.rows)))

    def _support_order(self) -> np.ndarray:
        used = np.flatnonzero(np.asarray(self.coef).reshape(len(self.rows), -1).any(1))
        return used[np.argsort(np.asarray(self.rows)[used])]


@pytree
class SortedKernelModel(KernelModel):
    """A traced fit's model: as many vectors as training rows, with all the padding last."""

    def _expansion(self, X: Array) -> Array:
        counts = len(X), (self.rows >= 0).sum()
        return kernel_matmul(self.kernel, X, self.vectors, self.coef, counts=counts)


@pytree
class MergedKernelModel(KernelModel):
    """Equal vectors are scored once: vector i equals `leader[i]`, one of the first `distinct`."""

    leader: Array
    distinct: int = static()

    def _expansion(self, X: Array) -> Array:
        if len(X) < _FEW_ROWS:
            return super()._expansion(X)
        coef = jax.ops.segment_sum(self.coef, self.leader.astype(np.int32), self.distinct)
        return kernel_matmul(self.kernel, X, self.vectors[: self.distinct], coef)


@pytree
class PairwiseKernelModel(KernelModel):
    """A score for each pair of k classes, with k coefficients per vector instead of k(k-1)/2.

    The vectors come in equal tiles of one class each, `owner[t]`. `coef[i, c]` is vector i's
    coefficient in the pair of its own class and class c.
    """

    owner: Array

    def _expansion(self, X: Array) -> Array:
        tiles, count = len(self.owner), self.coef.shape[1]

        def add(totals: Array, tile: tuple[Array, ...]) -> tuple[Array, None]:
            owner, vectors, coef = tile
            total = totals[owner] + matmul(self.kernel.matrix(X, vectors), coef)
            return jax.lax.dynamic_update_index_in_dim(totals, total, owner, 0), None

        tiled = (a.reshape(tiles, -1, a.shape[1]) for a in (self.vectors, self.coef))
        zeros = jnp.zeros((count, len(X), count), self.coef.dtype)
        totals, _ = jax.lax.scan(add, zeros, (self.owner, *tiled))
        positive, negative = Members.pairs(count)
        return (totals[positive, :, negative] + totals[negative, :, positive]).T

    def columns(self) -> Array:
        xp = namespace(self)
        coef = xp.asarray(self.coef)
        owner = xp.repeat(xp.asarray(self.owner), len(coef) // len(self.owner))[:, None]
        positive, negative = Members.pairs(coef.shape[1])
        return coef[:, negative] * (owner == positive) + coef[:, positive] * (owner == negative)


def row_numbers(numbers: Array, count: int) -> Array:
    """Positions among `count` rows as a leaf: in float32 where exact, since `jax.grad` needs it."""
    return numbers.astype(np.float32 if count <= 2**24 else np.int32)


@jax.jit
def _count_support(model: KernelModel) -> Array:
    return model.coef.reshape(len(model.rows), -1).any(1).sum()


@jax.jit(static_argnums=2)
def _keep_support(model: KernelModel, numbers: Array, size: int) -> KernelModel:
    used = model.coef.reshape(len(model.rows), -1).any(1)
    kept = jnp.argsort(scramble(len(used)) - used)[:size]
    rows = row_numbers(jnp.where(used[kept], numbers[kept], -1), len(used))
    return replace(model, vectors=model.vectors[kept], coef=model.coef[kept], rows=rows)


def _product(A: Any, B: Any) -> Array:
    if namespace(A, B) is np:
        return np.asarray(A, np.float64) @ np.asarray(B, np.float64)
    return matmul(A, B)
