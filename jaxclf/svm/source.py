"""Where the solver of a concrete fit gets its kernel values: from the rows, or from a matrix."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxclf.core.arrays import Array, bucket, gather_rows, round_up, with_shared_width
from jaxclf.core.loop import to_device
from jaxclf.core.members import stack_rows
from jaxclf.core.platform import platform
from jaxclf.core.threads import sharers, worker_count
from jaxclf.kernels.base import Kernel
from jaxclf.kernels.rescoring import rescore
from jaxclf.kernels.stored import Stored
from jaxclf.solvers.qp.state import Sizes
from jaxclf.svm.job import Job
from jaxclf.svm.lending import is_lending, release, stored_or_lent
from jaxclf.svm.pairs import Groups, PairMatrices
from jaxclf.svm.storing import is_quicker_in_groups, rows_to_store
from jaxclf.svm.table import Table

__all__ = ["QUEUE_VARIABLES", "PairSource", "Source", "source_for"]

QUEUE_VARIABLES = 2**15
_LONGEST_RUNS = 46_000  # In a larger matrix, an int32 cannot tell where a run starts.
_LEAST_SIZE = 2080  # Small matrices get this much room, so that their pairs share a solver.
_STORED_SHARE = 0.9  # Of the cache.
_LENT_PASSES = 4  # What five folds add to the use of a fit's matrix.


class Source(NamedTuple):
    """`kernel` on `points[place[i]]` is the job's kernel on row i of the table.

    Attributes:
        shared: whether each program is on all these points, in their order.
        cache_mb: the memory that is left to the solver.
        width: that of the rows of a stored matrix.
    """

    kernel: Kernel
    points: Array
    place: np.ndarray
    shared: bool
    cache_mb: float
    width: int = 0

    @property
    def dtype(self) -> np.dtype:
        return self.points.dtype

    def sizes(self, rows: int, workers: int) -> Sizes:
        """For programs of up to `rows` rows, of which `workers` are solved at a time."""
        if isinstance(self.kernel, Stored):
            return Sizes.stored(rows, self.width, self.dtype)
        return Sizes.of(rows, self.points.shape[1], self.cache_mb, self.dtype, sharers=workers)

    def queues(self, programs: np.ndarray, size: int, workers: int) -> list[np.ndarray]:
        """Programs of one `size`, shared out."""
        sizes = self.sizes(size, workers)
        if platform().is_cpu:
            # Each queue fills a cache with zeros, which must not be done for every other program.
            count = 1 + len(programs) * size // QUEUE_VARIABLES // (1 + sizes.cache // 256)
        else:
            budget = self.points.shape[1], self.cache_mb / workers, self.dtype
            count = -(-len(programs) // sizes.lanes(*budget))
        count = min(round_up(count, workers), len(programs))
        return [programs[first::count] for first in range(count)]

    def arranged(self, rows: list[np.ndarray], size: int) -> tuple[Array, Array, Array | None]:
        """Programs' (m, size) rows, which of them are real, and their points unless `shared`."""
        in_runs = isinstance(self.kernel, Stored) and self.kernel.runs == 2
        if in_runs:
            rows = [own[np.argsort(self.place[own])] for own in rows]
        own, real = stack_rows(rows, size)
        places = self.place[own]
        if in_runs:
            places = np.maximum.accumulate(places * real, axis=1)
        return own, real, None if self.shared else places

    def for_queue(self, queue: np.ndarray) -> Source:
        return self

    def rescore(
        self, job: Job, table: Table, rows: np.ndarray, support: np.ndarray, coef: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The scores of some of the table's rows, afresh, and their errors."""
        if not table.sparse:
            return rescore(job.kernel, job.data.X, rows, table.points, support, coef, table.origin)
        # A sparse model scores in float64, so the error is that of the stored values.
        leaders = support if table.duplicates is None else table.duplicates.leader[support]
        rows, support = self.place[rows], self.place[leaders]
        return rescore(self.kernel, self.points, rows, self.points, support, coef, None)


class PairSource(NamedTuple):
    """Makes a `Source` for each queue, whose pairs are of the same two groups of classes.

    Attributes:
        sides: (programs, 2) those groups, ascending.
    """

    matrices: PairMatrices
    place: np.ndarray
    sides: np.ndarray
    shared: bool = False

    def queues(self, programs: np.ndarray, size: int, workers: int) -> list[np.ndarray]:
        _, queue = np.unique(self.sides[programs], return_inverse=True, axis=0)
        ends = np.bincount(queue).cumsum()
        return np.split(programs[np.argsort(queue, kind="stable")], ends[:-1])

    def for_queue(self, queue: np.ndarray) -> Source:
        matrix, points, place = self.matrices.joint(*self.sides[queue[0]])
        width = self.matrices.rows[0].tiles[0].shape[1]
        return Source(replace(matrix, runs=2), points, place[self.place], False, 0, width)


def source_for(
    job: Job, table: Table, programs: np.ndarray, dtype: Any, passes: int | None = None
) -> Source | PairSource:
    """The cheapest source for solving these programs.

    With `passes`, each is solved that many times, and the result is one `Source` for all rows.
    """
    order, size = table.order, bucket(len(table.order))
    if passes is None and is_lending() and size**2 * dtype.itemsize <= _budget(job):
        passes = _LENT_PASSES
    shared = all(len(table.rows[p]) == len(order) for p in programs)
    by_pairs = not shared and len(table.weights) == 1 and size < _LONGEST_RUNS
    groups = _groups(job, table) if by_pairs and not passes and not table.sparse else None
    if not shared:  # The values of a pair of classes then lie together in memory.
        codes = table.y[order]
        order = order[np.lexsort([codes] if groups is None else [codes, groups.group[codes]])]
    place = np.zeros(len(table.y), np.int32)
    place[order] = np.arange(len(order))
    kernel, budget = job.solver_kernel(dtype), job.cache_mb / sharers()
    if table.sparse:
        rows = table.points[order]
    else:
        points = gather_rows(table.points, order, size, dtype, table.origin, repeat=True)
        if kernel.takes_products(0.0):  # Then a column of zeros changes no value.
            points = with_shared_width(points)
        rows, room = None, _budget(job) / dtype.itemsize
        if platform().is_cpu and (groups.entries(worker_count()) if groups else size**2) <= room:
            rows = rows_to_store(job, table, programs, passes or 1, points[: len(order)], place)
        if rows is None or groups:
            release()
        if rows is None:
            kernel, points = kernel.lifted(points)
            return Source(kernel, to_device(points), place, shared, budget)
        if (
            groups
            and job.members
            and (size**2 > room or is_quicker_in_groups(rows, groups.waste(groups.tile)))
        ):
            sides = np.sort(groups.group[np.array(job.members[:2]).T])
            return PairSource(PairMatrices.of(kernel, points[: len(order)], groups), place, sides)
    if not shared and budget * 2**20 >= _LEAST_SIZE**2 * dtype.itemsize:
        size = max(size, _LEAST_SIZE)
    matrix, points = stored_or_lent(kernel, rows, size, dtype)
    left = max(budget - size**2 * dtype.itemsize / 2**20, 0)
    matrix = replace(matrix, runs=1 if shared else 2 * by_pairs)
    return Source(matrix, points, place, shared, left, rows.shape[1])


def _budget(job: Job) -> float:
    """The bytes that a stored matrix may take."""
    return _STORED_SHARE * job.cache_mb / sharers() * 2**20


def _groups(job: Job, table: Table) -> Groups | None:
    """The groups of a one-vs-one fit's classes, if they take less memory than the whole matrix."""
    groups = Groups.of(np.bincount(table.y[table.order], minlength=len(job.data.classes or ())))
    return groups if groups.entries(worker_count()) < len(table.order) ** 2 else None
