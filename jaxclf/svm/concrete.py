"""A kernel SVM fit on concrete input: merged duplicates, float64 where needed, a compact model."""

from dataclasses import replace
from itertools import chain, pairwise
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclf.core.arrays import as_leaf, bucket, gather_rows, round_up, working_dtype
from jaxclf.core.certify import may_be_rounding, with_enough_digits
from jaxclf.core.info import Info, Status
from jaxclf.core.loop import solve, to_device
from jaxclf.core.members import stack_rows
from jaxclf.core.platform import platform
from jaxclf.core.threads import in_parallel, worker_count
from jaxclf.kernels.rescoring import rescore
from jaxclf.solvers.qp import lockstep
from jaxclf.solvers.qp import queue as qp_queue
from jaxclf.solvers.qp import solver as qp
from jaxclf.solvers.qp.box import Box
from jaxclf.solvers.qp.certificate import certify, tolerance_for
from jaxclf.solvers.qp.state import Outcome
from jaxclf.svm.duplicates import Duplicates, Opposites
from jaxclf.svm.job import Job, cast
from jaxclf.svm.model import KernelModel
from jaxclf.svm.packing import pack

_VARIABLES_PER_QUEUE = 2**15
_FEW_VARIABLES = 2**10  # Solving these takes less time than starting threads does.
# SMO crawls if it needs more steps than these, in all or for each row. Float64 can pivot instead.
_CRAWL, _CRAWL_PER_ROW = 500_000, 100
_NEAR_MISS = 2  # Within this many times tol, float32 is worth a second try.


class _Rows(NamedTuple):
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


class _Solution(NamedTuple):
    """One member: the model's `coef` at the rows `support`, and the dual's `start` for a sequel."""

    support: np.ndarray
    coef: np.ndarray
    bias: float
    start: tuple[np.ndarray, np.ndarray]
    info: Info


def fit(job: Job, progress: bool) -> tuple[KernelModel, Info]:
    data, points = job.data, job.points()
    y = np.zeros(points.shape[0]) if data.y is None else data.y
    duplicates = Duplicates.among(points, y, data.weight)
    twins = Duplicates.of_points(points).leader if duplicates.are_common() else None
    table = _Rows(points, job.origin(), y, data.weight, duplicates, twins)
    rows = {m: each[duplicates.weight[each] > 0] for m, each in enumerate(job.rows())}
    warm = None
    if given := job.warm_start(len(rows)):
        warm = {m: (duplicates.leader[given[0]], beta) for m, beta in enumerate(given[1].T)}

    def attempt(dtype: np.dtype, before: Any) -> tuple[dict[int, _Solution], Info]:
        solutions, unsure, starts, spent = {}, rows, warm, np.zeros(len(rows), np.int32)
        if before:
            solutions, spent = before[0], before[1].steps
            unsure = {
                m: rows[m] for m in np.flatnonzero(may_be_rounding(before[1].status)).tolist()
            }
            starts = {m: solutions[m].start for m in unsure}
        limit = job.max_steps - int(spent[list(unsure)].max())
        if dtype == np.float32:
            limit = min(limit, _CRAWL + _CRAWL_PER_ROW * max(map(len, rows.values())))
        solutions |= _solve_members(job, table, progress, unsure, starts, dtype, limit)
        info = jax.tree.map(lambda *each: np.array(each), *(s.info for s in solutions.values()))
        info.steps[list(unsure)] += spent[list(unsure)]
        if dtype == np.float32 and limit < job.max_steps:
            info.status[info.status == Status.MAX_STEPS] = Status.STALLED
        return solutions, info

    # A second attempt also computes all residuals anew, which helps in float64 too.
    solutions, info = with_enough_digits(attempt, working_dtype(data.X), retry_float64=True)
    support, coef, biases, *_ = zip(*solutions.values(), strict=True)
    member = np.repeat(np.arange(len(rows)), list(map(len, support)))
    entries = np.concatenate(support), member, np.concatenate(coef)
    with np.errstate(all="ignore"):  # An overflow is reported by the status.
        bias = np.array(biases)
        return pack(job, points, table.origin, entries, as_leaf(bias), twins is not None), info


def _solve_members(
    job: Job,
    table: _Rows,
    progress: bool,
    rows: dict[int, np.ndarray],
    starts: dict[int, Any] | None,
    dtype: np.dtype,
    max_steps: int,
) -> dict[int, _Solution]:
    """Solve the members in `rows`, in queues side by side. All take one size, to compile once."""
    points, origin, twins = table.points, table.origin, table.twins
    unit = job.formulation.unit(job.data)
    evenness = np.ones(0) if twins is None else table.duplicates.evenness(table.weight)
    members, size = list(rows), bucket(max(map(len, rows.values())))
    threaded = len(members) * size > _FEW_VARIABLES
    workers = min(worker_count(), len(members)) if threaded else 1
    sizes = qp.Sizes.of(size, points.shape[1], job.cache_mb / workers, dtype)
    if platform().is_cpu:
        solver, count = qp_queue, 1 + len(members) * size // _VARIABLES_PER_QUEUE
    else:
        solver = lockstep if len(members) > 1 else qp_queue
        count = -(-len(members) // sizes.lanes(points.shape[1], job.cache_mb / workers, dtype))
    count = min(round_up(count, workers), len(members))
    queues = [members[first::count] for first in range(count)]
    same_rows = job.members is None or job.members.negative is None
    which, total = (rows[members[0]], size) if same_rows else (None, bucket(points.shape[0]))
    shared = qp.QP(
        job.solver_kernel(dtype),
        to_device(gather_rows(points, which, total, dtype, origin, repeat=True)),
        box=None,  # type: ignore[arg-type]
        start=None,
        tol=dtype.type(job.tol),
        max_steps=np.int32(max_steps),
        sizes=sizes,
        provisional=dtype == np.float32,
        unit=dtype.type(unit),
    )

    def solve_queue(queue: list[int]) -> list[_Solution]:
        padded = np.resize(queue, len(queues[0]))
        own, real = stack_rows([rows[m] for m in padded], size)
        box = job.box(padded[:, None], table.y[own], table.duplicates.weight[own] * real, dtype)
        opposites = Opposites.among(box, None if twins is None else twins[own])
        start = cancelled = None
        if twins is not None:
            cancelled = (opposites.offset * evenness[own]).astype(dtype)
        if starts is not None or box.sums is not None:
            start = np.zeros(own.shape)
            if starts is not None:
                start += [
                    np.bincount(starts[m][0], starts[m][1], points.shape[0])[own[k]]
                    for k, m in enumerate(padded)
                ]
            start = opposites.shift(cast(box, np.float64).feasible(start))

        def run(**fields: Any) -> Outcome:
            problems = replace(shared, cancelled=cancelled, **fields)
            problem = qp_queue.Queue(problems, None if same_rows else own, np.int32(len(queue)))
            state = solve(
                solver.init, solver.step, problem, progress=progress and len(members) == 1
            )
            return Outcome(*map(np.asarray, state.outcomes))

        def read(origin: Opposites, outcomes: Outcome) -> tuple[list[_Solution], Outcome]:
            return _read(job, table, own, origin, outcomes, len(queue))

        solutions, known = read(opposites, run(box=opposites.shifted_box(), start=start))
        near = np.resize([_is_near_miss(each.info, job.tol) for each in solutions], len(padded))
        if dtype != np.float32 or box.epsilon is not None or not near.any():
            return solutions
        # The residuals gathered rounding on the way. A short solve from the exact ones gathers next
        # to none, and is the same program: that for the change of β.
        onward = Opposites(box, known.beta)
        lower, upper = (
            np.where(near[:, None], onward.shift(bound), 0) for bound in (box.lower, box.upper)
        )
        change = run(
            box=Box(known.residuals.astype(dtype), lower, upper, None, box.group, box.sums),
            start=None if start is None else np.zeros_like(start),
            tol=shared.tol / 3,
        )
        allowance = near[:, None] * (known.allowance + change.allowance)
        polished, _ = read(
            onward, change._replace(allowance=allowance, steps=known.steps + change.steps)
        )
        return [
            new if use else old for old, new, use in zip(solutions, polished, near, strict=False)
        ]

    results = (
        in_parallel(solve_queue, queues, progress=progress) if count > 1 else [solve_queue(members)]
    )
    found = dict(zip(chain(*queues), chain(*results), strict=True))
    return {member: found[member] for member in members}


def _is_near_miss(info: Info, tol: float) -> bool:
    return info.status == Status.IMPRECISE and info.residual < _NEAR_MISS * tol


@np.errstate(all="ignore")
def _read(
    job: Job, table: _Rows, rows: np.ndarray, opposites: Opposites, outcomes: Outcome, count: int
) -> tuple[list[_Solution], Outcome]:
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
        _Solution(
            support[parts[m]],
            coef[parts[m]],
            dtype.type(bias[m]),
            (rows[m], usable[m]),
            Info(certificate.status[m], outcomes.steps[m], violation[m], objective[m]),
        )
        for m in range(count)
    ]
    return solutions, outcomes._replace(residuals=box.target - scores, allowance=2 * errors)
