"""Model files, LIBSVM's model files, and data files."""

import importlib
from typing import Any

_MODULES = {
    "FileModel": "data_files",
    "load": "saving",
    "load_libsvm": "libsvm_model",
    "read_data": "data_files",
    "save": "saving",
    "save_libsvm": "libsvm_model",
}

__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    """Import on first use: `jc.save` brings this package into every program."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
