"""The built-in kernels. Each `gamma` is a scalar, or one value per feature."""

import numbers
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, append_columns, constant, matmul, namespace
from jaxclf.core.data import Data, as_real, require
from jaxclf.core.forms import Form
from jaxclf.core.lanes import most_in_any_lane
from jaxclf.core.pytree import pytree, static
from jaxclf.kernels.base import Kernel
from jaxclf.kernels.rounding import Rounding

_FAR = 2.0**8  # The γ‖x‖² past which float64 takes differences, and no longer expands the square.
_VANISHED = 1000.0  # exp of minus this is 0 in any precision.
_LONG = 1e6  # The ‖x‖² past which the linear kernel may need its rows centred.
_CANCELLED = 0.1  # How much of an inner product's bound its terms reach, whatever their sum.


@pytree
class Linear(Kernel):
    """K(x, z) = x·z.

    >>> float(Linear()([1.0, 2.0], [3.0, 4.0]))
    11.0
    """

    bounded = True

    def matrix(self, X: Array, Z: Array) -> Array:
        return _inner(X, Z, 1.0)

    def takes_products(self, squared_norm: float) -> bool:
        return squared_norm < _LONG

    def of_products(self, inner: Array, left: Array, right: Array) -> Array:
        return inner

    def centre_for(self, data: Data, *, balanced: bool = False) -> Array | None:
        """A shift adds the same to every score, which the bias takes back."""
        return constant(data.centre()) if balanced else None

    def rounding(self, X: Array) -> Rounding:
        return Rounding.of(_squared_norms(X, 1.0) ** 0.5, 1.5, _CANCELLED)


class _WithGamma(Kernel):
    gamma: Array

    def __post_init__(self) -> None:
        # Whole numbers become floats, or `gamma=1` and `gamma=1.0` would compile separately.
        for name in {"gamma", "coef0"} & vars(self).keys():
            value = getattr(self, name)
            if isinstance(value, numbers.Integral | list | tuple | str):
                number = as_real(name, value)
                object.__setattr__(self, name, number if number.ndim else float(number))

    def form_of(self, X: Array) -> Form | None:
        return None

    def check(self, width: int) -> Any:
        gamma = as_real("gamma", self.gamma)
        if gamma.shape not in ((), (width,)):
            raise ValueError(
                f"gamma must be one number, or one for each of the {width} features, "
                f"but has shape {gamma.shape}."
            )
        return require((gamma >= 0) & (gamma < np.inf), "gamma must be non-negative and finite.")


@pytree
class Polynomial(_WithGamma):
    """K(x, z) = (γ x·z + coef0)^degree.

    Args:
        degree: A whole number, which is static.
        gamma: γ ≥ 0, one number or (d,) with one for each feature.
        coef0: One number.

    >>> float(Polynomial(2)([1.0], [2.0]))
    9.0
    """

    degree: int = static()
    gamma: Array = 1.0
    coef0: Array = 1.0
    bounded = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.degree, numbers.Integral) or self.degree < 0:
            raise ValueError(f"degree must be a non-negative integer, but is {self.degree!r}.")
        object.__setattr__(self, "degree", int(self.degree))

    def matrix(self, X: Array, Z: Array) -> Array:
        return (_inner(X, Z, self.gamma) + jnp.asarray(self.coef0, X.dtype)) ** self.degree

    def takes_products(self, squared_norm: float) -> bool:
        return np.ndim(self.gamma) == 0

    def of_products(self, inner: Array, left: Array, right: Array) -> Array:
        return (self.gamma * inner + self.coef0) ** self.degree

    def rounding(self, X: Array) -> Rounding:
        base = _squared_norms(X, self.gamma) + abs(_like(X, self.coef0))
        return Rounding.of((base**0.5) ** self.degree, self.degree + 1, _CANCELLED / 2)


@pytree
class Sigmoid(_WithGamma):
    """K(x, z) = tanh(γ x·z + coef0), which is not a Mercer kernel in general.

    Args:
        gamma: γ ≥ 0, one number or (d,) with one for each feature.
        coef0: One number.

    >>> round(float(Sigmoid(0.5)([1.0], [2.0])), 4)
    0.7616
    """

    gamma: Array
    coef0: Array = 0.0
    bounded = True

    def matrix(self, X: Array, Z: Array) -> Array:
        return jnp.tanh(_inner(X, Z, self.gamma) + jnp.asarray(self.coef0, X.dtype))

    takes_products = Polynomial.takes_products

    def of_products(self, inner: Array, left: Array, right: Array) -> Array:
        return namespace(inner).tanh(self.gamma * inner + self.coef0)

    def rounding(self, X: Array) -> Rounding:
        # Long rows saturate the tangent, which then hides the error of their product.
        relative = 2 + _squared_norms(X, self.gamma).clip(max=1e4) / 2
        return Rounding.of(namespace(relative).ones_like(relative), relative, _CANCELLED)


@pytree
class RBF(_WithGamma):
    """K(x, z) = exp(-γ‖x - z‖²).

    The square is expanded into a matrix product, which loses the distance between two rows that
    are both far from zero. Float32 reports that in `rounding`; float64 takes their differences.

    Args:
        gamma: γ ≥ 0, one number or (d,) with one for each feature.

    >>> round(float(RBF(0.25)([0.0], [2.0])), 4)
    0.3679
    """

    gamma: Array
    stationary = bounded = True

    def matrix(self, X: Array, Z: Array) -> Array:
        exponent = -_squared_distances(X, Z, self.gamma)
        return jnp.exp(exponent) if X.dtype == np.float64 else _capped_exp(exponent)

    def takes_products(self, squared_norm: float) -> bool:
        return np.ndim(self.gamma) == 0 and self.gamma * squared_norm <= _FAR**2

    def of_products(self, inner: Array, left: Array, right: Array) -> Array:
        xp = namespace(inner)
        return xp.exp(
            xp.minimum(2 * self.gamma * inner - self.gamma * left - self.gamma * right, 1)
        )

    def lifted(self, X: Array) -> tuple[Kernel, Array]:
        """Two more columns carry the norms through the product."""
        if X.dtype == np.float64:
            return self, X
        with np.errstate(all="ignore"):  # An overflow is reported by the fit.
            norms, gamma = _squared_norms(X, self.gamma), _like(X, self.gamma)
        return _LiftedRBF(gamma), append_columns(X, -norms, namespace(norms).ones_like(norms))

    def rounding(self, X: Array) -> Rounding:
        return _rbf_rounding(_squared_norms(X, self.gamma))


@pytree
class _LiftedRBF(Kernel):
    """`RBF` on rows (x, -γ‖x‖², 1)."""

    gamma: Array
    bounded = True

    def matrix(self, X: Array, Z: Array) -> Array:
        def mirrored(A: Array) -> Array:
            return jnp.hstack([2 * self.gamma * A[:, :-2], A[:, :-3:-1]])

        left, right = (mirrored(X), Z) if len(X) < len(Z) else (X, mirrored(Z))
        return _capped_exp(matmul(left, right.T))

    def rounding(self, X: Array) -> Rounding:
        return _rbf_rounding(-X[:, -2])


def _squared_distances(X: Array, Z: Array, gamma: Array) -> Array:
    """Σₖ γₖ (xₖ - zₖ)² for all pairs, by a matrix product unless float64 can do better."""
    left, right = _squared_norms(X, gamma), _squared_norms(Z, gamma)

    def expanded() -> Array:
        return -(_inner(X, Z, 2 * gamma) - left[:, None] - right)

    def by_differences() -> Array:
        def add(total: Array, column: tuple[Array, ...]) -> tuple[Array, None]:
            return total + column[0] * (column[1][:, None] - column[2]) ** 2, None

        each = jnp.broadcast_to(jnp.asarray(gamma, X.dtype), X.shape[1:])
        zeros = jnp.zeros((len(X), len(Z)), X.dtype)
        return jax.lax.scan(jax.checkpoint(add), zeros, (each, X.T, Z.T))[0]

    if X.dtype != np.float64:
        return expanded()
    far = most_in_any_lane((left > _FAR).any() & (right > _FAR).any())
    return jax.lax.cond(far, by_differences, expanded)


def _rbf_rounding(norms: Array) -> Rounding:
    xp = namespace(norms)
    relative = 0.5 + 2 * (xp.minimum(norms, _FAR) if norms.dtype == np.float64 else norms)
    # An exponent that is off by more than 1 can hide any value behind a computed 0.
    hidden = xp.minimum(np.finfo(norms.dtype).eps * relative / 4, 1) ** 2
    return Rounding(xp.ones_like(norms), relative, hidden)


@pytree
class Laplacian(_WithGamma):
    """K(x, z) = exp(-γ‖x - z‖₁), as in scikit-learn.

    Args:
        gamma: γ ≥ 0, one number or (d,) with one for each feature.

    >>> round(float(Laplacian(0.5)([0.0], [2.0])), 4)
    0.3679
    """

    gamma: Array
    stationary = bounded = True

    def pair(self, x: Array, z: Array) -> Array:
        # As sign(d)·d, |d| has the symmetric derivative 0 at 0; `jnp.abs` gives 1 there.
        distances = jnp.sign(x - z) * (x - z)
        return jnp.exp(-(jnp.asarray(self.gamma, x.dtype) * distances).sum())

    def rounding(self, X: Array) -> Rounding:
        # The differences are exact; only the cast of the rows to float32 is not.
        cast = (jnp.asarray(self.gamma, X.dtype) * abs(X)).max(1) * (X.dtype != np.float64)
        return Rounding.of(jnp.ones_like(cast), 2 + cast)


@pytree
class Matern(_WithGamma):
    """The Matérn kernel. With a = √(4ν γ‖x - z‖²), K(x, z) is

        exp(-a),   (1 + a) exp(-a)   or   (1 + a + a²/3) exp(-a),   for ν = 0.5, 1.5 or 2.5.

    It tends to `RBF(gamma)` as ν grows, so scikit-learn's `length_scale` is 1 / √(2γ).

    Args:
        gamma: γ ≥ 0, one number or (d,) with one for each feature.
        nu: The smoothness ν, which is static.

    >>> round(float(Matern(0.5, nu=0.5)([0.0], [1.0])), 4)
    0.3679
    """

    gamma: Array
    nu: float = static(default=1.5)
    stationary = bounded = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.nu, numbers.Real) or self.nu not in (0.5, 1.5, 2.5):
            raise ValueError(f"nu must be 0.5, 1.5 or 2.5, and not traced, but is {self.nu!r}.")
        object.__setattr__(self, "nu", float(self.nu))

    def pair(self, x: Array, z: Array) -> Array:
        return self._of_squares((jnp.asarray(self.gamma, x.dtype) * (x - z) ** 2).sum())

    def matrix(self, X: Array, Z: Array) -> Array:
        if self.nu < 1:  # Its peak is sharp, and would show the rounding of an expanded square.
            return Kernel.matrix(self, X, Z)
        return self._of_squares(_squared_distances(X, Z, self.gamma))

    def takes_products(self, squared_norm: float) -> bool:
        return self.nu > 1 and RBF(self.gamma).takes_products(squared_norm)

    def of_products(self, inner: Array, left: Array, right: Array) -> Array:
        return self._of_squares(self.gamma * (left + right - 2 * inner))

    def rounding(self, X: Array) -> Rounding:
        norms = _squared_norms(X, self.gamma)
        if self.nu > 1:  # K falls at most three times as fast with γ‖x - z‖² as `RBF` does.
            return _rbf_rounding(3 * norms + 1)
        return Rounding.of(jnp.ones_like(norms), 3 + jnp.sqrt(norms) * (X.dtype != np.float64))

    def _of_squares(self, scaled: Array) -> Array:
        """K from γ‖x - z‖². At 0 the root has no derivative, so a series stands in."""
        xp, square = namespace(scaled), 4 * self.nu * scaled
        apart = ~(square <= 0)
        a = xp.sqrt(xp.where(apart, xp.minimum(square, _VANISHED**2), 1))
        factor, slope = {0.5: (1, 0), 1.5: (1 + a, 1 / 2), 2.5: (1 + a + a * a / 3, 1 / 6)}[self.nu]
        return xp.where(apart, factor * xp.exp(-a), 1 - slope * xp.where(square < -1, -1, square))


@pytree
class Cosine(Kernel):
    """K(x, z) = x·z / (‖x‖ ‖z‖), and 0 for a row of zeros.

    >>> round(float(Cosine()([1.0, 0.0], [3.0, 4.0])), 4)
    0.6
    """

    saved_as = "CosineSimilarity"  # In a file, "Cosine" is the basis of the Fourier features.
    bounded = True

    def matrix(self, X: Array, Z: Array) -> Array:
        return matmul(_unit_rows(X), _unit_rows(Z).T)

    def takes_products(self, squared_norm: float) -> bool:
        return squared_norm < _LONG**4

    def of_products(self, inner: Array, left: Array, right: Array) -> Array:
        return inner / _length(left) / _length(right)

    def lifted(self, X: Array) -> tuple[Kernel, Array]:
        return Linear(), _unit_rows(X)

    def rounding(self, X: Array) -> Rounding:
        return Rounding.of(namespace(X).ones(len(X), X.dtype), 3, _CANCELLED)


def _unit_rows(X: Array) -> Array:
    largest = constant(abs(X).max(1, keepdims=True))  # Without it, squares could overflow.
    X = X / (largest + (largest == 0))
    return X / _length((X * X).sum(1, keepdims=True))


def _length(square: Array) -> Array:
    """Its root; 1 for 0, where the derivative would be infinite."""
    return namespace(square).sqrt(square + (square == 0))


@pytree
class ChiSquared(_WithGamma):
    """K(x, z) = exp(-γ Σₖ (xₖ - zₖ)² / (|xₖ| + |zₖ|)), for histograms and counts.

    On those it is scikit-learn's `chi2_kernel`. With negative values it is still a Mercer kernel.

    Args:
        gamma: γ ≥ 0, one number or (d,) with one for each feature.

    >>> round(float(ChiSquared(1.0)([1.0, 0.0], [3.0, 0.0])), 4)
    0.3679
    """

    gamma: Array = 1.0
    bounded = True

    def pair(self, x: Array, z: Array) -> Array:
        total = abs(x) + abs(z)
        terms = (x - z) * ((x - z) / jnp.where(total > 0, total, 1))
        return jnp.exp(-(jnp.asarray(self.gamma, x.dtype) * terms).sum())

    rounding = Laplacian.rounding


@pytree
class Precomputed(Kernel):
    """`X` holds kernel values: (n, n) at a fit, and (rows, n) against those n at a prediction.

    >>> import jaxclf as jc
    >>> model, _ = jc.svm.fit([[1.0, 0.0], [0.0, 1.0]], [0, 1], kernel=Precomputed())
    >>> jc.predict(model, [[0.1, 0.9]]).tolist()
    [1]
    """

    def matrix(self, X: Array, Z: Array) -> Array:
        """The columns of `X` that the (m, 1) positions `Z` name."""
        return X[:, Z[:, 0].astype(jnp.int32)]

    def rounding(self, X: Array) -> Rounding:
        return Rounding.of(jnp.ones(len(X), X.dtype), 0.5)


@pytree
class Lookup(Kernel):
    """A `Precomputed` matrix as a kernel whose points are (n, 1) row numbers."""

    values: Array

    def matrix(self, X: Array, Z: Array) -> Array:
        return self.values[X.astype(jnp.int32), Z.T.astype(jnp.int32)]

    def rounding(self, X: Array) -> Rounding:
        return Rounding.of(super().rounding(X).size, 0.5)


@pytree
class Constant:
    """A leaf that is no array, such as a network's activation, as part of a tree's structure."""

    value: Any = static()


@pytree
class Pointwise(Kernel):
    """K(x, z) = function(params, x, z)."""

    function: Callable[[Any, Array, Array], Array] = static()
    params: Any = None

    def __post_init__(self) -> None:
        def held(leaf: Any) -> Any:
            return leaf if isinstance(leaf, float) or hasattr(leaf, "dtype") else Constant(leaf)

        object.__setattr__(self, "params", jax.tree.map(held, self.params))

    def pair(self, x: Array, z: Array) -> Array:
        params = jax.tree.map(
            lambda leaf: leaf.value if isinstance(leaf, Constant) else leaf,
            self.params,
            is_leaf=lambda node: isinstance(node, Constant),
        )
        value = jnp.asarray(self.function(params, x, z))
        if value.ndim:
            raise ValueError(f"A kernel function must return one number, not shape {value.shape}.")
        return value


def from_function(fn: Callable[[Any, Array, Array], Array], params: Any = None) -> Kernel:
    """The kernel K(x, z) = fn(params, x, z).

    Args:
        fn: Scores one pair of rows, and is batched with `vmap`. It sees only rows that you gave:
            integers as int32, and rows of any shape in that shape.
        params: Any pytree, such as an Equinox module. Its arrays and floats can be traced and
            differentiated; its other leaves are static.

    Returns:
        The kernel.

    >>> cauchy = from_function(lambda scale, x, z: 1 / (1 + ((x - z) ** 2).sum() / scale), 2.0)
    >>> float(cauchy([0.0, 0.0], [1.0, 1.0]))
    0.5
    """
    return Pointwise(fn, params)


def _capped_exp(exponent: Array) -> Array:
    """Rounding can make two far rows' exponent huge, and inf times a coefficient of 0 is NaN."""
    return jnp.exp(jnp.minimum(exponent, 1))


def _inner(X: Array, Z: Array, gamma: Array) -> Array:
    """Σₖ γₖ xₖ zₖ for all pairs, scaling whichever side is smaller."""
    gamma = jnp.asarray(gamma, X.dtype)
    return matmul(X * gamma, Z.T) if len(X) < len(Z) else matmul(X, (Z * gamma).T)


def _squared_norms(X: Array, gamma: Array) -> Array:
    gamma = _like(X, gamma)
    if namespace(X, gamma) is np and not gamma.ndim:
        return gamma * np.vecdot(X, X)
    return (X * X * gamma).sum(1)


def _like(X: Array, parameter: Array) -> Array:
    """`parameter` in the type of `X`; in NumPy, unless either is traced."""
    return namespace(X, parameter).asarray(parameter, X.dtype)
