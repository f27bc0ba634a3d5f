"""Optax optimizers and schedules as pytrees, so that equal ones share compiled code.

Optax returns closures. To `jit`, each `optax.adam(1e-3)` is therefore a new function, to be
compiled and kept. Taken apart into code and captured values, two of them compare equal, and the
rate becomes a leaf that can change, or be traced, without a compilation.
"""

import contextlib
import sys
import types
from typing import Any

import jax
import numpy as np

from jaxclf.core.pytree import pytree, static

__all__ = ["assemble", "take_apart"]

# Optax only does arithmetic with these. It may branch on other numbers, which stay static.
_TRACED = {"step_size", "learning_rate", "weight_decay", "init_value", "end_value", "value"}


@pytree
class _Constant:
    value: Any = static()


@pytree
class _Closure:
    captured: dict[str, Any]
    defaults: Any
    code: types.CodeType = static()
    module: str = static()


def take_apart(tree: Any, name: str = "value") -> Any:
    """`tree`, which may hold functions, as a pytree of numbers that `jit` accepts."""

    def convert(leaf: Any) -> Any:
        if isinstance(leaf, jax.Array | np.ndarray):
            return leaf
        if name in _TRACED and isinstance(leaf, int | float | np.number):
            return float(leaf)
        # A user's function may read globals that change, so only its identity can stand for it.
        if not isinstance(leaf, types.FunctionType) or "<locals>" not in leaf.__code__.co_qualname:
            return _Constant(leaf)
        if not (module := leaf.__globals__.get("__name__", "")).startswith("optax."):
            return _Constant(leaf)
        captured = {}
        for variable, cell in zip(leaf.__code__.co_freevars, leaf.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # A variable that was never assigned.
                captured[variable] = take_apart(cell.cell_contents, variable)
        defaults = take_apart((leaf.__defaults__, leaf.__kwdefaults__), "")
        return _Closure(captured, defaults, leaf.__code__, module)

    return jax.tree.map(convert, tree)


def assemble(parts: Any) -> Any:
    """The inverse of `take_apart`."""

    def convert(part: Any) -> Any:
        if not isinstance(part, _Closure):
            return part.value if isinstance(part, _Constant) else part
        captured = assemble(part.captured)
        cells = tuple(
            types.CellType(captured[name]) if name in captured else types.CellType()
            for name in part.code.co_freevars
        )
        function = types.FunctionType(part.code, vars(sys.modules[part.module]), closure=cells)
        function.__defaults__, function.__kwdefaults__ = assemble(part.defaults)
        return function

    return jax.tree.map(convert, parts, is_leaf=lambda part: isinstance(part, _Closure | _Constant))
