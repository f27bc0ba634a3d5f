"""What the campaign runs, and what it finds."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

__all__ = ["Case", "Finding", "gradient_error"]

#: How many times `tol` a converged fit may be from optimal, and how far off its gradient.
SLACK, GRADIENT_SLACK = 2.0, 0.02


class Finding(NamedTuple):
    """One fit, or one gradient.

    Attributes:
        way: "concrete", "jitted" or "gradient".
        converged: what the fit said. A gradient that is NaN has said no.
        error: a fit's distance from optimal, in units of its `tol`; a gradient's relative error,
            or NaN at a kink.
        peer_succeeded: whether scikit-learn or LIBSVM reached the optimum where a concrete fit
            did not converge.
        detail: the flaws and settings, to recognise the problem by.
    """

    way: str
    converged: bool
    error: float
    peer_succeeded: bool = False
    detail: str = ""

    @property
    def is_wrong(self) -> bool:
        if self.way == "gradient":
            return bool(self.converged and self.error > GRADIENT_SLACK)
        return bool(self.converged and not self.error <= SLACK)

    @property
    def is_failure(self) -> bool:
        return self.way == "concrete" and not self.converged and self.peer_succeeded


class Case(NamedTuple):
    """One fit at one shape, so that its `draws` problems share their compiled code."""

    family: str
    fit: str
    shape: str
    draws: int
    run: Callable[[np.random.Generator], list[Finding]]

    @property
    def name(self) -> str:
        return f"{self.family}: {self.fit}, {self.shape}"


def gradient_error(
    slope: float, function: Callable[[float], float], step: float = 1e-2, unit: float = 0.0
) -> float:
    """How far `slope` is from the finite difference of `function` at 0, relatively; NaN at a kink.

    At a kink, the differences to either side, at `step` and a tenth of it, do not all agree.
    A slope under a thousandth of the function's value, or a millionth of its `unit`, counts as
    that much.
    """
    middle, steps = function(0.0), step * np.array([-1, 1, -0.1, 0.1])
    slopes = np.array([function(t) - middle for t in steps]) / steps
    size = max(abs(slopes[:2].mean()), 1e-3 * abs(middle), 1e-6 * unit)
    if not np.ptp(slopes) < GRADIENT_SLACK * size:
        return np.nan
    return abs(slope - slopes[:2].mean()) / size
