"""The one-class SVM (Schölkopf, Platt, Shawe-Taylor, Smola and Williamson, 2001)."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxclf.core.arrays import Array, is_traced, namespace
from jaxclf.core.data import Data, positive, require, unlabelled
from jaxclf.core.info import Info, conclude
from jaxclf.core.labels import Classes
from jaxclf.core.mesh import accepts_mesh
from jaxclf.core.pytree import pytree
from jaxclf.kernels import Kernel
from jaxclf.solvers.qp.box import Box
from jaxclf.solvers.qp.certificate import Certificate
from jaxclf.svm.dual import fit_dual, single
from jaxclf.svm.job import Formulation
from jaxclf.svm.model import KernelModel


@accepts_mesh
def fit_one_class(
    X: Any,
    y: Any = None,
    *,
    kernel: Kernel | None = None,
    nu: Any = 0.5,
    tol: Any = 1e-3,
    sample_weight: Any = None,
    **options: Any,
) -> tuple[KernelModel, Info]:
    """Fit a region that leaves out at most a share `nu` of the rows; it predicts 1 inside, else -1.

    Minimises ½ αᵀKα with 0 ≤ αᵢ ≤ weightᵢ and Σα = nu·Σweight. Rows on the boundary are inside:
    of the biases within `tol`, it takes one that gives them positive scores. `y` is not used. The
    other arguments are those of `jc.svm.fit`.
    """
    valid = positive("nu", nu) & require(nu <= 1, f"nu={nu} is infeasible: it must be in (0, 1].")
    data = replace(
        unlabelled(X, sample_weight).requiring(valid), classes=Classes(np.array([-1, 1]))
    )
    model, info = single(*fit_dual(data, None, _Region(nu), kernel=kernel, tol=tol, **options))
    return model, conclude(info)


@pytree
class _Region(Formulation):
    nu: Array
    balanced = False

    def box(self, y: Array, weight: Array) -> Box:
        return Box(0 * weight, 0 * weight, weight, sums=self.nu * weight.sum(-1, keepdims=True))

    def unit(self, data: Data) -> Array:
        return namespace(self, data.weight).minimum(self.nu * data.weight.sum(), 1)

    def settle(self, bias: Array, certificate: Certificate, tol: Array) -> tuple[Array, Array]:
        # Only rows at their upper bound stay outside, and those weigh at most nu of the whole.
        xp, precision = namespace(bias, certificate), np.finfo(bias.dtype)
        level = abs(jax.lax.stop_gradient(bias) if is_traced(bias) else bias)
        spare = xp.clip((tol - certificate.violation) / 4, 0, tol * level)
        lift = xp.nan_to_num(certificate.excess + spare, posinf=0) + precision.eps * level
        return bias + (lift + precision.tiny**0.5), certificate.violation + spare
