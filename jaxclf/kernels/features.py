"""Explicit features φ with φ(x)·φ(z) ≈ K(x, z), which let a linear model stand in for a kernel."""

import math
import numbers
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import (
    Array,
    as_leaf,
    certainly,
    lenient,
    map_tiles,
    matmul,
    namespace,
    on_host,
    pad_rows,
    precision,
    working_dtype,
)
from jaxclf.core.compiled import compiled
from jaxclf.core.data import Data, unlabelled
from jaxclf.core.digits import is_far, is_far_from
from jaxclf.core.forms import admitted
from jaxclf.core.model import Model, decision_function
from jaxclf.core.pytree import pytree, static
from jaxclf.core.sparse import dense
from jaxclf.core.types import Key, Matrix, Vector
from jaxclf.kernels.base import Kernel, Product, Scaled, Sum
from jaxclf.kernels.products import gram
from jaxclf.kernels.scale import scale_gamma
from jaxclf.kernels.standard import RBF, Laplacian, Matern, Precomputed

__all__ = ["FeatureMap", "fourier_features", "nystrom_features"]

_TILE_ENTRIES = 2**21
_LARGEST_ERROR = 1e-4  # Of a kernel value or a phase; past it, a concrete map is in float64.


@pytree
class FeatureMap(Model):
    """φ(x) = basis(x - origin, vectors) @ mixing. Calling it on (n, d) rows gives (n, m) features.

    Attributes:
        basis: The kernel of the landmarks, or a cosine.
        vectors: (m, d) landmarks; or (m, d + 1) frequencies with their phases.
        mixing: an (m, m) matrix, or its diagonal.
        origin: (d,) float64, or None where the kernel does not allow centring.

    >>> features = fourier_features(RBF(1.0), [[0.0], [1.0]], 16, key=jax.random.key(0))
    >>> features([[0.5]]).shape
    (1, 16)
    """

    basis: Kernel
    vectors: Array
    mixing: Array
    origin: Array | None
    width: int = static()
    classes = None

    @property
    def n_features(self) -> int:
        return self.width

    @property
    def size(self) -> int:
        return len(self.vectors)

    def __call__(self, X: Matrix) -> Array:
        return decision_function(self, X)

    def needs_float64(self) -> bool:
        if getattr(self.vectors, "dtype", None) == np.float64:
            return True
        if self.origin is None or not isinstance(self.basis, Wave):
            return is_far_from(self.origin, self.vectors)
        if np.ndim(self.vectors) < 2 or namespace(self.vectors, self.origin) is not np:
            return is_far(self.origin)
        frequency = np.median(abs(np.asarray(self.vectors)[..., :-1]), -2)
        return is_far(2 * np.pi * frequency * np.asarray(self.origin))

    def scores(self, X: Array) -> Array:
        rows = min(len(X), max(_TILE_ENTRIES // self.size, 1))
        return map_tiles(lambda _, tile: self.of_points(tile), self.points(X, len(X)), rows)

    def is_precise_on(self, X: Array) -> Any:
        """Whether rounding in this map's type leaves the features of these rows their meaning."""
        if not isinstance(self.basis, Wave):
            with precision(self.vectors.dtype):
                return on_host(_value_error(self.basis, self.vectors)) <= _LARGEST_ERROR
        # A phase is as uncertain as its terms are large. The largest in each column will do.
        xp, X = namespace(self, X), X if namespace(X) is np else dense(X)
        ends = (dense(end).ravel() - self.origin for end in (X.min(0), X.max(0)))
        typical = xp.median(abs(on_host(self.vectors)[:, :-1]), 0)
        turns = xp.linalg.norm(xp.maximum(*map(abs, ends)) * typical)
        return 2 * np.pi * turns * np.finfo(self.vectors.dtype).eps <= _LARGEST_ERROR

    def points(self, X: Array, rows: int) -> Array:
        """Dense `X` as `basis` takes it, padded to `rows`: centred, and with a 1 for the phase."""
        points = pad_rows(X, rows, self.vectors.dtype, self.origin, repeat=True)
        if self.vectors.shape[1] == self.width:
            return points
        return namespace(points).pad(points, ((0, 0), (0, 1)), constant_values=1)

    def of_points(self, points: Array) -> Array:
        """(n, m) features of `points`."""
        return self.mix(self.basis.matrix(points, self.vectors))

    def mix(self, values: Array, *, transpose: bool = False) -> Array:
        """`values @ mixing`, or `values @ mixing.T`."""
        if self.mixing.ndim == 1:
            return values * self.mixing
        return matmul(values, self.mixing.T if transpose else self.mixing)


@lenient()
def nystrom_features(
    kernel: Kernel | None, X: Matrix, size: int, *, key: Key, sample_weight: Vector | None = None
) -> FeatureMap:
    """φ(x) = K(x, L) R⁻¹ for `size` landmarks L, where RᵀR = K(L, L) (Williams and Seeger, 2001).

    Args:
        kernel: Any Mercer kernel; None is the default kernel of `jc.svm.fit`.
        X: (n, d) rows, of which the landmarks are distinct ones.
        size: The number of landmarks; there are at most as many as rows.
        key: For drawing them.
        sample_weight: (n,) weights, by which they are drawn.

    Returns:
        The map, which takes (n, d) rows to (n, size) features.

    >>> X = np.array([[0.0], [1.0]])
    >>> features = nystrom_features(RBF(1.0), X, 2, key=jax.random.key(0))(X)
    >>> (features @ features.T).astype(float).round(3).tolist()
    [[1.0, 0.368], [0.368, 1.0]]
    """
    kernel, data, origin = _checked(kernel, X, size, sample_weight)
    (n, width), dtype = data.X.shape, working_dtype(data.X)
    used = (data.weight > 0).sum()
    size = int(used) if certainly(used < size) else min(size, n)
    rows, drawn = map(on_host, _draw(key, data.weight.astype(dtype), size))
    on_device = namespace(data.X, rows) is jnp
    chosen = jnp.asarray(dense(data.X))[rows] if on_device else dense(data.X[rows])
    vectors = pad_rows(chosen, size, dtype, origin)
    if certainly(_value_error(kernel, vectors) > _LARGEST_ERROR):
        dtype = np.dtype(np.float64)
        vectors = pad_rows(chosen, size, dtype, origin)
    K = gram(kernel, vectors) * drawn * drawn[:, None]
    # Equal or nearly equal landmarks make K singular. This ridge is at the level of its rounding.
    # It follows each landmark's own norm, so that one wild row does not drown the others.
    ridge = max(np.finfo(dtype).eps, 1e-14) * 2 * size * abs(K.diagonal())
    ridge += np.finfo(dtype).tiny ** 0.5
    inverse = _inverse_factor(K + ridge * np.eye(size, dtype=dtype))
    mixing = (inverse * drawn).T.astype(dtype)
    return FeatureMap(kernel, as_leaf(vectors), as_leaf(mixing), origin, width)


@lenient()
def fourier_features(
    kernel: Kernel | None, X: Matrix, size: int, *, key: Key, sample_weight: Vector | None = None
) -> FeatureMap:
    """φ(x) = √(2/size) cos(ω·x + phase), for ω from the kernel's spectrum (Rahimi and Recht).

    Args:
        kernel: `RBF` or `Laplacian`, or a sum, product or multiple of those; None is the default
            kernel of `jc.svm.fit`.
        X: (n, d) rows, which give only the width, the point to centre on and the default gamma.
        size: The number of features.
        key: For drawing ω and the phases.
        sample_weight: (n,) weights of the rows.

    Returns:
        The map, which takes (n, d) rows to (n, size) features.

    >>> X = np.array([[0.0], [1.0]])
    >>> features = fourier_features(RBF(1.0), X, 4096, key=jax.random.key(0))(X)
    >>> round(float(features[0] @ features[1]), 1)
    0.4
    """
    kernel, data, origin = _checked(kernel, X, size, sample_weight)
    width = data.X.shape[1]
    vectors, amplitudes = _waves(kernel, key, (size, width), working_dtype(data.X))
    features = FeatureMap(Wave(), as_leaf(vectors), as_leaf(amplitudes), origin, width)
    if certainly(~features.is_precise_on(data.X)):
        return replace(features, vectors=np.float64(vectors), mixing=np.float64(amplitudes))
    return features


@pytree
class Wave(Kernel):
    """cos(2π x·z), the basis of the Fourier features."""

    def matrix(self, X: Array, Z: Array) -> Array:
        turns = matmul(X, Z.T)
        # Taylor's series for sin(2π(¼ - |t|)), |t| ≤ ½; on a CPU `jnp.cos` is many times slower.
        angle = (
            2
            * np.pi
            * (0.25 - abs(turns - jax.lax.round(turns, jax.lax.RoundingMethod.TO_NEAREST_EVEN)))
        )
        series: Array = 0.0
        for k in reversed(range(10 if X.dtype == np.float64 else 6)):
            series = 1 / math.factorial(2 * k + 1) - series * angle**2
        return series * angle


def _checked(
    kernel: Kernel | None, X: Any, size: int, sample_weight: Any
) -> tuple[Kernel, Data, Array | None]:
    if not isinstance(size, numbers.Integral) or size < 1:
        raise ValueError(f"size must be a positive integer, but is {size!r}.")
    X, options = admitted(X, {"kernel": kernel})
    data = unlabelled(X, sample_weight)
    kernel = RBF(scale_gamma(data)) if kernel is None else options["kernel"]
    if not isinstance(kernel, Kernel) or isinstance(kernel, Precomputed):
        raise TypeError(f"kernel must be a function of rows, such as RBF(0.1), not {kernel!r}.")
    kernel.check(data.X.shape[1])
    kernel = jax.tree.map(
        lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, kernel
    )
    return kernel, data, kernel.centre_for(data)


@compiled(static=(2,))
def _draw(key: Array, weight: Array, size: int) -> tuple[Array, Array]:
    """Rows drawn by weight without replacement (the Gumbel trick), and which have any weight."""
    weight = jax.lax.stop_gradient(weight).astype(jnp.float32)
    _, rows = jax.lax.top_k(
        jnp.log(weight) + jax.random.gumbel(key, weight.shape, weight.dtype), size
    )
    return rows, weight[rows] > 0


@compiled
def _value_error(kernel: Kernel, vectors: Array) -> Array:
    """The largest relative error of a kernel value; more for values that dwarf a margin of 1."""
    rounding = kernel.rounding(vectors)
    return (
        jnp.finfo(vectors.dtype).eps
        * (jnp.maximum(rounding.size**2 / 100, 1) * rounding.relative).max()
    )


def _inverse_factor(K: Array) -> Array:
    import scipy.linalg

    linalg: Any = scipy.linalg if namespace(K) is np else jax.scipy.linalg
    try:
        factor = linalg.cholesky(K, lower=True)
        return linalg.solve_triangular(factor, np.eye(len(K), dtype=K.dtype), lower=True)
    except ValueError as error:
        raise ValueError(
            "Nyström features need a Mercer kernel with finite values, but this one overflows or "
            "is not positive semi-definite on the landmarks."
        ) from error


@compiled(static=(2, 3))
def _waves(kernel: Kernel, key: Array, shape: tuple[int, int], dtype: Any) -> tuple[Array, Array]:
    """(m, d + 1) frequencies and phases, in turns, and (m,) amplitudes."""
    first, second = jax.random.split(key)
    frequencies, mass = _spectrum(kernel, first, shape, dtype)
    phases = jax.random.uniform(second, shape[:1], dtype)
    vectors = jnp.column_stack([frequencies / (2 * np.pi), phases])
    return vectors.astype(dtype), jnp.sqrt(2 * mass / shape[0]).astype(dtype)


def _spectrum(
    kernel: Kernel, key: Array, shape: tuple[int, int], dtype: Any
) -> tuple[Array, Array]:
    """(m, d) draws ω and their (m,) masses, so that K(x, z) is the mean of mass·cos(ω·(x - z))."""
    ones = jnp.ones(shape[0], dtype)
    match kernel:
        case RBF(gamma):
            return jnp.sqrt(2 * gamma) * jax.random.normal(key, shape, dtype), ones
        case Laplacian(gamma):
            return gamma * jax.random.cauchy(key, shape, dtype), ones
        case Matern(gamma, nu):  # Student's t with 2ν degrees of freedom.
            normal_key, scale_key = jax.random.split(key)
            spread = nu / jax.random.gamma(scale_key, nu, (shape[0], 1), dtype)
            return jnp.sqrt(2 * gamma * spread) * jax.random.normal(normal_key, shape, dtype), ones
        case Scaled(scale, inner):
            frequencies, mass = _spectrum(inner, key, shape, dtype)
            return frequencies, scale * mass
        case Sum(left, right) | Product(left, right):
            keys = jax.random.split(key, 3)
            a, a_mass = _spectrum(left, keys[0], shape, dtype)
            b, b_mass = _spectrum(right, keys[1], shape, dtype)
            if isinstance(kernel, Product):
                return a + b, a_mass * b_mass
            from_left = jax.random.bernoulli(keys[2], 0.5, shape[:1])
            return jnp.where(from_left[:, None], a, b), 2 * jnp.where(from_left, a_mass, b_mass)
    raise ValueError(
        f"Fourier features need RBF, Laplacian or Matern kernels, not {type(kernel).__name__}; "
        "Nyström features take any kernel."
    )
