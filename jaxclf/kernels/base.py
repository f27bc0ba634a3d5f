"""What a kernel is, and the algebra that builds kernels from kernels."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxclf.core.arrays import Array
from jaxclf.core.data import positive
from jaxclf.core.pytree import pytree
from jaxclf.kernels.rounding import Rounding


class Kernel:
    """Base of all kernels. A subclass is a `@pytree` that defines `pair`, or `matrix` for speed."""

    # NumPy must leave `c * kernel` to `__rmul__`.
    __array_ufunc__ = None

    def __init_subclass__(cls) -> None:
        # What a parent knows of its own formula says nothing of a new one.
        if "matrix" in vars(cls):
            for name in {"prepared", "rounding", "bounded"} - vars(cls).keys():
                setattr(cls, name, vars(Kernel)[name])

    def pair(self, x: Array, z: Array) -> Array:
        """K(x, z) for two (d,) points."""
        raise NotImplementedError(f"{type(self).__name__} must define `pair` or `matrix`.")

    def matrix(self, X: Array, Z: Array) -> Array:
        """The (n, m) values for all pairs of rows of (n, d) `X` and (m, d) `Z`."""
        return jax.vmap(jax.vmap(self.pair, (None, 0)), (0, None))(X, Z)

    def prepared(self, X: Array, Z: Array) -> tuple[Kernel, Array, Array]:
        """A kernel and rows with the same `matrix`, which is faster to compute in many tiles."""
        return self, X, Z

    @property
    def stationary(self) -> bool:
        """Whether K depends on x - z alone, so that the data may be centred."""
        return False

    @property
    def bounded(self) -> bool:
        """Whether `rounding` gives true bounds. If not, a certificate recomputes every row."""
        return False

    def rounding(self, X: Array) -> Rounding:
        """How exactly `matrix` is computed on these rows, in their type."""
        diagonal = jax.vmap(lambda point: self.matrix(point, point)[0, 0])(X[:, None])
        return Rounding.of(jnp.sqrt(abs(diagonal)), 2)

    def check(self, width: int) -> Any:
        """`require` parameters that are valid for rows of `width` features."""
        return True

    def __add__(self, other: Kernel) -> Kernel:
        return Sum(self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: Any) -> Kernel:
        return Product(self, other) if isinstance(other, Kernel) else Scaled(other, self)

    __rmul__ = __mul__


@pytree
class _Combination(Kernel):
    left: Kernel
    right: Kernel

    @property
    def stationary(self) -> bool:
        return self.left.stationary and self.right.stationary

    def check(self, width: int) -> Any:
        return self.left.check(width) & self.right.check(width)


def _both_bounded(kernel: _Combination) -> bool:
    return kernel.left.bounded and kernel.right.bounded


@pytree
class Sum(_Combination):
    """`left + right`."""

    def matrix(self, X: Array, Z: Array) -> Array:
        return self.left.matrix(X, Z) + self.right.matrix(X, Z)

    bounded = property(_both_bounded)

    def rounding(self, X: Array) -> Rounding:
        a, b = self.left.rounding(X), self.right.rounding(X)
        return Rounding(jnp.hypot(a.size, b.size), *map(jnp.maximum, a[1:], b[1:], strict=True))


@pytree
class Product(_Combination):
    """`left * right`."""

    def matrix(self, X: Array, Z: Array) -> Array:
        return self.left.matrix(X, Z) * self.right.matrix(X, Z)

    bounded = property(_both_bounded)

    def rounding(self, X: Array) -> Rounding:
        a, b = self.left.rounding(X), self.right.rounding(X)
        return Rounding(a.size * b.size, a.relative + b.relative, jnp.maximum(a.hidden, b.hidden))


@pytree
class Scaled(Kernel):
    """`scale * kernel`."""

    scale: Array
    kernel: Kernel

    def matrix(self, X: Array, Z: Array) -> Array:
        values = self.kernel.matrix(X, Z)
        return jnp.asarray(self.scale, values.dtype) * values

    @property
    def stationary(self) -> bool:
        return self.kernel.stationary

    @property
    def bounded(self) -> bool:
        return self.kernel.bounded

    def rounding(self, X: Array) -> Rounding:
        inner = self.kernel.rounding(X)
        return inner._replace(size=inner.size * jnp.sqrt(jnp.asarray(self.scale, X.dtype)))

    def check(self, width: int) -> Any:
        return positive("A kernel's scale", self.scale, zero=True) & self.kernel.check(width)
