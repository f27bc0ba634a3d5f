"""What fits share that make discrete choices row by row: the perceptron's rule and a tree."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxclf.core.arrays import Array, is_staged, is_traced, precision

__all__ = ["refuse_derivatives", "sequential_precision"]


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


def refuse_derivatives[T](message: str, inputs: T) -> T:
    """`inputs`, such that a derivative in any of them raises `TypeError(message)`."""
    return jax.tree.map(lambda leaf: _refuse(message, leaf) if is_traced(leaf) else leaf, inputs)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _refuse(message: str, value: Array) -> Array:
    return value


@_refuse.defjvp
def _refuse_jvp(message: str, primals: Any, tangents: Any) -> Any:
    raise TypeError(message)
