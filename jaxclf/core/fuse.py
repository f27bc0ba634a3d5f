"""Compiling a loop of tiny operations into one piece of machine code."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
from jax.experimental.xla_metadata import set_xla_metadata

Function = TypeVar("Function", bound=Callable[..., Any])


def fused(function: Function) -> Function:
    """Have XLA's CPU back end emit `function`, loops included, as a single one-thread kernel.

    XLA otherwise dispatches each operation of a loop body by itself, which costs several times
    the arithmetic of an SMO step. It does the same unasked for loops over less than a kilobyte.
    The function must not sort, scatter or multiply large matrices, and is not differentiated.
    """

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        # XLA aborts on such a kernel if a parameter is unused. The barrier keeps constants from
        # being folded into it, and the closure passes only the arrays that it reads.
        opaque = jax.lax.optimization_barrier(arguments)
        result = jax.jit(lambda: function(*opaque))()
        return set_xla_metadata(result, xla_cpu_small_call="true", inlineable="false")

    return cast(Function, call)
