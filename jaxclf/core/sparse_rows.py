"""A sparse matrix in the forms that compiled code can read: row by row, or all at once."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, bucket, is_traced, pad_rows
from jaxclf.core.pytree import pytree, static

__all__ = ["SparseRows", "as_bcoo"]


@pytree
class SparseRows:
    """A CSR matrix from which compiled code can draw rows, each of at most `longest` entries."""

    values: Array
    columns: Array
    starts: Array
    width: int = static()
    longest: int = static()

    @classmethod
    def of(cls, X: Any, dtype: Any, spare: int = 0) -> SparseRows:
        """From a SciPy CSR array or a traced BCSR, with at least `spare` entries of padding."""
        n, width = X.shape
        longest = width if is_traced(X.indptr) else bucket(int(np.diff(X.indptr).max()), 8)
        entries = bucket(len(X.data) + spare)
        return cls(
            pad_rows(X.data, entries, dtype),
            pad_rows(X.indices, entries, np.uint32),
            pad_rows(X.indptr, bucket(n) + 1, np.uint32),
            width,
            min(longest, width),
        )

    def __getitem__(self, rows: Array) -> jax.Array:
        """Those rows as a dense matrix."""
        starts = jnp.asarray(self.starts)
        entries = starts[rows, None] + np.arange(self.longest, dtype=np.uint32)[None]
        values = jnp.where(entries < starts[rows + 1, None], jnp.asarray(self.values)[entries], 0)
        places = jnp.arange(len(rows))[:, None], jnp.asarray(self.columns)[entries]
        return jnp.zeros((len(rows), self.width), values.dtype).at[places].add(values)


def as_bcoo(X: Any, dtype: Any) -> Any:
    """A SciPy CSR array or a traced BCSR as a BCOO, for products with all rows at once."""
    from jax.experimental.sparse import BCOO

    return (X.to_bcoo() if is_traced(X) else BCOO.from_scipy_sparse(X)).astype(dtype)
