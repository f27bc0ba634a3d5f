"""The linear SVM, solved in the primal."""

from typing import Literal

import numpy as np

from jaxclf.core.arrays import Array, certainly, lenient, namespace, on_host
from jaxclf.core.data import Data, labelled
from jaxclf.core.driver import driven
from jaxclf.core.info import Info
from jaxclf.core.members import Members
from jaxclf.core.types import Labels, Matrix, Scalar, Vector
from jaxclf.linear.criterion import Criterion, signs
from jaxclf.linear.fitting import LINEAR_FIT, fit_columns, fit_model
from jaxclf.linear.model import LinearModel
from jaxclf.linear.settings import Settings
from jaxclf.solvers.newton.terms import Hinge, SquaredHinge

__all__ = ["fit_linear", "linear_loss"]

_LOSSES = {"hinge": Hinge, "squared_hinge": SquaredHinge}


@driven("binary", solves_members=True, **LINEAR_FIT)
def fit_linear(
    data: Data,
    members: Members | None,
    *,
    C: Scalar = 1.0,
    loss: Literal["hinge", "squared_hinge"] = "hinge",
    l1_ratio: Scalar = 0.0,
    positive_weight: Vector | None = None,
    settings: Settings,
) -> tuple[LinearModel, Info]:
    """Fit a two-class linear SVM in the primal, with a bias that is not penalised.

        minimise  ½‖w‖² + C Σᵢ weightᵢ · max(1 - yᵢ (w·xᵢ + b), 0)

    Args:
        X, y: (n, d) rows, dense or sparse, and their (n,) labels.
        C: the cost of a margin violation; `inf` is the hard margin.
        loss: "squared_hinge" squares each violation.
        l1_ratio: with that loss, the penalty is ½ (1 - l1_ratio) ‖w‖² + l1_ratio ‖w‖₁.
        positive_weight: a factor on the positive class's rows; in an ensemble, one for each member.

    Returns:
        The model, and an `Info` whose residual is the relative duality gap.

    >>> model, info = fit_linear([[1.0], [3.0]], [0, 1], C=10.0)
    >>> model.w.round(6).tolist(), model.b.round(6).tolist()
    ([1.0], -2.0)
    """
    criterion, factor = _criterion(C, loss, l1_ratio), 1
    target = (members or Members.binary(data)).signs(data.y)
    if positive_weight is not None:
        factor = namespace(target, positive_weight).where(target > 0, positive_weight, 1)
    if members:
        return fit_columns(data, target, criterion, settings, factor)
    return fit_model(data, target[:, 0], criterion, settings, factor)


@lenient()
def linear_loss(
    model: LinearModel,
    X: Matrix,
    y: Labels,
    *,
    C: Scalar = 1.0,
    loss: str = "hinge",
    l1_ratio: Scalar = 0.0,
    sample_weight: Vector | None = None,
) -> Array:
    """The objective of `fit_linear`, as a pure function of the model.

    Args:
        model: a linear model.
        X, y: (n, d) rows, dense or sparse, and their (n,) labels.
        C, loss, l1_ratio: as in the fit.
        sample_weight: (n,) weights.

    Returns:
        The objective; NaN if traced input is invalid.

    >>> import jaxclf as jc
    >>> model, _ = fit_linear([[1.0], [3.0]], [0, 1], C=10.0)
    >>> round(float(jc.svm.linear_loss(model, [[1.0], [3.0]], [0, 1], C=10.0)), 4)
    0.5
    """
    data = labelled(X, y, sample_weight, model.classes)
    return _criterion(C, loss, l1_ratio).total(model, data, signs(data))


def _criterion(C: Scalar = 1.0, loss: str = "hinge", l1_ratio: Scalar = 0.0) -> Criterion:
    if loss not in _LOSSES:
        raise ValueError(f"loss must be 'hinge' or 'squared_hinge', but is {loss!r}.")
    is_hard = certainly(on_host(C) == np.inf)  # Then the two are the same problem.
    return Criterion.of(Hinge if is_hard else _LOSSES[loss], C, l1_ratio)
