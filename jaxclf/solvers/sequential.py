"""Support for algorithms that decide row by row: the perceptron's rule and a tree's splits."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, is_staged, is_traced, precision
from jaxclf.core.fuse import fused

__all__ = [
    "add",
    "get",
    "put",
    "refuse_derivatives",
    "repeat",
    "sequential",
    "sequential_precision",
    "when",
]


def sequential[T](function: Callable[..., T]) -> Callable[..., T]:
    """Compile scalar loops as one kernel, which `vmap` runs on one lane after another.

    A batched loop would copy its whole state in every iteration.
    """
    return jax.custom_batching.sequential_vmap(fused(function))


@contextlib.contextmanager
def sequential_precision(dtype: Any, *inputs: Any) -> Iterator[np.dtype]:
    """The type to compute in: `dtype` if traced, and otherwise float64 on the CPU.

    Scalar loops are no slower in float64, and an accelerator would only hinder them.
    """
    if is_staged(inputs):
        yield np.dtype(dtype)
    else:
        with precision(np.float64), jax.default_device(jax.local_devices(backend="cpu")[0]):
            yield np.dtype(np.float64)


def when[T](condition: Array, function: Callable[[T], T], value: T) -> T:
    """`function(value)` if `condition`, else `value`; in place, where `lax.cond` would copy."""
    return jax.lax.while_loop(
        lambda c: c[0], lambda c: (False, function(c[1])), (condition, value)
    )[1]


def repeat[T](count: Any, function: Callable[[Array, T], T], value: T) -> T:
    """`lax.fori_loop` with an unsigned index, which spares each access a test of its sign."""
    return jax.lax.fori_loop(jnp.uint32(0), jnp.uint32(count), function, value)


def get(array: Array, index: Any) -> jax.Array:
    """`array[index]` for a position or a tuple of them, with no test for a negative one."""
    shape = array.shape[len(index) if isinstance(index, tuple) else 1 :]
    sizes = (1,) * (array.ndim - len(shape)) + shape
    return jax.lax.dynamic_slice(array, _starts(array, index), sizes).reshape(shape)


def put(array: Array, index: Any, value: Array) -> jax.Array:
    """`array.at[index].set(value)` likewise, and without a scatter, which a kernel cannot hold."""
    block = jnp.expand_dims(jnp.asarray(value, array.dtype), range(array.ndim - jnp.ndim(value)))
    return jax.lax.dynamic_update_slice(array, block, _starts(array, index))


def add(array: Array, index: Any, value: Array) -> jax.Array:
    """`array.at[index].add(value)` likewise."""
    return put(array, index, get(array, index) + value)


def _starts(array: Array, index: Any) -> list[Array]:
    index = index if isinstance(index, tuple) else (index,)
    return [jnp.uint32(start) for start in (*index, *[0] * (array.ndim - len(index)))]


def refuse_derivatives[T](message: str, inputs: T) -> T:
    """`inputs`, such that a derivative in any of them raises `TypeError(message)`."""
    return jax.tree.map(lambda leaf: _refuse(message, leaf) if is_traced(leaf) else leaf, inputs)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _refuse(message: str, value: Array) -> Array:
    return value


@_refuse.defjvp
def _refuse_jvp(message: str, primals: Any, tangents: Any) -> Any:
    raise TypeError(message)
