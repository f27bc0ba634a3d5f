"""Array operations for inner loops, in the forms that XLA compiles to few, fast kernels."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array

#: The rows that one pass over a vector adds to it.
PASS = 8


def take(array: Array, rows: Array) -> Array:
    """`array[rows]` for rows that are known to be in range."""
    return jnp.asarray(array).at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)


def put(array: Array, rows: Array, values: Array) -> Array:
    """`array` with `values` at `rows`, which are known to be in range."""
    return array.at[rows].set(values, mode="promise_in_bounds", wrap_negative_indices=False)


def at(array: Array, position: Array) -> Array:
    return jax.lax.dynamic_index_in_dim(array, position, 0, False, allow_negative_indices=False)


def overwrite(array: Array, start: Array, values: Array) -> Array:
    return jax.lax.dynamic_update_slice_in_dim(
        array, values, start, 0, allow_negative_indices=False
    )


def chunks_in(count: Array, size: int) -> Array:
    """How many chunks of `size` cover `count` items."""
    return jax.lax.div(count + (size - 1), jnp.asarray(size, count.dtype))


def weighted_rows(
    read: Callable[[Array], Array], rows: Array, weights: Array, total: Array, count: Array = None
) -> Array:
    """`total` plus Σ weightᵢ · read(rowᵢ), over `count` passes of `PASS` rows, or over all."""
    rows, weights = rows.reshape(-1, PASS), weights.reshape(-1, PASS)

    def add(index: Array, total: Array) -> Array:
        these, scales = at(rows, index), at(weights, index)
        return total + sum(scales[k] * read(these[k]) for k in range(PASS))

    return jax.lax.fori_loop(np.int32(0), len(rows) if count is None else count, add, total)


def largest_first(values: Array, count: int) -> Array:
    return jax.lax.top_k(values.astype(jnp.float32), count)[1]


def totals(*arrays: Array) -> tuple[Array, ...]:
    """The sum along the last axis of each of several arrays, in one pass; booleans are counted."""
    arrays = tuple(a.astype(jnp.int32) if a.dtype == bool else a for a in arrays)
    zeros = tuple(np.zeros((), a.dtype) for a in arrays)
    return jax.lax.reduce(
        arrays,
        zeros,
        lambda a, b: tuple(map(jax.lax.add, a, b, strict=True)),
        [arrays[0].ndim - 1],
    )


def maxima(*arrays: Array) -> tuple[Array, ...]:
    """The maximum of each of several vectors, in one pass."""
    if len(arrays) == 1:  # XLA would split the reduction of one vector into slow windows.
        half = -(-len(arrays[0]) // 2)
        return (jnp.maximum(*maxima(arrays[0][:half], arrays[0][-half:])),)
    # A reduction over integers vectorises; one over floats does not, for the sake of NaN.
    keys = tuple(_ordered_bits(a) if a.dtype.kind == "f" else a for a in arrays)
    lowest = tuple(np.array(np.iinfo(k.dtype).min, k.dtype) for k in keys)
    found = jax.lax.reduce(
        keys, lowest, lambda a, b: tuple(map(jax.lax.max, a, b, strict=True)), [0]
    )
    return tuple(
        jax.lax.bitcast_convert_type(_flip(key), a.dtype) if a.dtype.kind == "f" else key
        for key, a in zip(found, arrays, strict=True)
    )


def tagged(values: Array) -> Array:
    """Integers ordered nearly as `values` are, with each one's position in its low bits."""
    return with_position(_ordered_bits(values))


def with_position(keys: Array) -> Array:
    """Integers with each one's position in place of its low bits."""
    return keys & ~_position_mask(len(keys)) | jnp.arange(len(keys), dtype=keys.dtype)


def bits(values: Array) -> Array:
    """Floats as integers of the same sign. The positive ones keep their order."""
    return jax.lax.bitcast_convert_type(values, f"int{8 * values.dtype.itemsize}")


def position(tag: Array, size: int) -> Array:
    """The position in one of the `tagged` values of a vector of `size`."""
    return (tag & _position_mask(size)).astype(jnp.int32)


def scramble(size: int, salt: Array = 0) -> Array:
    """Numbers in [0, 1) whose order is well mixed: the multiples of the golden ratio."""
    places = jnp.arange(size, dtype=jnp.uint32) + jnp.asarray(salt, jnp.uint32)
    return (places * np.uint32(2654435769) >> 9).astype(jnp.float32) / 2**23


def _position_mask(size: int) -> int:
    return (1 << (size - 1).bit_length()) - 1


def _ordered_bits(values: Array) -> Array:
    return _flip(bits(values))


def _flip(keys: Array) -> Array:
    return keys ^ ((keys >> (8 * keys.dtype.itemsize - 1)) & np.iinfo(keys.dtype).max)
