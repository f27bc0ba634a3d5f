"""Crammer and Singer's multiclass SVM: one problem, with one slack for each row."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxclf.core.arrays import (
    Array,
    constant,
    is_staged,
    is_traced,
    lenient,
    namespace,
    on_host,
    precision,
    working_dtype,
)
from jaxclf.core.certify import judged_against
from jaxclf.core.data import Data, labelled
from jaxclf.core.driver import driven
from jaxclf.core.forms import as_fitted
from jaxclf.core.info import Info, Status, flag_invalid
from jaxclf.core.loop import solve
from jaxclf.core.types import Labels, Matrix, Scalar, Vector
from jaxclf.kernels import Kernel, Precomputed
from jaxclf.kernels.rescoring import rescore
from jaxclf.kernels.standard import Lookup
from jaxclf.linear.criterion import Criterion, one_hot
from jaxclf.linear.exact import state_objective, state_problem
from jaxclf.linear.fitting import LINEAR_FIT, descent_tol, fit_model, sink_absent
from jaxclf.linear.model import LinearModel
from jaxclf.linear.settings import Settings
from jaxclf.solvers import transfer
from jaxclf.solvers.newton.objective import Objective
from jaxclf.solvers.newton.terms import CrammerSinger
from jaxclf.solvers.qp.recheck import recheck
from jaxclf.solvers.transfer_derivative import attach_derivatives
from jaxclf.svm.dual import resolve_kernel
from jaxclf.svm.expansion import Expansion, descended, first_point, spanned
from jaxclf.svm.model import KernelModel

__all__ = ["crammer_singer_loss", "fit_crammer_singer"]

_KERNEL_TOL, _FEW_ROWS = 1e-3, 512


@driven("labels", **LINEAR_FIT)
def fit_crammer_singer(
    data: Data, *, C: Scalar = 1.0, kernel: Kernel | None = None, settings: Settings
) -> tuple[LinearModel | KernelModel, Info]:
    """Fit Crammer and Singer's (2001) multiclass SVM, with an unpenalised bias for each class.

        minimise  ½ Σⱼ ‖wⱼ‖² + C Σᵢ weightᵢ · maxⱼ (sⱼ(xᵢ) + [j ≠ yᵢ] - s_yᵢ(xᵢ))
        where     sⱼ(x) = wⱼ·φ(x) + bⱼ

    Two classes give the one score s₂ - s₁, which is the binary SVM's at 2C.

    Args:
        X, y: (n, d) rows, dense or sparse, and their (n,) labels.
        C: the cost of a margin violation.
        kernel: with one, `tol` and `info.objective` are as in `jc.svm.fit`.

    Returns:
        A `LinearModel`, or with a kernel a `KernelModel`; and its `Info`.

    >>> import jaxclf as jc
    >>> model, info = fit_crammer_singer([[0.0], [2.0], [4.0]], ["a", "b", "c"], C=10.0)
    >>> jc.predict(model, [[0.9], [1.1], [3.1]]).tolist()
    ['a', 'b', 'c']
    """
    criterion = Criterion.of(CrammerSinger, C)
    settings = replace(settings, init=_by_class(settings.init))
    model: Any
    if kernel is None:
        model, info = fit_model(data, one_hot(data), criterion, settings)
    else:
        model, info = _fit_kernel(data, kernel, criterion, settings)
    if len(model.classes) == 2:
        model = model.with_columns(lambda array: array[..., 1] - array[..., 0])
    return model, info


@lenient()
def crammer_singer_loss(
    model: LinearModel | KernelModel,
    X: Matrix,
    y: Labels,
    *,
    C: Scalar = 1.0,
    sample_weight: Vector | None = None,
) -> Array:
    """The objective of `fit_crammer_singer`, as a pure function of a linear or kernel model.

    Args:
        model: a linear or kernel model.
        X, y: (n, d) rows, dense or sparse, and their (n,) labels.
        C: as in the fit.
        sample_weight: (n,) weights.

    Returns:
        The objective; NaN if traced input is invalid.

    >>> import jaxclf as jc
    >>> X, y = [[0.0], [2.0], [4.0]], ["a", "b", "c"]
    >>> model, _ = fit_crammer_singer(X, y, C=10.0)
    >>> round(float(jc.svm.crammer_singer_loss(model, X, y, C=10.0)), 3)
    1.0
    """
    model, X = as_fitted(model, X)
    data, model = labelled(X, y, sample_weight, model.classes), _by_class(model)
    return Criterion.of(CrammerSinger, C).total(model, data, one_hot(data))


def _by_class(model: Any) -> Any:
    """A model of two classes with half its score for each; anything else as it is."""
    if not isinstance(model, LinearModel | KernelModel) or len(model.classes or ()) != 2:
        return model
    return model.with_columns(lambda array: namespace(array).stack([-array, array], -1) / 2)


def _fit_kernel(
    data: Data, kernel: Kernel, criterion: Criterion, settings: Settings
) -> tuple[KernelModel, Info]:
    kernel, valid = resolve_kernel(kernel, data)
    valid &= criterion.valid & settings.check()
    n, staged = data.X.shape[0], is_staged(data, kernel, criterion, settings)
    # A move is bound by latency, not by arithmetic, so float64 costs a concrete fit little.
    dtype = working_dtype(data.X) if staged else np.dtype(np.float64)
    with precision(dtype):
        rows = Expansion.of(data, kernel, settings, dtype, staged)
        design, points = rows.design, rows.points
        objective = state_objective(
            design, design.width, one_hot(data), data.weight, criterion, settings, dtype
        )
        start = first_point(settings.init, objective, n)
        route = _solve if settings.optimizer is None else _descend
        point, info = route(objective, start, criterion, settings)
    coef, bias = point[:, :-1].T, sink_absent(point[:, -1], data)
    if settings.optimizer is None:
        if staged:
            own = Lookup(design.K.T) if isinstance(kernel, Precomputed) else design.kernel
            found = jax.jit(recheck)(*constant((own, points, coef, objective.weight[0] > 0)))
        else:
            X, kept = points if rows.sparse else data.X, rows.support(coef)
            vectors = points if isinstance(kernel, Precomputed) else X
            found = rescore(rows.source, X, np.arange(n), vectors, kept, coef[kept], rows.origin)
        info = _certified(info, settings.tol, *constant((objective, point, *found)))
    return rows.model(coef, bias), flag_invalid(info, valid)


def _certified(
    info: Info, tol: Any, objective: Objective, point: Array, scores: Array, error: Array
) -> Info:
    """`info` for the fresh (n, k) `scores`, less their bias, which are known to within `error`."""
    xp, n = namespace(objective, point, scores), len(scores)
    coef, bias, bound = point[:, :n], point[:, -1:], transfer.ceiling(objective)[:, :n]
    slack = scores.T + bias - objective.loss.target[:, :n]
    error = error + np.finfo(point.dtype).eps * abs(bias).max()
    # Rounding matters to a row only if it could change which class has the largest slack.
    rivals = (slack + 2 * error >= slack.max(0)).sum(0) > 1
    violation = transfer.violations(coef, bound, slack) + 2 * error * rivals
    residual = xp.maximum(xp.where(bound.any(0), violation, 0).max(), info.residual)
    unproven = info.converged & ~(residual <= (_KERNEL_TOL if tol is None else tol))
    status = xp.where(unproven, np.int32(Status.IMPRECISE), info.status)
    return replace(info, status=status, residual=residual)


def _solve(
    objective: Objective, start: Array, criterion: Criterion, settings: Settings
) -> tuple[Array, Info]:
    solved = replace(constant(objective), design=spanned(constant(objective.design)))
    problem = state_problem(solved, start, settings, _KERNEL_TOL, solved.design.width <= _FEW_ROWS)
    state = solve(transfer.init, transfer.step, problem, progress=settings.progress)
    point, value, status = state.point, state.value, state.status
    if is_traced(state):
        point, value, status = attach_derivatives(objective, state)
    return on_host(point), Info(*map(on_host, (status, state.steps, state.residual, value)))


def _descend(
    objective: Objective, start: Array, criterion: Criterion, settings: Settings
) -> tuple[Array, Info]:
    point, info = descended(objective, start, criterion, settings)
    tol, value = descent_tol(settings), on_host(info.objective)
    _, dual = _solve(constant(objective), constant(start), criterion, Settings(tol=tol / 10))
    info = judged_against(info, value, -dual.objective, 0, tol)
    return point, replace(info, objective=-value)
