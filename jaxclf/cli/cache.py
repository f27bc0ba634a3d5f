"""Keeping compiled code between runs of the command."""

import contextlib
import os
from pathlib import Path

import jax

__all__ = ["keep_compiled_code"]


def keep_compiled_code() -> None:
    """Turn on JAX's persistent cache, if this user has a private folder for it.

    The cache holds machine code, so a folder that anyone else can write to is not used.
    """
    with contextlib.suppress(OSError, RuntimeError):  # There may be no home, or a read-only one.
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "jaxclf")
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.stat()
        private = not status.st_mode & 0o077 and status.st_uid == os.getuid()
        if private and os.access(folder, os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
