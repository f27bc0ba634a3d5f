"""Kernel ridge and kernel logistic regression, by Newton's method on the rows' coefficients.

Conjugate gradients need only products with the kernel matrix. It is factorised if it is small, or
if they would crawl, or fail.
"""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxclf.core.arrays import (
    Array,
    certainly,
    constant,
    is_staged,
    namespace,
    on_host,
    precision,
    working_dtype,
)
from jaxclf.core.certify import judged_against, with_enough_digits
from jaxclf.core.compiled import compiled
from jaxclf.core.data import Data, require
from jaxclf.core.info import Info, Status, flag_invalid
from jaxclf.core.loop import solve
from jaxclf.kernels import Kernel, Precomputed, gram
from jaxclf.linear.criterion import Criterion
from jaxclf.linear.exact import DEFAULT_TOL, state_objective, state_problem
from jaxclf.linear.fitting import descent_tol
from jaxclf.linear.settings import Settings
from jaxclf.solvers.implicit import anchored
from jaxclf.solvers.newton import solver as newton
from jaxclf.solvers.newton.objective import Objective
from jaxclf.solvers.newton.row_derivative import differentiable_coefficients
from jaxclf.solvers.newton.terms import Squares
from jaxclf.solvers.qp.state import default_cache_mb
from jaxclf.svm.dual import resolve_kernel
from jaxclf.svm.expansion import Expansion, descended, first_point, spanned
from jaxclf.svm.job import cast
from jaxclf.svm.model import KernelModel

__all__ = ["fit_smooth"]

_FEW_ROWS = 1024  # Up to here, all digits cost little.
_SAMPLE = 16
_PATIENCE = 20  # Newton steps, after which a factorisation is likely to be quicker.
# A model of many rows has many coefficients, so it is taken further than `tol` asks.
_AIM = 0.01
_FACTS = "status", "steps", "residual", "objective"


def fit_smooth(
    data: Data, target: Array, criterion: Criterion, kernel: Kernel, settings: Settings, level: Any
) -> tuple[KernelModel, Info]:
    """A model with a column for each of the (n, m) targets, which have lost their `level`."""
    if criterion.lasso is not None:
        raise ValueError("An L1 penalty needs weights of features, so it takes no kernel.")
    kernel, valid = resolve_kernel(kernel, data)
    message = "A kernel needs a penalty: ridge must be positive, and C finite."
    valid &= require(criterion.ridge > 0, message)
    n, staged = data.X.shape[0], is_staged(data, target, kernel, criterion, settings)
    small = n <= _FEW_ROWS
    direct = not staged and (small or _would_crawl(data, criterion, kernel))

    def attempt(dtype: np.dtype, rough: Any) -> tuple[KernelModel, Info]:
        rows = Expansion.of(data, kernel, settings, dtype, staged)
        objective = state_objective(
            rows.design, rows.design.width, target, data.weight, criterion, settings, dtype
        )
        careful = direct or rough is not None
        objective = replace(objective, design=spanned(rows.design), ill_conditioned=careful)
        init = settings.init
        if isinstance(init, KernelModel):
            init = replace(init, bias=on_host(init.bias) - level)
        start = first_point(init, objective, n)
        blur = _blur(rows, level, dtype)
        point, info = _solve(objective, start, settings, blur, small, not (careful or staged))
        if settings.optimizer is not None:
            least = constant(info.objective.sum() / (1 + info.residual.max()))
            point, info = descended(objective, start, criterion, settings)
            info = judged_against(info, on_host(info.objective), least, 0, descent_tol(settings))
            info = replace(info, **{f: on_host(getattr(info, f))[None] for f in _FACTS})
        elif staged:
            point, value = _differentiable(objective, point, info.objective)
            info = replace(info, objective=value)
        return rows.model(point[:, :-1].T, point[:, -1] + level), info

    dtype = np.float64 if direct else working_dtype(data.X)
    model, info = with_enough_digits(attempt, dtype, retry_float64=not direct)
    return model, flag_invalid(info, valid)


def _would_crawl(data: Data, criterion: Criterion, kernel: Kernel) -> bool:
    """Whether conjugate gradients, which take about √condition steps, would lose to factorising."""
    n = data.X.shape[0]
    if 8 * n**2 > default_cache_mb() * 2**20 or kernel._form is not None:
        return False
    trace = np.diagonal(gram(kernel, data.X[:_SAMPLE])).mean() * data.weight.sum()
    # A logistic loss bends less, and needs a new factor at each of its steps.
    affordable = n / 16 if criterion.term is Squares else n / 2
    return bool(criterion.C * trace / criterion.ridge > affordable**2)


def _solve(
    objective: Objective, start: Array, settings: Settings, blur: Array, tight: bool, hasty: bool
) -> tuple[Array, Info]:
    """A `hasty` solve counts as stalled once it has taken a few steps."""
    dtype = objective.weight.dtype
    own = settings if settings.optimizer is None else Settings(tol=descent_tol(settings) / 100)
    problem = state_problem(objective, start, own, DEFAULT_TOL, tight)
    resolution = dtype.type(np.finfo(dtype).eps ** 2)
    problem = replace(problem, offset_rounding=blur, resolution=resolution)
    if own.tol is None and not tight:
        problem = replace(problem, aim=problem.aim * dtype.type(_AIM))
    if hasty := hasty and certainly(problem.max_steps > _PATIENCE):
        problem = replace(problem, max_steps=dtype.type(_PATIENCE))
    state = solve(newton.init, newton.step, problem, progress=settings.progress)
    point, record = jax.tree.map(on_host, (state.point, state.record))
    status = record.outcome
    if hasty:
        status = np.where(status == Status.MAX_STEPS, np.int32(Status.STALLED), status)
    facts = status, record.steps, record.proven, record.value
    return point, Info(*(each[:, 0] for each in facts))


def _blur(rows: Expansion, level: Any, dtype: np.dtype) -> Array:
    """The solver's `offset_rounding`: that of the kernel's values, and that of the bias."""
    error: Array = 0.0
    if not isinstance(rows.kernel, Precomputed):
        with precision(dtype):
            error = on_host(_largest_error(*constant((cast(rows.source, dtype), rows.points))))
    xp = namespace(error, level)
    return (np.finfo(dtype).eps * xp.stack([error, xp.max(abs(level)) / 2])).astype(dtype)


@compiled
def _largest_error(kernel: Kernel, points: Array) -> Array:
    rounding = kernel.rounding(points)
    return (rounding.size * rounding.relative).max()


@compiled
def _differentiable(objective: Objective, point: Array, value: Array) -> tuple[Array, Array]:
    point = differentiable_coefficients(objective, point)
    return point, anchored(value, objective.value(point, objective.matvec(point))[:, 0])
