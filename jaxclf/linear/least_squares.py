"""Least squares: the neuron with a linear activation."""

from typing import Any

import numpy as np

from jaxclf.core.arrays import Array, certainly, lenient, on_host
from jaxclf.core.data import Data, labelled, positive, with_targets
from jaxclf.core.driver import driven
from jaxclf.core.fit import Options, Task
from jaxclf.core.info import Info
from jaxclf.core.model import Model
from jaxclf.core.types import Labels, Matrix, Scalar, Vector
from jaxclf.kernels import Kernel
from jaxclf.linear.criterion import Criterion, one_hot, signs
from jaxclf.linear.fitting import LINEAR_FIT, fit_model
from jaxclf.linear.settings import Settings
from jaxclf.solvers.newton.terms import Squares

__all__ = ["fit_least_squares", "least_squares_loss"]


def _task(y: Any, options: Options) -> Task:
    y = on_host(y)
    numbers = y.ndim == 2 or np.issubdtype(y.dtype, np.number)
    return "targets" if numbers and options.get("classes") is None else "labels"


@driven(_task, **LINEAR_FIT)
def fit_least_squares(
    data: Data,
    *,
    ridge: Scalar | None = None,
    lasso: Scalar = 0.0,
    kernel: Kernel | None = None,
    settings: Settings,
) -> tuple[Any, Info]:
    """Fit least squares, ridge regression or the lasso.

        minimise  ½ Σᵢ weightᵢ · ‖w·xᵢ + b - yᵢ‖² + ½ ridge ‖w‖² + lasso ‖w‖₁

    Args:
        X: (n, d) rows, dense or sparse.
        y: (n,) or (n, k) targets. Strings, booleans and any `y` that comes with `classes` are
            labels, and each class is fitted as +1 against -1.
        ridge, lasso: the penalties. Without either, `w` has the least norm of all solutions.
            By default `ridge` is 0, or 1 with a kernel.
        kernel: a Mercer kernel, for exact kernel ridge regression: x becomes φ(x). With
            `bias=False` that is scikit-learn's `KernelRidge`.

    Returns:
        A `LinearModel`, or with a kernel a `KernelModel`; and an `Info` whose residual is the
        relative duality gap.

    >>> model, info = fit_least_squares([[0.0], [1.0], [2.0]], [1, 3, 5])
    >>> model.w.round(6).tolist(), model.b.round(6).tolist()
    ([2.0], 1.0)
    """
    criterion = _criterion(float(kernel is not None) if ridge is None else ridge, lasso)
    return fit_model(data, _targets(data), criterion, settings, kernel=kernel)


@lenient()
def least_squares_loss(
    model: Model,
    X: Matrix,
    y: Labels,
    *,
    ridge: Scalar = 0.0,
    lasso: Scalar = 0.0,
    sample_weight: Vector | None = None,
) -> Array:
    """The objective of `fit_least_squares`, as a pure function of the model.

    Args:
        model: a linear or kernel model.
        X, y: (n, d) rows, dense or sparse, and their (n,) targets or labels.
        ridge, lasso: as in the fit.
        sample_weight: (n,) weights.

    Returns:
        The objective; NaN if traced input is invalid.

    >>> import jaxclf as jc
    >>> model, _ = fit_least_squares([[0.0], [1.0]], [1, 3])
    >>> round(float(jc.linear.least_squares_loss(model, [[2.0]], [7])), 4)
    2.0
    """
    if model.classes is None:
        data = with_targets(X, y, sample_weight)
    else:
        data = labelled(X, y, sample_weight, model.classes)
    return _criterion(ridge, lasso).total(model, data, _targets(data))


def _targets(data: Data) -> Array:
    if data.classes is None:
        return data.y
    return signs(data) if len(data.classes) == 2 else 2.0 * one_hot(data) - 1


def _criterion(ridge: Scalar, lasso: Scalar) -> Criterion:
    valid = positive("ridge", ridge, zero=True) & positive("lasso", lasso, zero=True)
    return Criterion(Squares, 1.0, ridge, None if certainly(on_host(lasso) == 0) else lasso, valid)
