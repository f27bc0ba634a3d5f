"""From the outcome of a concrete solve to each member's coefficients and their verdict."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from jaxclf.core.info import Info, Status
from jaxclf.solvers.qp.box import Box
from jaxclf.solvers.qp.certificate import certify, tolerance_for
from jaxclf.solvers.qp.state import Outcome
from jaxclf.svm.duplicates import Opposites
from jaxclf.svm.job import Job
from jaxclf.svm.source import Source
from jaxclf.svm.table import Table

__all__ = ["Solution", "certified", "constant_fit", "entries_of", "info_of", "polished", "read"]

_NEAR_MISS = 2  # Within this many times tol, float32 is worth a second try.


class Solution(NamedTuple):
    """One member: the model's `coef` at the rows `support`, and the dual's `start` for a sequel."""

    support: np.ndarray
    coef: np.ndarray
    bias: float
    start: tuple[np.ndarray, np.ndarray]
    status: int
    steps: int
    residual: float
    objective: float


def entries_of(solutions: list[Solution]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row, the solution's number and the value of each non-zero coefficient."""
    support, coef, *_ = zip(*solutions, strict=True)
    number = np.repeat(np.arange(len(solutions)), list(map(len, support)))
    return np.concatenate(support), number, np.concatenate(coef)


def info_of(solutions: Iterable[Solution]) -> Info:
    """An entry for each solution."""
    *_, status, steps, residual, objective = zip(*solutions, strict=True)
    return Info(*np.array([status, steps], np.int32), *np.array([residual, objective]))


@np.errstate(all="ignore")
def read(
    job: Job,
    table: Table,
    source: Source,
    rows: np.ndarray,
    opposites: Opposites,
    outcomes: Outcome,
) -> tuple[list[Solution], Outcome]:
    """The members' coefficients as the model will hold them, and their verdicts.

    The outcomes come back too, in float64, with the residuals that the certificate computed afresh.
    """
    dtype, box, beta = outcomes.beta.dtype, opposites.box, opposites.restore(outcomes.beta)
    residuals = outcomes.residuals.astype(np.float64)
    biases = job.formulation.as_stored(box.bias(beta, residuals))
    scale, bias = np.broadcast_arrays(*job.formulation.scale_and_bias(biases))

    member, place = np.nonzero(beta)
    support, value = rows[member, place], beta[member, place]
    if table.duplicates is not None:
        fullness = value / np.where(value > 0, box.upper[member, place], box.lower[member, place])
        merged, support, share = table.duplicates.spread(support, fullness, job.data.weight)
        member, value = member[merged], value[merged] * share
    coef = (value / scale[member]).astype(dtype)
    ends = np.searchsorted(member, np.arange(len(rows) + 1)).tolist()
    parts = [slice(*pair) for pair in pairwise(ends)]

    scores, errors = box.target - residuals, outcomes.allowance.astype(np.float64)

    def recompute(doubtful: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        hopeless = outcomes.status >= Status.OVERFLOW
        for m in np.flatnonzero(doubtful.any(1) & ~hopeless):
            vectors = support[parts[m]], coef[parts[m]]
            exact, error = source.rescore(job, table, rows[m, doubtful[m]], *vectors)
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
    facts = (each.tolist() for each in (certificate.status, outcomes.steps, violation, objective))
    solutions = [
        Solution(support[part], coef[part], b, (own, start), *rest)
        for part, b, own, start, *rest in zip(
            parts, bias.astype(dtype), rows, usable, *facts, strict=True
        )
    ]
    return solutions, outcomes._replace(residuals=box.target - scores, allowance=2 * errors)


def polished(
    solutions: list[Solution], known: Outcome, box: Box, tol: float, solve: Callable[[Box], Outcome]
) -> tuple[Opposites, Outcome] | None:
    """A second solve for the members that just missed `tol`, as `read` takes it; or None.

    Their residuals gathered rounding on the way. A short solve from the exact ones gathers next to
    none, and is the same program: that for the change of β.
    """
    near = [s.status == Status.IMPRECISE and s.residual < _NEAR_MISS * tol for s in solutions]
    if box.epsilon is not None or not any(near):
        return None
    onward, moves = Opposites(box, known.beta), np.resize(near, (len(known.beta), 1))
    lower, upper = (np.where(moves, onward.shift(bound), 0) for bound in (box.lower, box.upper))
    target = known.residuals.astype(box.target.dtype)
    change = solve(replace(box, target=target, lower=lower, upper=upper))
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
    if box.epsilon is None or all(s.status == Status.CONVERGED for s in solutions):
        return None
    zeros = np.zeros_like(outcomes.beta)
    unmoved = outcomes._replace(beta=zeros, residuals=box.target, allowance=zeros)
    return Opposites.among(box, None), unmoved


def certified(solutions: list[Solution], others: list[Solution]) -> list[Solution]:
    """`solutions`, with each one that has not converged replaced by the other, if that has."""
    pairs = zip(solutions, others, strict=True)
    return [
        other if other.status == Status.CONVERGED != own.status else own for own, other in pairs
    ]
