"""Support vector regression."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, is_traced, namespace, on_host
from jaxclf.core.data import Data, positive, with_targets
from jaxclf.core.info import Info, Status, conclude
from jaxclf.core.mesh import accepts_mesh
from jaxclf.core.pytree import pytree
from jaxclf.kernels import Kernel
from jaxclf.solvers.qp.box import Box
from jaxclf.svm.dual import fit_dual, single
from jaxclf.svm.job import Formulation
from jaxclf.svm.model import KernelModel


@accepts_mesh
def fit_regression(
    X: Any,
    y: Any,
    *,
    kernel: Kernel | None = None,
    C: Any = 1.0,
    epsilon: Any = 0.1,
    tol: Any = 1e-3,
    sample_weight: Any = None,
    **options: Any,
) -> tuple[KernelModel, Info]:
    """Fit ε-SVR: minimise ½‖w‖² + C Σᵢ weightᵢ·max(|yᵢ - score(xᵢ)| - epsilon, 0).

    The dual has one variable per row, with an L1 term, where LIBSVM's has two. `tol` is in the
    targets' unit; for targets that vary by less than 1 the solver goes further in proportion. The
    other arguments are those of `jc.svm.fit`.
    """
    data = with_targets(X, y, sample_weight)
    if data.y.ndim != 1:
        raise ValueError(f"y must hold one target per row, but has shape {data.y.shape}.")
    data = data.requiring(positive("C", C) & positive("epsilon", epsilon, zero=True))
    # The bias absorbs the targets' level, which float32 could not hold beside their differences.
    column = data.y[:, None] if is_traced(data.y) else data.y[:, None].astype(np.float64)
    level = replace(data, X=column).centre()[0]
    centred = replace(data, y=column[:, 0] - level)
    model, info = single(
        *fit_dual(centred, None, _Tube(C, epsilon, level), kernel=kernel, tol=tol, **options)
    )
    bias = on_host(on_host(model.bias) + level)
    if is_traced(bias):  # The level is rounded into the bias, and again into each score.
        residual = info.residual + np.finfo(bias.dtype).eps * abs(level)
        status = jnp.where(info.converged & (residual > tol), Status.IMPRECISE.value, info.status)
        info = replace(info, status=status, residual=residual)
    return replace(model, bias=bias), conclude(info)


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
