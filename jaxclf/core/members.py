"""The binary problems that make up a multiclass ensemble."""

import functools
from typing import NamedTuple

import numpy as np

from jaxclf.core.arrays import Array, is_traced, namespace
from jaxclf.core.data import Data


class Members(NamedTuple):
    """Member m tells class `positive[m]` from class `negative[m]`, or from the rest if None.

    With `labels`, a class is a set of labels, and is positive in member m if `labels[class, m]`.
    """

    positive: np.ndarray
    negative: np.ndarray | None
    labels: Array | None = None

    @classmethod
    def binary(cls, data: Data) -> Members:
        """The only member of a binary fit."""
        if (count := len(data.classes or ())) != 2:
            raise ValueError(
                f"y has {count} classes, but this fit takes two. Wrap it in "
                "jc.multiclass.one_vs_one or jc.multiclass.one_vs_rest."
            )
        return cls(np.array([1]), None)

    @classmethod
    @functools.lru_cache(maxsize=16)
    def pairs(cls, count: int) -> Members:
        """The pairs (0, 1), (0, 2), ..., (1, 2), ... of `count` classes; the second is positive."""
        # JAX would go on narrowing a cached int64 array, once a 32-bit program had captured it.
        negative, positive = np.array(np.triu_indices(count, 1), np.int32)
        return cls(positive, negative)

    def rows(self, data: Data) -> list[np.ndarray]:
        """The rows that each member needs: all of them if the labels are traced."""
        if self.negative is None or is_traced(data.y):
            return [np.arange(len(data.y))] * len(self.positive)
        by_class = [np.flatnonzero(data.y == code) for code in range(len(data.classes or ()))]
        return [
            np.concatenate([by_class[negative], by_class[positive]])
            for positive, negative in zip(self.positive, self.negative, strict=True)
        ]

    def sign(self, member: Array, codes: Array) -> Array:
        """int8 +1 or -1 for the class `codes` in `member`, and 0 for a class that takes no part."""
        xp = namespace(member, codes, self)
        if self.labels is not None:
            return xp.where(xp.asarray(self.labels)[codes, member], np.int8(1), np.int8(-1))
        against = True if self.negative is None else codes == xp.asarray(self.negative)[member]
        return xp.where(
            codes == xp.asarray(self.positive)[member], np.int8(1), -np.int8(1) * against
        )

    def signs(self, codes: Array) -> Array:
        """(n, m) `sign` of each row in each member."""
        return self.sign(np.arange(len(self.positive)), codes[:, None])


def stack_rows(rows: list[np.ndarray], size: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Members' row numbers padded to one (m, size) array, and which of its entries are real."""
    lengths = np.array([len(each) for each in rows])
    real = np.arange(size or lengths.max(initial=1)) < lengths[:, None]
    stacked = np.zeros(real.shape, np.int32)
    stacked[real] = np.concatenate(rows)
    return stacked, real
