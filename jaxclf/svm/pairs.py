"""Stored kernel values for one-vs-one, without the whole matrix.

Only one pair needs the values between two classes. So each group of classes keeps the matrix of its
own rows, and the matrix of two groups is made when their pairs are solved, and then dropped. That
touches far less memory. It is made again if those pairs are solved at more than one size.
"""

from typing import NamedTuple

import numpy as np

from jaxclf.core.arrays import bucket, round_up
from jaxclf.core.threads import in_parallel
from jaxclf.kernels.base import Kernel
from jaxclf.kernels.stored import TILE, Stored, Tiled, adopted, room_for

__all__ = ["Groups", "PairMatrices"]

_TILE = 256
# Small classes are grouped, so that one call of the solver has many pairs to work on.
_GROUP_ROWS, _GROUP_CLASSES = 1024, 16


class Groups(NamedTuple):
    """Classes packed into groups that fill their tiles well.

    Attributes:
        group: (classes,) each one's group.
        rows: (groups,) the rows in each.
    """

    group: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(cls, counts: np.ndarray) -> Groups:
        """For classes of so many rows: the largest first, each in the first group with room."""
        most = max(round_up(counts.max(), _TILE), _GROUP_ROWS)
        group, rows, classes = np.zeros((3, len(counts)), int)
        for code in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]:
            group[code] = np.argmax((rows + counts[code] <= most) & (classes < _GROUP_CLASSES))
            rows[group[code]] += counts[code]
            classes[group[code]] += 1
        return cls(group, rows[rows > 0])

    @property
    def size(self) -> int:
        """That of the largest matrix of two groups."""
        return bucket(int(np.sort(self.rows)[-2:].sum()))

    def entries(self, workers: int) -> int:
        """The most values that are held at a time."""
        return int(self.rows @ self.rows) + workers * self.size**2

    @property
    def tile(self) -> int:
        """Large tiles take fewer calls, but small ones less padding."""
        return TILE if self.waste(TILE) < self.waste(_TILE) + 0.1 else _TILE

    def waste(self, tile: int) -> float:
        """The values that are computed for padding, for each one that is needed."""
        return float((-(-self.rows // tile) * tile).sum() / self.rows.sum()) ** 2 - 1


class PairMatrices(NamedTuple):
    """Each group's rows, and the kernel matrix of those."""

    kernel: Kernel
    groups: Groups
    rows: list[Tiled]
    own: list[np.ndarray]

    @classmethod
    def of(cls, kernel: Kernel, points: np.ndarray, groups: Groups) -> PairMatrices:
        """From points that are sorted by group."""

        def prepare(points: np.ndarray) -> tuple[Tiled, np.ndarray]:
            rows, own = (
                Tiled.of(kernel, points, groups.tile),
                np.empty((len(points),) * 2, points.dtype),
            )
            rows.fill(kernel, rows, own, own)
            return rows, own

        parts = np.split(points, groups.rows.cumsum()[:-1])
        rows, own = zip(*in_parallel(prepare, parts), strict=True)
        return cls(kernel, groups, list(rows), list(own))

    def joint(self, first: int, second: int) -> tuple[Stored, np.ndarray, np.ndarray]:
        """The kernel on two groups' rows, or on one's; its points; and each row's point."""
        values, top = room_for(self.groups.size, self.own[0].dtype), 0
        edges = np.cumsum([0, *self.groups.rows])
        place, sides = np.zeros(edges[-1], np.int32), sorted({first, second})
        for side in sides:
            own = slice(top, top := top + len(self.own[side]))
            values[own, own] = self.own[side]
            place[slice(*edges[side : side + 2])] = np.arange(own.start, top)
        if first != second:
            rest = slice(own.start)
            self.rows[second].fill(
                self.kernel, self.rows[first], values[own, rest], values[rest, own]
            )
        rounding = np.hstack([self.rows[side].rounding for side in sides])
        return *adopted(self.kernel, values, rounding), place
