"""Logistic and softmax regression: the neuron with a sigmoid activation."""

from typing import Any

from jaxclf.core.arrays import Array
from jaxclf.core.data import Data, labelled
from jaxclf.core.info import Info
from jaxclf.core.members import MEMBER_FITS, Members
from jaxclf.core.mesh import accepts_mesh
from jaxclf.linear.criterion import Criterion, one_hot, signs
from jaxclf.linear.fitting import fit_columns, fit_model
from jaxclf.linear.model import LinearModel
from jaxclf.linear.settings import Settings
from jaxclf.solvers.newton.terms import Logistic, Softmax

__all__ = ["fit_logistic", "logistic_loss"]


@accepts_mesh
def fit_logistic(
    X: Any,
    y: Any,
    *,
    C: Any = 1.0,
    l1_ratio: Any = 0.0,
    sample_weight: Any = None,
    classes: Any = None,
    init: LinearModel | None = None,
    **options: Any,
) -> tuple[LinearModel, Info]:
    """Minimise C Σᵢ -log p(yᵢ | xᵢ) + ½ (1 - l1_ratio) ‖w‖² + l1_ratio ‖w‖₁.

    p is the sigmoid of `w·x + b` for two classes, and the softmax of a score per class for more.
    `C=inf` drops the penalty. `X` is (n, d), dense or sparse; `options` are those of `Settings`.

    >>> import jaxclf as jc
    >>> model, info = fit_logistic([[0.0], [1.0], [3.0], [4.0]], ["no", "no", "yes", "yes"])
    >>> jc.predict_proba(model, [[2.0]]).round(3).tolist()
    [[0.5, 0.5]]
    """
    data = labelled(X, y, sample_weight, classes)
    return fit_model(data, *_problem(data, C, l1_ratio), Settings(init, **options))


def logistic_loss(
    model: LinearModel,
    X: Any,
    y: Any,
    *,
    C: Any = 1.0,
    l1_ratio: Any = 0.0,
    sample_weight: Any = None,
) -> Array:
    """The objective of `fit_logistic`, as a pure function of the model."""
    data = labelled(X, y, sample_weight, model.classes)
    target, criterion = _problem(data, C, l1_ratio)
    return criterion.total(model, data, target)


def _problem(data: Data, C: Any, l1_ratio: Any) -> tuple[Array, Criterion]:
    if len(data.classes or ()) == 2:
        return signs(data), Criterion.of(Logistic, C, l1_ratio)
    return one_hot(data), Criterion.of(Softmax, C, l1_ratio)


def _fit_members(
    data: Data, members: Members, *, C: Any = 1.0, l1_ratio: Any = 0.0, **options: Any
) -> tuple[LinearModel, Info]:
    criterion = Criterion.of(Logistic, C, l1_ratio)
    return fit_columns(data, members.signs(data.y), criterion, Settings(**options))


MEMBER_FITS[fit_logistic] = _fit_members
