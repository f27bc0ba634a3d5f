"""A kernel SVM fit on concrete input: merged duplicates, float64 where needed, a compact model."""

import functools
from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from typing import Any

import jax
import numpy as np

from jaxclf.core.arrays import bucket, round_up, working_dtype
from jaxclf.core.certify import may_be_rounding, with_enough_digits
from jaxclf.core.info import Info, Status
from jaxclf.core.loop import solve
from jaxclf.core.members import stack_rows
from jaxclf.core.platform import platform
from jaxclf.core.threads import in_parallel, worker_count
from jaxclf.solvers.qp import lockstep
from jaxclf.solvers.qp import queue as qp_queue
from jaxclf.solvers.qp import solver as qp
from jaxclf.solvers.qp.box import Box
from jaxclf.solvers.qp.state import Outcome
from jaxclf.svm import sparse
from jaxclf.svm.duplicates import Duplicates, Opposites
from jaxclf.svm.job import Job, cast
from jaxclf.svm.model import KernelModel
from jaxclf.svm.packing import pack
from jaxclf.svm.reading import Solution, Table, certified, constant_fit, polished, read
from jaxclf.svm.source import source

_VARIABLES_PER_QUEUE = 2**15
_FEW_VARIABLES = 2**10  # Solving these takes less time than starting threads does.
# SMO crawls if it needs more steps than these, in all or for each row. Float64 can pivot instead.
_CRAWL, _CRAWL_PER_ROW = 500_000, 100


def fit(job: Job, progress: bool) -> tuple[KernelModel, Info]:
    if not sparse.stays_sparse(job):
        return _fit(lambda dtype: job, working_dtype(job.data.X), progress)
    stored = functools.lru_cache(1)(functools.partial(sparse.stored, job))
    model, info = _fit(stored, working_dtype(job.data.X), progress)
    return sparse.with_sparse_vectors(model, job), info


def _fit(
    job_in: Callable[[np.dtype], Job], first: np.dtype, progress: bool
) -> tuple[KernelModel, Info]:
    """`job_in(dtype)` is the job for an attempt in that type; only its kernel may differ."""
    job = job_in(first)
    data, points = job.data, job.points()
    y = np.zeros(points.shape[0]) if data.y is None else data.y
    duplicates = Duplicates.among(points, y, data.weight)
    twins = Duplicates.of_points(points).leader if duplicates.are_common() else None
    table = Table(points, job.origin(), y, data.weight, duplicates, twins)
    rows = {m: each[duplicates.weight[each] > 0] for m, each in enumerate(job.rows())}
    warm = None
    if given := job.warm_start(len(rows)):
        warm = {m: (duplicates.leader[given[0]], beta) for m, beta in enumerate(given[1].T)}

    def attempt(dtype: np.dtype, before: Any) -> tuple[dict[int, Solution], Info]:
        solutions, unsure, starts, spent = {}, rows, warm, np.zeros(len(rows), np.int32)
        if before:
            solutions, spent = before[0], before[1].steps
            unsure = {
                m: rows[m] for m in np.flatnonzero(may_be_rounding(before[1].status)).tolist()
            }
            starts = {m: solutions[m].start for m in unsure}
        limit = job.max_steps - int(spent[list(unsure)].max())
        if dtype == np.float32:
            limit = min(limit, _CRAWL + _CRAWL_PER_ROW * max(map(len, rows.values())))
        solutions |= _solve_members(job_in(dtype), table, progress, unsure, starts, dtype, limit)
        info = jax.tree.map(lambda *each: np.array(each), *(s.info for s in solutions.values()))
        info.steps[list(unsure)] += spent[list(unsure)]
        if dtype == np.float32 and limit < job.max_steps:
            info.status[info.status == Status.MAX_STEPS] = Status.STALLED
        return solutions, info

    # A second attempt also computes all residuals anew, which helps in float64 too.
    solutions, info = with_enough_digits(attempt, first, retry_float64=True)
    support, coef, biases, *_ = zip(*solutions.values(), strict=True)
    member = np.repeat(np.arange(len(rows)), list(map(len, support)))
    entries = np.concatenate(support), member, np.concatenate(coef)
    with np.errstate(all="ignore"):  # An overflow is reported by the status.
        bias = np.array(biases)
        return pack(job, points, table.origin, entries, bias, twins is not None), info


def _solve_members(
    job: Job,
    table: Table,
    progress: bool,
    rows: dict[int, np.ndarray],
    starts: dict[int, Any] | None,
    dtype: np.dtype,
    max_steps: int,
) -> dict[int, Solution]:
    """Solve the members in `rows`, in queues side by side. All take one size, to compile once."""
    points, twins = table.points, table.twins
    unit = job.formulation.unit(job.data)
    evenness = np.ones(0) if twins is None else table.duplicates.evenness(table.weight)
    members, size = list(rows), bucket(max(map(len, rows.values())))
    threaded = len(members) * size > _FEW_VARIABLES
    workers = min(worker_count(), len(members)) if threaded else 1
    same_rows = job.members is None or job.members.negative is None
    which, total = (rows[members[0]], size) if same_rows else (None, bucket(points.shape[0]))
    kernel, vectors, cache_mb = source(job, table, which, total, dtype, rows)
    sizes = qp.Sizes.of(size, vectors.shape[1], cache_mb / workers, dtype)
    if platform().is_cpu:
        solver, count = qp_queue, 1 + len(members) * size // _VARIABLES_PER_QUEUE
    else:
        solver = lockstep if len(members) > 1 else qp_queue
        count = -(-len(members) // sizes.lanes(vectors.shape[1], cache_mb / workers, dtype))
    count = min(round_up(count, workers), len(members))
    queues = [members[first::count] for first in range(count)]
    shared = qp.QP(
        kernel,
        vectors,
        box=None,  # type: ignore[arg-type]
        start=None,
        tol=dtype.type(job.tol),
        max_steps=np.int32(max_steps),
        sizes=sizes,
        provisional=dtype == np.float32,
        unit=dtype.type(unit),
    )

    def solve_queue(queue: list[int]) -> list[Solution]:
        padded = np.resize(queue, len(queues[0]))
        own, real = stack_rows([rows[m] for m in padded], size)
        box = job.box(padded[:, None], table.y[own], table.duplicates.weight[own] * real, dtype)
        opposites = Opposites.among(box, None if twins is None else twins[own])
        start = cancelled = None
        if twins is not None:
            cancelled = (opposites.offset * evenness[own]).astype(dtype)
        if starts is not None or box.sums is not None:
            start = np.zeros(own.shape)
            if starts is not None:
                start += [
                    np.bincount(starts[m][0], starts[m][1], points.shape[0])[own[k]]
                    for k, m in enumerate(padded)
                ]
            start = opposites.shift(cast(box, np.float64).feasible(start))

        def run(box: Box, start: np.ndarray | None, tol: Any) -> Outcome:
            problems = replace(shared, box=box, start=start, tol=tol, cancelled=cancelled)
            problem = qp_queue.Queue(problems, None if same_rows else own, np.int32(len(queue)))
            shown = progress and len(members) == 1
            state = solve(solver.init, solver.step, problem, progress=shown)
            return Outcome(*map(np.asarray, state.outcomes))

        def run_closely(change: Box) -> Outcome:
            return run(change, None if start is None else np.zeros_like(start), shared.tol / 3)

        outcomes = run(opposites.shifted_box(), start, shared.tol)
        solutions, known = read(job, table, own, opposites, outcomes, len(queue))
        if dtype == np.float32:
            other = polished(solutions, known, box, job.tol, run_closely)
        else:
            other = constant_fit(solutions, outcomes, box)
        if other is None:
            return solutions
        return certified(solutions, read(job, table, own, *other, len(queue))[0])

    results = (
        in_parallel(solve_queue, queues, progress=progress) if count > 1 else [solve_queue(members)]
    )
    found = dict(zip(chain(*queues), chain(*results), strict=True))
    return {member: found[member] for member in members}
