"""Rows in minibatches: a shuffle that needs no table, and rows drawn from a sparse matrix."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, bucket, is_traced, pad_rows
from jaxclf.core.pytree import pytree, static

__all__ = ["SparseRows", "shuffled", "whole"]


def shuffled(key: Array, epoch: Array, batch: Array, batches: Array, size: int) -> jax.Array:
    """The `size` positions in one batch. All batches together hold each of `batches * size` once.

    A Feistel network on the grid of batches and slots, keyed by `key` and `epoch`: each round
    shifts one coordinate by a hash of the other, which is a bijection. Unlike a sorted
    permutation, it costs next to nothing to run or compile, and `batches` may be traced.
    """
    words, count = jax.random.key_data(key), jnp.uint32(batches)
    seed = _hash(_hash(words[0]) + words[-1] + _hash(jnp.uint32(epoch)))
    seeds = [seed * np.uint32(2 * turn + 1) + np.uint32(turn << 28) for turn in range(4)]
    row, slot = jnp.full(size, batch, jnp.uint32), jnp.arange(size, dtype=jnp.uint32)
    for first in (0, 2):
        row = (row + _hash(slot + seeds[first]) % count) % count
        slot = (slot + _hash(row + seeds[first + 1]) % size) % size
    return (row * size + slot).astype(jnp.int32)


def _hash(word: jax.Array) -> jax.Array:
    """The finaliser of MurmurHash3."""
    word = (word ^ word >> 16) * np.uint32(0x85EBCA6B)
    word = (word ^ word >> 13) * np.uint32(0xC2B2AE35)
    return word ^ word >> 16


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
        entries = starts[rows, None] + np.arange(self.longest, dtype=np.uint32)
        values = jnp.where(entries < starts[rows + 1, None], jnp.asarray(self.values)[entries], 0)
        places = jnp.arange(len(rows))[:, None], jnp.asarray(self.columns)[entries]
        return jnp.zeros((len(rows), self.width), values.dtype).at[places].add(values)


def whole(X: Any, dtype: Any) -> Any:
    """A SciPy CSR array or a traced BCSR as a BCOO, for products with all rows at once."""
    from jax.experimental.sparse import BCOO

    return (X.to_bcoo() if is_traced(X) else BCOO.from_scipy_sparse(X)).astype(dtype)
