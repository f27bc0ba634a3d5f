"""The one decorator that makes a frozen dataclass a pytree."""

import dataclasses
from typing import Any, dataclass_transform

import jax
import numpy as np

from jaxclf.core.digits import Precise, children_of, restore_fields

#: Every decorated class, by "module.Name".
PYTREES: dict[str, type] = {}


def static(default: Any = dataclasses.MISSING) -> Any:
    """A field of a `pytree` that is part of its structure, and not a leaf.

    Its value must be hashable, and changing it recompiles.

    Args:
        default: The field's default; without one, the field is required.

    Returns:
        A `dataclasses.field`.

    >>> import jax, jaxclf as jc
    >>> @jc.pytree
    ... class Power:
    ...     scale: float
    ...     degree: int = jc.static(default=2)
    >>> jax.tree.leaves(Power(0.5))
    [0.5]
    """
    return dataclasses.field(default=default, metadata={"static": True})


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree[T](cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass and a JAX pytree, which `jc.save` can store.

    Args:
        cls: A class with annotated fields. All but the `static` ones are pytree children.

    Returns:
        The same class.

    >>> import jax, jaxclf as jc
    >>> @jc.pytree
    ... class Line:
    ...     slope: float
    ...     offset: float
    >>> jax.tree.map(lambda leaf: 2 * leaf, Line(1.0, 3.0))
    Line(slope=2.0, offset=6.0)
    """
    cls = dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
    fields, precise = declared_fields(cls), issubclass(cls, Precise)
    children = [field.name for field in fields if not field.metadata.get("static")]
    constants = [field.name for field in fields if field.metadata.get("static")]
    keys = [jax.tree_util.GetAttrKey(name) for name in children]

    def flatten(node: Any) -> tuple[list[Any], tuple[Any, ...]]:
        values = vars(node)
        found = children_of(node, children) if precise else [values[name] for name in children]
        return found, tuple([getattr(node, name) for name in constants])

    def flatten_with_keys(node: T) -> tuple[list[Any], tuple[Any, ...]]:
        values, structure = flatten(node)
        return list(zip(keys, values, strict=True)), structure

    def unflatten(structure: Any, values: Any) -> T:
        # JAX rebuilds trees around placeholders, which `__post_init__` must not see.
        node: Any = object.__new__(cls)
        vars(node).update(zip(children + constants, (*values, *structure), strict=True))
        if precise:
            restore_fields(node, children)
        return node

    # Not `register_dataclass`: it gives two classes with the same fields equal treedefs.
    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)
    if cls.__repr__ is object.__repr__:
        cls.__repr__ = _describe  # type: ignore[method-assign, assignment]
    PYTREES[f"{cls.__module__}.{cls.__qualname__}"] = cls
    return cls


def declared_fields(cls: Any) -> list[dataclasses.Field[Any]]:
    """The fields of a `pytree` class or instance that hold its content."""
    return [field for field in dataclasses.fields(cls) if field not in dataclasses.fields(Precise)]


def _describe(node: Any) -> str:
    values = ((field.name, getattr(node, field.name)) for field in declared_fields(node))
    shown = [(name, value) for name, value in values if value is not None]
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
