"""Equal training rows as one row of their summed weight, and back."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxclf.core.arrays import Array
from jaxclf.core.sparse import is_sparse
from jaxclf.solvers.qp.box import Box


class Duplicates(NamedTuple):
    """Groups of equal rows with equal labels. A group's first row, its leader, stands for it.

    Attributes:
        weight: (n,) the group's weight at each leader, and 0 elsewhere.
        leader: (n,) each row's leader.
    """

    weight: np.ndarray
    leader: np.ndarray

    @classmethod
    def among(cls, X: Array, y: np.ndarray, weight: np.ndarray) -> Duplicates:
        rows = np.arange(X.shape[0])
        direction = np.cos(np.arange(X.shape[1], dtype=X.dtype) ** 2 + 1)
        with np.errstate(all="ignore"):
            # A dense `X @ direction` rounds a row differently according to where it stands.
            projection = X @ direction if is_sparse(X) else np.vecdot(X, direction)
            fingerprint = projection + np.pi * y.astype(np.float64)
        _, first, group = np.unique(fingerprint, return_index=True, return_inverse=True)
        leader = first[group]
        followers = np.flatnonzero(leader != rows)
        leaders = leader[followers]
        differs = ((X[followers] != X[leaders]).sum(1) > 0) | (y[followers] != y[leaders])
        leader[followers[differs]] = followers[differs]
        return cls(np.bincount(leader, weight, len(rows)), leader)

    @classmethod
    def of_points(cls, X: Array) -> Duplicates:
        """The groups of equal rows, whatever their labels."""
        return cls.among(X, np.zeros(X.shape[0]), np.ones(X.shape[0]))

    def evenness(self, weight: np.ndarray) -> np.ndarray:
        """(n,) at each leader, the Euclidean norm of its group's shares of the weight."""
        shares = weight / np.where(weight > 0, self.weight[self.leader], 1)
        return np.sqrt(np.bincount(self.leader, shares**2, len(weight)))

    def share(self) -> float:
        """The share of rows that repeat an earlier one."""
        return np.count_nonzero(self.leader != np.arange(len(self.leader))) / len(self.leader)

    def spread(self, leaders: Array, fullness: Array, weight: Array) -> tuple[Array, Array, Array]:
        """Split each merged row's coefficient among the equal rows that it stands for.

        A merged row's bound is the sum of theirs, and its coefficient is `fullness` times that.
        As in LIBSVM's solution, the first rows go to their bounds and the last get nothing.

        Returns, for each share: which coefficient it is of, its row, and its fraction.
        """
        members = np.flatnonzero(weight)
        members = members[np.argsort(self.leader[members], kind="stable")]
        sizes = np.bincount(self.leader[members], minlength=len(weight))
        source = np.repeat(np.arange(len(leaders)), sizes[leaders])
        rank = np.arange(len(source)) - (sizes[leaders].cumsum() - sizes[leaders])[source]
        first = (sizes.cumsum() - sizes)[leaders][source]
        rows = members[first + rank]
        own = weight[members] / self.weight[self.leader[members]]
        before = own.cumsum() - own
        full = np.maximum(fullness, np.finfo(float).tiny)[source]
        fraction = (
            np.clip(full - (before[first + rank] - before[first]), 0, own[first + rank]) / full
        )
        kept = (fraction > 1e-9) | (full == 1) | (rank == 0)
        return source[kept], rows[kept], fraction[kept]


class Opposites(NamedTuple):
    """Equal points of opposite signs, whose coefficients cancel as far as both can grow.

    Measured from there, the coefficients stay small, and their rounding with them.

    Attributes:
        box: the programs, one a row, as they were stated.
        offset: a β with Kβ = 0 and Σβ = 0 for each; None for zeros.
    """

    box: Box
    offset: np.ndarray | None

    @classmethod
    def among(cls, box: Box, point: np.ndarray | None) -> Opposites:
        """`point` has the same number wherever the variables' points are equal."""
        if point is None or box.epsilon is not None or box.group is not None:
            return cls(box, None)
        offset = np.zeros(box.target.shape)
        for own, same, *bounds in zip(offset, point, box.lower, box.upper, strict=True):
            down, up = (np.bincount(same, abs(bound))[same] for bound in bounds)
            both = np.flatnonzero((down > 0) & (up > 0) & (down + up < np.inf))
            for bound, total in zip(bounds, (down, up), strict=True):
                own[both] += bound[both] * (np.minimum(down, up)[both] / total[both])
        return cls(box, offset)

    def shifted_box(self) -> Box:
        return replace(self.box, lower=self.shift(self.box.lower), upper=self.shift(self.box.upper))

    def shift(self, beta: np.ndarray) -> np.ndarray:
        shifted = beta if self.offset is None else beta - self.offset
        return shifted.astype(self.box.target.dtype, copy=False)

    def restore(self, shifted: np.ndarray) -> np.ndarray:
        """The inverse of `shift`, in float64, which keeps a variable exactly at its bound."""
        if self.offset is None:
            return shifted.astype(np.float64)
        beta = np.clip(shifted + self.offset, self.box.lower, self.box.upper)
        for bound in (self.box.lower, self.box.upper):
            beta = np.where(shifted == self.shift(bound), bound, beta)
        return beta
