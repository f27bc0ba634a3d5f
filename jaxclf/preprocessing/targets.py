"""A regression on standardised targets, so that its settings do not depend on their unit."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxclf.core.arrays import Array, is_staged
from jaxclf.core.data import with_targets
from jaxclf.core.fit import Abilities, Fit, FitFunction, always, resolve
from jaxclf.core.info import Info
from jaxclf.core.model import Model, decision_function
from jaxclf.core.pytree import pytree
from jaxclf.core.types import Labels, Matrix
from jaxclf.preprocessing.scaling import Scaler

__all__ = ["Rescaled", "ScaledTargets"]


@pytree
class Rescaled(Model):
    """Predicts `mean + scale * model(X)`."""

    model: Model
    mean: Array
    scale: Array
    classes = None

    @property
    def n_features(self) -> int | None:
        return self.model.n_features

    @property
    def takes_sparse(self) -> bool:  # type: ignore[override]
        return self.model.takes_sparse

    def is_quick_on_host(self, X: np.ndarray) -> bool:
        return not is_staged(self)

    def scores(self, X: Array) -> Array:
        if is_staged(self, X):
            return self.mean + self.scale * self.model.scores(X)
        return np.asarray(self.mean) + np.asarray(self.scale) * decision_function(self.model, X)


@dataclass(frozen=True)
class ScaledTargets(Fit):
    """`fit` on (n,) targets of mean 0 and variance 1. An `epsilon` stays in their own unit."""

    fit: FitFunction

    @property
    def abilities(self) -> Abilities:  # type: ignore[override]
        inner = resolve(self.fit, {})[0].abilities
        return replace(inner, task=always("targets"), members=None, member=None, path=None)

    def __call__(self, X: Matrix, y: Labels | None = None, **options: Any) -> tuple[Any, Info]:
        data = with_targets(X, y, options.get("sample_weight"))
        scaler = Scaler.learn(data.y[:, None], None, data.weight)
        if "epsilon" in options:
            options["epsilon"] /= scaler.scale[0]
        model, info = self.fit(X, scaler(data.y[:, None])[:, 0], **options)
        return Rescaled(model, scaler.mean, scaler.scale), info
