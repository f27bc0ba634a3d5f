"""Labels as the user has them, and the integer codes that models work with."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, is_traced

_MOST_FRACTIONS = 10, 100  # As labels: of a few rows, and of any number.


class Classes(tuple[Any, ...]):
    """The sorted labels of a model: a tuple that remembers its NumPy type."""

    labels: np.ndarray

    def __new__(cls, labels: Any) -> Classes:
        labels = np.array(labels)
        classes = super().__new__(cls, labels.tolist())
        classes.labels = labels
        return classes

    def __eq__(self, other: object) -> bool:
        # (0, 1) equals (False, True), so `jit` would otherwise hand one model the other's labels.
        if isinstance(other, Classes) and self.labels.dtype != other.labels.dtype:
            return False
        return tuple.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.labels, dtype)

    def decode(self, codes: Array) -> Array:
        """The labels at positions `codes`."""
        return self.on_device()[codes] if is_traced(codes) else self.labels[np.asarray(codes)]

    def on_device(self) -> Array:
        """The labels as a JAX array, if one can hold them."""
        if self.labels.dtype.kind in "biuf":
            narrow = self.labels.astype(jnp.result_type(self.labels))
            if len(np.unique(narrow)) == len(self) and np.allclose(narrow, self.labels, atol=0):
                return jnp.asarray(narrow)
        raise ValueError(
            f"A traced array cannot hold the labels {self}. Use small numbers as labels, or take "
            "the argmax of decision_function and look it up in model.classes afterwards."
        )


def encode(y: Array, classes: Any = None) -> tuple[Array, Classes]:
    """Each label's position among the sorted classes; -1 for a traced label that is not there."""
    if is_traced(y):
        if classes is None:
            raise ValueError("y is traced, so its labels cannot be read: pass classes=.")
        known = Classes(_distinct(np.asarray(classes), "classes"))
        matches = y[:, None] == known.on_device()
        return jnp.where(matches.any(1), matches.argmax(1), -1).astype(jnp.int32), known
    present = _distinct(y, "y")
    if classes is None:
        _refuse_targets(present, len(y))
    known = Classes(present if classes is None else _distinct(np.asarray(classes), "classes"))
    if unknown := set(present.tolist()) - set(known):
        raise ValueError(f"y holds the label {min(unknown)!r}, which is not in classes={known}.")
    return np.searchsorted(known.labels, y).astype(np.int32), known


@functools.lru_cache(maxsize=64)
def without_labels(structure: Any) -> Any:
    """A model's tree structure with the classes 0, 1, ..., so that any labels share a program.

    A user's model keeps its labels, since its scores may depend on them.
    """
    if (node := structure.node_data()) is None:
        return structure
    kind, constants = node
    if kind.__module__.startswith("jaxclf.") and isinstance(constants, tuple):
        constants = tuple(
            Classes(np.arange(len(each))) if isinstance(each, Classes) else each
            for each in constants
        )
    children = list(map(without_labels, structure.children()))
    return structure.from_node_data_and_children(
        jax.tree_util.default_registry, (kind, constants), children
    )


def _refuse_targets(distinct: np.ndarray, rows: int) -> None:
    """A few fractions, such as ratings, are labels; many are the targets of a regression."""
    many = len(distinct) > np.clip(rows // 2, *_MOST_FRACTIONS)
    if many and any(isinstance(label, float) and label % 1 for label in distinct.tolist()):
        raise ValueError(
            f"y has {len(distinct)} different values in {rows} rows, with fractions: these look "
            "like the targets of a regression. Fit one, such as jc.svm.fit_regression, "
            "jc.linear.fit_least_squares or jc.mlp.fit with head='regression'; or if they are "
            "labels, pass them as classes=."
        )


def _distinct(labels: np.ndarray, name: str) -> np.ndarray:
    try:
        distinct = np.unique(labels)
    except TypeError as error:
        raise ValueError(f"{name} has missing labels, or labels of mixed types.") from error
    if any(isinstance(label, float) and not np.isfinite(label) for label in distinct.tolist()):
        raise ValueError(f"{name} contains NaN or inf.")
    return distinct
