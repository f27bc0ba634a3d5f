"""The proof that a solution is optimal on every row, with its rounding allowed for.

The solver carries each row's residual, and an allowance that bounds its error. Most rows are so far
from the margin that the allowance clears them. The others are computed afresh, which leaves them
only the error with which the model itself will score them.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxclf.core.arrays import Array, certainly, namespace
from jaxclf.core.info import Status
from jaxclf.solvers.qp.box import Box, margin_between
from jaxclf.solvers.qp.state import Outcome

__all__ = ["Certificate", "certify", "tolerance_for"]


class Certificate(NamedTuple):
    """`violation` bounds LIBSVM's gap, widened to hold the bias, in the units of the scores.

    `excess` is its part on the rows that can rise: what the bias lacks to satisfy them all.
    """

    status: Array
    violation: Array
    excess: Array


def tolerance_for(tol: Array, unit: Array) -> Array:
    """`tol`, or less where scores are so small that mere rounding would be within it."""
    return tol * namespace(tol, unit).minimum(10 * unit, 1)


def certify(
    box: Box,
    outcome: Outcome,
    biases: Array,
    tol: Array,
    recompute: Callable[[Array], tuple[Array, Array]],
) -> Certificate:
    """Judge `outcome` with its (groups,) `biases`. In NumPy, it may hold several programs.

    `recompute(doubtful)` gives Kβ and its error, at least where that mask is true.
    """
    xp, beta = namespace(box, outcome), outcome.beta
    unit = xp.ones((), beta.dtype)
    if box.by_margin and box.sums is not None:
        # A program that lacks a class has no margin, and needs none.
        unit = xp.where(box.sums.any(-1), xp.maximum(margin_between(biases), 0), 1)

    def violations(residuals: Array) -> Array:
        """(2, n): how much each row asks for a higher bias, and for a lower one."""
        rise, fall = box.slopes(beta, residuals - box.spread(biases))
        return xp.stack([rise, -fall])

    def widened(each: Array, error: Array) -> Array:
        return each + xp.fmin(error, np.finfo(beta.dtype).max / 4)

    def worst(each: Array) -> Array:
        return xp.maximum(each.max(-1), 0)

    carried = violations(outcome.residuals)
    bounds = widened(carried, outcome.allowance)
    ends = worst(bounds)
    unsure = ~(ends.sum(0) <= tol * unit)
    if not certainly(~unsure):
        # Rows keep their allowance if it takes under a quarter of the room that the solver left.
        seen = worst(carried)
        cleared = bounds <= (seen + xp.maximum(tol * unit - seen.sum(0), 0) / 4)[..., None]
        doubtful = ~cleared.all(0) & unsure[..., None]
        scores, error = recompute(doubtful)
        stored = np.finfo(box.target.dtype).eps * (abs(box.target) + abs(box.spread(biases)))
        afresh = widened(violations(box.target - scores), error + stored)
        ends = worst(xp.where(doubtful, afresh, bounds))
    excess, deficit = ends

    sums = xp.stack([each.sum(-1) for each in box.by_group(beta, 0)], -1)
    drift = abs(sums if box.sums is None else sums - box.sums).sum(-1)
    imbalance = drift / xp.maximum(abs(beta).sum(-1), np.finfo(beta.dtype).tiny)
    violation = xp.maximum(xp.where(unit > 0, (excess + deficit) / unit, np.inf), imbalance)
    failure = xp.where(
        outcome.status == Status.CONVERGED.value, np.int32(Status.IMPRECISE), outcome.status
    )
    proven = (violation <= tol) & (outcome.status < Status.OVERFLOW.value)
    return Certificate(xp.where(proven, np.int32(Status.CONVERGED), failure), violation, excess)
