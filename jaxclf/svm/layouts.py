"""How a `KernelModel` arranges its vectors, and so how it computes Σᵢ coefᵢ K(vectorsᵢ, x)."""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, matmul, namespace
from jaxclf.core.members import Members
from jaxclf.core.pytree import pytree, static
from jaxclf.kernels.products import kernel_matmul
from jaxclf.kernels.standard import Linear

if TYPE_CHECKING:
    from jaxclf.svm.model import KernelModel

__all__ = ["MergedLayout", "PairwiseLayout", "PlainLayout", "SortedLayout"]

_FEW_ROWS = 64  # Scoring fewer takes less time than merging the vectors does.


@pytree
class PlainLayout:
    """Any order, and a column of coefficients for each score."""

    def expansion(self, model: KernelModel, X: Array) -> Array:
        """(n,) or (n, k) scores without the bias, for centred rows."""
        if type(model.kernel) is Linear and len(X) > _FEW_ROWS:
            return matmul(X, matmul(model.vectors.T, model.coef))
        return kernel_matmul(model.kernel, X, model.vectors, model.coef)

    def weighted(self, K: np.ndarray, coef: np.ndarray) -> np.ndarray:
        """The same in NumPy, from the (n, s) kernel values."""
        return K @ coef

    def columns(self, coef: Array) -> Array:
        """(s,) or (s, k) coefficients, a column for each score."""
        return coef


@pytree
class SortedLayout(PlainLayout):
    """A traced fit's: as many vectors as training rows, with all the padding last."""

    def expansion(self, model: KernelModel, X: Array) -> Array:
        counts = len(X), (model.rows >= 0).sum()
        return kernel_matmul(model.kernel, X, model.vectors, model.coef, counts=counts)


@pytree
class MergedLayout(PlainLayout):
    """Equal vectors are scored once: vector i equals `leader[i]`, one of the first `distinct`."""

    leader: Array
    distinct: int = static()

    def expansion(self, model: KernelModel, X: Array) -> Array:
        if len(X) < _FEW_ROWS:
            return super().expansion(model, X)
        coef = jax.ops.segment_sum(model.coef, self.leader.astype(np.int32), self.distinct)
        return kernel_matmul(model.kernel, X, model.vectors[: self.distinct], coef)


@pytree
class PairwiseLayout(PlainLayout):
    """A score for each pair of k classes, with k coefficients per vector instead of k(k-1)/2.

    The vectors come in equal tiles of one class each, `owner[t]`. `coef[i, c]` is vector i's
    coefficient in the pair of its own class and class c.
    """

    owner: Array

    def expansion(self, model: KernelModel, X: Array) -> Array:
        tiles, count = len(self.owner), model.coef.shape[1]

        def add(totals: Array, tile: tuple[Array, ...]) -> tuple[Array, None]:
            owner, vectors, coef = tile
            total = totals[owner] + matmul(model.kernel.matrix(X, vectors), coef)
            return jax.lax.dynamic_update_index_in_dim(totals, total, owner, 0), None

        tiled = (a.reshape(tiles, -1, a.shape[1]) for a in (model.vectors, model.coef))
        zeros = jnp.zeros((count, len(X), count), model.coef.dtype)
        totals, _ = jax.lax.scan(add, zeros, (self.owner, *tiled))
        return _by_pair(totals)

    def weighted(self, K: np.ndarray, coef: np.ndarray) -> np.ndarray:
        owner, count = np.asarray(self.owner), coef.shape[1]
        by_tile = K.reshape(len(K), len(owner), -1).swapaxes(0, 1) @ coef.reshape(
            len(owner), -1, count
        )
        totals = (owner == np.arange(count)[:, None]) @ by_tile.reshape(len(owner), -1)
        return _by_pair(totals.reshape(count, len(K), count))

    def columns(self, coef: Array) -> Array:
        xp = namespace(self, coef)
        coef = xp.asarray(coef)
        owner = xp.repeat(xp.asarray(self.owner), len(coef) // len(self.owner))[:, None]
        positive, negative = Members.pairs(coef.shape[1])[:2]
        return coef[:, negative] * (owner == positive) + coef[:, positive] * (owner == negative)


def _by_pair(totals: Array) -> Array:
    """(n, pairs) scores from the (k, n, k) sums of each class's vectors against each class."""
    positive, negative = Members.pairs(len(totals))[:2]
    return (totals[positive, :, negative] + totals[negative, :, positive]).T
