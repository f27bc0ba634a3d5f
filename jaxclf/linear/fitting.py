"""From checked data and a criterion to a `LinearModel`, by Newton's method or by optax."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxclf.core.arrays import (
    Array,
    certainly,
    constant,
    namespace,
    on_host,
    pad_rows,
    widened,
    working_dtype,
)
from jaxclf.core.certify import judged_against
from jaxclf.core.compiled import compiled
from jaxclf.core.data import Data
from jaxclf.core.info import Info, flag_invalid
from jaxclf.core.sparse import dense, is_sparse
from jaxclf.core.sparse_rows import SparseRows
from jaxclf.kernels import Kernel
from jaxclf.linear.criterion import Criterion
from jaxclf.linear.exact import FEW_CELLS, fit_exactly
from jaxclf.linear.frame import Frame, origin_of
from jaxclf.linear.model import LinearModel
from jaxclf.linear.settings import Settings
from jaxclf.linear.sparse_design import sparse_design
from jaxclf.solvers.descent import Descent, Loss, minimize
from jaxclf.solvers.newton.terms import Logistic, Softmax, SquaredTube, Squares, Tube
from jaxclf.solvers.remedies import convex_remedies

__all__ = ["LINEAR_FIT", "descend", "descent_tol", "fit_columns", "fit_model", "sink_absent"]

# Sparse rows are expanded if that at most triples their size, or if they are narrow and few.
_FULL_ENOUGH, _NARROW = 0.1, 1024
# An optimizer has converged within this share of the minimum, and stops once a tenth of the epochs
# gain less than a thousandth of that.
_DESCENT_TOL, _RESTING = 1e-3, 1e-3

_OF_TARGETS = Squares, Tube, SquaredTube

#: What every linear fit tells the driver.
LINEAR_FIT: dict[str, Any] = {
    "settings": Settings,
    "remedies": convex_remedies,
    "streams_features": lambda options: options.get("optimizer") is None,
}


def fit_model(
    data: Data,
    target: Array,
    criterion: Criterion,
    settings: Settings,
    factor: Array = 1,
    kernel: Kernel | None = None,
    level: Array = 0,
) -> tuple[Any, Info]:
    """A whole fit. (n,) targets give one score per row, and (n, m) targets a column each."""
    columns = target.reshape(len(target), -1)
    model, info = fit_columns(data, columns, criterion, settings, factor, kernel, level)
    if target.ndim == 1:
        model = model.with_columns(lambda array: array[..., 0])
    return dataclasses.replace(model, classes=data.classes), _merged(info)


def sink_absent(bias: Array, data: Data) -> Array:
    """A class without weight has no optimal bias; a low one keeps it from being predicted."""
    present = data.class_weights() > 0
    xp = namespace(bias, present)
    return xp.where(present, bias, xp.minimum(bias, xp.where(present, bias, np.inf).min() - 1))


def _merged(info: Info) -> Info:
    """One `Info` for a model whose outputs were fitted as separate problems."""
    status, steps, residual = info.status.max(), info.steps.max(), info.residual.max()
    return Info(status, steps, residual, info.objective.sum(), info.history)


def fit_columns(
    data: Data,
    target: Array,
    criterion: Criterion,
    settings: Settings,
    factor: Array = 1,
    kernel: Kernel | None = None,
    level: Array = 0,
) -> tuple[Any, Info]:
    """A model with a column for each of the (n, m) targets, and an unconcluded `Info` for each.

    `factor`, which may be (n, m) too, multiplies the rows' weights. The targets have lost
    `level`, which the bias gets back.
    """
    valid, X, (n, d) = criterion.valid & settings.check(), data.X, data.X.shape
    dtype, weight = working_dtype(X), data.weight[:, None] * factor
    is_probability = criterion.term in (Logistic, Softmax)
    if criterion.term is Squares and settings.bias:
        level = constant(_mean(target, weight))
        target = target - level

    def final(bias: Array) -> Array:
        return sink_absent(bias, data) if criterion.term.coupled else bias

    if kernel is not None:
        from jaxclf.svm.smooth import fit_smooth  # Linear fits need not import the SVMs.

        model, info = fit_smooth(data, target, criterion, kernel, settings, level)
        model = dataclasses.replace(model, bias=final(model.bias), probabilistic=is_probability)
        return model, flag_invalid(info, valid)
    if is_sparse(X) and (
        len(X.data) >= _FULL_ENOUGH * n * d or (d <= _NARROW and n * d <= FEW_CELLS)
    ):
        X = dense(X)
    origin = None
    # Minibatches of sparse rows are drawn as they are stored.
    if settings.bias and settings.features is None and not (is_sparse(X) and settings.optimizer):
        origin = origin_of(dataclasses.replace(data, X=X))
    frame = Frame(origin, level)
    start = _start(data, target, weight, criterion, settings, frame)
    route = fit_exactly if settings.optimizer is None else _fit_by_descent
    (w, b), info = route(X, frame, target, weight, criterion, start, settings, dtype)
    return LinearModel(w, final(b), None, is_probability), flag_invalid(info, valid)


def _mean(columns: Array, weight: Array) -> Array:
    return (weight * columns).sum(0) / weight.sum(0)


def _start(
    data: Data, target: Array, weight: Array, criterion: Criterion, settings: Settings, frame: Frame
) -> Array:
    """The first point in `frame`."""
    d, outputs, init = settings.width(data.X), target.shape[1], settings.init
    if init is None:
        if criterion.term.coupled or criterion.term in _OF_TARGETS or not settings.bias:
            return np.zeros((outputs, d + 1), np.float32)
        bias = _first_bias(target, weight, criterion).astype(np.float32)
        return namespace(bias).pad(bias[:, None], ((0, 0), (d, 0)))
    if not isinstance(init, LinearModel) or (init.n_features, np.size(init.b)) != (d, outputs):
        raise ValueError(
            f"init must be a linear model of {d} features and {outputs} scores, but is {init}."
        )
    xp = namespace(init, frame)
    w = xp.reshape(xp.asarray(init.w), (d, outputs))
    return frame.into(w, xp.ravel(xp.asarray(init.b)) * settings.bias)


def _first_bias(target: Array, weight: Array, criterion: Criterion) -> Array:
    """Near the best bias for w = 0; at it, with no loss at all, if one sign has no weight."""
    mean, share = _mean(target, weight), _mean(abs(target), weight)
    xp, balance = namespace(mean), mean / (share + (share == 0))
    if criterion.term is not Logistic:  # Clear of the margin, where rounding would leave a loss.
        return xp.where((abs(balance) < 1) | criterion.term.kinked, balance, 2 * balance)
    return xp.where(abs(balance) < 1, 2 * xp.arctanh(balance * (abs(balance) < 1)), 1e3 * balance)


def descent_tol(settings: Settings) -> Any:
    """How far above the minimum an optimizer may end, relatively."""
    return _DESCENT_TOL if settings.tol is None else settings.tol


def descend(
    loss: Loss, params: Any, rows: Any, weight: Array, criterion: Criterion, settings: Settings,
    fixed: Any,
) -> Descent:  # fmt: skip
    """Run the optax loop until the loss has rested for a tenth of the epochs."""
    if certainly(np.inf == criterion.C):
        raise ValueError("A hard margin (C=inf) has no loss for an optimizer to descend.")
    return minimize(
        loss,
        params,
        rows,
        weight,
        fixed,
        optimizer=settings.optimizer,
        epochs=settings.epochs,
        batch_size=settings.batch_size,
        key=settings.key,
        tol=_RESTING * descent_tol(settings),
        patience=max(settings.epochs // 10, 5),
        keep_best=settings.batch_size is None,  # An epoch's minibatch losses judge no one point.
        progress=settings.progress,
    )


def _fit_by_descent(
    X: Any,
    frame: Frame,
    target: Array,
    weight: Array,
    criterion: Criterion,
    start: Array,
    settings: Settings,
    dtype: Any,
) -> tuple[tuple[Array, Array], Info]:
    n = X.shape[0]
    whole = sparse_design(X, n, dtype).X if is_sparse(X) else frame.rows(X, n, dtype)
    drawn = SparseRows.of(X, dtype) if is_sparse(X) and settings.batch_size else whole
    if weight.shape[1] > 1:
        raise ValueError("positive_weight needs Newton's method, not an optimizer.")
    exact = Settings(bias=settings.bias, tol=descent_tol(settings) / 100)
    problem: Any = constant((X, frame, target, weight, criterion, start, exact))
    _, least = fit_exactly(*problem, dtype=dtype)  # type: ignore[misc]
    target, weight = pad_rows(target, n, dtype), pad_rows(weight[:, 0], n, dtype)
    criterion = jax.tree.map(lambda leaf: namespace(leaf).asarray(leaf, dtype), criterion)
    fixed = criterion, settings.bias
    point, info, _ = descend(
        _loss, start.astype(dtype), (drawn, target), weight, criterion, settings, fixed
    )
    values = on_host(_values(point, (whole, target), weight, fixed))
    floor = np.finfo(dtype).eps * on_host(
        _values(start.astype(dtype), (whole, target), weight, fixed)
    )
    info = judged_against(
        info, values, least.objective / (1 + least.residual), floor, descent_tol(settings)
    )
    return frame.back(widened(point)), info


@compiled
def _values(point: Array, rows: Any, weight: Array, fixed: Any) -> Array:
    criterion, bias = fixed
    return criterion.values(LinearModel(point[:, :-1].T, bias * point[:, -1]), *rows, weight)


def _loss(point: Array, rows: Any, weight: Array, fixed: Any, key: Any) -> Array:
    return _values(point, rows, weight, fixed).sum()
