"""The rows of a linear problem, as the products that Newton's method needs.

Weights are (m, D) and anything given for each row is (m, n), so that a reduction over the rows
runs along memory. `matvec` maps weights to scores, and `rmatvec` maps row gradients back.
"""

from typing import Any

import jax
import jax.numpy as jnp

from jaxclf.core.arrays import Array, matmul, round_up, thin_matmul
from jaxclf.core.compiled import compiled
from jaxclf.core.pytree import pytree
from jaxclf.kernels import Kernel, kernel_matmul

__all__ = ["Dense", "Gram", "KernelRows", "RowSpace", "Span", "Sparse", "span"]

# XLA's sparse product on the CPU is six times faster with eight columns than with fewer.
_SPARSE_COLUMNS = 8
_GROUP = 56
_GRAM_ENTRIES = 2**26


@pytree
class Dense:
    """An (n, d) matrix."""

    X: Array

    @property
    def width(self) -> int:
        return self.X.shape[1]

    @property
    def entries(self) -> int:
        return self.X.size

    def matvec(self, weights: Array) -> Array:
        return thin_matmul(self.X, weights.T).T

    def rmatvec(self, gradient: Array) -> Array:
        return thin_matmul(gradient, self.X)

    def squared(self) -> Dense:
        return Dense(self.X**2)

    def norms(self, scale: Array = 1) -> Array:
        """(n,) squared lengths of the rows, once each column is multiplied by its `scale`."""
        return ((self.X * scale) ** 2).sum(1)

    def span(self) -> RowSpace:
        return Gram(matmul(self.X, self.X.T))


@pytree
class Sparse:
    """An (n, d) BCSR matrix and its transpose, each of which multiplies row by row."""

    X: Any
    transposed: Any

    @property
    def width(self) -> int:
        return self.X.shape[1]

    @property
    def entries(self) -> int:
        return 8 * self.X.nse  # Each takes about as long as eight dense ones.

    def matvec(self, weights: Array) -> Array:
        return _sparse_product(self.X, weights)

    def rmatvec(self, gradient: Array) -> Array:
        return _sparse_product(self.transposed, gradient)

    def squared(self) -> Sparse:
        pair = (self.X, self.transposed)
        return Sparse(*(type(A)((A.data**2, A.indices, A.indptr), shape=A.shape) for A in pair))

    def norms(self, scale: Array = 1) -> Array:
        return self.squared().matvec(scale**2 * jnp.ones((1, self.width), self.X.dtype))[0]

    def span(self) -> RowSpace:
        return Span(self)


def _sparse_product(A: Any, vectors: Array) -> Array:
    count = len(vectors)
    return (A @ jnp.pad(vectors.T, ((0, 0), (0, max(_SPARSE_COLUMNS - count, 0)))))[:, :count].T


class RowSpace:
    """Weights held as coefficients of the n rows, for kernels and for more features than rows.

    The inner product of two of them is `u · matvec(v)`, and gradients are taken in that metric.
    """

    def matvec(self, coefficients: Array) -> Array:
        raise NotImplementedError

    def rmatvec(self, gradient: Array) -> Array:
        return gradient


@pytree
class Gram(RowSpace):
    """Rows known by the (n, n) matrix of their inner products."""

    K: Array

    @property
    def width(self) -> int:
        return len(self.K)

    @property
    def entries(self) -> int:
        return self.K.size

    def matvec(self, coefficients: Array) -> Array:
        return thin_matmul(coefficients, self.K)

    def norms(self) -> Array:
        return jnp.diagonal(self.K)

    def row(self, index: Array) -> Array:
        return self.K[index]

    def span(self) -> RowSpace:
        return self


@pytree
class Span(RowSpace):
    """Sparse rows, whose Gram matrix would be larger than they are."""

    rows: Sparse

    @property
    def width(self) -> int:
        return self.rows.X.shape[0]

    @property
    def entries(self) -> int:
        return 2 * self.rows.entries

    def matvec(self, coefficients: Array) -> Array:
        """In groups that stay in the cache, and only for the outputs that are not all zero."""
        outputs = len(coefficients)
        if outputs <= _GROUP:
            return self.rows.matvec(self.rows.rmatvec(coefficients))
        live = coefficients.any(1)
        order = jnp.nonzero(live, size=round_up(outputs, _GROUP), fill_value=outputs)[0]

        def add_group(number: Array, products: Array) -> Array:
            group = order.reshape(-1, _GROUP)[number]
            return products.at[group].set(
                self.rows.matvec(self.rows.rmatvec(coefficients[group])), mode="drop"
            )

        groups = -(-live.sum() // _GROUP)
        return jax.lax.fori_loop(0, groups, add_group, jnp.zeros_like(coefficients))

    def norms(self) -> Array:
        return self.rows.norms()


@pytree
class KernelRows(RowSpace):
    """Points in a kernel's feature space. Their products are computed anew each time, in tiles."""

    kernel: Kernel
    points: Array

    @property
    def width(self) -> int:
        return len(self.points)

    @property
    def entries(self) -> int:
        return self.width * self.points.size

    def row(self, index: Array) -> Array:
        return self.kernel.matrix(self.points, self.points[index][None])[:, 0]

    def matvec(self, coefficients: Array) -> Array:
        return kernel_matmul(self.kernel, self.points, self.points, coefficients.T).T

    def norms(self) -> Array:
        return jax.vmap(lambda point: self.kernel.matrix(point, point)[0, 0])(self.points[:, None])

    def span(self) -> RowSpace:
        """The same rows as a matrix, unless that is too large."""
        return (
            self
            if self.width**2 > _GRAM_ENTRIES
            else Gram(self.kernel.matrix(self.points, self.points))
        )


@compiled
def span(design: Any) -> RowSpace:
    """The fastest form of a design in which weights are coefficients of the rows."""
    return design.span()
