"""The kernel SVM's way through folds and a grid: one source of kernel values, ascending in C."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import chain, pairwise
from typing import Any

import jax
import numpy as np

from jaxclf.core.arrays import bucket, working_dtype
from jaxclf.core.class_weight import weighted_by_class
from jaxclf.core.data import Data, positive
from jaxclf.core.fit import Options
from jaxclf.core.info import Info, Status
from jaxclf.core.members import Members
from jaxclf.core.model import decision_function
from jaxclf.core.threads import in_parallel
from jaxclf.kernels.stored import Stored
from jaxclf.svm.dual import DualSettings, state_job
from jaxclf.svm.engine import solve_table
from jaxclf.svm.job import Job
from jaxclf.svm.lending import lending
from jaxclf.svm.packing import pack
from jaxclf.svm.reading import Solution, entries_of
from jaxclf.svm.soft_margin import SoftMargin
from jaxclf.svm.source import Source, source_for
from jaxclf.svm.table import Table

__all__ = ["CostPath"]

_SETTINGS = "kernel", "tol", "cache_mb"
_BAND = 60  # Rows that are scored at a time.
_LARGE_COST = 128  # Past this, float32 seldom certifies, and SMO needs the help of pivoting.


class CostPath:
    """The `Path` of `jc.svm.fit`. It takes finite C."""

    setting = "C"

    def value(self, options: Options) -> float | None:
        C = options.get("C", 1.0)
        positive("C", C, infinite=True)
        known = options.keys() <= {"C", "classes", "class_weight", *_SETTINGS}
        return float(C) if known and np.inf > C else None

    def room(self, data: Data, options: Options) -> int:
        """So many that each has room for a whole matrix in float64."""
        matrix = 10 * bucket(data.X.shape[0]) ** 2 / 2**20
        return max(int(_settings(options).budget_mb() // matrix), 1)

    def rehearsal(self, options: Options) -> Options:
        return {**options, "C": 1e-6, "tol": 1e30}

    def sharing(self) -> AbstractContextManager[None]:
        return lending()

    def held_out(
        self,
        data: Data,
        members: Members,
        options: Options,
        values: np.ndarray,
        folds: Sequence[tuple[np.ndarray, np.ndarray]],
    ) -> list[tuple[np.ndarray, Info]]:
        settings = _settings(options)
        if settings.kernel is None and len(folds) > 1:  # The default gamma depends on the rows.
            return [self.held_out(data, members, options, values, [f])[0] for f in folds]
        by_class = options.get("class_weight")
        trained = [weighted_by_class(replace(data, weight=own), by_class) for own, _ in folds]
        train = np.stack([each.weight for each in trained])
        job, _ = state_job(
            trained[0] if len(folds) == 1 else data, members, SoftMargin(1.0), settings
        )
        table = Table.of(job, train)
        large = values.max() * train.max() > _LARGE_COST
        dtype = np.dtype(np.float64) if large else working_dtype(data.X)
        programs = np.arange(len(table.rows))
        sources: list[Any] = []

        def source(_: np.ndarray, dtype: np.dtype) -> Source:
            if not sources or sources[0].points.dtype != dtype:
                sources.clear()
                sources.append(source_for(job, table, programs, dtype, len(values)))
            return sources[0]

        # The first stage starts from zero as the others do from β, so that they compile once.
        stages, infos, nothing = [], [], (np.zeros(0, int), np.zeros(0))
        starts = dict.fromkeys(range(len(table.rows)), nothing) if len(values) > 1 else None
        for value, following in pairwise([*values, values[-1]]):
            job = job._replace(formulation=SoftMargin(value))
            solutions, info = solve_table(job, table, source, dtype, starts)
            starts = {p: _next_start(each, following / value) for p, each in enumerate(solutions)}
            dtype = sources[0].points.dtype  # A larger C needs no fewer digits.
            stages.append([each._replace(start=nothing) for each in solutions])
            infos.append(info)
        count = len(members.positive)
        info = jax.tree.map(lambda *each: np.reshape(each, (len(values), -1, count)), *infos)

        def score(fold: int) -> tuple[np.ndarray, Info]:
            own = [solutions[fold * count : (fold + 1) * count] for solutions in stages]
            scores = _scores(job, table, sources[0], folds[fold][1], own)
            return scores, jax.tree.map(lambda each: each[:, fold], info)

        return in_parallel(score, range(len(folds)))


@np.errstate(all="ignore")  # An overflow is reported by the status.
def _scores(
    job: Job, table: Table, source: Source, rows: np.ndarray, stages: list[list[Solution]]
) -> np.ndarray:
    """(stages, rows, members) scores; from the stored matrix, if that has these rows."""
    if not isinstance(source.kernel, Stored) or not np.isin(rows, table.order).all():

        def score(stage: list[Solution]) -> np.ndarray:
            if any(solution.status != Status.CONVERGED for solution in stage):
                return np.full((len(rows), len(stage)), np.nan, np.float32)
            model = replace(pack(job, table, stage), classes=None)
            return decision_function(model, job.data.X[rows])

        return np.stack(list(map(score, stages)))
    from scipy.sparse import csr_array

    solutions, K = list(chain(*stages)), np.asarray(source.kernel.values)
    support, number, value = entries_of(solutions)
    starts = np.searchsorted(number, np.arange(len(solutions) + 1))
    coef = csr_array((value, source.place[support], starts), (len(solutions), K.shape[1]))
    bands = np.array_split(source.place[rows], len(rows) // _BAND + 1)
    scores = np.hstack([coef @ np.ascontiguousarray(K[band].T) for band in bands])
    scores += np.array([solution.bias for solution in solutions])[:, None]
    return scores.reshape(len(stages), len(stages[0]), len(rows)).mT


def _settings(options: Options) -> DualSettings:
    return DualSettings(**{name: options[name] for name in options.keys() & _SETTINGS})


def _next_start(solution: Solution, growth: float) -> tuple[np.ndarray, np.ndarray]:
    """β or growth·β, which are both feasible once C has grown; whichever is better then."""
    rows, beta = solution.start
    gain = abs(beta).sum()
    curvature = 2 * (solution.objective + gain)
    return rows, beta * (growth if 2 * gain > (1 + growth) * curvature else 1)
