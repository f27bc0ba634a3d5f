"""The kernel support vector classifier."""

import functools

import numpy as np

from jaxclf.core.arrays import Array, lenient, namespace
from jaxclf.core.data import Data, positive
from jaxclf.core.driver import driven
from jaxclf.core.info import Info
from jaxclf.core.members import Members
from jaxclf.core.model import Model
from jaxclf.core.types import Optimizer, Scalar
from jaxclf.solvers.remedies import convex_remedies
from jaxclf.svm.dual import DualSettings, fit_dual, single
from jaxclf.svm.model import KernelModel
from jaxclf.svm.path import CostPath
from jaxclf.svm.primal import fit_primal
from jaxclf.svm.soft_margin import SoftMargin


@driven(
    "binary",
    checks={"C": functools.partial(positive, infinite=True)},
    settings=DualSettings,
    solves_members=True,
    spreads_members=True,
    path=CostPath(),
    remedies=convex_remedies,
)
def fit(
    data: Data,
    members: Members | None,
    *,
    C: Scalar = 1.0,
    optimizer: Optimizer | None = None,
    epochs: int = 1000,
    settings: DualSettings,
) -> tuple[KernelModel, Info]:
    """Fit a two-class kernel SVM (Cortes and Vapnik, 1995), whose bias is not penalised.

        minimise  ½‖w‖² + C Σᵢ weightᵢ · max(1 - yᵢ (w·φ(xᵢ) + b), 0)

    Args:
        X, y: (n, d) rows, dense or sparse, and their (n,) labels.
        C: the cost of a margin violation; `inf` is the hard margin.
        optimizer: an optax transformation, to minimise `kernel_loss` in place of SMO.
        epochs: the most updates by that optimizer.

    Returns:
        The model, and an `Info` whose objective is the dual's minimum, in LIBSVM's sign.

    >>> from jaxclf.kernels import Linear
    >>> model, info = fit([[1.0], [3.0]], [0, 1], kernel=Linear(), C=10.0)
    >>> model.dual_coef.tolist(), float(model.b)
    ([-0.5, 0.5], -2.0)
    """
    problem = data, members or Members.binary(data), SoftMargin(C), settings
    result = fit_dual(*problem) if optimizer is None else fit_primal(*problem, optimizer, epochs)
    return result if members else single(*result)


@lenient()
def margin(model: Model) -> Array:
    """The width 2 / ‖w‖ of an SVM's margin.

    Args:
        model: a linear or kernel SVM, or an ensemble of them.

    Returns:
        One number, or (m,) for the members of an ensemble.

    >>> from jaxclf.kernels import Linear
    >>> float(margin(fit([[1.0], [3.0]], [0, 1], kernel=Linear(), C=10.0)[0]))
    2.0
    """
    members = getattr(model, "members", model)
    if isinstance(members, KernelModel):
        squared = members.squared_norm()
    else:
        squared = (members.w**2).sum(0)  # type: ignore[union-attr]
    with np.errstate(divide="ignore"):
        return 2 / namespace(squared).sqrt(squared)
