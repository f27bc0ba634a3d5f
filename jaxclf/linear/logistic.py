"""Logistic and softmax regression: the neuron with a sigmoid activation."""

from typing import Any

from jaxclf.core.arrays import Array, lenient
from jaxclf.core.data import Data, labelled
from jaxclf.core.driver import driven
from jaxclf.core.info import Info
from jaxclf.core.members import Members
from jaxclf.core.model import Model
from jaxclf.core.types import Labels, Matrix, Scalar, Vector
from jaxclf.kernels import Kernel
from jaxclf.linear.criterion import Criterion, one_hot, signs
from jaxclf.linear.fitting import LINEAR_FIT, fit_columns, fit_model
from jaxclf.linear.settings import Settings
from jaxclf.solvers.newton.terms import Logistic, Softmax

__all__ = ["fit_logistic", "logistic_loss"]


@driven("labels", solves_members=True, **LINEAR_FIT)
def fit_logistic(
    data: Data,
    members: Members | None,
    *,
    C: Scalar = 1.0,
    l1_ratio: Scalar = 0.0,
    kernel: Kernel | None = None,
    settings: Settings,
) -> tuple[Any, Info]:
    """Fit logistic regression, or softmax regression for more than two classes.

        minimise  C Σᵢ -weightᵢ · log p(yᵢ | xᵢ) + ½ (1 - l1_ratio) ‖w‖² + l1_ratio ‖w‖₁

    p is the sigmoid of `w·x + b`, or the softmax of one such score for each class.

    Args:
        X, y: (n, d) rows, dense or sparse, and their (n,) labels.
        C: the weight of the loss; `inf` drops the penalty.
        l1_ratio: the share of L1 in the penalty.
        kernel: a Mercer kernel, for exact kernel logistic regression: x becomes φ(x).

    Returns:
        A `LinearModel`, or with a kernel a `KernelModel`; and an `Info` whose residual is the
        relative duality gap.

    >>> import jaxclf as jc
    >>> model, info = fit_logistic([[0.0], [1.0], [3.0], [4.0]], ["no", "no", "yes", "yes"])
    >>> jc.predict_proba(model, [[2.0]]).round(3).tolist()
    [[0.5, 0.5]]
    """
    if members:
        criterion = Criterion.of(Logistic, C, l1_ratio)
        return fit_columns(data, members.signs(data.y), criterion, settings, kernel=kernel)
    return fit_model(data, *_problem(data, C, l1_ratio), settings, kernel=kernel)


@lenient()
def logistic_loss(
    model: Model,
    X: Matrix,
    y: Labels,
    *,
    C: Scalar = 1.0,
    l1_ratio: Scalar = 0.0,
    sample_weight: Vector | None = None,
) -> Array:
    """The objective of `fit_logistic`, as a pure function of the model.

    Args:
        model: a linear or kernel model.
        X, y: (n, d) rows, dense or sparse, and their (n,) labels.
        C, l1_ratio: as in the fit.
        sample_weight: (n,) weights.

    Returns:
        The objective; NaN if traced input is invalid.

    >>> import jaxclf as jc
    >>> model, _ = fit_logistic([[0.0], [0.0]], [0, 1])
    >>> round(float(jc.linear.logistic_loss(model, [[0.0]], [1])), 4)
    0.6931
    """
    data = labelled(X, y, sample_weight, model.classes)
    target, criterion = _problem(data, C, l1_ratio)
    return criterion.total(model, data, target)


def _problem(data: Data, C: Any, l1_ratio: Scalar) -> tuple[Array, Criterion]:
    if len(data.classes or ()) == 2:
        return signs(data), Criterion.of(Logistic, C, l1_ratio)
    return one_hot(data), Criterion.of(Softmax, C, l1_ratio)
