"""Rows that are no real vectors, such as tokens or images, on their way to a user's function.

Solvers move (n, d) floating-point matrices. So such rows travel flattened, with each integer as two
halves that float32 holds exactly, and the function that reads them first restores their form.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jaxclf.core.arrays import Array, namespace, on_host
from jaxclf.core.sparse import is_sparse

__all__ = ["Form", "Reader", "admitted", "as_fitted"]

_HALF = 2**16


class Form(NamedTuple):
    """The `shape` of a row, whether it travels in `halves`, and whether it is read as `integer`."""

    shape: tuple[int, ...]
    halves: bool
    integer: bool

    @classmethod
    def of(cls, X: Array, *, integers: bool) -> Form | None:
        """The form of the rows of an array; None for real vectors."""
        integer = integers and X.ndim > 1 and _is_int32(X)
        return cls(X.shape[1:], integer, integer) if integer or X.ndim > 2 else None

    def encode(self, X: Array) -> Array:
        """(n, d) real rows from (n, *shape) ones."""
        if X.shape[1:] != self.shape:
            raise ValueError(f"X has rows of shape {X.shape[1:]}, but {self.shape} is expected.")
        xp, X = namespace(X), X.reshape(X.shape[0], math.prod(self.shape))
        if not self.halves:
            return X
        if not _is_int32(X):
            high = xp.round(X / _HALF)
            return xp.concatenate([high, X - _HALF * high], 1)
        return xp.concatenate(xp.divmod(X.astype(np.int32), _HALF), 1).astype(np.float32)

    def has_encoded(self, X: Array) -> bool:
        """Whether `X` looks like a result of `encode`."""
        return X.dtype.kind == "f" and X.shape[1:] == (math.prod(self.shape) * (1 + self.halves),)

    def decode(self, X: Array) -> Array:
        """The inverse of `encode`."""
        if self.halves:
            high, low = namespace(X).split(X.astype(np.int32) if self.integer else X, 2, 1)
            X = _HALF * high + low
        return X.reshape(len(X), *self.shape)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Reader:
    """Base of the options of a fit that hand its rows to a function."""

    _form: Form | None = dataclasses.field(
        default=None, kw_only=True, repr=False, metadata={"static": True}
    )

    def form_of(self, X: Array) -> Form | None:
        """The form in which it wants the rows of the array `X`; None for real vectors."""
        return None

    def reading(self, form: Form | None) -> Self:
        """A copy that takes the rows that `form` encoded."""
        return dataclasses.replace(self, _form=form)


def admitted(X: Any, options: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """`X` as a real matrix, if one of the `options` reads other rows; and the options to match.

    A second call changes nothing, so a fit that wraps another calls it too.
    """
    for name, reader in options.items():
        if not isinstance(reader, Reader) or (array := _as_array(X)) is None:
            continue
        if reader._form is not None and reader._form.has_encoded(array):
            continue
        if (form := reader.form_of(array)) or reader._form:
            return form.encode(array) if form else X, {**options, name: reader.reading(form)}
    return X, dict(options)


def as_fitted[T](model: T, X: Any) -> tuple[T, Any]:
    """The model and `X`, which is encoded if the rows of its fit were."""
    with jax.enable_x64(True):
        parts, structure = jax.tree.flatten(model, lambda node: isinstance(node, Reader))
    forms = [part._form for part in parts if isinstance(part, Reader) and part._form]
    if not forms or (array := _as_array(X)) is None:
        return model, X
    if forms[0].integer and not _is_int32(array):
        real = forms[0]._replace(integer=False)
        parts = [part.reading(real) if isinstance(part, Reader) else part for part in parts]
        model = jax.tree.unflatten(structure, parts)
    return model, forms[0].encode(array)


def _as_array(X: Any) -> Array | None:
    """Dense numbers as an array. The checks of a fit name what is wrong with anything else."""
    try:
        array: Array = None if is_sparse(X) else on_host(X)
    except ValueError:
        return None
    return array if hasattr(array, "dtype") and array.dtype.kind in "biuf" else None


def _is_int32(X: Array) -> bool:
    """Whether `X` holds integers, and int32 can hold them."""
    if X.dtype.kind not in "iu":
        return False
    return namespace(X) is not np or np.array_equal(X, X.astype(np.int32))
