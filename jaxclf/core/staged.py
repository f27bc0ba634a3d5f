"""Running a fit under `jit` on behalf of a caller whose input may be concrete."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxclf.core.arrays import is_staged, working_dtype
from jaxclf.core.certify import with_enough_digits
from jaxclf.core.compiled import compiled
from jaxclf.core.data import Data
from jaxclf.core.info import Info, Status
from jaxclf.core.sparse import is_sparse


def run_staged(
    function: Callable[..., tuple[Any, Info]],
    fit: Any,
    arrays: Callable[[Any], tuple[Any, ...]],
    dtype: Any,
    options: dict[str, Any],
) -> tuple[Any, Info]:
    """`function(fit, *arrays(dtype), **options)`, compiled; again in float64 if its status asks.

    Options that are floats or arrays are traced, and the others are static.
    """
    leaves, structure = jax.tree.flatten(options)
    traced = [
        leaf if isinstance(leaf, float | np.ndarray | np.floating | jax.Array) else None
        for leaf in leaves
    ]
    fixed = tuple(
        leaf if value is None else None for leaf, value in zip(leaves, traced, strict=True)
    )

    def attempt(dtype: np.dtype, _: Any) -> tuple[Any, Info]:
        arguments = arrays(dtype)
        model, info = _call(function, fit, structure, fixed, traced, arguments)
        if not is_staged(info) and np.any(np.asarray(info.status) == Status.INVALID_INPUT):
            # With its options concrete, the fit itself names the bad one.
            jax.eval_shape(functools.partial(function, fit, **options), *arguments)
        return model, info

    return with_enough_digits(attempt, dtype)


def safe_dtype(data: Data) -> np.dtype:
    """The working type, or float64 if the rows lie too far from zero to be cast uncentred."""
    if is_staged(data) or is_sparse(data.X):
        return working_dtype(data.X)
    spread = np.ptp(data.X, axis=0)
    far = (abs(data.centre()) > 100 * spread) & (spread > 0)
    return np.dtype(np.float64) if far.any() else working_dtype(data.X)


@compiled(static=(0, 1, 2, 3))
def _call(function: Any, fit: Any, structure: Any, fixed: Any, traced: Any, arguments: Any) -> Any:
    options = structure.unflatten(b if a is None else a for a, b in zip(traced, fixed, strict=True))
    return function(fit, *arguments, **options)
