"""Checked input. What is concrete raises an error; what is traced is flagged in `valid`."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, bucket, is_traced, namespace, sorted_columns
from jaxclf.core.labels import Classes, encode
from jaxclf.core.pytree import pytree, static
from jaxclf.core.sparse import as_sparse, dense, is_sparse
from jaxclf.core.types import Scalar

_CENTRE_SAMPLE = 256


@pytree
class Data:
    """Training rows, each field in NumPy unless it is traced. `X` may be the caller's own array.

    Attributes:
        X: (n, d) float32 or float64; if sparse, a canonical SciPy CSR array or a traced BCSR.
        y: (n,) int32 positions in `classes`; or (n, ...) real targets; or None.
        weight: (n,) non-negative.
        valid: False if traced input failed a check. Pass it to `conclude`.
        classes: the sorted labels; None for targets.
        class_factors: (k,) what `class_weight` has multiplied the weights by; None if nothing.

    >>> data = labelled([[1.0], [3.0]], ["b", "a"])
    >>> data.y.tolist(), data.classes, data.centre().tolist()
    ([1, 0], ('a', 'b'), [2.0])
    """

    X: Array
    y: Array
    weight: Array
    valid: Any
    classes: Classes | None = static(default=None)
    class_factors: Array | None = None

    def requiring(self, valid: Any) -> Data:
        """The same rows, valid only if `valid` holds too."""
        return replace(self, valid=self.valid & valid)

    def class_weights(self) -> Array:
        """(k,) the total weight of each class."""
        count = len(self.classes or ())
        if is_traced(self.y, self.weight):
            return jnp.bincount(jnp.asarray(self.y), jnp.asarray(self.weight), length=count)
        return np.bincount(self.y, self.weight, count)

    def centre(self) -> Array:
        """A point amid the weighted rows, in float64, to subtract before a cast to float32."""
        if is_traced(self.X):
            rank = jnp.cumsum(self.weight > 0)
            # In a few-shot episode, sorting every row would take a fifth of the fit.
            count = 16 if len(rank) <= 32 else min(bucket(len(rank)), _CENTRE_SAMPLE)
            wanted = np.linspace(0, 1, count, False, dtype=np.float32) * rank[-1]
            even = jnp.searchsorted(rank, wanted.astype(rank.dtype), "right")
            return trimmed_mean(jax.lax.stop_gradient(dense(self.X))[even])
        rows = np.flatnonzero(np.ones(len(self.weight)) if is_traced(self.weight) else self.weight)
        sample = dense(self.X[rows[:: -(-len(rows) // _CENTRE_SAMPLE)]])
        return trimmed_mean(sample.astype(np.float64))


def trimmed_mean(sample: Array) -> Array:
    """Each column's mean without its outer eighths, which wild cells do not move.

    A constant column gives its value exactly.
    """
    ordered, count = sorted_columns(sample), len(sample)
    median = ordered[count // 2]
    return median + (ordered[count // 8 : count - count // 8] - median).mean(0)


def labelled(X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Data:
    """Check the input of a classifier and encode its labels."""
    rows = unlabelled(X, sample_weight)
    y = y if is_traced(y) else np.asarray(y)
    if y.ndim != 1:
        raise ValueError(f"y must be 1-dimensional, one label per row, but has shape {y.shape}.")
    _check_length("y", y, rows.X)
    codes, known = encode(y, classes)
    if len(known) < 2:
        raise ValueError(f"y has only one class, {known[0]!r}; a classifier needs at least two.")
    valid = rows.valid & (codes >= 0).all()
    # A model's own classes come with a batch to score or to go on from, which may hold just one.
    if is_traced(codes) and not isinstance(classes, Classes):
        valid &= (codes != codes[0]).any()
    return Data(rows.X, codes, rows.weight, valid, known)


def with_targets(X: Any, y: Any, sample_weight: Any = None) -> Data:
    """Check the input of a regression, with one target per row or several."""
    rows, y = unlabelled(X, sample_weight), as_real("y", y)
    if y.ndim not in (1, 2):
        raise ValueError(f"y must have one or two dimensions, but has shape {y.shape}.")
    _check_length("y", y, rows.X)
    return Data(rows.X, y, rows.weight, rows.valid & _check_finite("y", y))


def unlabelled(X: Any, sample_weight: Any = None) -> Data:
    """Check rows and their weights."""
    X, valid = features(X)
    if X.shape[0] == 0:
        raise ValueError("X has no rows.")
    if sample_weight is None:
        return Data(X, None, np.ones(X.shape[0]), valid)
    weight = as_real("sample_weight", sample_weight)
    if weight.ndim != 1:
        raise ValueError(f"sample_weight must be 1-dimensional, but has shape {weight.shape}.")
    _check_length("sample_weight", weight, X)
    valid &= _check_finite("sample_weight", weight)
    valid &= require(weight >= 0, "sample_weight contains a negative weight.")
    valid &= require(weight.any(), "sample_weight is zero for all rows.")
    return Data(X, None, weight if is_traced(weight) else weight.astype(np.float64), valid)


def features(X: Any) -> tuple[Array, Any]:
    """`X` as a finite real matrix, dense or sparse, and whether it is valid."""
    X = as_sparse(X) if is_sparse(X) else as_real("X", X)
    if X.ndim != 2:
        raise ValueError(f"X must be 2-dimensional (rows, features), but has shape {X.shape}.")
    if X.shape[1] == 0:
        raise ValueError("X has no features.")
    return X, _check_finite("X", X.data if is_sparse(X) else X)


def require(condition: Any, message: str) -> Any:
    """Raise `ValueError(message)` unless `condition` holds throughout; if traced, return it."""
    if is_traced(condition):
        return jnp.all(condition)
    if not np.all(condition):
        raise ValueError(message)
    return True


def positive(name: str, value: Scalar, *, zero: bool = False, infinite: bool = False) -> Array:
    """Check that a setting is one number above 0.

    Args:
        name: The setting's name, for the message.
        value: The setting.
        zero: Whether 0 is allowed.
        infinite: Whether inf is allowed.

    Returns:
        True, or for a traced value whether it is in range. A bad concrete one raises `ValueError`.

    >>> positive("C", -1.0)
    Traceback (most recent call last):
    ValueError: C must be positive and finite, but is -1.0.
    """
    number = as_real(name, value)
    if number.ndim:
        raise ValueError(f"{name} must be one number, but has shape {number.shape}.")
    in_range = (number >= 0 if zero else number > 0) & (infinite | (number < np.inf))
    wanted = ("non-negative" if zero else "positive") + ("" if infinite else " and finite")
    return require(in_range, f"{name} must be {wanted}, but is {value}.")


def as_real(name: str, value: Any) -> Array:
    """`value` as a float32 or float64 array, without a copy if it is one."""
    if is_traced(value):
        array: Array = jnp.asarray(value)
        return array if array.dtype in (np.float32, np.float64) else array.astype(np.float32)
    try:
        array = np.asarray(value)
        if array.dtype.kind == "c":
            raise TypeError("it is complex")
        exact_in_float32 = array.dtype == np.float32 or array.dtype.itemsize <= 2
        return array.astype(np.float32 if exact_in_float32 else np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers: {error}.") from error


def _check_finite(name: str, array: Array) -> Any:
    return require(namespace(array).isfinite(array), f"{name} contains NaN or inf.")


def _check_length(name: str, array: Array, X: Array) -> None:
    if len(array) != X.shape[0]:
        raise ValueError(f"{name} has length {len(array)}, but X has {X.shape[0]} rows.")
