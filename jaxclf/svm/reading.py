"""From the outcome of a concrete solve to each member's coefficients and their verdict."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from jaxclf.core.info import Info, Status
from jaxclf.kernels.rescoring import rescore
from jaxclf.solvers.qp.box import Box
from jaxclf.solvers.qp.certificate import certify, tolerance_for
from jaxclf.solvers.qp.state import Outcome
from jaxclf.svm.duplicates import Duplicates, Opposites
from jaxclf.svm.job import Job

__all__ = ["Solution", "Table", "certified", "constant_fit", "polished", "read"]

_NEAR_MISS = 2  # Within this many times tol, float32 is worth a second try.


class Table(NamedTuple):
    """The training rows, as the solver takes them.

    Attributes:
        y, weight: (n,) the caller's own; `duplicates.weight` is that of the merged rows.
        twins: (n,) the same number for equal points, or None if there are hardly any.
    """

    points: np.ndarray
    origin: np.ndarray | None
    y: np.ndarray
    weight: np.ndarray
    duplicates: Duplicates
    twins: np.ndarray | None


class Solution(NamedTuple):
    """One member: the model's `coef` at the rows `support`, and the dual's `start` for a sequel."""

    support: np.ndarray
    coef: np.ndarray
    bias: float
    start: tuple[np.ndarray, np.ndarray]
    info: Info


@np.errstate(all="ignore")
def read(
    job: Job, table: Table, rows: np.ndarray, opposites: Opposites, outcomes: Outcome, count: int
) -> tuple[list[Solution], Outcome]:
    """The first `count` members' coefficients as the model will hold them, and their verdicts.

    The outcomes come back too, in float64, with the residuals that the certificate computed afresh.
    """
    dtype, box, beta = outcomes.beta.dtype, opposites.box, opposites.restore(outcomes.beta)
    residuals = outcomes.residuals.astype(np.float64)
    biases = job.formulation.as_stored(box.bias(beta, residuals))
    scale, bias = np.broadcast_arrays(*job.formulation.scale_and_bias(biases))

    member, place = np.nonzero(beta)
    value = beta[member, place]
    fullness = value / np.where(value > 0, box.upper[member, place], box.lower[member, place])
    source, support, share = table.duplicates.spread(rows[member, place], fullness, table.weight)
    coef = (value[source] * share / scale[member[source]]).astype(dtype)
    ends = np.searchsorted(member[source], np.arange(len(rows) + 1))
    parts = [slice(*pair) for pair in pairwise(ends)]

    scores, errors = box.target - residuals, outcomes.allowance.astype(np.float64)

    def recompute(doubtful: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        hopeless = outcomes.status >= Status.OVERFLOW
        for m in np.flatnonzero((doubtful.any(1) & ~hopeless)[:count]):
            vectors = table.points, support[parts[m]], coef[parts[m]], table.origin
            exact, error = rescore(job.kernel, job.data.X, rows[m, doubtful[m]], *vectors)
            # These scores are exact, and a row's worst rounding seldom meets the worst violation.
            scores[m, doubtful[m]], errors[m, doubtful[m]] = scale[m] * exact, scale[m] * error / 2
        return scores, errors

    outcomes = outcomes._replace(beta=beta, residuals=residuals)
    unit = job.formulation.unit(job.data)
    aim, tol = job.tol * unit, tolerance_for(job.tol, unit) if dtype == np.float32 else job.tol
    certificate = certify(box, outcomes, biases, tol, recompute)
    bias, violation = job.formulation.settle(bias.astype(dtype), certificate, aim)
    objective = box.objective(beta, residuals) / scale**2
    # Coefficients that fit only rounding errors are a worse start than none.
    sound = np.fmin(violation, outcomes.allowance.max(1)) < 100 * aim
    usable = np.where((sound & (certificate.status < Status.OVERFLOW))[:, None], beta, 0)
    solutions = [
        Solution(
            support[parts[m]],
            coef[parts[m]],
            dtype.type(bias[m]),
            (rows[m], usable[m]),
            Info(certificate.status[m], outcomes.steps[m], violation[m], objective[m]),
        )
        for m in range(count)
    ]
    return solutions, outcomes._replace(residuals=box.target - scores, allowance=2 * errors)


def polished(
    solutions: list[Solution], known: Outcome, box: Box, tol: float, solve: Callable[[Box], Outcome]
) -> tuple[Opposites, Outcome] | None:
    """A second solve for the members that just missed `tol`, as `read` takes it; or None.

    Their residuals gathered rounding on the way. A short solve from the exact ones gathers next to
    none, and is the same program: that for the change of β.
    """
    near = [
        s.info.status == Status.IMPRECISE and s.info.residual < _NEAR_MISS * tol for s in solutions
    ]
    if box.epsilon is not None or not any(near):
        return None
    onward, moves = Opposites(box, known.beta), np.resize(near, (len(known.beta), 1))
    lower, upper = (np.where(moves, onward.shift(bound), 0) for bound in (box.lower, box.upper))
    target = known.residuals.astype(box.target.dtype)
    change = solve(Box(target, lower, upper, None, box.group, box.sums))
    return onward, change._replace(
        allowance=moves * (known.allowance + change.allowance),
        steps=known.steps + change.steps,
        # The others are not read again.
        status=np.where(moves[:, 0], change.status, np.int32(Status.OVERFLOW)),
    )


def constant_fit(
    solutions: list[Solution], outcomes: Outcome, box: Box
) -> tuple[Opposites, Outcome] | None:
    """β = 0 for a regression that has not converged, as `read` takes it; or None.

    It fits targets that vary by less than `tol`, if nothing better does.
    """
    if box.epsilon is None or all(s.info.converged for s in solutions):
        return None
    zeros = np.zeros_like(outcomes.beta)
    unmoved = outcomes._replace(beta=zeros, residuals=box.target, allowance=zeros)
    return Opposites.among(box, None), unmoved


def certified(solutions: list[Solution], others: list[Solution]) -> list[Solution]:
    """`solutions`, with each one that has not converged replaced by the other, if that has."""
    pairs = zip(solutions, others, strict=True)
    return [
        other if other.info.converged and not own.info.converged else own for own, other in pairs
    ]
