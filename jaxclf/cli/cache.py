"""Keeping compiled code between runs of the command."""

import contextlib
import os
from pathlib import Path

import jax

__all__ = ["keep_compiled_code"]


_MOST_BYTES = 200 * 2**20


def keep_compiled_code() -> None:
    """Turn on JAX's persistent cache: where the user has set it, or else in a private folder."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        if (folder := _private_folder()) is None:
            return
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _MOST_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _private_folder() -> Path | None:
    """The cache holds machine code, so a folder that anyone else can write to is not used."""
    with contextlib.suppress(OSError, RuntimeError):  # There may be no home, or a read-only one.
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "jaxclf")
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.stat()
        private = not status.st_mode & 0o077 and status.st_uid == os.getuid()
        if private and os.access(folder, os.W_OK):
            return folder
    return None
