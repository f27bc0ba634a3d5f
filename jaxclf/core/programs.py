"""A caller's function as a value: known by what it computes, with what it captured as leaves.

To `jit`, every closure is a new function to compile and keep, and a tracer that it captured is
hidden from `vmap` and from custom derivatives. Tracing the function once shows both.
"""

import functools
import hashlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

from jaxclf.core.arrays import Array, is_traced

__all__ = ["Program", "as_pytree", "constants", "is_key", "to_numpy"]


class Program:
    """What `function` computes on arguments like `examples`. Equal programs compile once.

    Attributes:
        captured: the tracers that `function` closes over.
        result: the shapes and types of what it returns.
    """

    def __init__(self, function: Callable[..., Any], *examples: Any) -> None:
        traced, self.result = jax.make_jaxpr(function, return_shape=True)(*examples)
        self.captured = [value for value in traced.consts if is_traced(value)]
        self._constants = [None if is_traced(value) else value for value in traced.consts]
        self._jaxpr = traced.jaxpr

    def __call__(self, captured: list[Array], *arguments: Any) -> Any:
        """The function's result, with `captured` in place of the tracers that it closed over."""
        given = iter(captured)
        values = [next(given) if value is None else value for value in self._constants]
        leaves = jax.core.eval_jaxpr(self._jaxpr, values, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(self.result), leaves)

    @functools.cached_property
    def _digest(self) -> bytes:
        digest = hashlib.sha256(f"{self._jaxpr}{jax.tree.structure(self.result)}".encode())
        own = [value for value in self._constants if value is not None]
        for value in (*own, *constants(self._jaxpr)):
            digest.update(to_numpy(value).tobytes())
        return digest.digest()

    def __hash__(self) -> int:
        return len(self._jaxpr.eqns)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Program) or self.captured or other.captured:
            return self is other
        return self is other or self._digest == other._digest


def as_pytree(function: Callable[..., Any], *examples: Any) -> Partial:
    """`function`, for arguments like `examples`, as a pytree of the tracers that it captured."""
    program = Program(function, *examples)
    return Partial(program, program.captured)


def constants(part: Any) -> Iterator[Any]:
    """The arrays within a jaxpr. JAX keeps large ones out of a program's text."""
    from jax.extend.core import ClosedJaxpr, Jaxpr, Literal  # Slow to import, and seldom needed.

    if isinstance(part, tuple | list):
        for each in part:
            yield from constants(each)
    elif isinstance(part, Literal):
        yield from [part.val] if np.ndim(part.val) else []
    elif isinstance(part, ClosedJaxpr | Jaxpr):
        yield from getattr(part, "consts", ())
        program = getattr(part, "jaxpr", part)
        for equation in program.eqns:
            yield from constants([*equation.invars, *equation.params.values()])
        yield from constants(program.outvars)


def is_key(leaf: Any) -> bool:
    """Whether `leaf` is an array of random keys."""
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def to_numpy(leaf: Any) -> np.ndarray:
    """A copy of a concrete array on the host; of a random key, its bits."""
    return np.array(jax.random.key_data(leaf) if is_key(leaf) else leaf)
