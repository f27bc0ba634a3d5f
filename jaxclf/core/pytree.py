"""The one decorator that makes a frozen dataclass a pytree."""

import dataclasses
from typing import Any, dataclass_transform

import jax
import numpy as np

#: Every decorated class, by "module.Name".
PYTREES: dict[str, type] = {}


def static(default: Any = dataclasses.MISSING) -> Any:
    """A field that is part of the tree's structure: it is hashable, and changing it recompiles."""
    return dataclasses.field(default=default, metadata={"static": True})


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree[T](cls: type[T]) -> type[T]:
    """Make `cls` a frozen dataclass whose fields, except the `static` ones, are pytree children."""
    cls = dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
    fields = dataclasses.fields(cls)  # type: ignore[arg-type]
    children = [field.name for field in fields if not field.metadata.get("static")]
    constants = [field.name for field in fields if field.metadata.get("static")]
    keys = [jax.tree_util.GetAttrKey(name) for name in children]

    def flatten(node: T) -> tuple[list[Any], tuple[Any, ...]]:
        values = vars(node)
        return [values[name] for name in children], tuple(values[name] for name in constants)

    def flatten_with_keys(node: T) -> tuple[list[Any], tuple[Any, ...]]:
        values, structure = flatten(node)
        return list(zip(keys, values, strict=True)), structure

    def unflatten(structure: Any, values: Any) -> T:
        # JAX rebuilds trees around placeholders, which `__post_init__` must not see.
        node = object.__new__(cls)
        vars(node).update(zip(children + constants, (*values, *structure), strict=True))
        return node

    # Not `register_dataclass`: it gives two classes with the same fields equal treedefs.
    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)
    if cls.__repr__ is object.__repr__:
        cls.__repr__ = _describe  # type: ignore[method-assign, assignment]
    PYTREES[f"{cls.__module__}.{cls.__qualname__}"] = cls
    return cls


def _describe(node: Any) -> str:
    shown = [(name, value) for name, value in vars(node).items() if value is not None]
    return f"{type(node).__name__}({', '.join(f'{n}={summarize(v)}' for n, v in shown)})"


def summarize(value: Any) -> str:
    """A number as itself, and an array as its type and shape."""
    if type(value) in (list, tuple):
        return f"[{', '.join(map(summarize, value))}]"
    if not isinstance(value, jax.Array | np.ndarray | np.number):
        return repr(value)
    if value.ndim == 0 and value.dtype.kind in "iuf" and not isinstance(value, jax.core.Tracer):
        return f"{value.item():.7g}"
    return f"{value.dtype}{list(value.shape)}"
