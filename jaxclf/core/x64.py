"""A stretch of 64-bit arithmetic inside a program that is traced without `jax_enable_x64`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import mlir

from jaxclf.core.arrays import Array, lenient

__all__ = ["with_x64"]


def with_x64(function: Callable[[Any], Array]) -> Callable[[Any], Array]:
    """`function`, from a tree of 32-bit arrays to one such array, under `enable_x64`.

    The context alone is not enough: `vmap` and the compiler rewrite a program after it was traced,
    and would narrow its types then. The result has no derivative.
    """

    @jax.custom_batching.custom_vmap
    def call(argument: Any) -> Array:
        with jax.enable_x64(True), lenient():
            jaxpr = jax.make_jaxpr(function)(argument)
        return _call.bind(*jax.tree.leaves(argument), jaxpr=jaxpr)

    @call.def_vmap
    def _(size: int, batched: list[Any], argument: Any) -> tuple[Array, bool]:
        axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, tuple(batched))
        return with_x64(jax.vmap(function, axes))(argument), True

    return call


def _run(*leaves: Array, jaxpr: Any) -> Array:
    with jax.enable_x64(True):
        return jaxpr_as_fun(jaxpr)(*leaves)[0]


def _lower(context: Any, *leaves: Any, jaxpr: Any) -> Any:
    run, module = functools.partial(_run, jaxpr=jaxpr), context.module_context
    with jax.enable_x64(True):
        if not module.shape_poly_state.dim_vars:
            return mlir.lower_fun(run, multiple_results=False)(context, *leaves)
        # Symbolic sizes are 32-bit in the caller's module, so this needs a module of its own.
        shapes = (jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in context.avals_in)
        exported = jax.export.export(jax.jit(run), platforms=module.platforms)(*shapes)
    return mlir.lower_fun(exported.call, multiple_results=False)(context, *leaves)


_call = Primitive("jaxclf_x64_call")
_call.def_impl(_run)
_call.def_abstract_eval(lambda *_, jaxpr: jaxpr.out_avals[0])
mlir.register_lowering(_call, _lower)
