"""Saving solvers' states, so that a fit that was killed goes on where it was."""

import contextlib
import hashlib
import io
import time
import warnings
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxclf.core.data import positive
from jaxclf.core.files import PathLike, write_atomically

_settings: ContextVar[tuple[Path, float] | None] = ContextVar("checkpoint", default=None)


@contextlib.contextmanager
def checkpoint(folder: PathLike, *, seconds: float = 60.0) -> Iterator[None]:
    """Within this block, concrete fits save their state in `folder`, and resume from it.

    A state is saved every `seconds` and at the end, under a hash of its data, settings and traced
    code, so only the same fit finds it. Each write is atomic, and a damaged state is passed over
    with a warning. Delete the folder once you have saved the model.
    """
    positive("seconds", seconds, zero=True)
    Path(folder).mkdir(parents=True, exist_ok=True)
    token = _settings.set((Path(folder), seconds))
    try:
        yield
    finally:
        _settings.reset(token)


class Checkpointer:
    """Saves and restores one solver's state, except any field named `cache`."""

    def __init__(self, path: Path, seconds: float) -> None:
        self.path, self.seconds, self.saved_at = path, seconds, time.monotonic()

    @classmethod
    def of(cls, programs: Iterable[jax.stages.Traced], problem: Any) -> Checkpointer | None:
        """The checkpointer of this problem, or None outside `checkpoint`.

        `programs` are the solver's traced code. Unlike the names of the caller's
        functions, they hold all that those compute, and the values that they captured.
        """
        if (settings := _settings.get()) is None:
            return None
        digest, values = hashlib.sha256(), jax.tree.leaves(problem)
        for program in programs:
            digest.update(program.lower().as_text().encode())
            values.extend(_constants(program.jaxpr))
        for array in map(_to_numpy, values):
            digest.update(f"{array.dtype}{array.shape}".encode())
            digest.update(np.ascontiguousarray(array).data)
        return cls(settings[0] / f"{digest.hexdigest()[:32]}.npz", settings[1])

    def restore(self, state: Any) -> Any:
        """The saved state, or `state` if there is none or it is damaged."""
        if not self.path.exists():
            return state

        def read(path: Any, leaf: Any) -> Any:
            if not _is_saved(path):
                return leaf
            array = jax.numpy.array(saved[name := jax.tree_util.keystr(path)])
            if _is_key(leaf):
                array = jax.random.wrap_key_data(array, impl=jax.random.key_impl(leaf))
            if (array.shape, array.dtype) != (leaf.shape, leaf.dtype):
                raise ValueError(f"{name} has another shape or type")
            return array

        try:
            with open(self.path, "rb") as file, np.load(file) as saved:
                return jax.tree.map_with_path(read, state)
        except Exception as error:  # A broken archive fails its checksums, or in many other ways.
            message = f"The checkpoint {self.path} is damaged ({error}); the fit starts afresh."
            warnings.warn(message, stacklevel=2)
            return state

    def offer(self, state: Any, *, final: bool) -> None:
        """Save `state` if it is time to."""
        if final or time.monotonic() - self.saved_at >= self.seconds:
            arrays: dict[str, Any] = {
                jax.tree_util.keystr(path): _to_numpy(leaf)
                for path, leaf in jax.tree.leaves_with_path(state)
                if _is_saved(path)
            }
            np.savez(buffer := io.BytesIO(), **arrays)
            write_atomically(self.path, buffer.getvalue())
            self.saved_at = time.monotonic()


def _constants(part: Any) -> Iterator[Any]:
    """The arrays within a jaxpr. JAX keeps large ones out of a program's text."""
    from jax.extend.core import ClosedJaxpr, Jaxpr, Literal  # Slow to import, and seldom needed.

    if isinstance(part, tuple | list):
        for each in part:
            yield from _constants(each)
    elif isinstance(part, Literal):
        yield from [part.val] if np.ndim(part.val) else []
    elif isinstance(part, ClosedJaxpr | Jaxpr):
        yield from getattr(part, "consts", ())
        program = getattr(part, "jaxpr", part)
        for equation in program.eqns:
            yield from _constants([*equation.invars, *equation.params.values()])
        yield from _constants(program.outvars)


def _is_saved(path: Any) -> bool:
    return jax.tree_util.GetAttrKey("cache") not in path


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _to_numpy(leaf: Any) -> np.ndarray:
    return np.array(jax.random.key_data(leaf) if _is_key(leaf) else leaf)
