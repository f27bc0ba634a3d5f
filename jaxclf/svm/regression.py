"""Support vector regression."""

from dataclasses import replace
from typing import Any

import jax

from jaxclf.core.arrays import Array, is_traced, on_host
from jaxclf.core.data import positive, with_targets
from jaxclf.core.info import Info, conclude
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

    The dual has one variable per row, with an L1 term, where LIBSVM's has two. The other arguments
    are those of `jc.svm.fit`.
    """
    data = with_targets(X, y, sample_weight)
    if data.y.ndim != 1:
        raise ValueError(f"y must hold one target per row, but has shape {data.y.shape}.")
    data = data.requiring(positive("C", C) & positive("epsilon", epsilon, zero=True))
    # The bias absorbs the targets' level, which float32 could not hold beside their differences.
    weight = data.weight if is_traced(data.y) or not is_traced(data.weight) else data.y**0
    level = (weight * data.y).sum() / weight.sum()
    level = jax.lax.stop_gradient(level) if is_traced(level) else level
    centred = replace(data, y=data.y - level)
    model, info = single(
        *fit_dual(centred, None, _Tube(C, epsilon), kernel=kernel, tol=tol, **options)
    )
    return replace(model, bias=on_host(on_host(model.bias) + level)), conclude(info)


@pytree
class _Tube(Formulation):
    C: Array
    epsilon: Array

    def box(self, y: Array, weight: Array) -> Box:
        epsilon = self.epsilon + 0 * weight[..., :1]
        return Box(y, -self.C * weight, self.C * weight, epsilon)
