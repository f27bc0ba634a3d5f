"""A kernel SVM fit on concrete input: merged duplicates, float64 where needed, a compact model."""

from typing import Any

import numpy as np

from jaxclf.core.arrays import working_dtype
from jaxclf.core.certify import may_be_rounding, with_enough_digits
from jaxclf.core.info import Info, Status
from jaxclf.svm.engine import solve_programs
from jaxclf.svm.job import Job
from jaxclf.svm.model import KernelModel
from jaxclf.svm.packing import pack
from jaxclf.svm.reading import Solution, info_of
from jaxclf.svm.source import Source
from jaxclf.svm.table import Table

# SMO crawls if it needs more steps than these, in all or for each row. Float64 can pivot instead.
_CRAWL, _CRAWL_PER_ROW = 500_000, 100


def fit(job: Job, progress: bool) -> tuple[KernelModel, Info]:
    table, warm = Table.of(job), None
    count = len(table.rows)
    if given := job.warm_start(count):
        leaders = given[0] if table.duplicates is None else table.duplicates.leader[given[0]]
        warm = {m: (leaders, beta) for m, beta in enumerate(given[1].T)}

    def attempt(dtype: np.dtype, before: Any) -> tuple[dict[int, Solution], Info]:
        solutions, unsure, starts, spent = {}, np.arange(count), warm, np.zeros(count, np.int32)
        if before:
            solutions, spent = before[0], before[1].steps
            unsure = np.flatnonzero(may_be_rounding(before[1].status))
            starts = {m: solutions[m].start for m in unsure.tolist()}
        limit = job.max_steps - int(spent[unsure].max())
        if dtype == np.float32:
            limit = min(limit, _CRAWL + _CRAWL_PER_ROW * max(map(len, table.rows)))
        source = Source.of(job, table, unsure, dtype)
        found = solve_programs(job._replace(max_steps=limit), table, source, unsure, starts, progress)
        solutions |= zip(unsure.tolist(), found, strict=True)
        info = info_of(solutions.values())
        info.steps[unsure] += spent[unsure]
        if dtype == np.float32 and limit < job.max_steps:
            info.status[info.status == Status.MAX_STEPS] = Status.STALLED
        return solutions, info

    # A second attempt also computes all residuals anew, which helps in float64 too.
    solutions, info = with_enough_digits(attempt, working_dtype(job.data.X), retry_float64=True)
    support, coef, biases, *_ = zip(*solutions.values(), strict=True)
    member = np.repeat(np.arange(count), list(map(len, support)))
    entries = np.concatenate(support), member, np.concatenate(coef)
    with np.errstate(all="ignore"):  # An overflow is reported by the status.
        return pack(job, table, entries, np.array(biases)), info
