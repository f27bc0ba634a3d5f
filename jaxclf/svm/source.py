"""Where the solver of a concrete fit gets its kernel values: from the rows, or from a matrix.

Costs here are nanoseconds on one core, for each value.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclf.core.arrays import Array, bucket, gather_rows
from jaxclf.core.loop import to_device
from jaxclf.core.platform import platform
from jaxclf.kernels.base import Kernel
from jaxclf.kernels.rescoring import rescore
from jaxclf.kernels.standard import Precomputed
from jaxclf.kernels.stored import TILE, Stored, stored, tile
from jaxclf.solvers.qp.smo import solve_block
from jaxclf.solvers.qp.state import WHOLE, Sizes
from jaxclf.svm.job import Job
from jaxclf.svm.table import Table

__all__ = ["Source"]

_STORED_SHARE = 0.9  # Of the cache.
_COMPUTE, _PER_FEATURE, _WRITE, _LOOK_UP = 1.0, 0.03, 1.0, 0.8
_SPARSE_COMPUTE, _PER_ENTRY = 5.0, 0.13
_WORTHWHILE = 1e7  # Less work in all than this does not repay storing.
_FEW_SUPPORT = 0.15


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
        kernel, left = job.solver_kernel(dtype), job.cache_mb - size**2 * dtype.itemsize / 2**20
        if table.sparse:
            rows = table.points[order]
        else:
            points = gather_rows(table.points, order, size, dtype, table.origin, repeat=True)
            fits = platform().is_cpu and left >= (1 - _STORED_SHARE) * job.cache_mb
            source = cls(kernel, points, place, shared, job.cache_mb)
            rows = source._worth_storing(job, table, programs, passes) if fits else None
            if rows is None:
                kernel, points = kernel.lifted(points)
                return source._replace(kernel=kernel, points=to_device(points))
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

    def _worth_storing(self, job: Job, table: Table, programs: np.ndarray, passes: int) -> Any:
        """The rows in the form whose matrix is quickest to fill, or None if it would not pay."""
        points = self.points[: len(table.order)]
        lengths = np.array([len(table.rows[p]) for p in programs], float)
        cost, size = _COMPUTE + _PER_FEATURE * points.shape[1], bucket(int(lengths.max()))
        values = passes * (len(lengths) * size**2 if size <= WHOLE else lengths @ lengths)
        if values * cost < _WORTHWHILE or isinstance(job.kernel, Precomputed):
            return None
        sparse_cost = _sparse_cost(job.kernel, points)
        # The share of rows that must be support vectors for a matrix to pay.
        needed = len(points) ** 2 * (min(cost, sparse_cost) / 2 + _WRITE)
        needed /= values * (1.2 * cost - _LOOK_UP)
        if needed > 0.7:
            return None
        if needed > _FEW_SUPPORT and size > WHOLE:
            tried = programs[
                np.argsort(-lengths)[: (lengths > WHOLE // 2).sum() : len(programs) // 4 + 1]
            ]
            if np.mean([self._support_share(job, table, p) for p in tried]) < needed:
                return None
        if cost <= sparse_cost:
            return points
        from scipy.sparse import csr_array

        entries = np.flatnonzero(points != 0)
        ends = np.searchsorted(entries, np.arange(len(points) + 1) * points.shape[1])
        return csr_array((points.ravel()[entries], entries % points.shape[1], ends), points.shape)

    def _support_share(self, job: Job, table: Table, program: int) -> float:
        """The share of support vectors in a rough solution on a sample of the program's rows."""
        own = table.rows[program]
        sample, points = own[:TILE], self.points[self.place[own[:TILE]]]
        box = table.box(job, np.array([program]), sample[None], len(own) / TILE, points.dtype)
        box = jax.tree.map(lambda leaf: leaf[0], box)
        with np.errstate(all="ignore"):
            K, start = tile(self.kernel, points, points)[0], box.feasible(0 * box.target)
            residuals = box.target - np.asarray(K) @ start
        goal = points.dtype.type(0.1 * job.formulation.unit(job.data))
        beta, _ = _solve_block(K, box, start, residuals, goal, np.int32(8 * TILE))
        return float(np.mean(np.asarray(beta) != 0))


_solve_block = jax.jit(solve_block)


def _sparse_cost(kernel: Kernel, points: np.ndarray) -> float:
    """What a value costs if dense rows that are mostly zeros are taken as sparse ones."""
    entries = np.count_nonzero(points[:: len(points) // 256 + 1], axis=1).mean()
    cost = _SPARSE_COMPUTE + _PER_ENTRY * entries
    if cost > _PER_FEATURE * points.shape[1] or points.dtype != np.float32:
        return np.inf
    with np.errstate(over="ignore"):
        return cost if kernel.takes_products(np.vecdot(points, points).max()) else np.inf
