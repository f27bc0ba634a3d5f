"""The binary problems that make up a multiclass ensemble."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jaxclf.core.arrays import Array, namespace
from jaxclf.core.data import Data
from jaxclf.core.info import Info

Fit: TypeAlias = Callable[..., tuple[Any, Info]]

#: For a binary fit that can train all members of an ensemble at once, the function that does it:
#: `(data, members, **options) -> (model, info)`. The model's scores have a column per member and
#: the info an entry per member; the ensemble calls `conclude`.
MEMBER_FITS: dict[Fit, Fit] = {}


class Members(NamedTuple):
    """Member m tells class `positive[m]` from class `negative[m]`, or from the rest if None."""

    positive: np.ndarray
    negative: np.ndarray | None

    @classmethod
    def binary(cls, data: Data) -> "Members":
        """The only member of a binary fit."""
        if (count := len(data.classes or ())) != 2:
            raise ValueError(
                f"y has {count} classes, but this fit takes two. Wrap it in "
                "jc.multiclass.one_vs_one or jc.multiclass.one_vs_rest."
            )
        return cls(np.array([1]), None)

    def signs(self, codes: Array) -> Array:
        """(n, m) int8: +1 or -1 for each row in each member, and 0 where it takes no part."""
        against = True if self.negative is None else codes[:, None] == self.negative
        negative = -np.int8(1) * against
        return namespace(codes).where(codes[:, None] == self.positive, np.int8(1), negative)
