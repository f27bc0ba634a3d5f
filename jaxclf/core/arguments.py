"""Checks of a fit's static arguments: counts, choices and the model to continue."""

from typing import Any

import numpy as np

from jaxclf.core.data import Data

__all__ = ["check_choice", "check_count", "check_init", "known_classes"]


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
