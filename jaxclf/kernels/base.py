"""What a kernel is, and the algebra that builds kernels from kernels."""

from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp

from jaxclf.core.arrays import Array, constant, namespace
from jaxclf.core.data import Data, positive
from jaxclf.core.forms import Form, Reader
from jaxclf.core.pytree import pytree
from jaxclf.core.types import Matrix, Scalar
from jaxclf.kernels.rounding import Rounding

_DEPEND_ON_THE_FORMULA = {"lifted", "rounding", "bounded", "centre_for", "takes_products"}


class Kernel(Reader):
    """Base of all kernels. A subclass is a `@pytree` that defines `pair`, or `matrix` for speed.

    A kernel is callable on rows, and kernels combine: `k1 + k2`, `k1 * k2` and `c * k`. `pair` gets
    rows of integers as int32, and rows of any shape in that shape.

    >>> import jaxclf as jc
    >>> @jc.pytree
    ... class Matches(jc.kernels.Kernel):
    ...     def pair(self, x, z):
    ...         return (x == z).sum()
    >>> float((2 * Matches())([7, 8, 9], [7, 0, 9]))
    4.0
    """

    # NumPy must leave `c * kernel` to `__rmul__`.
    __array_ufunc__ = None

    def __init_subclass__(cls) -> None:
        # What a parent knows of its own formula says nothing of a new one.
        if "matrix" in vars(cls):
            for name in _DEPEND_ON_THE_FORMULA - vars(cls).keys():
                setattr(cls, name, vars(Kernel)[name])

    def __call__(self, x: Matrix, z: Matrix | None = None) -> Array:
        """K(x, z), computed as by `gram`.

        Args:
            x: One (d,) row, or (n, ...) rows.
            z: One (d,) row, or (m, ...) rows; by default `x`.

        Returns:
            (n, m) values, without the axis of a side that is one row.
        """
        from jaxclf.kernels.products import gram

        sides: list[Array] = [x, x if z is None else z]
        single = [namespace(side).ndim(side) == 1 for side in sides]
        rows = (
            namespace(side).asarray(side)[None] if one else side
            for side, one in zip(sides, single, strict=True)
        )
        return gram(self, *rows)[tuple(0 if one else slice(None) for one in single)]

    def pair(self, x: Array, z: Array) -> Array:
        """K(x, z) for two rows."""
        raise NotImplementedError(f"{type(self).__name__} must define `pair` or `matrix`.")

    def matrix(self, X: Array, Z: Array) -> Array:
        """The (n, m) values for all pairs of rows of (n, d) `X` and (m, d) `Z`."""
        rows = (X, Z) if self._form is None else map(self._form.decode, (X, Z))
        values = jax.vmap(jax.vmap(self.pair, (None, 0)), (0, None))(*rows)
        return values.astype(X.dtype) if X.dtype.kind == "f" else values

    def all_pairs(self, X: Array) -> Array:
        """`matrix(X, X)`, where `X` holds all the points of a solver's problem."""
        return self.matrix(X, X)

    def combination(self, X: Array, Z: Array, weights: Array) -> Array:
        """(n,) `matrix(X, Z) @ weights`, in a form that XLA fuses with making the matrix."""
        return (self.matrix(X, Z) * weights).sum(1)

    def form_of(self, X: Array) -> Form | None:
        if type(self).matrix is not Kernel.matrix:
            return None
        return Form.of(X, integers=not self.stationary)  # Centred rows are no integers.

    def centre_for(self, data: Data, *, balanced: bool = False) -> Array | None:
        """The (d,) point to subtract from all rows, or None if that would change the solution.

        `balanced` says that the coefficients sum to zero, as they do where there is a free bias.
        """
        return constant(data.centre()) if self.stationary else None

    def lifted(self, X: Array) -> tuple[Kernel, Array]:
        """A kernel and rows with the same values, which are faster to compute in many tiles."""
        return self, X

    def takes_products(self, squared_norm: float) -> bool:
        """Whether `of_products` is exact in float64 for rows of up to this squared length."""
        return False

    def of_products(self, inner: Array, left: Array, right: Array) -> Array:
        """K(x, z) from x·z, ‖x‖² and ‖z‖², in NumPy or JAX. Sparse rows then stay sparse."""
        raise NotImplementedError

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

    def __mul__(self, other: Kernel | Scalar) -> Kernel:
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

    def form_of(self, X: Array) -> Form | None:
        left, right = self.left.form_of(X), self.right.form_of(X)
        if left == right:
            return left
        return Form.of(X, integers=False)  # The side that takes real vectors gets flattened rows.

    def reading(self, form: Form | None) -> Self:
        left, right = self.left.reading(form), self.right.reading(form)
        return replace(self, left=left, right=right, _form=form)


def _both_take_products(kernel: _Combination, squared_norm: float) -> bool:
    return kernel.left.takes_products(squared_norm) and kernel.right.takes_products(squared_norm)


def _both_bounded(kernel: _Combination) -> bool:
    return kernel.left.bounded and kernel.right.bounded


@pytree
class Sum(_Combination):
    """K(x, z) = left(x, z) + right(x, z), which `left + right` builds.

    Args:
        left, right: Any kernels.

    >>> from jaxclf.kernels import RBF, Linear
    >>> float((RBF(1.0) + Linear())([2.0], [2.0]))
    5.0
    """

    def matrix(self, X: Array, Z: Array) -> Array:
        return self.left.matrix(X, Z) + self.right.matrix(X, Z)

    bounded, takes_products = property(_both_bounded), _both_take_products

    def of_products(self, *products: Array) -> Array:  # type: ignore[override]
        return self.left.of_products(*products) + self.right.of_products(*products)

    def rounding(self, X: Array) -> Rounding:
        a, b = self.left.rounding(X), self.right.rounding(X)
        xp = namespace(a, b)
        return Rounding(xp.hypot(a.size, b.size), *map(xp.maximum, a[1:], b[1:], strict=True))


@pytree
class Product(_Combination):
    """K(x, z) = left(x, z) · right(x, z), which `left * right` builds.

    Args:
        left, right: Any kernels.

    >>> from jaxclf.kernels import Linear
    >>> float((Linear() * Linear())([2.0], [3.0]))
    36.0
    """

    def matrix(self, X: Array, Z: Array) -> Array:
        return self.left.matrix(X, Z) * self.right.matrix(X, Z)

    bounded, takes_products = property(_both_bounded), _both_take_products

    def of_products(self, *products: Array) -> Array:  # type: ignore[override]
        return self.left.of_products(*products) * self.right.of_products(*products)

    def rounding(self, X: Array) -> Rounding:
        a, b = self.left.rounding(X), self.right.rounding(X)
        hidden = namespace(a, b).maximum(a.hidden, b.hidden)
        return Rounding(a.size * b.size, a.relative + b.relative, hidden)


@pytree
class Scaled(Kernel):
    """K(x, z) = scale · kernel(x, z), which `scale * kernel` builds.

    Args:
        scale: A number that is not negative.
        kernel: Any kernel.

    >>> from jaxclf.kernels import Linear
    >>> float((0.5 * Linear())([2.0], [3.0]))
    3.0
    """

    scale: Scalar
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
        scale = namespace(X, self.scale).asarray(self.scale, X.dtype)
        return inner._replace(size=inner.size * scale**0.5)

    def takes_products(self, squared_norm: float) -> bool:
        return self.kernel.takes_products(squared_norm)

    def of_products(self, *products: Array) -> Array:  # type: ignore[override]
        return self.scale * self.kernel.of_products(*products)

    def form_of(self, X: Array) -> Form | None:
        return self.kernel.form_of(X)

    def reading(self, form: Form | None) -> Self:
        return replace(self, kernel=self.kernel.reading(form), _form=form)

    def check(self, width: int) -> Any:
        return positive("A kernel's scale", self.scale, zero=True) & self.kernel.check(width)
