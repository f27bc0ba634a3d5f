"""What a fit is: something that is called like a function, and declares what else it can do."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Literal, Protocol

import numpy as np

from jaxclf.core.arrays import is_traced, on_host
from jaxclf.core.data import Data
from jaxclf.core.info import Info, Status
from jaxclf.core.members import Members
from jaxclf.core.types import Labels, Matrix

__all__ = ["Abilities", "Fit", "FitFunction", "Options", "Path", "Task", "always", "resolve"]

type Options = Mapping[str, Any]
#: A `Fit`, or any function `(X, y, *, sample_weight, ...) -> (model, info)`.
type FitFunction = Callable[..., tuple[Any, Info]]
#: What `y` holds: labels of two classes, labels of any number, real targets, or nothing of use.
type Task = Literal["binary", "labels", "targets", "rows"]


class Path(Protocol):
    """A way to fit many folds at ascending values of one setting, sharing work between them."""

    @property
    def setting(self) -> str:
        """The name of that setting."""

    def value(self, options: Options) -> float | None:
        """The setting's value at this point of a grid, or None if no path can take the point."""

    def room(self, data: Data, options: Options) -> int:
        """How many paths may be walked side by side."""

    def rehearsal(self, options: Options) -> Options:
        """Options for a fit that compiles all that these would, and ends at once."""

    def sharing(self) -> AbstractContextManager[None]:
        """A context in which a fit on all rows leaves what it can for `held_out` to use."""

    def held_out(
        self,
        data: Data,
        members: Members,
        options: Options,
        values: np.ndarray,
        folds: Sequence[tuple[np.ndarray, np.ndarray]],
    ) -> list[tuple[np.ndarray, Info]]:
        """For each fold's training weights and test rows, the (values, rows, members) scores.

        Each comes with a (values, members) info.
        """


def always(task: Task) -> Callable[[Any, Options], Task]:
    """The `Abilities.task` of a fit that has only one."""
    return lambda y, options: task


def _never(options: Options) -> bool:
    return False


def _no_remedies(options: Options) -> Mapping[Status, Sequence[str]]:
    return {}


@dataclass(frozen=True)
class Abilities:
    """What combinators may ask of a fit. Each function takes the options of the call.

    Attributes:
        keywords: the names of its options.
        task: `(y, options)` to what it reads `y` as.
        members: `(data, members, **options)` trains all members of an ensemble at once. The model
            has a column of scores, and the unconcluded info an entry, for each.
        member: `(data, **options)` trains one member, and leaves its info unconcluded. Concrete
            rows of one shape must give models of one shape.
        spreads_members: whether a mesh should share out those members, and not the rows.
        path: its way through a grid.
        ensemble: if the fit is an ensemble, the class of its model.
        streams_features: whether it can fit a feature map's values without storing them.
        ends_at_limit: whether reaching the step limit is what the caller asked for.
        remedies: for a status, what to advise beside scaling the features, as `advise` takes it.
    """

    keywords: frozenset[str]
    task: Callable[[Any, Options], Task]
    members: FitFunction | None = None
    member: FitFunction | None = None
    spreads_members: bool = False
    path: Path | None = None
    ensemble: Any = None
    streams_features: Callable[[Options], bool] = _never
    ends_at_limit: Callable[[Options], bool] = _never
    remedies: Callable[[Options], Mapping[Status, Sequence[str]]] = _no_remedies


class Fit:
    """Called as `fit(X, y, **options)`, it returns `(model, info)`.

    Ensembles, grids and the other combinators ask its `abilities` for the fastest way to run it.
    They take a plain function too, and run it in the general way. `jc.extend.driven` makes a `Fit`.

    Attributes:
        abilities: what it declares.
        preset: the options that were bound to a fit inside it, which a call may override.

    >>> import jaxclf as jc
    >>> isinstance(jc.svm.fit, Fit), jc.svm.fit.abilities.members is not None
    (True, True)
    """

    abilities: Abilities
    preset: Options = MappingProxyType({})

    def __call__(self, X: Matrix, y: Labels | None = None, **options: Any) -> tuple[Any, Info]:
        raise NotImplementedError

    def takes_labels(self, y: Any, options: Options) -> bool:
        """Whether it reads this `y` as labels."""
        return self.abilities.task(y, {**self.preset, **options}) in ("binary", "labels")


def resolve(fit: FitFunction, options: Options) -> tuple[Fit, dict[str, Any]]:
    """Any fit as a `Fit`, and `options` over those that are bound to it."""
    while isinstance(fit, functools.partial) and not fit.args:
        options, fit = {**fit.keywords, **options}, fit.func
    if not callable(fit):
        raise TypeError(f"fit must be a function, such as jc.svm.fit, but is {fit!r}.")
    known = fit if isinstance(fit, Fit) else _Plain(fit)
    return known, {**known.preset, **options}


@dataclass(frozen=True)
class _Plain(Fit):
    """A function, of which nothing is known but its keywords."""

    function: FitFunction

    @functools.cached_property
    def abilities(self) -> Abilities:  # type: ignore[override]
        return Abilities(frozenset(inspect.signature(self.function).parameters), _guess_task)

    def __call__(self, X: Matrix, y: Labels | None = None, **options: Any) -> tuple[Any, Info]:
        return self.function(X, y, **options)


def _guess_task(y: Any, options: Options) -> Task:
    if y is None:
        return "rows"
    y = on_host(y)
    if options.get("classes") is not None or y.dtype.kind not in "iuf" or is_traced(y):
        return "labels"
    return "targets" if (y % 1).any() else "labels"
