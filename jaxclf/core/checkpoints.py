"""Saving solvers' states, so that a fit that was killed goes on where it was."""

import contextlib
import hashlib
import io
import re
import time
from collections.abc import Iterator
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

    A state is saved every `seconds` and at the end, under a hash of its data and settings, so only
    the same fit finds it. Each write is atomic. Delete the folder once you have saved the model.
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
    def of(cls, step: Any, problem: Any) -> "Checkpointer | None":
        """The checkpointer of this problem, or None outside `checkpoint`."""
        if (settings := _settings.get()) is None:
            return None
        leaves, structure = jax.tree.flatten(problem)
        # Functions print with their address, which another process does not share.
        description = re.sub(r" at 0x\w+", "", f"{step.__module__}.{step.__qualname__}{structure}")
        digest = hashlib.sha256(description.encode())
        for array in map(_to_numpy, leaves):
            digest.update(f"{array.dtype}{array.shape}".encode())
            digest.update(np.ascontiguousarray(array).data)
        return cls(settings[0] / f"{digest.hexdigest()[:32]}.npz", settings[1])

    def restore(self, state: Any) -> Any:
        """The saved state, or `state` if there is none."""
        if not self.path.exists():
            return state

        def read(path: Any, leaf: Any) -> Any:
            if not _is_saved(path):
                return leaf
            array = jax.numpy.array(saved[jax.tree_util.keystr(path)])
            return (
                jax.random.wrap_key_data(array, impl=jax.random.key_impl(leaf))
                if _is_key(leaf)
                else array
            )

        with np.load(self.path) as saved:
            return jax.tree.map_with_path(read, state)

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


def _is_saved(path: Any) -> bool:
    return jax.tree_util.GetAttrKey("cache") not in path


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _to_numpy(leaf: Any) -> np.ndarray:
    return np.array(jax.random.key_data(leaf) if _is_key(leaf) else leaf)
