"""Float64 arrays as float32 leaves, so that a model is a plain JAX value and loses no digit.

Without `jax_enable_x64`, JAX rounds a float64 argument silently. So a model whose scores need
float64 flattens each such array x into its nearest float32 `value` and a remainder: the count of
float64 numbers from `value` to x, in three float32 digits. That is exact for any x, in or out of
float32's range. `in_float64` puts the two together again inside a traced program.
"""

import dataclasses
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, is_staged, is_traced, lenient, namespace, precision
from jaxclf.core.compiled import compiled

__all__ = [
    "Precise",
    "in_float64",
    "is_far",
    "is_far_from",
    "is_split",
    "map_arrays",
    "precisely",
    "split",
    "split_like",
    "uncaptured",
]

_SHIFTS, _BASE = (0, 21, 42), 2**21
_UNIT = 2.0**-60  # Of a digit: so small that a norm or a comparison of all leaves ignores it.
_HALF_STEP = 2**28  # The float64 numbers in half a step of float32.
_LARGEST = float(np.finfo(np.float32).max)
_SMALLEST = float(np.finfo(np.float32).tiny)
_SAMPLE = 256
_FAR = 256  # Rounding a number this many times its unit costs 1.5e-5 of that unit.

#: The field that each living rounded leaf was made of, by the leaf's `id`.
_sources: dict[int, Array] = {}


class Split(NamedTuple):
    """A field in float32, and for each of its leaves the three digits of the remainder, or None."""

    value: Any
    remainder: tuple[Any, ...]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Precise:
    """Base of the pytrees that keep float64 in their fields and have none in their leaves."""

    #: The `Split` of each traced field. It is a field itself so that `replace` passes it on.
    _splits: dict[str, Split] | None = dataclasses.field(default=None, kw_only=True, repr=False)
    #: Whether the rows of its fit showed that it needs float64, whatever its fields suggest.
    _exact: bool = dataclasses.field(default=False, kw_only=True, repr=False)

    def needs_float64(self) -> bool:
        """Whether rounding the float64 fields would show in the scores. If not, leaves round them.

        Other fields may be traced, and all may have leading axes; `is_far` allows for both.
        """
        return True

    def __getstate__(self) -> dict[str, Any]:
        """All but what is cached, whose names are private and are no field's."""
        fields = {field.name for field in dataclasses.fields(self)}
        return {k: v for k, v in vars(self).items() if k in fields or not k.startswith("_")}


def is_far(array: Array, unit: Array = 1.0) -> bool:
    """Whether a concrete entry is so large that its rounding would be felt beside `unit`."""
    return not is_traced(array) and bool(np.any(np.abs(np.asarray(array)) > _FAR * unit))


def is_far_from(origin: Array | None, points: Array) -> bool:
    """Whether rounding the (d,) `origin` would be felt in the (n, d) `points` centred on it."""
    if origin is None or is_traced(origin):
        return False
    if is_traced(points) or np.ndim(points) != np.ndim(origin) + 1:
        return is_far(origin)
    reach = np.abs(np.asarray(points)[..., :_SAMPLE, :]).max(-2, initial=0)
    return is_far(origin, np.where(reach > 0, reach, reach.max()))


def children_of(node: Precise, names: Sequence[str]) -> list[Any]:
    """The fields `names` as pytree children."""
    state = vars(node)
    fields = [state[name] for name in names]
    if jax.config.jax_enable_x64 and not state.get("_splits"):  # type: ignore[attr-defined]
        return fields
    if "_children" not in state:
        state["_children"] = _narrow_children(node, dict(zip(names, fields, strict=True)))
    return state["_children"] or fields


def restore_fields(node: Precise, names: Sequence[str]) -> None:
    """The inverse of `children_of`, for a new `node` that has children in place of its fields."""
    state = vars(node)
    # A leaf that comes back untouched gets its digits back.
    state.update({name: _sources.get(id(state[name]), state[name]) for name in names})
    if splits := {name: state[name] for name in names if type(state[name]) is Split}:
        state["_children"] = [state[name] for name in names]
        if all(map(_is_concrete, splits.values())):
            state.update({n: _joined(jax.device_get(part)) for n, part in splits.items()})
            state["_exact"] = True
        else:
            state.update({n: part.value for n, part in splits.items()}, _splits=splits)


def map_arrays[T](function: Callable[[Array], Array], tree: T) -> T:
    """`jax.tree.map` over the arrays that concrete models hold, with all their digits."""
    with jax.enable_x64(True):
        leaves, structure = jax.tree.flatten(tree)
    return jax.tree.unflatten(structure, map(function, leaves))


def is_split(tree: Any) -> bool:
    """Whether a model in `tree` has remainders."""
    return any(map(_is_split, jax.tree.leaves(tree, _is_split)))


def split_like[T](model: T, template: Any) -> T:
    """A traced `model` with the remainders that `template` has, as the carry of a loop needs."""
    if template is None:
        return model
    structure: Any
    wanted, structure = jax.tree.flatten(template, _is_split)
    if not any(map(_is_split, wanted)) or not is_traced(model):
        return model
    try:
        own = structure.flatten_up_to(model)
    except ValueError:  # The template is another kind of model, so the two are no loop's carry.
        return model
    pairs = zip(own, wanted, strict=True)
    return structure.unflatten(_without_remainder(a, b) if _is_split(b) else a for a, b in pairs)


def split(field: Any) -> Any:
    """A `Split` of the float64 numbers in `field`, if it has any."""
    leaves, structure = _flatten(field)
    wide = [type(leaf) is float or _is_float64(leaf) for leaf in leaves]
    if not any(wide):
        return field
    parts = [_split_array(x) if w else (x, None) for x, w in zip(leaves, wide, strict=True)]
    values, remainders = zip(*parts, strict=True)
    return Split(jax.tree.unflatten(structure, values), remainders)


def in_float64(function: Callable[..., Array], *arguments: Any) -> Array:
    """`function` of the arguments with their remainders, for a traced program of 32-bit types.

    It computes with 64-bit types, and its result is rounded. Its derivative is that of `function`
    on the rounded arguments.
    """
    from jaxclf.core.x64 import with_x64  # It is slow to import, and most models never need it.

    parts, structure = jax.tree.flatten(arguments, _is_split)

    def rounded(parts: list[Any]) -> Array:
        return function(
            *jax.tree.unflatten(structure, [p.value if _is_split(p) else p for p in parts])
        )

    def exact(parts: list[Any]) -> Array:
        result = function(
            *jax.tree.unflatten(structure, [_joined(p) if _is_split(p) else p for p in parts])
        )
        return result.astype(np.float32 if result.dtype.kind == "f" else np.int32)

    @jax.custom_jvp
    def call(parts: list[Any]) -> Array:
        return with_x64(exact)(parts)

    @call.defjvp
    @lenient()
    def _(primals: Any, tangents: Any) -> tuple[Array, Array]:
        return call(*primals), jax.jvp(rounded, primals, tangents)[1]

    return call(parts)


def precisely(function: Callable[[Any], Array], model: Precise) -> Array:
    """`function(model)`, compiled, with every digit that the model needs; in NumPy if concrete."""
    with jax.enable_x64(True):
        leaves, structure = jax.tree.flatten(model)
    if is_staged(leaves):
        return _call(function, model)
    wide = any(getattr(leaf, "dtype", None) == np.float64 for leaf in leaves)
    with precision(np.float64 if wide else np.float32):
        return np.asarray(_call(function, jax.tree.unflatten(structure, map(uncaptured, leaves))))


def uncaptured(leaf: Any) -> Any:
    """`leaf`, for use with 64-bit types. JAX goes on rounding a NumPy array that `jit` captured."""
    return leaf.view() if isinstance(leaf, np.ndarray) else leaf


@compiled(static=(0,))
@lenient()
def _call(function: Callable[[Any], Array], model: Precise) -> Array:
    return in_float64(function, model) if is_split(model) else function(model)


def _narrow_children(node: Precise, fields: dict[str, Any]) -> list[Any] | None:
    """Children without 64-bit NumPy arrays; None if the fields are that already."""
    earlier = node._splits or {}
    arrays = [leaf for leaf in _flatten(list(fields.values()))[0] if _is_64_bits(leaf)]
    if not arrays and not earlier:
        return None
    floats = list(filter(_is_float64, arrays))
    needed = floats and (node._exact or any(map(_out_of_range, floats)) or node.needs_float64())
    if not earlier and not needed:
        return [_rounded(field) for field in fields.values()]

    def child(name: str, field: Any) -> Any:
        if name in earlier and earlier[name].value is field:
            return earlier[name]
        new = _narrowed(split(field))
        return _without_remainder(new, earlier[name]) if name in earlier else new

    return [child(name, field) for name, field in fields.items()]


def _without_remainder(field: Any, template: Split) -> Any:
    """`field` as a `Split` like `template`, if it is none and has the same leaves."""
    leaves = _flatten(field)[0]
    if _is_split(field) or len(leaves) != len(template.remainder):
        return field
    zeros = (
        digits and (np.zeros(np.shape(leaf), np.float32),) * len(_SHIFTS)
        for leaf, digits in zip(leaves, template.remainder, strict=True)
    )
    return Split(field, tuple(zeros))


def _rounded(field: Any) -> Any:
    if not _is_float64(field):
        return _narrowed(field)
    leaf = np.array(field, np.float32)
    leaf.flags.writeable = False
    _sources[id(leaf)] = field
    weakref.finalize(leaf, _sources.pop, id(leaf))
    return leaf


def _narrowed(field: Any) -> Any:
    def narrow(leaf: Any) -> Any:
        if not _is_64_bits(leaf):
            return leaf
        short = leaf.astype(f"{leaf.dtype.kind}4")
        return short if leaf.dtype.kind == "f" or np.array_equal(short, leaf) else leaf

    return jax.tree.map(narrow, field, is_leaf=_is_precise)


def _split_array(array: Any) -> tuple[Array, tuple[Array, ...]]:
    array = np.asarray(array, np.float64)
    value = np.where(np.isinf(array), array, np.clip(array, -_LARGEST, _LARGEST)).astype(np.float32)
    value *= ~(abs(value) < _SMALLEST)  # XLA would flush subnormal numbers to zero.
    count = np.where(np.isnan(array), 0, array.view(np.int64) - _bits(value))
    size, unit = abs(count), np.copysign(np.float32(_UNIT), count, dtype=np.float32)
    digits = (((size >> shift) & (_BASE - 1)).astype(np.float32) * unit for shift in _SHIFTS)
    return value, tuple(map(np.asarray, digits))


def _join_array(value: Array, digits: tuple[Array, ...]) -> Array:
    xp = namespace(value, digits)
    value = xp.asarray(value, np.float32)
    # A user's arithmetic on all leaves alike spoils the remainder, which must then do no harm.
    whole = (xp.where(abs(digit) < _BASE * _UNIT, digit, 0) / _UNIT for digit in digits)
    count = sum(d.astype(np.int64) * 2**shift for d, shift in zip(whole, _SHIFTS, strict=True))
    out_of_range = ((value == 0) | (abs(value) == _LARGEST)) & (count > 0)
    count = xp.where(out_of_range | ((abs(count) <= _HALF_STEP) & (value != 0)), count, 0)
    return xp.asarray(_bits(value) + count * xp.isfinite(value)).view(np.float64)


def _joined(part: Split) -> Any:
    leaves, structure = _flatten(part.value)
    return jax.tree.unflatten(
        structure,
        [
            leaf if digits is None else _join_array(leaf, digits)
            for leaf, digits in zip(leaves, part.remainder, strict=True)
        ],
    )


def _is_concrete(part: Split) -> bool:
    """Whether it holds numbers that this host can read, and not tracers or JAX's placeholders."""

    def readable(array: Any) -> bool:
        if isinstance(array, jax.Array):
            if is_traced(array) or not array.is_fully_addressable:
                return False
        elif not isinstance(array, np.ndarray | np.generic):
            return False
        return bool(jnp.issubdtype(array.dtype, jnp.floating))

    leaves = _flatten(part.value)[0]
    return len(leaves) == len(part.remainder) and all(
        readable(array) and array.shape == leaf.shape
        for leaf, digits in zip(leaves, part.remainder, strict=True)
        if digits is not None
        for array in (leaf, *digits)
    )


def _out_of_range(array: Array) -> bool:
    """Whether float32 would overflow an entry, or leave few digits to even the largest."""
    largest = np.max(abs(array), initial=0, where=np.isfinite(array))
    return bool(largest > _LARGEST or 0 < largest < _SMALLEST * 2**24)


def _bits(value: Array) -> Array:
    return value.astype(np.float64).view(np.int64)


def _is_64_bits(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.str[1:] in ("f8", "i8", "u8")


def _is_float64(leaf: Any) -> bool:
    return _is_64_bits(leaf) and leaf.dtype.kind == "f"


def _is_split(node: Any) -> bool:
    return type(node) is Split


def _is_precise(node: Any) -> bool:
    return isinstance(node, Precise)


# A model inside a field decides for itself.
_flatten = functools.partial(jax.tree.flatten, is_leaf=_is_precise)
