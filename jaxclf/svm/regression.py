"""Support vector regression."""

import functools
from dataclasses import replace

import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, is_traced, namespace, on_host, widened
from jaxclf.core.data import Data, positive
from jaxclf.core.driver import driven
from jaxclf.core.info import Info, Status
from jaxclf.core.pytree import pytree
from jaxclf.core.types import Scalar
from jaxclf.solvers.qp.box import Box
from jaxclf.solvers.remedies import convex_remedies
from jaxclf.svm.dual import DualSettings, fit_dual, single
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
    if data.y.ndim != 1:
        raise ValueError(f"y must hold one target per row, but has shape {data.y.shape}.")
    # The bias absorbs the targets' level, which float32 could not hold beside their differences.
    column = widened(data.y[:, None])
    level = replace(data, X=column).centre()[0]
    centred = replace(data, y=column[:, 0] - level)
    model, info = single(*fit_dual(centred, None, _Tube(C, epsilon, level), settings))
    bias = on_host(on_host(model.bias) + level)
    if is_traced(bias):  # The level is rounded into the bias, and again into each score.
        residual = info.residual + np.finfo(bias.dtype).eps * abs(level)
        status = jnp.where(
            info.converged & (residual > settings.tol), Status.IMPRECISE.value, info.status
        )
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
        spread = 4 * (data.weight * abs(data.y)).sum() / data.weight.sum()
        return namespace(spread).where((spread > 0) & (spread < 1), spread, 1)
