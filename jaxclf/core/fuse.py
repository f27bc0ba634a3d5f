"""Compiling a loop of tiny operations into one piece of machine code."""

import functools
import threading
from collections.abc import Callable
from typing import Any, cast

import jax
from jax.experimental.xla_metadata import set_xla_metadata

from jaxclf.core.platform import platform

_inside = threading.local()


def fused[Function: Callable[..., Any]](function: Function) -> Function:
    """Have XLA's CPU back end emit `function`, loops included, as a single one-thread kernel.

    XLA otherwise dispatches each operation by itself, which costs several times the arithmetic of
    an SMO step. It does the same unasked for loops over less than a kilobyte. The function must not
    sort, scatter, multiply large matrices or reduce a long vector except by a variadic
    `lax.reduce`, and is not differentiated.
    """

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        if not platform().is_cpu or getattr(_inside, "kernel", False):
            return function(*arguments)
        # XLA aborts on such a kernel if a parameter is unused. So constants must not be folded
        # into it, and it also returns an entry of each argument, which a barrier keeps alive.
        opaque = jax.lax.optimization_barrier(arguments)

        def kernel() -> Any:
            leaves = [leaf for leaf in jax.tree.leaves(opaque) if leaf.size]
            return function(*opaque), [leaf[(0,) * leaf.ndim] for leaf in leaves]

        _inside.kernel = True
        try:
            results = jax.jit(kernel)()
        finally:
            _inside.kernel = False
        return jax.lax.optimization_barrier(_as_small_call(results))[0]

    return cast(Function, call)


def fused_loop[T](condition: Callable[[T], Any], body: Callable[[T], T], value: T) -> T:
    """`lax.while_loop`, for use inside a `fused` function that reads large arrays.

    XLA takes the kernel apart again if a loop's body has independent operations on such arrays, so
    here the body is one call.
    """

    def as_one_call(value: T) -> T:
        return _as_small_call(jax.jit(body)(value))

    return jax.lax.while_loop(condition, as_one_call if platform().is_cpu else body, value)


def _as_small_call[T](results: T) -> T:
    """Mark the call that gave `results` as one kernel."""
    return set_xla_metadata(results, xla_cpu_small_call="true", inlineable="false")
