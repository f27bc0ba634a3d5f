"""Least squares: the neuron with a linear activation."""

from typing import Any

import numpy as np

from jaxclf.core.advice import speaking_for
from jaxclf.core.arrays import Array, is_traced
from jaxclf.core.data import Data, labelled, positive, with_targets
from jaxclf.core.info import Info
from jaxclf.core.mesh import accepts_mesh
from jaxclf.linear.criterion import Criterion, one_hot, signs
from jaxclf.linear.fitting import fit_model
from jaxclf.linear.model import LinearModel
from jaxclf.linear.settings import Settings
from jaxclf.solvers.newton.terms import Squares

__all__ = ["fit_least_squares", "least_squares_loss"]


def fit_least_squares(
    X: Any,
    y: Any,
    *,
    ridge: Any = 0.0,
    lasso: Any = 0.0,
    sample_weight: Any = None,
    classes: Any = None,
    init: LinearModel | None = None,
    mesh: Any = None,
    **options: Any,
) -> tuple[LinearModel, Info]:
    """Minimise ½ Σᵢ ‖w·xᵢ + b - yᵢ‖² + ½ ridge ‖w‖² + lasso ‖w‖₁.

    Numbers in `y` are the targets of a regression. Strings, booleans and any `y` that
    comes with `classes` are labels, and each class is fitted as +1 against -1. `X` is
    (n, d), dense or sparse; `options` are those of `Settings`.

    >>> model, info = fit_least_squares([[0.0], [1.0], [2.0]], [1, 3, 5])
    >>> model.w.round(6).tolist(), model.b.round(6).tolist()
    ([2.0], 1.0)
    """
    y = y if is_traced(y) else np.asarray(y)
    options |= {"ridge": ridge, "lasso": lasso, "init": init, "mesh": mesh}
    with speaking_for(fit_least_squares, options):
        if classes is None and (y.ndim == 2 or np.issubdtype(y.dtype, np.number)):
            return _regress(X, y, sample_weight=sample_weight, **options)
        return _classify(X, y, sample_weight=sample_weight, classes=classes, **options)


def least_squares_loss(
    model: LinearModel,
    X: Any,
    y: Any,
    *,
    ridge: Any = 0.0,
    lasso: Any = 0.0,
    sample_weight: Any = None,
) -> Array:
    """The objective of `fit_least_squares`, as a pure function of the model."""
    if model.classes is None:
        data = with_targets(X, y, sample_weight)
    else:
        data = labelled(X, y, sample_weight, model.classes)
    return _criterion(ridge, lasso).total(model, data, _targets(data))


@accepts_mesh
def _regress(X: Any, y: Any, *, sample_weight: Any, **options: Any) -> tuple[LinearModel, Info]:
    return _fit(with_targets(X, y, sample_weight), **options)


@accepts_mesh
def _classify(
    X: Any, y: Any, *, sample_weight: Any, classes: Any, **options: Any
) -> tuple[LinearModel, Info]:
    return _fit(labelled(X, y, sample_weight, classes), **options)


def _fit(data: Data, ridge: Any, lasso: Any, **options: Any) -> tuple[LinearModel, Info]:
    return fit_model(data, _targets(data), _criterion(ridge, lasso), Settings(**options))


def _targets(data: Data) -> Array:
    if data.classes is None:
        return data.y
    return signs(data) if len(data.classes) == 2 else 2.0 * one_hot(data) - 1


def _criterion(ridge: Any, lasso: Any) -> Criterion:
    valid = positive("ridge", ridge, zero=True) & positive("lasso", lasso, zero=True)
    return Criterion(Squares, 1.0, ridge, lasso if is_traced(lasso) or lasso else None, valid)
