"""How an iterative fit starts: with checked settings, an earlier model and a moved origin."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, is_traced, matmul
from jaxclf.core.data import Data

__all__ = [
    "check_choice",
    "check_count",
    "check_init",
    "known_classes",
    "shifted_bias",
    "unshifted",
]

# Beyond this ratio of offset to signal, float32 scores keep fewer than five digits.
_DISTANT = 100


def check_count(name: str, value: Any) -> None:
    """Raise unless `value` is a concrete whole number above 0."""
    if not isinstance(value, int | np.integer) or value < 1:
        raise ValueError(f"{name} must be a positive integer, and not traced, but is {value!r}.")


def check_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    """Raise unless `value` is one of `choices`."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {choices}, but is {value!r}.")


def known_classes(classes: Any, init: Any) -> Any:
    """The classes given, or else those of the model to continue."""
    return getattr(init, "classes", None) if classes is None else classes


def check_init(init: Any, kind: type, data: Data) -> None:
    """Raise unless `init` is a model of this kind, width and classes."""
    if not isinstance(init, kind):
        raise ValueError(f"init must be a {kind.__name__}, but is a {type(init).__name__}.")
    model: Any = init
    if model.n_features != data.X.shape[1]:
        raise ValueError(f"X has {data.X.shape[1]} features, but init has {model.n_features}.")
    if model.classes is not None and tuple(model.classes) != tuple(data.classes or ()):
        raise ValueError(f"init has the classes {model.classes}, but y has {data.classes}.")


def shifted_bias(w: Array, b: Array, origin: Array) -> Array:
    """The bias that gives `X - origin` the scores that `b` gives `X`; in float64 if concrete."""
    if is_traced(w, b, origin):
        return b + matmul(jnp.asarray(origin, jnp.result_type(w)), w)
    return np.asarray(b, np.float64) + np.asarray(origin, np.float64) @ np.asarray(w, np.float64)


def unshifted(w: Array, b: Array, origin: Array, dtype: Any) -> tuple[Array, Array]:
    """A layer that was trained on `X - origin`, as one for `X`; in float64 if it needs that."""
    bias = shifted_bias(w, b, -origin)
    if is_traced(bias):
        return w, bias
    w = np.asarray(w)
    signal = 1 + np.abs(np.asarray(b)).max()
    dtype = np.float64 if (np.abs(origin) @ np.abs(w)).max() > _DISTANT * signal else dtype
    return w.astype(dtype), np.asarray(bias, dtype)
