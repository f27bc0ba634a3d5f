"""Crammer and Singer's multiclass SVM: one problem, with one slack for each row."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import (
    Array,
    as_leaf,
    bucket,
    constant,
    is_staged,
    is_traced,
    lenient,
    namespace,
    on_host,
    pad_rows,
    precision,
    working_dtype,
)
from jaxclf.core.certify import judged_against
from jaxclf.core.data import Data, labelled
from jaxclf.core.driver import driven
from jaxclf.core.forms import as_fitted
from jaxclf.core.info import Info, Status, flag_invalid
from jaxclf.core.invalid import nan_unless
from jaxclf.core.loop import solve
from jaxclf.core.model import decision_function
from jaxclf.core.platform import platform
from jaxclf.core.sparse import dense
from jaxclf.core.threads import sharers
from jaxclf.core.types import Labels, Matrix, Scalar, Vector
from jaxclf.kernels import Kernel, Precomputed
from jaxclf.kernels.rescoring import rescore
from jaxclf.kernels.standard import Lookup
from jaxclf.kernels.stored import Stored, stored
from jaxclf.linear.criterion import Criterion, one_hot
from jaxclf.linear.exact import state_objective, state_problem
from jaxclf.linear.fitting import LINEAR_FIT, descend, descent_tol, fit_model, sink_absent
from jaxclf.linear.model import LinearModel
from jaxclf.linear.settings import Settings
from jaxclf.solvers import transfer
from jaxclf.solvers.newton.designs import Gram, KernelRows, span
from jaxclf.solvers.newton.objective import Objective
from jaxclf.solvers.newton.terms import CrammerSinger
from jaxclf.solvers.qp.recheck import recheck
from jaxclf.solvers.qp.state import default_cache_mb
from jaxclf.solvers.transfer_derivative import attach_derivatives
from jaxclf.svm.dual import resolve_kernel
from jaxclf.svm.job import cast
from jaxclf.svm.model import KernelModel, row_numbers
from jaxclf.svm.sparse import sparse_vectors, stays_sparse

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
        model = _map_columns(lambda array: array[..., 1] - array[..., 0], model)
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
    criterion = Criterion.of(CrammerSinger, C)
    if isinstance(model, LinearModel):
        return criterion.total(model, data, one_hot(data))
    scores = decision_function(replace(model, classes=None), data.X)  # A column for each class.
    losses = criterion.losses(scores, one_hot(data), data.weight)
    return nan_unless(data.valid & criterion.valid, model.squared_norm().sum() / 2 + losses.sum())


def _by_class(model: Any) -> Any:
    """A model of two classes with half its score for each; anything else as it is."""
    if not isinstance(model, LinearModel | KernelModel) or len(model.classes or ()) != 2:
        return model
    return _map_columns(lambda array: namespace(array).stack([-array, array], -1) / 2, model)


def _map_columns(function: Any, model: Any) -> Any:
    names = ("w", "b") if isinstance(model, LinearModel) else ("coef", "bias")
    return replace(model, **{name: function(on_host(getattr(model, name))) for name in names})


def _fit_kernel(
    data: Data, kernel: Kernel, criterion: Criterion, settings: Settings
) -> tuple[KernelModel, Info]:
    kernel, valid = resolve_kernel(kernel, data)
    valid &= criterion.valid & settings.check()
    if settings.features is not None:
        raise ValueError("features stands in for a kernel; pass only one of the two.")
    (n, width), staged = data.X.shape, is_staged(data, kernel, criterion, settings)
    # A move is bound by latency, not by arithmetic, so float64 costs a concrete fit little.
    dtype, rows = (working_dtype(data.X), n) if staged else (np.dtype(np.float64), bucket(n))
    sparse = not staged and stays_sparse(data.X, kernel, default_cache_mb() / 2)
    origin = None if sparse else kernel.centre_for(data, balanced=settings.bias)
    with precision(dtype):
        design, source, points = _design(kernel, data.X, rows, dtype, origin, sparse, staged)
        objective = state_objective(
            design, rows, one_hot(data), data.weight, criterion, settings, dtype
        )
        start = _start(settings.init, objective, n)
        route = _solve if settings.optimizer is None else _descend
        point, info = route(objective, start, criterion, settings)
    coef, bias = point[:, :-1].T, sink_absent(point[:, -1], data)
    kept = np.arange(n) if staged else np.flatnonzero(coef[:n].any(1))
    # In a mixed order the terms of a score cancel as they come.
    kept = np.random.default_rng(0).permutation(kept)
    if settings.optimizer is None:
        if staged:
            own = Lookup(design.K.T) if isinstance(kernel, Precomputed) else design.kernel
            found = jax.jit(recheck)(*constant((own, points, coef, objective.weight[0] > 0)))
        else:
            X = points if sparse else data.X
            vectors = points if isinstance(kernel, Precomputed) else X
            found = rescore(source, X, np.arange(n), vectors, kept, coef[kept], origin)
        info = _certified(info, settings.tol, *constant((objective, point, *found)))
    size = n if staged else bucket(len(kept))
    places = pad_rows(kept + 1, size) - 1
    vectors = sparse_vectors(data.X, places, dtype) if sparse else as_leaf(points[places.clip(0)])
    coef = as_leaf(pad_rows(coef[kept], size))
    places = row_numbers(places, n)
    model = KernelModel(kernel, vectors, coef, bias, origin, places, width, data.classes)
    return model, flag_invalid(info, valid)


def _design(
    kernel: Kernel, X: Any, rows: int, dtype: Any, origin: Array | None, sparse: bool, staged: bool
) -> tuple[Any, Kernel, Array]:
    """The rows as the solver takes them, and the kernel and points that give those products."""
    if sparse:
        matrix, points = stored(kernel, X, rows, dtype)
        return _as_gram(matrix), matrix, points
    points = pad_rows(dense(X), rows, dtype, origin, repeat=True)
    if isinstance(kernel, Precomputed):
        return Gram(pad_rows(points.T, rows)), kernel, np.arange(rows, dtype=dtype)[:, None]
    own, megabytes = cast(kernel, dtype), rows**2 * dtype.itemsize / 2**20
    if staged or not platform().is_cpu or megabytes > default_cache_mb() / sharers():
        return KernelRows(own, points), kernel, points
    return _as_gram(stored(own, points[: X.shape[0]], rows, dtype)[0]), kernel, points


def _as_gram(matrix: Stored) -> Gram:
    return Gram(np.asarray(matrix.values)[:-1])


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


def _start(init: Any, objective: Objective, n: int) -> Array:
    """(k, rows + 1) first coefficients and biases."""
    count, rows = objective.loss.target.shape
    if init is None:
        return np.zeros((count, rows + 1), objective.weight.dtype)
    if not isinstance(init, KernelModel) or np.shape(init.bias) != (count,):
        raise ValueError(f"init must be a kernel model of {count} classes, but is {init}.")
    coef = jax.ops.segment_sum(
        init.coef, jnp.where(init.rows < n, init.rows, -1).astype(np.int32), rows
    )
    return on_host(
        jnp.column_stack([coef.T, objective.bias * init.bias]).astype(objective.weight.dtype)
    )


def _spanned(design: Any) -> Any:
    return design if isinstance(design, Gram) else span(design)  # A compiled call would copy it.


def _solve(
    objective: Objective, start: Array, criterion: Criterion, settings: Settings
) -> tuple[Array, Info]:
    solved = replace(constant(objective), design=_spanned(constant(objective.design)))
    problem = state_problem(solved, start, settings, _KERNEL_TOL, solved.design.width <= _FEW_ROWS)
    state = solve(transfer.init, transfer.step, problem, progress=settings.progress)
    point, value, status = state.point, state.value, state.status
    if is_traced(state):
        point, value, status = attach_derivatives(objective, state)
    return on_host(point), Info(*map(on_host, (status, state.steps, state.residual, value)))


def _descend(
    objective: Objective, start: Array, criterion: Criterion, settings: Settings
) -> tuple[Array, Info]:
    if settings.batch_size is not None:
        raise ValueError("batch_size must be None with a kernel: each row has a coefficient.")
    objective = replace(objective, design=_spanned(objective.design))
    point, info, _ = descend(_loss, start, (), objective.weight[0], criterion, settings, objective)
    tol, value = descent_tol(settings), on_host(info.objective)
    _, dual = _solve(constant(objective), constant(start), criterion, Settings(tol=tol / 10))
    info = judged_against(info, value, -dual.objective, 0, tol)
    return _masked(on_host(point), objective), replace(info, objective=-value)


def _masked(point: Array, objective: Objective) -> Array:
    """Without the coefficients of padding and of weightless rows."""
    xp = namespace(point, objective.weight)
    return point * xp.append(objective.weight[0] > 0, objective.bias)


def _loss(point: Array, rows: Any, weight: Array, objective: Objective, key: Any) -> Array:
    point = _masked(point, objective)
    return objective.value(point, objective.matvec(point)).sum()
