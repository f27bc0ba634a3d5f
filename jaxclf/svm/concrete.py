"""A kernel SVM fit on concrete input: merged duplicates, float64 where needed, a compact model."""

import functools

from jaxclf.core.arrays import working_dtype
from jaxclf.core.info import Info
from jaxclf.svm.engine import solve_table
from jaxclf.svm.job import Job
from jaxclf.svm.model import KernelModel
from jaxclf.svm.packing import pack
from jaxclf.svm.source import source_for
from jaxclf.svm.table import Table


def fit(job: Job, progress: bool) -> tuple[KernelModel, Info]:
    table, warm = Table.of(job), None
    if given := job.warm_start(len(table.rows)):
        leaders = given[0] if table.duplicates is None else table.duplicates.leader[given[0]]
        warm = {m: (leaders, beta) for m, beta in enumerate(given[1].T)}

    source, dtype = functools.partial(source_for, job, table), working_dtype(job.data.X)
    solutions, info = solve_table(job, table, source, dtype, warm, progress)
    return pack(job, table, solutions), info
