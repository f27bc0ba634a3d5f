"""A model by name with the command's options, and fitting it to encoded rows."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxclf as jc
from jaxclf.calibration.model import WithProbabilities
from jaxclf.cli.recipes import Recipe
from jaxclf.core.advice import caller_has, features_scaled
from jaxclf.core.fit import FitFunction
from jaxclf.io.files import listing
from jaxclf.io.libsvm_data import Indices
from jaxclf.preprocessing import Scaler
from jaxclf.preprocessing.targets import ScaledTargets

__all__ = ["Plan"]


class Plan(NamedTuple):
    """`settings` are the recipe's options. `class_weight` is "balanced", or some LABEL=WEIGHT."""

    recipe: Recipe
    settings: dict[str, Any]
    class_weight: Sequence[str] = ()
    scale: bool = False
    probabilities: bool = False

    def check(self, name: str) -> None:
        """Raise if an option does not apply to the model `name`."""
        extra = sorted(self.settings.keys() - set(self.recipe.options))
        if self.recipe.task != "classification":
            extra += ["class-weight"] * bool(self.class_weight) + [
                "probabilities"
            ] * self.probabilities
        if extra:
            raise ValueError(f"--{extra[0]} does not apply to --model {name}.")

    def bind(self, layout: Any, X: Any, y: Any) -> tuple[FitFunction, Any, dict[str, Any]]:
        """The fit, `X` as it takes it, and its keyword arguments."""
        fit, X, arguments = self.recipe.bind(X, y, self.settings)
        if self.scale and isinstance(layout, Indices):
            scaled = Scaler.to_unit_range(X, y, np.ones(X.shape[0]))(X)
            arguments = self.recipe.bind(scaled, y, self.settings)[2]  # For the default gamma.
            fit = jc.transformed(fit, Scaler.to_unit_range)
        if self.recipe.task == "regression" and self.scales(layout):
            fit = ScaledTargets(fit)
        if self.class_weight:
            arguments["class_weight"] = _class_weight(self.class_weight, np.unique(y))
        return fit, X, arguments

    def fit(self, fit: FitFunction, X: Any, y: Any, arguments: dict[str, Any]) -> jc.Model:
        """The model of what `bind` gave."""
        if not self.probabilities or self.recipe.has_probabilities:
            return fit(X, y, **arguments)[0]
        model, _ = jc.calibrate(fit, fold_key=jax.random.key(0))(X, y, **arguments)
        return WithProbabilities(model) if self.class_weight else model

    def scales(self, layout: Any) -> bool:
        return self.scale or not isinstance(layout, Indices)

    @contextlib.contextmanager
    def advising(self, layout: Any, flags: Sequence[str] | None = None) -> Iterator[None]:
        """Within this block, a fit's advice suits the command and its data."""
        usable = [flag for flag in self.recipe.flags if flags is None or flag in flags]
        with caller_has(usable), features_scaled(self.scales(layout)):
            yield


def _class_weight(given: Sequence[str], classes: np.ndarray) -> Any:
    from jaxclf.io.spellings import matched  # It needs pandas.

    if list(given) == ["balanced"]:
        return "balanced"
    weights, names = np.ones(len(classes)), list(map(str, classes))
    for each in given:
        label, _, weight = each.rpartition("=")
        label = matched(np.array([label], object), names)[0]
        try:
            weights[names.index(label)] = float(weight)
        except ValueError as error:
            raise ValueError(
                f"--class-weight must be balanced, or LABEL=WEIGHT with a label among "
                f"{listing(classes)}; but is {each!r}."
            ) from error
    return weights
