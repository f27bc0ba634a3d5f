"""A traced fit cannot raise on bad input, so its derivative must show it: NaN, never a number."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from jaxclf.core.arrays import Array, is_traced, lenient, namespace
from jaxclf.core.info import Info, Status

__all__ = ["derivative_if", "marks_invalid", "nan_unless"]


def marks_invalid(fit: Callable[..., tuple[Any, Info]]) -> Callable[..., tuple[Any, Info]]:
    """`fit`, but where its status is `INVALID_INPUT`, every derivative of its result is NaN."""

    @functools.wraps(fit)
    def marked(*arguments: Any, **options: Any) -> tuple[Any, Info]:
        model, info = result = fit(*arguments, **options)
        with jax.enable_x64(True):  # A model's fields as they are: making its leaves takes time.
            if not is_traced(result):
                return result
        inputs = [leaf for leaf in jax.tree.leaves((arguments, options)) if _may_move(leaf)]
        leaves, structure = jax.tree.flatten((model, info))
        valid = jnp.all(info.status != Status.INVALID_INPUT.value)
        outputs = iter(_marked([leaf for leaf in leaves if _may_move(leaf)], inputs, valid))
        leaves = [next(outputs) if _may_move(leaf) else leaf for leaf in leaves]
        return jax.tree.unflatten(structure, leaves)

    return marked


def nan_unless(valid: Any, value: Array) -> Array:
    """`value` if `valid`; otherwise NaN, with NaN for its derivative."""
    if valid is True:
        return value
    return value * namespace(valid).where(valid, np.float32(1), np.float32(np.nan))


@jax.custom_jvp
def derivative_if(exists: Array, value: Array) -> Array:
    """`value`, whose derivative is NaN wherever it does not exist."""
    return value


derivative_if.defjvps(None, lambda t, _, exists, value: t * jnp.where(exists, 1, jnp.nan))


def _may_move(leaf: Any) -> bool:
    return isinstance(leaf, jax.core.Tracer) and jnp.issubdtype(leaf.dtype, jnp.floating)


@jax.custom_jvp
def _marked(outputs: list[Array], inputs: list[Array], valid: Array) -> list[Array]:
    return outputs


@lenient()
def _marked_jvp(primals: Any, tangents: Any) -> Any:
    # Tying the outputs to each input gets past any mask inside the fit, forward and reverse.
    motion = sum(t.sum() for t in tangents[1] if not isinstance(t, SymbolicZero))
    mark = jnp.where(primals[2], 0.0, jnp.nan) * motion
    return _marked(*primals), [
        t if isinstance(t, SymbolicZero) else t + mark.astype(t.dtype) for t in tangents[0]
    ]


_marked.defjvp(_marked_jvp, symbolic_zeros=True)
