"""The kernel support vector classifier."""

from typing import Any

import numpy as np

from jaxclf.core.arrays import Array, namespace, on_host, precision
from jaxclf.core.data import Data, labelled, positive
from jaxclf.core.info import Info, conclude
from jaxclf.core.members import MEMBER_FITS, SPREAD_FITS, Members
from jaxclf.core.mesh import accepts_mesh
from jaxclf.core.pytree import pytree
from jaxclf.kernels import Kernel
from jaxclf.solvers.qp.box import Box
from jaxclf.svm.dual import fit_dual, single
from jaxclf.svm.job import Formulation
from jaxclf.svm.model import KernelModel
from jaxclf.svm.primal import fit_primal


@accepts_mesh
def fit(
    X: Any,
    y: Any,
    *,
    kernel: Kernel | None = None,
    C: Any = 1.0,
    tol: Any = 1e-3,
    sample_weight: Any = None,
    classes: Any = None,
    **options: Any,
) -> tuple[KernelModel, Info]:
    """Fit a two-class kernel SVM: minimise ½‖w‖² + C Σᵢ weightᵢ·hinge(yᵢ·score(xᵢ)).

    The bias is not penalised. `info.objective` is the dual's minimum, in LIBSVM's sign.

    Args:
        X, y: (n, d) rows, dense or sparse, and their (n,) labels.
        kernel: by default RBF at `jc.kernels.scale_gamma`.
        C: the cost of a margin violation; `inf` is the hard margin.
        tol: the largest violation of optimality that is left, as in LIBSVM.
        classes: the labels, needed only when `y` is traced.
        **options: `init`, a model fitted on the same rows, to start from; `max_steps`, a cap on
            SMO steps; `cache_mb`, the memory for kernel rows; `progress`. With `optimizer`,
            an optax transformation minimises `kernel_loss` for `epochs` instead.

    >>> from jaxclf.kernels import Linear
    >>> model, info = fit([[1.0], [3.0]], [0, 1], kernel=Linear(), C=10.0)
    >>> model.dual_coef.tolist(), float(model.b), float(margin(model))
    ([-0.5, 0.5], -2.0, 2.0)
    """
    data = labelled(X, y, sample_weight, classes)
    model, info = single(
        *_fit_members(data, Members.binary(data), kernel=kernel, C=C, tol=tol, **options)
    )
    return model, conclude(info)


def margin(model: Any) -> Array:
    """The width 2 / ‖w‖ of a linear or kernel SVM's margin; of each member's, for an ensemble."""
    model = getattr(model, "members", model)
    if isinstance(model, KernelModel):
        with precision(model.coef.dtype):
            squared = on_host(model.squared_norm())
    else:
        squared = (model.w**2).sum(0)
    with np.errstate(divide="ignore"):
        return 2 / namespace(squared).sqrt(squared)


@pytree
class _SoftMargin(Formulation):
    C: Array

    def box(self, y: Array, weight: Array) -> Box:
        xp = namespace(self, y, weight)
        # inf · 0 is NaN, in the value and in the derivative.
        hard = xp.isinf(self.C)
        bound = xp.where(hard & (weight > 0), np.inf, xp.where(hard, 0, self.C) * weight)
        return Box(y.astype(bound.dtype), xp.where(y < 0, -bound, 0), xp.where(y > 0, bound, 0))


def _fit_members(
    data: Data, members: Members, *, C: Any = 1.0, **options: Any
) -> tuple[KernelModel, Info]:
    data = data.requiring(positive("C", C, infinite=True))
    if options.get("optimizer") is not None:
        return fit_primal(data, members, _SoftMargin(C), **options)
    options.pop("optimizer", None)
    return fit_dual(data, members, _SoftMargin(C), **options)


MEMBER_FITS[fit] = _fit_members
SPREAD_FITS.add(fit)
