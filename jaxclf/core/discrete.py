"""What fits share that make discrete choices row by row: the perceptron's rule and a tree."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxclf.core.arrays import Array, is_staged, is_traced, precision
from jaxclf.core.platform import CPU, choices_of

__all__ = ["on_cpu", "refuse_derivatives", "sequential_precision"]


@contextlib.contextmanager
def sequential_precision(dtype: Any, *inputs: Any) -> Iterator[np.dtype]:
    """The type to compute in: `dtype` if traced, and otherwise float64 on the CPU.

    Scalar loops are no slower in float64, and an accelerator would only hinder them.
    """
    if is_staged(inputs):
        yield np.dtype(dtype)
    else:
        # A worker of an ensemble has its caller's choices, which may be an accelerator's.
        with precision(np.float64), jax.default_device(_cpu()), choices_of(CPU):
            yield np.dtype(np.float64)


def on_cpu[T](problem: T) -> T:
    """A concrete `problem` without leaves on an accelerator, which would draw the work there."""
    if is_staged(problem):
        return problem

    def move(leaf: Any) -> Any:
        elsewhere = isinstance(leaf, jax.Array) and leaf.devices() != {_cpu()}
        return jax.device_put(leaf, _cpu()) if elsewhere else leaf

    return jax.tree.map(move, problem)


def _cpu() -> Any:
    return jax.local_devices(backend="cpu")[0]


def refuse_derivatives[T](message: str, inputs: T) -> T:
    """`inputs`, such that a derivative in any of them raises `TypeError(message)`."""
    if not is_traced(inputs):  # Mapping over a concrete model could round it.
        return inputs
    return jax.tree.map(lambda leaf: _refuse(message, leaf) if is_traced(leaf) else leaf, inputs)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _refuse(message: str, value: Array) -> Array:
    return value


@_refuse.defjvp
def _refuse_jvp(message: str, primals: Any, tangents: Any) -> Any:
    raise TypeError(message)
