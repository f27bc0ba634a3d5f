"""Classes that files name, and that have since become something else."""

from typing import Any

__all__ = ["migrate"]

_RENAMED = {"Cosine": "Wave"}
#: Each kind of kernel model became a `KernelModel` with this layout, which took these fields.
_LAYOUTS = {
    "SortedKernelModel": ("SortedLayout", ()),
    "MergedKernelModel": ("MergedLayout", ("leader", "distinct")),
    "PairwiseKernelModel": ("PairwiseLayout", ("owner",)),
}


def migrate(name: str, fields: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """A class's name and its still encoded fields, as they would be written today."""
    if name not in _LAYOUTS:
        return _RENAMED.get(name, name), fields
    kind, moved = _LAYOUTS[name]
    layout = {"class": kind, "fields": {f: value for f, value in fields.items() if f in moved}}
    kept = {f: value for f, value in fields.items() if f not in moved}
    return "KernelModel", kept | {"layout": ["pytree", layout]}
