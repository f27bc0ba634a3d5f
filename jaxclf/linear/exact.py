"""The default way to fit a linear model: state its `Objective`, and run Newton's method."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxclf.core.arrays import (
    Array,
    bucket,
    constant,
    is_staged,
    namespace,
    pad_rows,
    widened,
    with_shared_width,
)
from jaxclf.core.certify import with_enough_digits
from jaxclf.core.info import Info, Status
from jaxclf.core.loop import solve
from jaxclf.core.mesh import row_shards
from jaxclf.core.sparse import dense, is_sparse
from jaxclf.linear import least_norm, row_space
from jaxclf.linear.answer import Answer, differentiable, read, rescored
from jaxclf.linear.criterion import Criterion
from jaxclf.linear.feature_design import feature_design
from jaxclf.linear.frame import Frame, spans_rows
from jaxclf.linear.settings import Settings
from jaxclf.linear.sparse_design import sparse_design
from jaxclf.solvers.implicit import is_differentiated
from jaxclf.solvers.newton import solver as newton
from jaxclf.solvers.newton.designs import Dense
from jaxclf.solvers.newton.hessian import factor_work, is_factorised
from jaxclf.solvers.newton.objective import NewtonProblem, Objective
from jaxclf.solvers.newton.terms import Absolute

__all__ = ["DEFAULT_TOL", "FEW_CELLS", "fit_exactly", "state_objective", "state_problem"]

_SMALL = 2**15  # Entries of X.
DEFAULT_TOL = 1e-4
# With more features than this, and than rows, the weights are held as coefficients of the rows.
_WIDE = 1024
_BROAD = 256  # The same, for a quarter as many dense rows as features.
# Conjugate gradients there that need more steps than these are better replaced.
_ROW_SPACE_STEPS = 200
_FIRST_STAGE = 32
# A second attempt's step of more multiplications than these counts as several against `max_steps`.
_STEP_WORK = 2**32
# A cell that is this many times the median one.
_GIANT = 1e4
#: A sparse matrix of up to this many cells may be expanded.
FEW_CELLS = 2**24


def fit_exactly(
    X: Any,
    frame: Frame,
    target: Array,
    weight: Array,
    criterion: Criterion,
    start: Array,
    settings: Settings,
    dtype: Any,
) -> tuple[tuple[Array, Array], Info]:
    """The optimal (d, m) weights and (m,) biases, from the point `start` in `frame`.

    A concrete fit that cannot be certified is done again in float64, in a basis of the rows.
    """
    n, d = X.shape[0], settings.width(X)
    staged = is_staged(X, target, weight, criterion, start, settings)
    working, rows = dtype, n if staged else bucket(n)
    stored, plain = settings.features is None, criterion.lasso is None
    free = stored and criterion.is_unpenalised()
    wide = d > max(n, _WIDE) or (d > max(_BROAD, 4 * n) and not free and not is_sparse(X))
    wide &= stored and plain and settings.init is None and not row_shards()
    # Without a factorisation, a first attempt on such rows would only use up its steps.
    lopsided = stored and not staged and (is_sparse(X) or d > _WIDE) and _has_giants(X)
    if stored and not (staged or free or is_sparse(X)):  # A penalty keeps idle weights at zero.
        X, frame, start = _with_zero_columns(X, frame, start)

    def attempt(dtype: Any, rough: Any) -> tuple[tuple[Array, Array], Info]:
        careful = rough is not None or lopsided or (free and dtype == np.float64 and not staged)
        own, first, in_rows = frame, start, wide and not careful
        given = dense(X) if (rough is not None or lopsided) and n * d <= FEW_CELLS else X
        if careful and stored and plain:
            own = frame.rotated(given, weight)
            first = own.into(*frame.back(start))
        elif rough and is_sparse(X) and np.isfinite(rough[1].residual).all():
            first = own.into(*rough[0])  # Steps on expanded rows are too costly to start again.
        design = _design(given, own, settings, rows, dtype)
        objective = state_objective(design, rows, target, weight, criterion, settings, dtype)
        objective = replace(objective, ill_conditioned=careful and criterion.term.coupled)
        small = _is_small(given, d)
        tight = small or working == np.float64
        problem = state_problem(objective, first, settings, DEFAULT_TOL, tight)
        problem = _with_rounding(problem, own, dtype if staged else np.float64)
        few_shot = in_rows and not free and row_space.is_few_shot(objective)
        if staged and settings.tol is None and not few_shot:
            problem = _stricter_for_derivatives(problem, objective)
        # Where conjugate gradients crawl, a second attempt can have a basis or a factorisation.
        expandable = stored and n * d <= FEW_CELLS and not (careful or is_factorised(objective))
        impatient = (in_rows or expandable) and not staged
        if impatient:
            most = min(problem.max_steps // 2, _ROW_SPACE_STEPS if in_rows else np.inf)
            problem = replace(problem, max_steps=_cast(most, dtype))
        if objective.ill_conditioned and is_factorised(objective):
            most = problem.max_steps * min(_STEP_WORK / factor_work(objective), 1)
            problem = replace(problem, max_steps=_cast(np.ceil(most), dtype))
        # A basis certifies nearly dependent columns better than a repair does, so it comes first.
        repairs = careful or staged or dtype == np.float32 or not plain

        def run(problem: NewtonProblem) -> tuple[Answer, Any]:
            if few_shot and objective.loss.kinked:
                return row_space.by_transfers(problem, settings.progress)
            posed = row_space.in_row_space(problem) if in_rows else problem
            state = solve(newton.init, newton.step, posed, progress=settings.progress)
            return read(problem, state, in_rows=in_rows, repairs=repairs), state

        answer, state = _in_stages(run, problem) if free and careful and not small else run(problem)
        if impatient:
            answer = answer.turned(Status.MAX_STEPS, Status.STALLED)
        if free and (not is_sparse(X) if staged else careful and not spans_rows(given)):
            answer, shortened = least_norm.shortened(X, own, weight, problem, answer)
            own = own._replace(basis=None)
        if staged and few_shot and objective.loss.kinked:
            answer = row_space.differentiable_transfers(objective, answer, state)
        elif staged and few_shot:
            answer = row_space.differentiable_in_rows(objective, answer, state.point)
        elif staged:
            answer = differentiable(objective, answer, state)
            if free and not is_sparse(X):
                answer = least_norm.kept_short(objective, answer, shortened)
        w, b = own.back(widened(answer.point))
        if own.basis is not None:
            answer, stretch = rescored(problem, answer, X, own, w, b)
            w, b = stretch.T * w, stretch[:, 0] * b
        return (w[:d], b), answer.info()

    in_float64 = lopsided or (not staged and (_is_small(X, d) or (free and d >= n)))
    return with_enough_digits(
        attempt, np.float64 if in_float64 else dtype, retry_float64=not lopsided
    )


def _is_small(X: Any, width: int) -> bool:
    """Whether float64 and full accuracy cost little, for rows in the form that they have now."""
    return (8 * len(X.data) if is_sparse(X) else X.shape[0] * width) <= _SMALL


def _with_zero_columns(X: Array, frame: Frame, start: Array) -> tuple[Array, Frame, Array]:
    """The same problem in a width whose program others share."""
    wider = with_shared_width(X)
    ends = [X.shape[1]] * (wider.shape[1] - X.shape[1])
    origin = None if frame.origin is None else np.insert(frame.origin, ends, 0)
    return wider, frame._replace(origin=origin), np.insert(start, ends, 0, axis=1)


def _in_stages(
    run: Callable[[NewtonProblem], tuple[Answer, newton.State]], problem: NewtonProblem
) -> tuple[Answer, newton.State]:
    """`run` for a few steps, and then for twice as many each time, until it ends by itself.

    Without a penalty only the repair after a run can certify, and rows that can be separated would
    keep one run gaining next to nothing for hundreds of steps.
    """
    spent, limit = 0, int(problem.max_steps)
    while True:
        steps = min(max(spent, _FIRST_STAGE), limit - spent)
        answer, state = run(replace(problem, max_steps=problem.max_steps.dtype.type(steps)))
        answer, spent = answer._replace(steps=answer.steps + spent), spent + steps
        if spent >= limit or not (answer.status == Status.MAX_STEPS).any():
            return answer, state
        problem = replace(problem, start=answer.point)


def _has_giants(X: Any) -> bool:
    values = X.data if is_sparse(X) else X.ravel("K")
    sample = abs(values[:: len(values) // 1000 + 1])
    return sample.any() and max(values.max(), -values.min()) > _GIANT * np.median(
        sample[sample > 0]
    )


def _design(X: Any, frame: Frame, settings: Settings, rows: int, dtype: Any) -> Any:
    if settings.features is not None:
        return feature_design(settings.features, X, rows, dtype)
    moved = frame.rows(X, rows, dtype)
    return sparse_design(moved, rows, dtype) if is_sparse(X) else Dense(moved)


def _with_rounding(problem: NewtonProblem, frame: Frame, model_dtype: Any) -> NewtonProblem:
    """`problem`, told how the model that is returned will round."""
    eps, dtype = np.finfo(model_dtype).eps, problem.objective.weight.dtype
    offsets = frame.offsets(problem.objective.design.width)
    if problem.objective.loss.kinked:
        # All rows share the bias's error, so it does not average out; and each term that joins a
        # large partial sum adds its own rounding.
        offsets = (3 + len(offsets) ** 0.5) * offsets
    # A perfect fit says nothing of the rank, so it is left to the attempt that has a basis.
    resolution = dtype.type(eps * (dtype == model_dtype))
    return replace(problem, offset_rounding=_cast(eps / 2 * offsets, dtype), resolution=resolution)


def _stricter_for_derivatives(problem: NewtonProblem, objective: Objective) -> NewtonProblem:
    """A derivative depends on the last digits: which rows are on a kink, and how others bend."""
    wanted = is_differentiated(objective)
    tol = jax.numpy.where(wanted, problem.tol / 10, problem.tol)
    return replace(problem, aim=problem.aim * ~wanted, tol=tol)


def state_objective(
    design: Any,
    rows: int,
    target: Array,
    weight: Array,
    criterion: Criterion,
    settings: Settings,
    dtype: Any,
) -> Objective:
    """The solver's form of a criterion: in `dtype`, transposed, and padded to `rows` rows."""
    lasso = None
    if criterion.lasso is not None:
        penalised = np.arange(design.width + 1) < design.width
        lasso = Absolute(penalised.astype(dtype), _cast(criterion.lasso, dtype))
    loss = criterion.term(pad_rows(target, rows, dtype).T, _cast(criterion.C, dtype))
    weight = pad_rows(weight.reshape(len(weight), -1), rows, dtype).T
    return Objective(design, loss, weight, _cast(criterion.ridge, dtype), lasso, settings.bias)


def state_problem(
    objective: Objective, start: Array, settings: Settings, default_tol: float, tight: bool
) -> NewtonProblem:
    """What a solver is given. If `tight`, it aims by default for nearly all digits."""
    dtype = objective.weight.dtype
    tol = default_tol if settings.tol is None else settings.tol
    aim = np.finfo(dtype).eps ** 0.85 if tight and settings.tol is None else tol
    numbers = (_cast(value, dtype) for value in (start, tol, aim, settings.max_steps))
    return constant(NewtonProblem(objective, *numbers))


def _cast(value: Any, dtype: Any) -> Array:
    with np.errstate(over="ignore"):  # The solver reports the overflow.
        return namespace(value).asarray(value, dtype)
