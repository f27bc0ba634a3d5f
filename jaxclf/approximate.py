"""Kernel models for data too large for the exact solver: a linear fit on explicit features."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, is_traced, lenient, map_tiles, precision
from jaxclf.core.data import positive, unlabelled
from jaxclf.core.fit import Abilities, Fit, FitFunction, resolve
from jaxclf.core.forms import admitted
from jaxclf.core.info import Info, Status, flag_invalid
from jaxclf.core.labels import Classes
from jaxclf.core.model import Model
from jaxclf.core.pytree import pytree
from jaxclf.core.types import Key, Labels, Matrix
from jaxclf.kernels import Kernel
from jaxclf.kernels.features import FeatureMap, fourier_features, nystrom_features
from jaxclf.linear import LinearModel

__all__ = ["FeatureModel", "fourier", "nystrom"]

_TILE_ENTRIES = 2**21


def nystrom(fit: FitFunction, size: int = 1000, *, key: Key) -> Fit:
    """Run a fit on Nyström features, φ(x) = K(x, Z) K(Z, Z)^-½ for some of the rows Z.

    Features are stored if they fit in `cache_mb`. If not, the convex linear fits and their
    ensembles compute them anew in tiles at each pass; any other fit gets them whole.

    Args:
        fit: any fit, usually a linear one.
        size: the number of features.
        key: draws the landmarks Z.

    Returns:
        A fit that also takes `kernel` and `cache_mb=256`, and whose model is a `FeatureModel`.

    >>> import jax, jaxclf as jc
    >>> fit = nystrom(jc.svm.fit_linear, 4, key=jax.random.key(0))
    >>> X = [[0.0, 0.0], [1.0, 1.0], [0.0, 1.0], [1.0, 0.0]]
    >>> model, info = fit(X, [0, 0, 1, 1], kernel=jc.kernels.RBF(1.0), C=10.0)
    >>> jc.predict(model, X).tolist()
    [0, 0, 1, 1]
    """
    return _FeatureFit(nystrom_features, fit, size, key)


def fourier(fit: FitFunction, size: int = 1000, *, key: Key) -> Fit:
    """Run a fit on random Fourier features, φ(x) ∝ cos(Ωx + phase) (Rahimi and Recht, 2007).

    Args:
        fit: any fit, usually a linear one.
        size: the number of features.
        key: draws the frequencies Ω.

    Returns:
        A fit like that of `nystrom`.

    >>> import jax, jaxclf as jc
    >>> fit = fourier(jc.svm.fit_linear, 64, key=jax.random.key(0))
    >>> X = [[0.0, 0.0], [1.0, 1.0], [0.0, 1.0], [1.0, 0.0]]
    >>> jc.predict(fit(X, [0, 0, 1, 1], kernel=jc.kernels.RBF(1.0), C=10.0)[0], X).tolist()
    [0, 0, 1, 1]
    """
    return _FeatureFit(fourier_features, fit, size, key)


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
            model = replace(model, members=inner) if hasattr(model, "members") else inner  # type: ignore[call-arg]
            features = replace(features, mixing=jnp.ones(features.size, features.mixing.dtype))
        rows = min(len(X), max(_TILE_ENTRIES // features.size, 1))
        return map_tiles(lambda _, tile: model.scores(features.scores(tile)), X, rows)

    def probabilities(self, scores: Array) -> Array:
        return self.model.probabilities(scores)

    def decide(self, scores: Array) -> Array:
        return self.model.decide(scores)


@dataclass(frozen=True, eq=False)
class _FeatureFit(Fit):
    """Options that are bound to `fit` stay its own: it may have a kernel too."""

    draw: Callable[..., FeatureMap]
    fit: FitFunction
    size: int
    key: Key

    @property
    def abilities(self) -> Abilities:  # type: ignore[override]
        fit, bound = resolve(self.fit, {})
        inner = fit.abilities
        return Abilities(
            inner.keywords | {"kernel", "cache_mb"},
            lambda y, options: inner.task(y, {**bound, **options}),
            ends_at_limit=lambda options: inner.ends_at_limit({**bound, **options}),
            remedies=lambda options: inner.remedies({**bound, **options}),
        )

    @lenient()
    def __call__(self, X: Matrix, y: Labels | None = None, **options: Any) -> tuple[Any, Info]:
        X, options = admitted(X, options)
        return _fit_on_features(self.draw, self.fit, self.size, self.key, X, y, **options)


def _fit_on_features(
    draw: Callable[..., FeatureMap],
    fit: FitFunction,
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
    fit, options = resolve(fit, options)
    megabytes = rows.X.shape[0] * features.size * features.vectors.dtype.itemsize / 2**20
    if fit.abilities.streams_features(options) and megabytes > cache_mb:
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
