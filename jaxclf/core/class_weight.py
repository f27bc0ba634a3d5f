"""The option `class_weight`, which every classifier takes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

from jaxclf.core.arrays import Array, namespace
from jaxclf.core.data import Data, as_real, require
from jaxclf.core.types import Scalar, Vector

__all__ = ["ClassWeight", "class_factors", "row_weights", "weighted_by_class"]

type ClassWeight = Literal["balanced"] | Mapping[Any, Scalar] | Vector | None


def weighted_by_class(data: Data, class_weight: ClassWeight) -> Data:
    """`data` with each row's weight multiplied by that of its class."""
    if class_weight is None:
        return data
    factors = class_factors(data, class_weight)
    weight = data.weight * namespace(factors, data.y).asarray(factors)[data.y]
    in_range = (factors >= 0) & (factors < float("inf"))
    valid = require(in_range, "class_weight must hold non-negative, finite numbers.")
    valid &= require(weight.any(), "class_weight leaves no row with any weight.")
    return replace(data.requiring(valid), weight=weight, class_factors=factors)


def row_weights(data: Data) -> Array:
    """(n,) the weights without those of the classes, but for their zeros."""
    if (factors := data.class_factors) is None:
        return data.weight
    return data.weight / namespace(factors, data.y).asarray(factors + (factors == 0))[data.y]


def class_factors(data: Data, class_weight: ClassWeight) -> Array:
    """(k,) a number for each of `data.classes`."""
    if (classes := data.classes) is None:
        raise ValueError("class_weight needs one label for each row, but this fit has targets.")
    if isinstance(class_weight, str):
        if class_weight != "balanced":
            raise ValueError(f"class_weight must be 'balanced' or numbers, not {class_weight!r}.")
        mass = data.class_weights()
        return (mass > 0) * mass.sum() / (mass > 0).sum() / (mass + (mass == 0))
    given: Any = class_weight
    if isinstance(class_weight, Mapping):
        if unknown := [label for label in class_weight if label not in classes]:
            raise ValueError(f"class_weight names {unknown[0]!r}, but the classes are {classes}.")
        given = [class_weight.get(label, 1.0) for label in classes]
    factors = as_real("class_weight", given)
    if factors.shape != (len(classes),):
        raise ValueError(
            f"class_weight must have a number for each of the {len(classes)} classes, "
            f"but has shape {factors.shape}."
        )
    return factors
