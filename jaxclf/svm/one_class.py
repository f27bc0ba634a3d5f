"""The one-class SVM (Schölkopf, Platt, Shawe-Taylor, Smola and Williamson, 2001)."""

from dataclasses import replace

import numpy as np

from jaxclf.core.arrays import Array, constant, namespace
from jaxclf.core.data import Data, positive, require
from jaxclf.core.driver import driven
from jaxclf.core.info import Info
from jaxclf.core.labels import Classes
from jaxclf.core.pytree import pytree
from jaxclf.core.types import Scalar
from jaxclf.solvers.qp.box import Box
from jaxclf.solvers.qp.certificate import Certificate
from jaxclf.solvers.remedies import convex_remedies
from jaxclf.svm.dual import DualSettings, fit_dual, single
from jaxclf.svm.job import Formulation
from jaxclf.svm.model import KernelModel


@driven("rows", settings=DualSettings, remedies=convex_remedies)
def fit_one_class(
    data: Data, *, nu: Scalar = 0.5, settings: DualSettings
) -> tuple[KernelModel, Info]:
    """Fit a region that holds most of the rows.

        minimise  ½ αᵀKα   with   0 ≤ αᵢ ≤ weightᵢ  and  Σα = nu · Σweight

    Rows on the boundary are inside: of the biases within `tol`, it takes one that gives them
    positive scores.

    Args:
        X, y: (n, d) rows, dense or sparse. `y` is not used.
        nu: the largest share of the rows to leave out.

    Returns:
        A model that predicts 1 inside the region and -1 outside, and its `Info`.

    >>> import jaxclf as jc
    >>> model, info = fit_one_class([[0.0], [1.0], [2.0]], nu=0.1)
    >>> jc.predict(model, [[0.0], [9.0]]).tolist()
    [1, -1]
    """
    valid = positive("nu", nu) & require(nu <= 1, f"nu={nu} is infeasible: it must be in (0, 1].")
    data = replace(data.requiring(valid), classes=Classes(np.array([-1, 1])))
    return single(*fit_dual(data, None, _Region(nu), settings))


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
        level = abs(constant(bias))
        spare = xp.clip((tol - certificate.violation) / 4, 0, tol * level)
        lift = xp.nan_to_num(certificate.excess + spare, posinf=0) + precision.eps * level
        return bias + (lift + precision.tiny**0.5), certificate.violation + spare
