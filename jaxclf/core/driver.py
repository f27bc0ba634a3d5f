"""The driver: all that fits share, around a function that only states, solves and reads."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from jax.sharding import Mesh

from jaxclf.core.advice import refuse_unknown, speaking_for
from jaxclf.core.arrays import lenient, working_dtype
from jaxclf.core.certify import with_enough_digits
from jaxclf.core.class_weight import ClassWeight, weighted_by_class
from jaxclf.core.data import Data, require
from jaxclf.core.digits import split_like
from jaxclf.core.docstrings import with_arguments
from jaxclf.core.fit import Abilities, Fit, Options, Task
from jaxclf.core.forms import admitted
from jaxclf.core.info import Info, conclude, flag_invalid
from jaxclf.core.invalid import marks_invalid
from jaxclf.core.members import Members
from jaxclf.core.mesh import fit_sharded
from jaxclf.core.model import Model
from jaxclf.core.rows import Rows
from jaxclf.core.tasks import checked
from jaxclf.core.types import Labels, Matrix, Vector

__all__ = ["driven"]

type Body = Callable[..., tuple[Any, Info]]
type Reader = Callable[[Any, Any, Any, Any, Options], Data]

_Parameter = inspect.Parameter
_SHARED_KEYWORDS = {
    "sample_weight": (Vector | None, "(n,) weights. One equals repeating its row; 0 removes it."),
    "class_weight": (
        ClassWeight,
        '"balanced", {label: factor} or (k,) factors, which multiply those weights.',
    ),
    "classes": (Labels | None, "all the labels; needed only when `y` is traced."),
    "mesh": (Mesh | None, "devices to share the rows among. Each host passes its own rows."),
}


def driven(
    task: Task | Callable[[Any, Options], Task],
    *,
    checks: Mapping[str, Callable[[str, Any], Any]] | None = None,
    padded: bool = False,
    centred: bool = False,
    settings: type | None = None,
    solves_members: bool = False,
    stacks: bool = False,
    shards: bool = True,
    reader: Reader | None = None,
    **abilities: Any,
) -> Callable[[Body], Fit]:
    """Make a `Fit` of `body(data, *, option=default, ...) -> (model, info)`.

    The fit takes `X, y`, those options, `sample_weight`, `class_weight`, `classes` and `mesh`. The
    driver refuses other keywords and checks the input. Afterwards it warns or raises on a bad
    status, or if the input is traced, flags the status and makes the derivatives NaN.

    Args:
        task: what `y` holds: "binary", "labels", "targets" or "rows"; or `(y, options)` to that.
        checks: for an option's name, `(name, value)` to whether it is valid, such as `positive`.
        padded: the body gets `Rows`, not `Data`, and runs again in float64 if its status says that
            rounding may have stopped it.
        centred: those rows lose their centre first, in float64.
        settings: a dataclass whose fields are options too. The body gets them as `settings`.
        solves_members: the body takes `members` after `data`. They are None for a plain fit.
        stacks: its concrete models have one shape for any rows, as a `padded` fit's must. An
            ensemble then fits its members in turn, and can be interrupted.
        shards: whether the fit takes `mesh`.
        reader: `(X, y, sample_weight, classes, options)` to `Data`, in place of the task's checks.
        **abilities: other fields of `Abilities`.

    Returns:
        The decorator.

    >>> import jaxclf as jc
    >>> @driven("targets", padded=True)
    ... def fit_mean(rows):
    ...     mean = rows.weight @ rows.y / rows.weight.sum()
    ...     return jc.linear.LinearModel(0 * rows.X[0], mean), jc.Info(0, 0, 0.0, 0.0)
    >>> float(fit_mean([[0.0], [1.0]], [2.0, 4.0])[0].b)
    3.0
    """
    traits = solves_members, stacks or padded, shards
    plan = _Plan(task, checks or {}, padded, centred, settings, *traits, reader)
    return lambda body: _Driven(body, plan, abilities)


@dataclasses.dataclass(frozen=True)
class _Plan:
    """The arguments of `driven`."""

    task: Task | Callable[[Any, Options], Task]
    checks: Mapping[str, Callable[[str, Any], Any]]
    padded: bool
    centred: bool
    settings: Any
    solves_members: bool
    stacks: bool
    shards: bool
    reader: Reader | None

    def task_of(self, y: Any, options: Options) -> Task:
        return self.task(y, options) if callable(self.task) else self.task

    def shared_keywords(self) -> list[str]:
        classifies = self.task not in ("targets", "rows")
        taken = True, classifies, classifies, self.shards
        return [name for name, takes in zip(_SHARED_KEYWORDS, taken, strict=True) if takes]

    def fields(self) -> tuple[dataclasses.Field[Any], ...]:
        return dataclasses.fields(self.settings) if self.settings else ()


class _Driven(Fit):
    __name__: str
    __qualname__: str

    def __init__(self, body: Body, plan: _Plan, abilities: dict[str, Any]) -> None:
        functools.update_wrapper(self, body)
        self.__signature__ = _signature(body, plan)
        shared = {name: _SHARED_KEYWORDS[name][1] for name in plan.shared_keywords()}
        self.__doc__ = with_arguments(body.__doc__, plan.settings, shared)
        keywords = frozenset(list(self.__signature__.parameters)[2:])
        members = self._fit_members if plan.solves_members else None
        member = functools.partial(self._fit_members, members=None) if plan.stacks else None
        self.abilities = Abilities(keywords, plan.task_of, members, member, **abilities)
        refuse_unknown(self.__name__, keywords, plan.checks)
        self._body, self._plan = body, plan

    def __call__(self, X: Matrix, y: Labels | None = None, **options: Any) -> tuple[Any, Info]:
        refuse_unknown(self.__name__, self.abilities.keywords, options)
        X, options = admitted(X, options)
        mesh = options.pop("mesh", None)
        with speaking_for(self.abilities.keywords, self.abilities.remedies(options)), lenient():
            if mesh is None:
                return marks_invalid(self._fit)(X, y, **options)
            return fit_sharded(self, mesh, X, y, **options)

    def _fit(
        self, X: Any, y: Any, *, sample_weight: Any = None, classes: Any = None, **options: Any
    ) -> tuple[Any, Info]:
        if self._plan.reader:
            data = self._plan.reader(X, y, sample_weight, classes, options)
        else:
            task = self._plan.task_of(y, {**options, "classes": classes})
            data = checked(task, X, y, sample_weight, classes)
        data = weighted_by_class(data, options.pop("class_weight", None))
        model, info = self._run(data, None, options)
        model = split_like(model, options.get("init"))
        return model, conclude(info, data.valid, self.abilities.ends_at_limit(options))

    def _fit_members(self, data: Data, members: Members | None, **options: Any) -> tuple[Any, Info]:
        refuse_unknown(self.__name__, self.abilities.keywords, options)
        return self._run(data, members, options)

    def _run(self, data: Data, members: Members | None, options: Any) -> tuple[Any, Info]:
        plan, valid = self._plan, True
        for name in options.keys() & plan.checks.keys():
            passed = plan.checks[name](name, options[name])
            valid &= require(passed, f"{name}={options[name]} fails the check of {self.__name__}.")
        if plan.settings:
            grouped = {field.name for field in plan.fields()} & options.keys()
            settings = plan.settings(**{name: options[name] for name in grouped})
            options = {name: options[name] for name in options.keys() - grouped}
            options["settings"] = settings
        arguments = (members,) * plan.solves_members

        def attempt(dtype: np.dtype, _: Any) -> tuple[Any, Info]:
            return self._body(Rows.of(data, dtype, centred=plan.centred), *arguments, **options)

        if plan.padded:
            model, info = with_enough_digits(attempt, working_dtype(data.X))
        else:
            model, info = self._body(data.requiring(valid), *arguments, **options)
        model = model.fitted_to(data.X) if isinstance(model, Model) else model
        return model, flag_invalid(info, valid)

    def __get__(self, instance: Any, owner: Any = None) -> Fit:
        return self  # With this, `help` and `doctest` take it for the function that it stands for.

    def __reduce__(self) -> str:
        return self.__qualname__

    def __repr__(self) -> str:
        return f"<fit {self.__module__}.{self.__qualname__}>"


def _signature(body: Body, plan: _Plan) -> inspect.Signature:
    """The body's signature as the caller sees it."""

    def keyword(name: str, default: Any, annotation: Any) -> inspect.Parameter:
        return _Parameter(name, _Parameter.KEYWORD_ONLY, default=default, annotation=annotation)

    own = inspect.signature(body)
    y = _Parameter("y", _Parameter.POSITIONAL_OR_KEYWORD, annotation=Labels)
    parameters = [
        _Parameter("X", _Parameter.POSITIONAL_OR_KEYWORD, annotation=Matrix),
        y.replace(default=None) if plan.task == "rows" else y,
        *(p for p in own.parameters.values() if p.kind is p.KEYWORD_ONLY and p.name != "settings"),
        *(keyword(field.name, field.default, field.type) for field in plan.fields()),
        *(keyword(name, None, _SHARED_KEYWORDS[name][0]) for name in plan.shared_keywords()),
    ]
    return own.replace(parameters=parameters)
