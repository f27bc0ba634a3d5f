"""Checks of a fit's options, in the form that `driven` takes, and of the model to continue."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jaxclf.core.data import Data, positive
from jaxclf.core.fit import Task
from jaxclf.core.tasks import checked

__all__ = [
    "check_choice",
    "check_count",
    "check_init",
    "continuing",
    "known_classes",
    "non_negative",
    "one_of",
    "optional",
]

#: Takes an option's name and value. It raises if that is wrong, or if traced says whether it is.
type Check = Callable[[str, Any], Any]

non_negative: Check = functools.partial(positive, zero=True)


def optional(check: Check) -> Check:
    """`check`, which also lets None pass."""
    return lambda name, value: value is None or check(name, value)


def one_of(*choices: Any) -> Check:
    """The check that a value is one of `choices`."""
    return functools.partial(check_choice, choices=choices)


def check_count(name: str, value: Any) -> bool:
    """Raise unless `value` is a concrete whole number above 0."""
    if not isinstance(value, int | np.integer) or value < 1:
        raise ValueError(f"{name} must be a positive integer, and not traced, but is {value!r}.")
    return True


def check_choice(name: str, value: Any, choices: tuple[Any, ...]) -> bool:
    """Raise unless `value` is one of `choices`."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {choices}, but is {value!r}.")
    return True


def continuing(task: Task) -> Callable[..., Data]:
    """The driver's `reader` for a fit whose rows may lack some classes of its `init`."""

    def read(X: Any, y: Any, weight: Any, classes: Any, options: Mapping[str, Any]) -> Data:
        return checked(task, X, y, weight, known_classes(classes, options.get("init")))

    return read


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
