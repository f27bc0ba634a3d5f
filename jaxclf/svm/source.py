"""Where the solver of a concrete fit gets its kernel values: from the rows, or from a matrix."""

import jax
import numpy as np

from jaxclf.core.arrays import Array, gather_rows
from jaxclf.core.loop import to_device
from jaxclf.core.platform import platform
from jaxclf.kernels.base import Kernel
from jaxclf.kernels.stored import Stored, dense_gram, stand_ins
from jaxclf.svm.job import Job
from jaxclf.svm.reading import Table

__all__ = ["source"]

_COSTLY_WIDTH = 192  # From here on, computing a value takes several times as long as finding it.
_STORED_SHARE = 0.9  # Of the cache.


def source(
    job: Job,
    table: Table,
    which: np.ndarray | None,
    total: int,
    dtype: np.dtype,
    rows: dict[int, np.ndarray],
) -> tuple[Kernel, Array, float]:
    """A kernel, `total` points for the rows `which` or for all, and the megabytes left to cache.

    Where the members in `rows` would compute costly values again and again, all are computed once.
    """
    kernel, points = job.solver_kernel(dtype), table.points
    megabytes = total**2 * dtype.itemsize / 2**20
    shared = sum(len(own) ** 2 for own in rows.values()) > points.shape[0] ** 2
    costly = shared and points.shape[1] >= _COSTLY_WIDTH
    if not (costly and platform().is_cpu and megabytes <= _STORED_SHARE * job.cache_mb):
        vectors = gather_rows(points, which, total, dtype, table.origin, repeat=True)
        return kernel, to_device(vectors), job.cache_mb
    # Sorted by class, the values of a pair lie together in memory.
    order = np.argsort(table.y, kind="stable") if which is None else which
    vectors = jax.device_put(gather_rows(points, order, total, dtype, table.origin, repeat=True))
    numbered = np.asarray(stand_ins(kernel, vectors))
    if which is None:
        numbered = gather_rows(numbered, np.argsort(order), total, dtype, None, repeat=True)
    stored = Stored(dense_gram(kernel, vectors), kernel.bounded)
    return stored, to_device(numbered), job.cache_mb - megabytes
