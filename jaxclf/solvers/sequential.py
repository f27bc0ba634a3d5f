"""Scalar loops that compile to one kernel, for algorithms that decide row by row.

Such a kernel cannot hold a gather or a scatter, so `load`, `store` and `add` use dynamic slices.
Their indices are unsigned, which spares each access a test of its sign.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxclf.core.arrays import Array
from jaxclf.core.fuse import fused, fused_loop

__all__ = ["add", "load", "repeat", "sequential", "store", "when"]

#: A position on the first axis, or a tuple of positions on the first few.
type Index = Array | tuple[Array, ...]


def sequential[T](function: Callable[..., T]) -> Callable[..., T]:
    """Compile scalar loops as one kernel, which `vmap` runs on one lane after another.

    A batched loop would copy its whole state in every iteration.
    """
    return jax.custom_batching.sequential_vmap(fused(function))


def when[T](condition: Array, function: Callable[[T], T], value: T) -> T:
    """`function(value)` if `condition`, else `value`; in place, where `lax.cond` would copy."""
    _, result = fused_loop(
        lambda carry: carry[0],
        lambda carry: (jnp.bool(False), function(carry[1])),
        (condition, value),
    )
    return result


def repeat[T](count: Array, function: Callable[[Array, T], T], value: T) -> T:
    """`lax.fori_loop` from 0 to `count`, with an unsigned index."""
    return jax.lax.fori_loop(jnp.uint32(0), jnp.uint32(count), function, value)


def load(array: Array, index: Index) -> jax.Array:
    """`array[index]`."""
    shape = array.shape[len(index) if isinstance(index, tuple) else 1 :]
    sizes = (1,) * (array.ndim - len(shape)) + shape
    return jax.lax.dynamic_slice(array, _corner(array, index), sizes).reshape(shape)


def store(array: Array, index: Index, value: Array) -> jax.Array:
    """`array.at[index].set(value)`."""
    block = jnp.expand_dims(jnp.asarray(value, array.dtype), range(array.ndim - jnp.ndim(value)))
    return jax.lax.dynamic_update_slice(array, block, _corner(array, index))


def add(array: Array, index: Index, value: Array) -> jax.Array:
    """`array.at[index].add(value)`."""
    return store(array, index, load(array, index) + value)


def _corner(array: Array, index: Index) -> list[Array]:
    index = index if isinstance(index, tuple) else (index,)
    return [jnp.uint32(start) for start in (*index, *[0] * (array.ndim - len(index)))]
