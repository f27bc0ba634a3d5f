"""Fits that first learn a transform from their weighted training rows."""

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxclf.core.advice import are_features_scaled, features_scaled
from jaxclf.core.arrays import Array, lenient
from jaxclf.core.class_weight import row_weights
from jaxclf.core.data import Data, features, unlabelled
from jaxclf.core.fit import Fit, FitFunction, Options, Path, resolve
from jaxclf.core.info import Info, flag_invalid
from jaxclf.core.members import Members
from jaxclf.core.sparse import is_sparse
from jaxclf.core.types import Labels, Matrix
from jaxclf.kernels import Precomputed
from jaxclf.multiclass import members_fit
from jaxclf.preprocessing.model import Transformed
from jaxclf.preprocessing.scaling import Scaler

__all__ = ["standardize", "transformed"]

#: `(X, y, weight)` to a pytree that is called on rows.
type Learn = Callable[[Any, Any, Array], Any]


def standardize(fit: FitFunction) -> Fit:
    """Run a fit on (x - mean) / deviation, both taken over its weighted training rows.

    Sparse rows are scaled but not centred. Rows of weight zero, such as a fold's, have no part.

    Args:
        fit: any fit.

    Returns:
        A fit with the same options, whose model is a `Transformed` with a `Scaler`.

    >>> import jaxclf as jc
    >>> X = [[0.0, 1000.0], [1.0, 1000.0], [0.0, 3000.0], [1.0, 3000.0]]
    >>> jc.predict(standardize(jc.svm.fit)(X, [0, 1, 0, 1])[0], X).tolist()
    [0, 1, 0, 1]
    """
    return transformed(fit, _learn_scaler)


def transformed(fit: FitFunction, learn: Learn) -> Fit:
    """Run a fit on `learn(X, y, weight)(X)`, for a transform of your own.

    Args:
        fit: any fit.
        learn: takes checked (n, d) rows, `y` and (n,) weights, and must ignore rows of weight
            zero. It returns a callable `jc.pytree`, which treats each row on its own. `y` is as it
            was given or, in a grid or an ensemble, as positions in the sorted labels.

    Returns:
        A fit with the same options, whose model is a `Transformed`.

    >>> import jaxclf as jc
    >>> @jc.pytree
    ... class Shift:
    ...     by: float
    ...     def __call__(self, X):
    ...         return X - self.by
    >>> centred = transformed(jc.svm.fit, lambda X, y, weight: Shift(weight @ X / weight.sum()))
    >>> centred([[1.0], [5.0]], [0, 1])[0].transform.by.tolist()
    [3.0]
    """
    if not callable(learn):
        raise TypeError(f"learn must be a function of (X, y, weight), but is {learn!r}.")
    return _transformed(fit, learn)


def _learn_scaler(X: Any, y: Any, weight: Array) -> Scaler:
    return Scaler.learn(X, y, weight)


class _TransformedFit(Fit):
    def __init__(self, fit: FitFunction, learn: Learn) -> None:
        (self.inner, self.preset), self.learn = resolve(fit, {}), learn
        inner = self.inner.abilities
        self.abilities = replace(
            inner,
            members=self._fit_members,
            member=None,
            path=inner.path and _TransformedPath(inner.path, learn),
            streams_features=lambda options: False,
        )

    @lenient()
    def __call__(self, X: Matrix, y: Labels | None = None, **options: Any) -> tuple[Any, Info]:
        options = _for_inner({**self.preset, **options})
        data = unlabelled(X, options.get("sample_weight"))
        transform, rows = _learned(self.learn, replace(data, y=y))
        with features_scaled(isinstance(transform, Scaler) or are_features_scaled()):
            model, info = self.inner(rows.X, y, **options)
        return _behind(transform, model, data), flag_invalid(info, rows.valid)

    def _fit_members(self, data: Data, members: Members, **options: Any) -> tuple[Any, Info]:
        """All members share one transform."""
        transform, rows = _learned(self.learn, data)
        model, info = members_fit(self.inner)(rows, members, **_for_inner(options))
        return _behind(transform, model, data), flag_invalid(info, rows.valid)

    def __reduce__(self) -> tuple[Any, ...]:
        return transformed, (functools.partial(self.inner, **self.preset), self.learn)


#: The same fit for the same arguments, so that `jit` knows it again.
_transformed = functools.lru_cache(maxsize=64)(_TransformedFit)


def _for_inner(options: dict[str, Any]) -> dict[str, Any]:
    if isinstance(options.get("kernel"), Precomputed):
        raise ValueError("A precomputed kernel's X holds no features to transform.")
    if getattr(options.get("mesh"), "is_multi_process", False):
        raise ValueError("Each host would learn its own transform; transform the rows beforehand.")
    init = options.get("init")
    return options | {"init": init.model} if isinstance(init, Transformed) else options


def _learned(learn: Learn, data: Data) -> tuple[Any, Data]:
    """The transform, and `data` with its transformed rows."""
    transform = learn(data.X, data.y, row_weights(data))
    if not callable(transform):
        raise TypeError(f"learn must return a callable jc.pytree, but returned {transform!r}.")
    try:
        X, valid = features(transform(data.X))
    except ValueError as error:
        raise ValueError(f"After its transform, {error}") from error
    if X.shape[0] != data.X.shape[0]:
        raise ValueError(f"The transform made {X.shape[0]} rows of {data.X.shape[0]}.")
    return transform, replace(data.requiring(valid), X=X)


def _behind(transform: Any, model: Any, data: Data) -> Transformed:
    return Transformed(transform, model, data.X.shape[1], is_sparse(data.X))


@dataclass(frozen=True)
class _TransformedPath:
    """The inner fit's `Path`, one fold at a time, since each has its own rows."""

    inner: Path
    learn: Learn

    @property
    def setting(self) -> str:
        return self.inner.setting

    def value(self, options: Options) -> float | None:
        return self.inner.value(_for_inner(dict(options)))

    def room(self, data: Data, options: Options) -> int:
        return self.inner.room(data, options)

    def rehearsal(self, options: Options) -> Options:
        return self.inner.rehearsal(options)

    def sharing(self) -> AbstractContextManager[None]:
        return nullcontext()

    def held_out(
        self,
        data: Data,
        members: Members,
        options: Options,
        values: np.ndarray,
        folds: Sequence[tuple[np.ndarray, np.ndarray]],
    ) -> list[tuple[np.ndarray, Info]]:
        def one(fold: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, Info]:
            rows = _learned(self.learn, replace(data, weight=fold[0]))[1]
            return self.inner.held_out(rows, members, options, values, [fold])[0]

        return list(map(one, folds))
