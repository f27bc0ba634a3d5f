"""Where the solver of a concrete fit gets its kernel values: from the rows, or from a matrix."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxclf.core.arrays import Array, bucket, gather_rows, with_shared_width
from jaxclf.core.loop import to_device
from jaxclf.core.platform import platform
from jaxclf.core.threads import sharers
from jaxclf.kernels.base import Kernel
from jaxclf.kernels.rescoring import rescore
from jaxclf.kernels.stored import Stored, stored
from jaxclf.solvers.qp.state import Sizes
from jaxclf.svm.job import Job
from jaxclf.svm.storing import rows_to_store
from jaxclf.svm.table import Table

__all__ = ["Source"]

_STORED_SHARE = 0.9  # Of the cache.


class Source(NamedTuple):
    """`kernel` on `points[place[i]]` is the job's kernel on row i of the table.

    Attributes:
        shared: whether each program is on all these points, in their order.
        cache_mb: the memory that is left to the solver.
    """

    kernel: Kernel
    points: Array
    place: np.ndarray
    shared: bool
    cache_mb: float

    @classmethod
    def of(
        cls, job: Job, table: Table, programs: np.ndarray, dtype: Any, passes: int = 1
    ) -> Source:
        """The cheaper source for solving each of these programs `passes` times."""
        order, size = table.order, bucket(len(table.order))
        shared = all(len(table.rows[p]) == len(order) for p in programs)
        if not shared:  # The values of a pair of classes then lie together in memory.
            order = order[np.argsort(table.y[order], kind="stable")]
        place = np.zeros(len(table.y), np.int32)
        place[order] = np.arange(len(order))
        kernel, budget = job.solver_kernel(dtype), job.cache_mb / sharers()
        left = budget - size**2 * dtype.itemsize / 2**20
        if table.sparse:
            rows = table.points[order]
        else:
            points = gather_rows(table.points, order, size, dtype, table.origin, repeat=True)
            if kernel.takes_products(0.0):  # Then a column of zeros changes no value.
                points = with_shared_width(points)
            rows = None
            if platform().is_cpu and left >= (1 - _STORED_SHARE) * budget:
                rows = rows_to_store(job, table, programs, passes, points[: len(order)], place)
            if rows is None:
                kernel, points = kernel.lifted(points)
                return cls(kernel, to_device(points), place, shared, budget)
        matrix, points = stored(kernel, rows, size, dtype)
        return cls(replace(matrix, in_order=shared), points, place, shared, max(left, 0))

    def sizes(self, rows: int, workers: int) -> Sizes:
        """For programs of up to `rows` rows, of which `workers` are solved at a time."""
        if isinstance(self.kernel, Stored):
            return Sizes.stored(rows, self.points.dtype)
        width, dtype = self.points.shape[1], self.points.dtype
        return Sizes.of(rows, width, self.cache_mb, dtype, sharers=workers)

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
