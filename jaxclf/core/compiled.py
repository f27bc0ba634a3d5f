"""The store of compiled programs, which keeps those that were used last.

`jax.jit` keeps a program for each shape for good. Each of its kernels holds memory maps, and at
65,530 of them Linux refuses more and LLVM aborts the process. JAX does release a program along with
its function, so here each shape has a function of its own, which the store can let go.
"""

import collections
import functools
import os
import threading
from collections.abc import Callable, Hashable
from typing import Any

import jax

__all__ = ["compiled"]

# In equations: some 25 solvers, or 300 small programs.
_CAPACITY, _OVERHEAD = 50_000, 150


class _Store:
    """Jitted functions with their sizes, the least recently used first."""

    def __init__(self) -> None:
        self.programs: collections.OrderedDict[Hashable, Any] = collections.OrderedDict()
        self.sizes: dict[Hashable, int] = {}
        self.lock = threading.Lock()
        self.forked = False

    def get(self, key: Hashable, make: Callable[[], Any], arguments: tuple[Any, ...]) -> Any:
        if self.forked:
            raise RuntimeError(
                "This process was forked from one that had run JAX, whose threads do not survive "
                "a fork. Start processes with multiprocessing.get_context('spawn')."
            )
        with self.lock:
            if (program := self.programs.get(key)) is not None:
                self.programs.move_to_end(key)
                return program
        program = make()
        size = _OVERHEAD + _equations(program.trace(*arguments).jaxpr)
        with self.lock:
            program, self.sizes[key] = self.programs.setdefault(key, program), size
            while sum(self.sizes.values()) > max(_CAPACITY, size):
                del self.sizes[self.programs.popitem(last=False)[0]]
        return program

    def note_fork(self) -> None:
        self.forked = bool(self.programs)


_store = _Store()
if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(after_in_child=_store.note_fork)


class _Compiled:
    def __init__(self, function: Any, static: tuple[int, ...], donated: tuple[int, ...]) -> None:
        functools.update_wrapper(self, function)
        self._function, self._static, self._donated = function, static, donated

    def __call__(self, *arguments: Any) -> Any:
        return self._program(arguments)(*arguments)

    def trace(self, *arguments: Any) -> jax.stages.Traced:
        return self._program(arguments).trace(*arguments)

    def _program(self, arguments: tuple[Any, ...]) -> Any:
        static = [arguments[place] for place in self._static]
        leaves, structure = jax.tree.flatten(
            [each for place, each in enumerate(arguments) if place not in self._static]
        )
        types = [(getattr(leaf, "shape", ()), getattr(leaf, "dtype", None)) for leaf in leaves]
        return _store.get((self, *static, structure, *types), self._jitted, arguments)

    def _jitted(self) -> Any:
        own = functools.wraps(self._function)(lambda *arguments: self._function(*arguments))
        return jax.jit(own, static_argnums=self._static, donate_argnums=self._donated)


def compiled(
    function: Any = None, *, static: tuple[int, ...] = (), donated: tuple[int, ...] = ()
) -> Any:
    """`jax.jit` for positional arguments, with its programs in the store.

    Args:
        static, donated: its `static_argnums` and `donate_argnums`.
    """
    if function is None:
        return functools.partial(compiled, static=static, donated=donated)
    return _Compiled(function, static, donated)


def _equations(part: Any) -> int:
    """The equations in a jaxpr or a tuple of them, with those of all that they call."""
    if isinstance(part, tuple):
        return sum(map(_equations, part))
    return sum(1 + _equations(tuple(each.params.values())) for each in getattr(part, "eqns", ()))
