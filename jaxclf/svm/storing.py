"""Whether to compute a kernel matrix once, or its values whenever the solver needs them.

Costs are in nanoseconds on one core. They were measured on an AMD EPYC.
"""

from typing import Any

import jax
import numpy as np

from jaxclf.core.arrays import bucket
from jaxclf.core.compiled import compiled
from jaxclf.kernels.base import Kernel
from jaxclf.kernels.standard import Precomputed
from jaxclf.kernels.stored import TILE, tile
from jaxclf.solvers.qp.smo import solve_block
from jaxclf.solvers.qp.state import WHOLE
from jaxclf.svm.job import Job
from jaxclf.svm.table import Table

__all__ = ["is_quicker_in_groups", "rows_to_store"]

# For each value.
_COMPUTE, _PER_FEATURE, _WRITE, _LOOK_UP = 1.0, 0.03, 1.0, 0.8
_FIRST_TOUCH = 2.5  # From 0.3, for memory that was freed a moment ago, to 5 in a virtual machine.
_IN_FLOAT64 = 2.5  # Times as long.
_SPARSE_COMPUTE, _PER_ENTRY = 5.0, 0.13
# For all values: with less, storing never pays, and a trial does not repay its compilation.
_WORTH_STORING, _WORTH_A_TRIAL = 1e7, 1.5e8
# Shares of the rows that are support vectors.
_FEW, _USUAL, _MOST = 0.15, 0.35, 0.7


def rows_to_store(
    job: Job, table: Table, programs: np.ndarray, passes: int, points: np.ndarray, place: np.ndarray
) -> Any:
    """`points`, dense or sparse as is quicker to multiply; or None if a matrix would not pay.

    Each program is solved `passes` times. Row i of the table is `points[place[i]]`.
    """
    lengths = np.array([len(table.rows[p]) for p in programs], float)
    cost, size = _COMPUTE + _PER_FEATURE * points.shape[1], bucket(int(lengths.max()))
    cost *= 1 if points.dtype == np.float32 else _IN_FLOAT64
    values = passes * (len(lengths) * size**2 if size <= WHOLE else lengths @ lengths)
    if values * cost < _WORTH_STORING or isinstance(job.kernel, Precomputed):
        return None
    sparse_cost = _sparse_cost(job.kernel, points)
    # Without a matrix, the solver computes about the rows of the support vectors.
    for_folds = passes > 1 or len(table.weights) > 1  # They cannot store it in groups of classes.
    needed = len(points) ** 2 * (min(cost, sparse_cost) / 2 + _WRITE + for_folds * _FIRST_TOUCH)
    needed /= values * (1.2 * cost - _LOOK_UP)
    share = _MOST if size <= WHOLE else _USUAL
    if size > WHOLE and _FEW < needed < _MOST and values * cost > _WORTH_A_TRIAL:
        long = programs[lengths >= TILE]
        tried = long[:: len(long) // 4 + 1]
        share = float(np.mean([_support_share(job, table, p, points, place) for p in tried]))
    if needed > min(share, _MOST):
        return None
    return points if cost <= sparse_cost else _as_csr(points)


def is_quicker_in_groups(rows: Any, waste: float) -> bool:
    """Whether computing this share of values in vain beats touching a whole matrix's memory."""
    dense = isinstance(rows, np.ndarray)
    return dense and waste * (_COMPUTE + _PER_FEATURE * rows.shape[1]) < 2 * _FIRST_TOUCH


def _support_share(
    job: Job, table: Table, program: int, points: np.ndarray, place: np.ndarray
) -> float:
    """The share of support vectors in a rough solution on a sample of the program's rows."""
    own, dtype = table.rows[program], points.dtype
    box = table.box(job, np.array([program]), own[None, :TILE], len(own) / TILE, dtype)
    box, sample = jax.tree.map(lambda leaf: leaf[0], box), points[place[own[:TILE]]]
    with np.errstate(all="ignore"):
        K, start = tile(job.solver_kernel(dtype), sample, sample)[0], box.feasible(0 * box.target)
        residuals = box.target - np.asarray(K) @ start
    goal = dtype.type(0.1 * job.formulation.unit(job.data))
    beta, _ = _solve_block(K, box, start, residuals, goal, np.int32(8 * TILE))
    return float(np.mean(np.asarray(beta) != 0))


_solve_block = compiled(solve_block)


def _sparse_cost(kernel: Kernel, points: np.ndarray) -> float:
    """What a value costs if dense rows that are mostly zeros are taken as sparse ones."""
    entries = np.count_nonzero(points[:: len(points) // 256 + 1], axis=1).mean()
    cost = _SPARSE_COMPUTE + _PER_ENTRY * entries
    if cost > _PER_FEATURE * points.shape[1] or points.dtype != np.float32:
        return np.inf
    with np.errstate(over="ignore"):
        return cost if kernel.takes_products(np.vecdot(points, points).max()) else np.inf


def _as_csr(X: np.ndarray) -> Any:
    """As `csr_array(X)`, in a quarter of the time."""
    from scipy.sparse import csr_array

    entries, width = np.flatnonzero(X != 0), X.shape[1]
    starts = np.searchsorted(entries, np.arange(len(X) + 1) * width)
    return csr_array((X.ravel()[entries], entries % width, starts), X.shape)
