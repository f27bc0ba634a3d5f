"""The linear SVM, solved in the primal."""

from typing import Any

import numpy as np

from jaxclf.core.arrays import Array, is_traced, namespace
from jaxclf.core.data import Data, labelled
from jaxclf.core.info import Info
from jaxclf.core.members import MEMBER_FITS, Members
from jaxclf.core.mesh import accepts_mesh
from jaxclf.linear.criterion import Criterion, signs
from jaxclf.linear.fitting import fit_columns, fit_model
from jaxclf.linear.model import LinearModel
from jaxclf.linear.settings import Settings
from jaxclf.solvers.newton.terms import Hinge, SquaredHinge

__all__ = ["fit_linear", "linear_loss"]

_LOSSES = {"hinge": Hinge, "squared_hinge": SquaredHinge}


@accepts_mesh
def fit_linear(
    X: Any,
    y: Any,
    *,
    C: Any = 1.0,
    loss: str = "hinge",
    l1_ratio: Any = 0.0,
    sample_weight: Any = None,
    classes: Any = None,
    init: LinearModel | None = None,
    **options: Any,
) -> tuple[LinearModel, Info]:
    """Minimise ½ ‖w‖² + C Σᵢ max(0, 1 - yᵢ (w·xᵢ + b)), for two classes; b is not penalised.

    `C=inf` is the hard margin. `loss="squared_hinge"` squares each term, and then allows the
    penalty ½ (1 - l1_ratio) ‖w‖² + l1_ratio ‖w‖₁. `info.residual` is the relative duality gap.
    `X` is (n, d), dense or sparse; `options` are those of `jc.linear.Settings`.

    >>> model, info = fit_linear([[1.0], [3.0]], [0, 1], C=10.0)
    >>> model.w.round(6).tolist(), model.b.round(6).tolist()
    ([1.0], -2.0)
    """
    data = labelled(X, y, sample_weight, classes)
    return fit_model(data, signs(data), _criterion(C, loss, l1_ratio), Settings(init, **options))


def linear_loss(
    model: LinearModel,
    X: Any,
    y: Any,
    *,
    C: Any = 1.0,
    loss: str = "hinge",
    l1_ratio: Any = 0.0,
    sample_weight: Any = None,
) -> Array:
    """The objective of `fit_linear`, as a pure function of the model."""
    data = labelled(X, y, sample_weight, model.classes)
    return _criterion(C, loss, l1_ratio).total(model, data, signs(data))


def _criterion(C: Any = 1.0, loss: str = "hinge", l1_ratio: Any = 0.0) -> Criterion:
    if loss not in _LOSSES:
        raise ValueError(f"loss must be 'hinge' or 'squared_hinge', but is {loss!r}.")
    is_hard = not is_traced(C) and np.array_equal(C, np.inf)  # Then the two are the same problem.
    return Criterion.of(Hinge if is_hard else _LOSSES[loss], C, l1_ratio)


def _fit_members(
    data: Data,
    members: Members,
    *,
    C: Any = 1.0,
    loss: str = "hinge",
    l1_ratio: Any = 0.0,
    positive_weight: Any = None,
    **options: Any,
) -> tuple[LinearModel, Info]:
    """`positive_weight` has a factor for each member, on the rows of its positive class."""
    criterion, target, factor = _criterion(C, loss, l1_ratio), members.signs(data.y), 1
    if positive_weight is not None:
        factor = namespace(target, positive_weight).where(target > 0, positive_weight, 1)
    return fit_columns(data, target, criterion, Settings(**options), factor)


MEMBER_FITS[fit_linear] = _fit_members
