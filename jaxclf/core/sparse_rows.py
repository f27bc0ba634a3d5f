"""A sparse matrix in the forms that compiled code can read: by index, or in products."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, bucket, is_traced, pad_rows
from jaxclf.core.pytree import pytree, static
from jaxclf.core.sparse import dense

__all__ = ["SparseRows", "as_bcoo", "indexable"]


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


def indexable(array: Array, *indices: Array) -> Array:
    """`array` as it is if all is concrete; otherwise dense, which traced indices can read."""
    return jnp.asarray(dense(array)) if is_traced(array, indices) else array
