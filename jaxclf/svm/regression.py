"""Support vector regression."""

import functools
from dataclasses import replace

import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, is_traced, namespace, on_host, widened
from jaxclf.core.data import Data, positive, require
from jaxclf.core.driver import driven
from jaxclf.core.info import Info, Status
from jaxclf.core.pytree import pytree
from jaxclf.core.sparse_rows import indexable
from jaxclf.core.types import Scalar
from jaxclf.kernels import Precomputed
from jaxclf.solvers.qp.box import Box
from jaxclf.solvers.remedies import convex_remedies
from jaxclf.svm.dual import DualSettings, fit_dual, resolve_kernel, single
from jaxclf.svm.job import Formulation
from jaxclf.svm.model import KernelModel


@driven(
    "targets",
    checks={"C": positive, "epsilon": functools.partial(positive, zero=True)},
    settings=DualSettings,
    remedies=convex_remedies,
)
def fit_regression(
    data: Data, *, C: Scalar = 1.0, epsilon: Scalar = 0.1, settings: DualSettings
) -> tuple[KernelModel, Info]:
    """Fit ε-insensitive support vector regression (Vapnik, 1995).

        minimise  ½‖w‖² + C Σᵢ weightᵢ · max(|yᵢ - w·φ(xᵢ) - b| - epsilon, 0)

    The dual has one variable per row, with an L1 term, where LIBSVM's has two. `tol` is in the
    targets' unit; for targets that vary by less than 1 the solver goes further in proportion.

    Args:
        X, y: (n, d) rows, dense or sparse, and their (n,) targets.
        C: the cost of each unit of error beyond `epsilon`.
        epsilon: the error that costs nothing.

    Returns:
        The model, and an `Info` whose objective is the dual's minimum, in LIBSVM's sign.

    >>> from jaxclf.kernels import Linear
    >>> model, info = fit_regression([[0.0], [1.0]], [0.0, 2.0], kernel=Linear(), C=10.0)
    >>> model.w.round(4).tolist()
    [1.8]
    """
    y, level = centred_targets(data)
    fitted = fit_dual(replace(data, y=y), None, _Tube(C, epsilon, level), settings)
    return _at_level(*single(*fitted), level, settings.tol)


@driven(
    "targets", checks={"C": positive}, shards=False, settings=DualSettings, remedies=convex_remedies
)
def fit_nu_regression(
    data: Data, *, C: Scalar = 1.0, nu: Scalar = 0.5, settings: DualSettings
) -> tuple[KernelModel, Info]:
    """Fit ν support vector regression (Schölkopf et al., 2000), which chooses its own ε.

        minimise  ½‖w‖² + C Σᵢ weightᵢ · (nu · ε + max(|yᵢ - w·φ(xᵢ) - b| - ε, 0))

    Args:
        X, y: (n, d) rows, dense or sparse, and their (n,) targets.
        C: the cost of each unit of error beyond ε.
        nu: the largest share of rows outside the tube, and the least share of support vectors.

    Returns:
        The model, and an `Info` whose objective is the dual's minimum, in LIBSVM's sign.

    >>> from jaxclf.kernels import Linear
    >>> model, info = fit_nu_regression([[0.0], [1.0]], [0.0, 2.0], kernel=Linear(), C=10.0)
    >>> model.w.round(4).tolist()
    [2.0]
    """
    valid = positive("nu", nu) & require(nu <= 1, f"nu={nu} is infeasible: it must be in (0, 1].")
    (y, level), n = centred_targets(data), data.X.shape[0]
    kernel, is_sound = resolve_kernel(settings.kernel, data)
    # The dual has two variables for each row: one for either side of the tube.
    twice = replace(each_row_twice(data.requiring(valid & is_sound)), y=np.arange(2 * n))
    if precomputed := isinstance(kernel, Precomputed):
        twice = replace(twice, X=twice.X[:, np.arange(2 * n) // 2])
    if isinstance(init := settings.init, KernelModel):
        init = replace(init, rows=2 * on_host(init.rows) + (on_host(init.coef) < 0))
    formulation = _NuTube(C, nu, level, y, _unit(y, data.weight))
    model, info = single(
        *fit_dual(twice, None, formulation, replace(settings, kernel=kernel, init=init))
    )
    if precomputed:
        model = replace(model, vectors=on_host(model.vectors) // 2, width=n)
    return _at_level(_on_single_rows(model), info, level, settings.tol)


def centred_targets(data: Data) -> tuple[Array, Array]:
    """The targets less their level, which float32 could not hold beside their differences."""
    if data.y.ndim != 1:
        raise ValueError(f"y must hold one target per row, but has shape {data.y.shape}.")
    column = widened(data.y[:, None])
    level = replace(data, X=column).centre()[0]
    return column[:, 0] - level, level


def each_row_twice(data: Data) -> Data:
    """Row i as the rows 2i and 2i + 1, without targets."""
    rows = np.arange(2 * data.X.shape[0]) // 2
    return replace(data, X=indexable(data.X)[rows], y=None, weight=data.weight[rows])


def _on_single_rows(model: KernelModel) -> KernelModel:
    """Where the tube has no width, both variables of a row may be in use; then one takes both."""
    rows, coef = on_host(model.rows) // 2, on_host(model.coef)
    xp = namespace(rows, coef)
    order = xp.argsort(rows)
    ordered, values = xp.asarray(rows)[order], xp.asarray(coef)[order]
    moved = values[1:] * (ordered[1:] == ordered[:-1])
    merged = values - xp.pad(moved, (1, 0)) + xp.pad(moved, (0, 1))
    return replace(model, rows=rows, coef=merged[xp.argsort(order)])


def _at_level(
    model: KernelModel, info: Info, level: Array, tol: Scalar
) -> tuple[KernelModel, Info]:
    bias = on_host(on_host(model.bias) + level)
    if is_traced(bias):  # The level is rounded into the bias, and again into each score.
        residual = info.residual + np.finfo(bias.dtype).eps * abs(level)
        status = jnp.where(info.converged & (residual > tol), Status.IMPRECISE.value, info.status)
        info = replace(info, status=status, residual=residual)
    return replace(model, bias=bias), info


@pytree
class _Tube(Formulation):
    C: Array
    epsilon: Array
    level: Array

    def box(self, y: Array, weight: Array) -> Box:
        epsilon = self.epsilon + 0 * weight[..., :1]
        return Box(y, -self.C * weight, self.C * weight, epsilon)

    def as_stored(self, biases: Array) -> Array:
        return (biases + self.level) - self.level

    def unit(self, data: Data) -> Array:
        return _unit(data.y, data.weight)


@pytree
class _NuTube(Formulation):
    """Its `y` numbers the variables: 2i raises the score of row i, and 2i + 1 lowers it."""

    C: Array
    nu: Array
    level: Array
    targets: Array
    size: Array

    def box(self, y: Array, weight: Array) -> Box:
        xp, raises = namespace(self, y, weight), y % 2 == 0
        half = self.C * self.nu * weight.sum(-1) / 4
        bounds = xp.where(raises, 0, -self.C * weight), xp.where(raises, self.C * weight, 0)
        targets = xp.asarray(self.targets)[y // 2]
        return Box(targets, *bounds, group=raises, sums=xp.stack([-half, half], -1))

    def scale_and_bias(self, biases: Array) -> tuple[Array, Array]:
        return 1, (biases[0] + biases[1]) / 2

    as_stored = _Tube.as_stored

    def unit(self, data: Data) -> Array:
        return self.size


def _unit(y: Array, weight: Array) -> Array:
    spread = 4 * (weight * abs(y)).sum() / weight.sum()
    return namespace(spread).where((spread > 0) & (spread < 1), spread, 1)
