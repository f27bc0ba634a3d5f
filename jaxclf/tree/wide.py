"""Wide sparse rows as the columns that hold anything, so that a tree's cost follows the entries.

The search skips each column's minimum. So a column is taken as its positive part and its negated
negative part, whose minima are both zero, and which together allow the same splits.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxclf.core.arrays import namespace
from jaxclf.core.sparse import is_sparse
from jaxclf.tree.model import Tree

__all__ = ["Parts"]

_WIDE = 2048


class Parts(NamedTuple):
    """Column j of `X` is the part with the sign `sign[j]` of the caller's column `feature[j]`."""

    X: Any
    feature: np.ndarray
    sign: np.ndarray
    width: int

    @classmethod
    def of(cls, X: Any) -> Parts | None:
        """None unless `X` is a wide SciPy array with entries."""
        if not is_sparse(X) or namespace(X) is not np or X.shape[1] <= _WIDE or not X.nnz:
            return None
        parts, columns = np.unique(2 * X.indices.astype(int) + (X.data < 0), return_inverse=True)
        narrow = type(X)((abs(X.data), columns, X.indptr), shape=(X.shape[0], len(parts)))
        return cls(narrow, (parts // 2).astype(np.int32), 1 - 2 * (parts % 2), X.shape[1])

    def restored(self, tree: Tree) -> Tree:
        """A concrete tree of `X` as one of the caller's rows."""
        splits = tree.child > 0
        turned, place = splits & (self.sign[tree.feature] < 0), np.arange(len(tree.child))
        place[tree.child[turned]] += 1
        place[tree.child[turned] + 1] -= 1
        # -x > t is x < -t, and so x ≤ the number below -t.
        threshold = np.where(turned, np.nextafter(-tree.threshold, -np.inf), tree.threshold)
        fields = {"feature": self.feature[tree.feature] * splits, "threshold": threshold}
        fields |= {"child": tree.child, "weight": tree.weight, "rows": tree.rows}
        return replace(tree, width=self.width, **{name: a[place] for name, a in fields.items()})
