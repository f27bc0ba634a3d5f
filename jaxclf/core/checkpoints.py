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
from jaxclf.core.programs import constants, is_key, to_numpy

_settings: ContextVar[tuple[Path, float] | None] = ContextVar("checkpoint", default=None)


@contextlib.contextmanager
def checkpoint(folder: PathLike, *, seconds: float = 60.0) -> Iterator[None]:
    """Within this block, concrete fits save their state in `folder`, and resume from it.

    A state is saved under a hash of its data, settings and traced code, so only the same fit finds
    it. Each write is atomic, and a damaged state is passed over with a warning.

    Args:
        folder: where to save. Delete it once you have saved the model.
        seconds: how often to save; a fit also saves at its end.

    Returns:
        A context manager.

    >>> import os, tempfile, jaxclf as jc
    >>> with tempfile.TemporaryDirectory() as folder, jc.checkpoint(folder):
    ...     model, info = jc.svm.fit([[1.0], [3.0]], [0, 1])
    ...     len(os.listdir(folder))
    1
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
            values.extend(constants(program.jaxpr))
        for array in map(to_numpy, values):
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
            if is_key(leaf):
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
                jax.tree_util.keystr(path): to_numpy(leaf)
                for path, leaf in jax.tree.leaves_with_path(state)
                if _is_saved(path)
            }
            np.savez(buffer := io.BytesIO(), **arrays)
            write_atomically(self.path, buffer.getvalue())
            self.saved_at = time.monotonic()


def _is_saved(path: Any) -> bool:
    return jax.tree_util.GetAttrKey("cache") not in path
