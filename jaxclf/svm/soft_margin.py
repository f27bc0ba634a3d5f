"""The dual of the SVM: minimise ½ βᵀKβ - yᵀβ, with 0 ≤ yᵢβᵢ ≤ C·weightᵢ and Σβ = 0."""

import numpy as np

from jaxclf.core.arrays import Array, namespace
from jaxclf.core.pytree import pytree
from jaxclf.solvers.qp.box import Box
from jaxclf.svm.job import Formulation

__all__ = ["SoftMargin"]


@pytree
class SoftMargin(Formulation):
    C: Array

    def box(self, y: Array, weight: Array) -> Box:
        xp = namespace(self, y, weight)
        # inf · 0 is NaN, in the value and in the derivative.
        hard = xp.isinf(self.C)
        bound = xp.where(hard & (weight > 0), np.inf, xp.where(hard, 0, self.C) * weight)
        return Box(y.astype(bound.dtype), xp.where(y < 0, -bound, 0), xp.where(y > 0, bound, 0))
