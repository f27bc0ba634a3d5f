"""How a fit ended."""

import enum
import inspect
import warnings
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.advice import advise, are_features_scaled, declared_remedies
from jaxclf.core.arrays import Array, is_traced, namespace
from jaxclf.core.pytree import pytree, summarize


class Status(enum.IntEnum):
    """The values of `info.status`."""

    CONVERGED = 0
    RUNNING = 1
    MAX_STEPS = 2
    STALLED = 3
    IMPRECISE = 4
    OVERFLOW = 5
    DIVERGED = 6
    NOT_SEPARABLE = 7
    INVALID_INPUT = 8

    @property
    def message(self) -> str:
        """What happened, and what the caller of the running fit can do about it."""
        scaling = ["scaling the features"] * (Status.MAX_STEPS <= self <= Status.DIVERGED)
        scaling *= not are_features_scaled()
        remedies = declared_remedies().get(self, _GENERAL_REMEDIES.get(self, ()))
        return _EVENTS[self] + advise([*scaling, *remedies])


_EVENTS = {
    Status.CONVERGED: "converged",
    Status.RUNNING: "is still running",
    Status.MAX_STEPS: "reached its step limit",
    Status.STALLED: "stalled short of its tolerance",
    Status.IMPRECISE: "cannot certify its tolerance at this floating-point precision",
    Status.OVERFLOW: "met an overflow (inf or NaN)",
    Status.DIVERGED: "diverged (the loss or the weights overflow)",
    Status.NOT_SEPARABLE: "found that the data are not separable",
    Status.INVALID_INPUT: "was given invalid input (NaN, inf, an unknown label, "
    "a negative weight or a parameter out of range)",
}
_GENERAL_REMEDIES = {
    Status.MAX_STEPS: ("raising {max_iter|max_steps|that limit}",),
    Status.IMPRECISE: ("a larger {tol}",),
}


class ConvergenceWarning(UserWarning):
    """A fit returned a usable model that is not certified optimal."""


class FitError(ValueError):
    """A fit ended without a usable model."""


@pytree
class Info:
    """Diagnostics of a fit. An ensemble has one entry per member in each field."""

    status: Array
    steps: Array
    residual: Array
    objective: Array
    history: Any = None

    @property
    def converged(self) -> Array:
        return self.status == Status.CONVERGED.value

    def __repr__(self) -> str:
        if isinstance(self.status, jax.core.Tracer) or not hasattr(self.status, "dtype"):
            status = summarize(self.status)
        else:
            codes, counts = np.unique(self.status, return_counts=True)
            status = ", ".join(
                Status(code).name + (f" x{count}" if np.ndim(self.status) else "")
                for code, count in zip(codes, counts, strict=True)
            )
        numbers = (f"{n}={summarize(getattr(self, n))}" for n in ("steps", "residual", "objective"))
        return f"Info({status}, {', '.join(numbers)})"


def first_status(*cases: tuple[Any, Status]) -> jax.Array:
    """The status of the first `(condition, status)` that holds, or else `RUNNING`.

    Args:
        *cases: pairs of a boolean scalar, which may be traced, and a `Status`.

    Returns:
        An int32 scalar.

    >>> Status(int(first_status((False, Status.OVERFLOW), (True, Status.CONVERGED)))).name
    'CONVERGED'
    """
    status = jnp.int32(Status.RUNNING)
    for condition, outcome in reversed(cases):
        status = jnp.where(condition, jnp.int32(outcome), status)
    return status


def flag_invalid(info: Info, valid: Any) -> Info:
    """`info` with the status `INVALID_INPUT` unless `valid`."""
    status = namespace(info.status, valid).where(valid, info.status, np.int32(Status.INVALID_INPUT))
    return Info(status, info.steps, info.residual, info.objective, info.history)


def conclude(info: Info, valid: Any = True, ends_at_limit: bool = False) -> Info:
    """End a fit. A concrete one raises or warns on trouble; a traced one only sets its status.

    If it `ends_at_limit`, reaching the step limit is no trouble.
    """
    info = flag_invalid(info, valid)
    if is_traced(info.status):
        return info
    worst = Status(int(np.max(info.status)))
    if worst >= Status.OVERFLOW:
        raise FitError(f"The fit {worst.message}.")
    if worst != Status.CONVERGED and not (ends_at_limit and worst == Status.MAX_STEPS):
        message = f"The fit did not converge: it {worst.message}."
        warnings.warn(message, ConvergenceWarning, stacklevel=_depth_of_caller())
    return info


def _depth_of_caller() -> int:
    """The stack level of the first frame outside this package."""
    package, frame, depth = str(Path(__file__).parents[1]), inspect.currentframe(), 0
    while frame and frame.f_code.co_filename.startswith(package):
        frame, depth = frame.f_back, depth + 1
    return depth
