"""Solving a table's programs on one source of kernel values: pairs of classes, folds, paths of C.

Programs of about one size share a compiled loop, and wait in queues that run side by side.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from jaxclf.core.arrays import bucket
from jaxclf.core.certify import may_be_rounding, with_enough_digits
from jaxclf.core.info import Info, Status
from jaxclf.core.loop import solve
from jaxclf.core.platform import platform
from jaxclf.core.threads import in_parallel, worker_count
from jaxclf.solvers.qp import lockstep
from jaxclf.solvers.qp import queue as qp_queue
from jaxclf.solvers.qp.box import Box
from jaxclf.solvers.qp.state import QP, Outcome
from jaxclf.svm.duplicates import Opposites
from jaxclf.svm.job import Job, cast
from jaxclf.svm.reading import Solution, certified, constant_fit, info_of, polished, read
from jaxclf.svm.source import QUEUE_VARIABLES, PairSource, Source
from jaxclf.svm.table import Table

__all__ = ["solve_table"]

_FIRST_CHUNK = 2**23  # The kernel values of as many steps as surely end within a second.
_FEW_VALUES = 2**22  # Programs of this many kernel values in all are not worth threads.
# A program gets a smaller size of its own, to be compiled, if that is this many times smaller,
# and the padding that it spares is this share of all rows.
_SMALLER, _SMALL, _SAVED_SHARE = 3, 128, 0.5
# SMO crawls if it needs more steps than these, in all or for each row. Float64 can pivot instead.
_CRAWL, _CRAWL_PER_ROW = 500_000, 100

#: For each program, rows of the table and their β.
type Starts = Mapping[int, tuple[np.ndarray, np.ndarray]]


def solve_table(
    job: Job,
    table: Table,
    source_for: Callable[[np.ndarray, np.dtype], Source | PairSource],
    dtype: np.dtype,
    starts: Starts | None = None,
    progress: bool = False,
) -> tuple[list[Solution], Info]:
    """A solution for each program. Those that `dtype` cannot certify go on in float64."""
    count = len(table.rows)

    def attempt(dtype: np.dtype, before: Any) -> tuple[dict[int, Solution], Info]:
        solutions, unsure, warm, spent = {}, np.arange(count), starts, np.zeros(count, np.int32)
        if before:
            solutions, spent = before[0], before[1].steps
            unsure = np.flatnonzero(may_be_rounding(before[1].status))
            warm = {p: solutions[p].start for p in unsure.tolist()}
        limit = job.max_steps - int(spent[unsure].max())
        if dtype == np.float32:
            limit = min(limit, _CRAWL + _CRAWL_PER_ROW * max(map(len, table.rows)))
        limited, source = job._replace(max_steps=limit), source_for(unsure, dtype)
        found = _solve_programs(limited, table, source, unsure, warm, progress)
        solutions |= zip(unsure.tolist(), found, strict=True)
        info = info_of(solutions.values())
        info.steps[unsure] += spent[unsure]
        if dtype == np.float32 and limit < job.max_steps:
            info.status[info.status == Status.MAX_STEPS] = Status.STALLED
        return solutions, info

    # A second attempt also computes all residuals anew, which helps in float64 too.
    solutions, info = with_enough_digits(attempt, dtype, retry_float64=True)
    return list(solutions.values()), info


def _solve_programs(
    job: Job,
    table: Table,
    source: Source | PairSource,
    programs: np.ndarray,
    starts: Starts | None,
    progress: bool,
) -> list[Solution]:
    """A solution for each of `programs`, in the source's precision."""
    lengths = np.array([len(table.rows[p]) for p in programs])
    threaded = len(programs) * bucket(int(lengths.max())) ** 2 > _FEW_VALUES
    workers = min(worker_count(), len(programs)) if threaded else 1
    plan = []
    for group, size in _by_size(lengths, source.shared):
        queues = source.queues(programs[group], size, workers)
        plan += [(queue, _padded_length(queues, size), size) for queue in queues]

    def solve_queue(task: tuple[np.ndarray, int, int]) -> list[Solution]:
        own, shown = source.for_queue(task[0]), progress and len(programs) == 1
        return _solve_queue(job, table, own, *task, workers, starts, shown)

    results = in_parallel(solve_queue, plan, progress=progress and len(plan) > 1, most=workers)
    found = dict(zip(chain(*(task[0].tolist() for task in plan)), chain(*results), strict=True))
    return [found[program] for program in programs.tolist()]


def _by_size(lengths: np.ndarray, shared: bool) -> Iterator[tuple[np.ndarray, int]]:
    """Groups of positions in `lengths`, the longest first, and the size that each is padded to.

    Each size is compiled, so the shorter programs get their own only if that saves much work.
    """
    left = np.argsort(-lengths, kind="stable")
    work = lengths.sum()
    while len(left):
        size = bucket(int(lengths[left[0]]))
        if not shared and 64 < size <= 512 and lengths[left[0]] <= size * 3 // 4:
            size = size * 3 // 4  # A small program's work grows as the square of its padded size.
        saved = np.arange(len(left), 0, -1) * (size - np.maximum(lengths[left], _SMALL))
        saved *= _SMALLER * lengths[left] <= size
        count = saved.argmax() if saved.max() > _SAVED_SHARE * work else len(left)
        yield left[:count], size
        left = left[count:]


def _padded_length(queues: list[np.ndarray], size: int) -> int:
    """One length for all, which other fits are likely to have too."""
    length = max(map(len, queues))
    if length == 1 or not platform().is_cpu:
        return length
    return max(length, min(bucket(length, 16), QUEUE_VARIABLES // size))


def _solve_queue(
    job: Job,
    table: Table,
    source: Source,
    queue: np.ndarray,
    length: int,
    size: int,
    workers: int,
    starts: Starts | None,
    progress: bool,
) -> list[Solution]:
    dtype, (own, real, places) = source.dtype, source.arranged([table.rows[p] for p in queue], size)
    box = table.box(job, queue, own, real, dtype)
    opposites = Opposites.among(box, None if table.twins is None else table.twins[own])
    start = cancelled = None
    if opposites.offset is not None and table.duplicates is not None:
        evenness = table.duplicates.evenness(job.data.weight)
        cancelled = (opposites.offset * evenness[own]).astype(dtype)
    if starts is not None or box.sums is not None:
        start = np.zeros(own.shape)
        if starts is not None:
            start += [
                np.bincount(*starts[p], len(table.y))[rows]
                for p, rows in zip(queue, own, strict=True)
            ]
        start = opposites.shift(cast(box, np.float64).feasible(start))
    solver: Any = qp_queue if platform().is_cpu or length == 1 else lockstep
    shared = QP(
        source.kernel,
        source.points,
        box,
        start,
        tol=dtype.type(job.tol),
        max_steps=np.int32(job.max_steps),
        sizes=source.sizes(size, workers),
        cancelled=cancelled,
        provisional=dtype == np.float32,
        unit=dtype.type(job.formulation.unit(job.data)),
    )

    def run(problems: QP) -> Outcome:
        problem = qp_queue.Queue.padded(problems, places, length)
        first = max(_FIRST_CHUNK // size**2, 1)
        state = solve(solver.init, solver.step, problem, progress=progress, first_steps=first)
        return Outcome(*(np.asarray(each)[: len(queue)] for each in state.outcomes))

    def run_closely(change: Box) -> Outcome:
        zeros = None if start is None else np.zeros_like(start)
        return run(replace(shared, box=change, start=zeros, tol=shared.tol / 3))

    outcomes = run(replace(shared, box=opposites.shifted_box()))
    solutions, known = read(job, table, source, own, opposites, outcomes)
    if dtype == np.float32:
        other = polished(solutions, known, box, job.tol, run_closely)
    else:
        other = constant_fit(solutions, outcomes, box)
    if other is None:
        return solutions
    return certified(solutions, read(job, table, source, own, *other)[0])
