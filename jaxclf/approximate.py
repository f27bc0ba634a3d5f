"""Kernel models for data too large for the exact solver: a linear fit on explicit features."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf import linear, svm
from jaxclf.core.arrays import Array, is_traced, map_tiles, precision
from jaxclf.core.data import positive, unlabelled
from jaxclf.core.info import Info, Status, flag_invalid
from jaxclf.core.labels import Classes
from jaxclf.core.members import Fit
from jaxclf.core.model import Model
from jaxclf.core.pytree import pytree
from jaxclf.kernels import Kernel
from jaxclf.kernels.features import FeatureMap, fourier_features, nystrom_features
from jaxclf.linear import LinearModel
from jaxclf.selection.held_out import unwrap

__all__ = ["FeatureModel", "fourier", "nystrom"]

_TILE_ENTRIES = 2**21
_NEWTON_FITS = svm.fit_linear, svm.fit_crammer_singer, linear.fit_logistic, linear.fit_least_squares


def nystrom(fit: Fit, size: int = 1000, *, key: Array) -> Fit:
    """A fit that takes `kernel=`, and runs `fit` on `size` of that kernel's `nystrom_features`.

    Features are stored if they fit in its other keyword, `cache_mb=256`. If not, the convex linear
    fits and their ensembles compute them anew in tiles at each pass; any other fit gets them whole.

    >>> import jax, jaxclf as jc
    >>> fit = nystrom(jc.svm.fit_linear, 4, key=jax.random.key(0))
    >>> X = [[0.0, 0.0], [1.0, 1.0], [0.0, 1.0], [1.0, 0.0]]
    >>> model, info = fit(X, [0, 0, 1, 1], kernel=jc.kernels.RBF(1.0), C=10.0)
    >>> jc.predict(model, X).tolist()
    [0, 0, 1, 1]
    """
    return functools.partial(_fit_on_features, nystrom_features, fit, size, key)


def fourier(fit: Fit, size: int = 1000, *, key: Array) -> Fit:
    """As `nystrom`, on `fourier_features`."""
    return functools.partial(_fit_on_features, fourier_features, fit, size, key)


@pytree
class FeatureModel(Model):
    """`model`, applied to `features(X)`."""

    features: FeatureMap
    model: Model

    @property
    def classes(self) -> Classes | None:  # type: ignore[override]
        return self.model.classes

    @property
    def n_features(self) -> int:
        return self.features.width

    def scores(self, X: Array) -> Array:
        features, model = self.features, self.model
        inner = getattr(model, "members", model)
        if isinstance(inner, LinearModel):  # Mixing the weights is cheaper than mixing each row.
            inner = replace(inner, w=features.mix(inner.w.T, transpose=True).T)
            model = replace(model, members=inner) if hasattr(model, "members") else inner  # type: ignore[type-var]
            features = replace(features, mixing=jnp.ones(features.size, features.mixing.dtype))
        rows = min(len(X), max(_TILE_ENTRIES // features.size, 1))
        return map_tiles(lambda _, tile: model.scores(features.scores(tile)), X, rows)

    def probabilities(self, scores: Array) -> Array:
        return self.model.probabilities(scores)

    def decide(self, scores: Array) -> Array:
        return self.model.decide(scores)


def _fit_on_features(
    draw: Callable[..., FeatureMap],
    fit: Fit,
    size: int,
    key: Array,
    X: Any,
    y: Any,
    *,
    kernel: Kernel | None = None,
    sample_weight: Any = None,
    cache_mb: float = 256,
    **options: Any,
) -> tuple[FeatureModel, Info]:
    positive("cache_mb", cache_mb, zero=True, infinite=True)
    rows = unlabelled(X, sample_weight)
    features = draw(kernel, rows.X, size, key=key, sample_weight=sample_weight)
    if isinstance(options.get("init"), FeatureModel):
        options["init"] = options["init"].model
    _, inner, bound = unwrap(fit)
    by_newton = inner in _NEWTON_FITS and (bound | options).get("optimizer") is None
    megabytes = rows.X.shape[0] * features.size * features.vectors.dtype.itemsize / 2**20
    if by_newton and megabytes > cache_mb:
        # The tiles are computed in the type of the fit, which must not be less than the map's.
        X = rows.X.astype(np.float64) if features.vectors.dtype == np.float64 else rows.X
        with precision(features.vectors.dtype):
            model, info = fit(X, y, sample_weight=sample_weight, features=features, **options)
    else:
        stored = features(rows.X)
        model, info = fit(stored, y, sample_weight=sample_weight, **options)
    if is_traced(features):  # It cannot change its type, so it says when it should have.
        blurred = ~jax.lax.stop_gradient(features).is_precise_on(rows.X)
        info = replace(info, status=jnp.where(blurred, Status.IMPRECISE.value, info.status))
    return FeatureModel(features, model), flag_invalid(info, rows.valid)
