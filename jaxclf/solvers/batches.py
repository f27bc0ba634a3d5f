"""Rows in minibatches: a shuffle that needs no table."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array

__all__ = ["shuffled"]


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
