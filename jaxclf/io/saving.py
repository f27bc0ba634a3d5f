"""One file for any model: a checked envelope around a JSON tree and its arrays."""

import dataclasses
import hashlib
import importlib
import io
import json
import pkgutil
import struct
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import jax
import numpy as np

from jaxclf.core.arrays import as_leaf, is_traced
from jaxclf.core.files import PathLike, write_atomically
from jaxclf.core.forms import Form
from jaxclf.core.labels import Classes
from jaxclf.core.pytree import PYTREES, declared_fields
from jaxclf.io.migrations import migrate

__all__ = ["load", "read_model", "save"]

_VERSION = 1
_MAGIC = b"\x89jaxclf\n"
_HEADER = struct.Struct("<8sIQ32s")  # Magic, version, the payload's length, SHA-256.
# How the names of some modules' classes end, so that other modules need not be imported for them.
_HOMES = {
    "svm": ("KernelModel", "Layout"),
    "linear": ("LinearModel",),
    "mlp": ("Network",),
    "naive_bayes": ("NaiveBayes",),
    "perceptron": ("PerceptronModel",),
    "tree": ("Tree",),
    "io.columns": ("Column", "Columns"),
}
_WAYS_IN = ("cli", "plot", "sklearn")  # These define no model, and need the extras.


def save(path: PathLike, model: object) -> None:
    """Write a model to one file, atomically.

    Args:
        path: The file.
        model: Any model, or any tree of `jc.pytree` objects and arrays. A function in it, such as
            a kernel of your own, is not stored: `load` takes it again.

    >>> import pathlib, tempfile, jaxclf as jc
    >>> folder = tempfile.TemporaryDirectory()
    >>> path = pathlib.Path(folder.name, "kernel")
    >>> save(path, jc.kernels.RBF(0.5))
    >>> load(path)
    RBF(gamma=0.5)
    >>> folder.cleanup()
    """
    if is_traced(model):
        raise ValueError("A traced model cannot be saved: return it from jit, vmap or grad first.")
    writer = _Writer()
    tree = writer.encode(model)
    index = json.dumps({"functions": [_title(f) for f in writer.functions], "tree": tree})
    buffer = io.BytesIO()
    np.savez(buffer, *writer.arrays, index=np.frombuffer(index.encode(), np.uint8))
    write_atomically(path, _header(_VERSION, buffer.getvalue()) + buffer.getvalue())


def load(path: PathLike, functions: Callable[..., Any] | Sequence[Callable[..., Any]] = ()) -> Any:
    """Read what `save` wrote. Nothing is unpickled, and nothing in the file is run.

    Args:
        path: The file.
        functions: Your own function that the model holds; or all of them, in the model's order.

    Returns:
        What was saved, with every digit.

    >>> import pathlib, tempfile, jaxclf as jc
    >>> folder = tempfile.TemporaryDirectory()
    >>> path = pathlib.Path(folder.name, "kernel")
    >>> dot = lambda _, x, z: x @ z
    >>> save(path, jc.kernels.from_function(dot))
    >>> float(load(path, functions=dot)([2.0], [3.0]))
    6.0
    >>> folder.cleanup()
    """
    with open(path, "rb") as file:
        return read_model(file, path, functions)


def read_model(file: BinaryIO, path: PathLike, functions: Any = ()) -> Any:
    """`load` from an open file."""
    functions = [functions] if callable(functions) else list(functions)
    with np.load(io.BytesIO(_payload(file, path)), allow_pickle=False) as arrays:
        index = json.loads(arrays["index"].tobytes())
        if len(functions) != len(index["functions"]):
            raise ValueError(
                f"{path} needs {len(index['functions'])} function(s) of your own, which a file "
                f"cannot hold: load it with functions=[{', '.join(index['functions'])}]."
            )
        return _decode(index["tree"], arrays, functions)


def _header(version: int, payload: bytes) -> bytes:
    digest = hashlib.sha256(b"%d" % version + payload).digest()
    return _HEADER.pack(_MAGIC, version, len(payload), digest)


def _payload(file: BinaryIO, path: PathLike) -> bytes:
    header = file.read(_HEADER.size)
    if not _MAGIC.startswith(header[: len(_MAGIC)]):
        raise ValueError(f"{path} is not a jaxclf model file, or its start was altered.")
    payload = file.read()
    if len(header) < _HEADER.size:
        raise ValueError(f"{path} is truncated: it has only {len(header)} bytes.")
    _, version, length, digest = _HEADER.unpack(header)
    if header != (expected := _header(version, payload)):
        if len(payload) < length and not expected.endswith(digest):
            raise ValueError(f"{path} is truncated: {length - len(payload):,} bytes are missing.")
        raise ValueError(f"{path} was altered or damaged: its checksum does not match.")
    if version > _VERSION:
        raise ValueError(
            f"{path} has format version {version}, which is newer than this jaxclf reads "
            f"({_VERSION}). Upgrade jaxclf."
        )
    return payload


class _Writer:
    """Turns a value into JSON, where all but the plain scalars are `[kind, content]`."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self.functions: list[Any] = []

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1:
            return ["objects", [self.encode(item) for item in value]]
        if isinstance(value, jax.Array | np.ndarray | np.generic):
            if not isinstance(value.dtype, np.dtype) or value.dtype.kind not in "biufUSMm":
                raise TypeError(f"An array of type {value.dtype} cannot be saved.")
            self.arrays.append(np.asarray(value))
            kind = "numpy" if isinstance(value, np.ndarray) else "scalar"
            return ["jax" if isinstance(value, jax.Array) else kind, len(self.arrays) - 1]
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, Classes):
            return ["classes", self.encode(value.labels)]
        if isinstance(value, Form):
            return ["form", self.encode(tuple(value))]
        if type(value) in (tuple, list):
            return [type(value).__name__, [self.encode(item) for item in value]]
        if type(value) is dict:
            return ["dict", self.encode(list(value.items()))]
        if type(value) in PYTREES.values():
            fields = {f.name: self.encode(getattr(value, f.name)) for f in declared_fields(value)}
            node = ["pytree", {"class": _name(type(value)), "fields": fields}]
            return ["exact", node] if getattr(value, "_exact", False) else node
        if callable(value):
            if value not in self.functions:
                self.functions.append(value)
            return ["function", self.functions.index(value)]
        raise TypeError(
            f"A {type(value).__name__} cannot be saved; only arrays, plain values and "
            "classes decorated with jc.pytree can."
        )


def _decode(root: Any, arrays: Any, functions: list[Any]) -> Any:
    def decode(node: Any) -> Any:
        match node:
            case ["jax", number]:
                return as_leaf(arrays[f"arr_{number}"])
            case ["numpy", number]:
                return arrays[f"arr_{number}"]
            case ["scalar", number]:
                return arrays[f"arr_{number}"][()]
            case ["objects", items]:
                return np.fromiter(map(decode, items), object)
            case ["classes", labels]:
                return Classes(decode(labels))
            case ["form", content]:
                return Form(*decode(content))
            case ["tuple", items]:
                return tuple(map(decode, items))
            case ["list", items]:
                return list(map(decode, items))
            case ["dict", items]:
                return dict(decode(items))
            case ["function", number]:
                return functions[number]
            case ["pytree", {"class": name, "fields": fields}]:
                name, fields = migrate(name, fields)
                return _build(name, {field: decode(value) for field, value in fields.items()})
            case ["exact", content]:
                vars(model := decode(content))["_exact"] = True
                return model
            case [kind, _]:
                raise ValueError(f"The file holds a {kind!r}, which a newer jaxclf wrote.")
        return node

    return decode(root)


def _build(name: str, values: dict[str, Any]) -> Any:
    """An instance made without its constructor. A field that the file lacks gets its default."""
    cls = _find(name)
    values = {field.name: field.default for field in declared_fields(cls)} | values
    if len(values) > len(declared_fields(cls)):
        raise ValueError(f"The file's {name} has fields that only a newer version knows.")
    if lacking := [field for field, value in values.items() if value is dataclasses.MISSING]:
        raise ValueError(f"The file's {name} lacks the field {lacking[0]!r}.")
    node: Any = object.__new__(cls)
    vars(node).update(values)
    return node


def _name(cls: type) -> str:
    """Our own classes go by their bare names, so that they can move between modules."""
    ours = cls.__module__.partition(".")[0] == "jaxclf"
    return (
        vars(cls).get("saved_as", cls.__name__) if ours else f"{cls.__module__}.{cls.__qualname__}"
    )


def _find(name: str) -> type:
    """The class of that name. A file can make us import our own modules, and no others."""
    packages = [
        m.name
        for m in pkgutil.iter_modules([str(Path(__file__).parents[1])])
        if m.name not in _WAYS_IN
    ]
    modules = [*packages, "io.libsvm_model", "io.columns"]  # The last needs pandas.
    modules.sort(key=lambda module: not name.endswith(_HOMES.get(module, ())))
    while True:
        if found := [cls for cls in PYTREES.values() if _name(cls) == name]:
            return found[0]
        if not modules:
            raise ValueError(
                f"The file holds a {name}, an unknown class. Import it first if it is your own; "
                "otherwise a newer jaxclf wrote the file."
            )
        importlib.import_module(f"jaxclf.{modules.pop(0)}")


def _title(function: Any) -> str:
    return getattr(function, "__name__", type(function).__name__)
