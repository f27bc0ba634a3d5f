"""What a fit advises when its solver ends badly, in the form that `core.advice.advise` takes."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxclf.core.info import Status

__all__ = ["ALL_REMEDIES", "convex_remedies", "descent_remedies"]

type Remedies = Mapping[Status, Sequence[str]]

_SOFTER = "a smaller {C}", "a larger {nu}"
_EXACT = {
    Status.STALLED: _SOFTER,
    Status.IMPRECISE: (*_SOFTER, "a larger {tol}"),
    Status.NOT_SEPARABLE: ("a finite C",),
}
_DESCENT = {
    Status.MAX_STEPS: ("raising {max_iter|epochs|that limit}",),
    Status.STALLED: (*_SOFTER, "a larger {n_iter_no_change|patience}"),
    Status.DIVERGED: (
        "a lower {learning_rate_init|learning rate}",
        "a lower learning rate in {optimizer}",
    ),
}
#: For a caller that has its own list of settings, by which `advise` picks among these.
ALL_REMEDIES = _EXACT | _DESCENT


def descent_remedies(options: Mapping[str, Any]) -> Remedies:
    """For a fit that trains in epochs."""
    return _DESCENT


def convex_remedies(options: Mapping[str, Any]) -> Remedies:
    """For a fit that has an exact solver, unless it is given an optimizer."""
    return _EXACT if options.get("optimizer") is None else ALL_REMEDIES
