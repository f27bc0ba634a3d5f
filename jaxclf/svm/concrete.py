"""A kernel SVM fit on concrete input: merged duplicates, float64 where needed, a compact model."""

import threading
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclf.core.arrays import as_leaf, bucket, gather_rows, pad_rows, precision, working_dtype
from jaxclf.core.info import Info, Status
from jaxclf.core.loop import in_parallel, solve, worker_count
from jaxclf.solvers import qp
from jaxclf.svm.duplicates import Duplicates
from jaxclf.svm.job import Job, cast
from jaxclf.svm.model import KernelModel
from jaxclf.svm.packing import pack

_HELPED_BY_FLOAT64 = (Status.STALLED, Status.IMPRECISE, Status.OVERFLOW, Status.NOT_SEPARABLE)


class _Solution(NamedTuple):
    """One member's non-zero β, at `rows`, each at `fullness` of its bound."""

    rows: np.ndarray
    beta: np.ndarray
    fullness: np.ndarray
    scale: float
    bias: float
    info: Info


def fit(job: Job, progress: bool) -> tuple[KernelModel, Info]:
    data, points, origin = job.data, job.points(), job.origin()
    y = np.zeros(len(points)) if data.y is None else data.y
    duplicates = Duplicates.among(points, y, data.weight)
    rows = [each[duplicates.weight[each] > 0] for each in job.rows()]
    starts: list[Any] = [None] * len(rows)
    if warm := job.warm_start(len(rows)):
        starts = [(duplicates.leader[warm[0]], column) for column in warm[1].T]

    def solve_members(members: list[int], dtype: np.dtype) -> list[_Solution]:
        # All members take the size of the largest, so that they share one compilation.
        size = bucket(max(map(len, rows)))
        entries = int(job.cache_mb * 2**20) // dtype.itemsize // min(len(members), worker_count())
        sizes = qp.Sizes.of(size, points.shape[1], entries)
        kernel, finished = job.solver_kernel(dtype), threading.local()
        shared = None
        if job.members is None or job.members.negative is None:
            shared = jax.device_put(gather_rows(points, rows[0], size, dtype, origin))

        def solve_member(member: int) -> _Solution:
            own = rows[member]
            padded = (pad_rows(array[own], size) for array in (y, duplicates.weight))
            box = job.box(member, *padded, dtype)
            start = None
            if starts[member] is not None or box.sums is not None:
                guess = np.bincount(*(starts[member] or ([0], [0])), len(points))[own]
                start = cast(box, np.float64).feasible(pad_rows(guess, size)).astype(dtype)
            chosen = gather_rows(points, own, size, dtype, origin) if shared is None else shared
            problem = qp.QP(
                kernel, chosen, box, start, dtype.type(job.tol), np.int32(job.max_steps), sizes
            )
            state = finished.state = solve(
                qp.init,
                qp.step,
                problem,
                progress=progress and len(members) == 1,
                recycle=getattr(finished, "state", None),
            )
            return _read(job, own, problem, state)

        if len(members) == 1:
            return [solve_member(members[0])]
        return in_parallel(solve_member, members, progress=progress)

    dtype = working_dtype(data.X)
    solutions = solve_members(list(range(len(rows))), dtype)
    unsure = [m for m, found in enumerate(solutions) if found.info.status in _HELPED_BY_FLOAT64]
    if unsure and dtype == np.float32:
        dtype = np.dtype(np.float64)
        for member in unsure:
            found = solutions[member]
            usable = found.info.status in (Status.STALLED, Status.IMPRECISE)
            starts[member] = (found.rows, found.beta * usable)
        with precision(dtype):
            for member, found in zip(unsure, solve_members(unsure, dtype), strict=True):
                found.info.steps[...] += solutions[member].info.steps
                solutions[member] = found

    leaders, fullness = (
        np.concatenate([getattr(s, n) for s in solutions]) for n in ("rows", "fullness")
    )
    source, support, fraction = duplicates.spread(leaders, fullness, data.weight)
    with np.errstate(all="ignore"):  # An overflow is reported by the status.
        coef = np.concatenate([found.beta / found.scale for found in solutions])[source] * fraction
    member = np.repeat(np.arange(len(rows)), [len(found.rows) for found in solutions])[source]
    bias = as_leaf(np.array([found.bias for found in solutions], dtype))
    model = pack(job, points, origin, (support, member, coef), bias)
    return model, jax.tree.map(lambda *each: np.stack(each), *(found.info for found in solutions))


@np.errstate(all="ignore")
def _read(job: Job, rows: np.ndarray, problem: qp.QP, state: qp.State) -> _Solution:
    beta, residuals = (np.array(array, np.float64) for array in (state.beta, state.residuals))
    box = problem.box
    scale, bias = job.formulation.scale_and_bias(box.bias(beta, residuals))
    numbers = state.status, state.steps, state.residual, box.objective(beta, residuals) / scale**2
    used = np.flatnonzero(beta[: len(rows)])
    fullness = beta[used] / np.where(beta > 0, box.upper, box.lower)[used]
    return _Solution(rows[used], beta[used], fullness, scale, bias, Info(*map(np.array, numbers)))
