"""The training rows of a concrete fit, and the programs that are stated on them."""

from typing import Any, NamedTuple

import numpy as np

from jaxclf.solvers.qp.box import Box
from jaxclf.svm.duplicates import Duplicates
from jaxclf.svm.job import Job
from jaxclf.svm.sparse import stays_sparse

__all__ = ["Table"]

_COMMON = 0.02  # From this share of repeated rows on, equal points of opposite labels are sought.


class Table(NamedTuple):
    """Program p is member `p % members` of the job, with the weights `weights[p // members]`.

    Attributes:
        sparse: whether the points stay sparse, in the solver and in the model.
        y: (n,) labels or targets.
        weights: (folds, n). Of equal rows that are merged, the first has the weight of all.
        order: the rows that have weight, shuffled.
        rows: each program's rows, in that order.
        duplicates: the merged rows, or None.
        twins: (n,) the same number for equal points, or None if there are hardly any.
    """

    points: Any
    sparse: bool
    origin: np.ndarray | None
    y: np.ndarray
    weights: np.ndarray
    order: np.ndarray
    rows: list[np.ndarray]
    duplicates: Duplicates | None = None
    twins: np.ndarray | None = None

    @classmethod
    def of(cls, job: Job, folds: np.ndarray | None = None) -> Table:
        """For the job's own weights, with equal rows merged; or for those of several `folds`."""
        sparse = stays_sparse(job.data.X, job.kernel, job.cache_mb)
        points, origin = (job.data.X, None) if sparse else (job.points(), job.origin())
        y = np.zeros(points.shape[0]) if job.data.y is None else job.data.y
        duplicates = twins = None
        if folds is None:
            duplicates = Duplicates.among(points, y, job.data.weight)
            folds, share = duplicates.weight[None], duplicates.share()
            duplicates = duplicates if share else None
            twins = Duplicates.of_points(points).leader if share > _COMMON else None
        order = job.order()
        order = order[folds.any(0)[order]]
        if job.members is None or job.members.negative is None:
            rows = job.rows(order) * len(folds)
        else:
            rows = [own for weight in folds for own in job.rows(order[weight[order] > 0])]
        return cls(points, sparse, origin, y, folds, order, rows, duplicates, twins)

    def box(self, job: Job, programs: np.ndarray, rows: np.ndarray, scale: Any, dtype: Any) -> Box:
        """The duals of (m,) programs on their (m, size) rows, with weights times `scale`."""
        fold, member = divmod(programs[:, None], len(self.rows) // len(self.weights))
        return job.box(member, self.y[rows], self.weights[fold, rows] * scale, dtype)
