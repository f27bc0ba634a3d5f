"""A kernel SVM fit on traced input: static shapes, one precision, and implicit derivatives."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, bucket, pad_rows, working_dtype
from jaxclf.core.compiled import compiled
from jaxclf.core.info import Info, Status
from jaxclf.core.lanes import in_turn_on_cpu
from jaxclf.core.loop import solve
from jaxclf.core.members import stack_rows
from jaxclf.core.mesh import row_shards
from jaxclf.core.platform import platform
from jaxclf.core.sparse import dense
from jaxclf.kernels.standard import Precomputed
from jaxclf.kernels.stored import Tabulated
from jaxclf.solvers.implicit import is_differentiated
from jaxclf.solvers.qp import solver as qp
from jaxclf.solvers.qp.certificate import Certificate, certify, tolerance_for
from jaxclf.solvers.qp.derivative import SMALL, hides_face, with_derivatives
from jaxclf.solvers.qp.recheck import recheck
from jaxclf.solvers.qp.sharded import on_own_rows
from jaxclf.solvers.qp.state import Outcome
from jaxclf.svm.job import Job, cast
from jaxclf.svm.layouts import PlainLayout, SortedLayout
from jaxclf.svm.model import KernelModel, row_numbers

_LEAST_SIZE = 16
_FEW_ROWS = 1024  # Up to here, skipping the rows that are not support vectors saves nothing.


def fit(job: Job) -> tuple[KernelModel, Info]:
    """Every training row stays in the model, most with a coefficient of zero."""
    data, dtype, origin = job.data, working_dtype(job.data.X), job.origin()
    n, devices = data.X.shape[0], row_shards()
    points = jnp.asarray(pad_rows(dense(job.points()), n, dtype, origin))
    kernel, needed = job.solver_kernel(dtype), job.rows(job.order())
    size = n if devices else bucket(max(map(len, needed)), _LEAST_SIZE)
    few_shot = n <= SMALL and not devices and not isinstance(job.kernel, Precomputed)
    kernel, variables = Tabulated.of(kernel, points) if few_shot else (kernel, points)
    sizes = qp.Sizes.of(size, points.shape[1], job.cache_mb, dtype, devices or 1)
    y = jnp.zeros(n, dtype) if data.y is None else jnp.asarray(data.y)
    weight = jnp.asarray(data.weight, dtype)
    tol, unit = (jnp.asarray(a, dtype) for a in (job.tol, job.formulation.unit(data)))
    tol, unit = jax.lax.stop_gradient((tol, unit))
    warm = job.warm_start(len(needed))
    starts = None if warm is None else jnp.zeros((n, len(needed)), dtype).at[warm[0]].add(warm[1]).T

    def fit_member(each: tuple[Array, ...]) -> tuple[Array, Array, Info]:
        member, own, start = each
        # Sharded rows are already padded, and must stay where they are.
        rows, real = (slice(None), 1) if own is None else own
        box = job.box(member, y[rows], weight[rows] * real, dtype)
        if start is not None or box.sums is not None:
            start = box.feasible(jnp.zeros(size, dtype) if start is None else start[rows])
        problem = qp.QP(
            kernel, variables[rows], box, start, tol, jnp.int32(job.max_steps), sizes, unit=unit
        )
        beta, biases, objective, steps, certificate = _solve(problem)
        scale, bias = job.formulation.scale_and_bias(biases)
        bias, violation = job.formulation.settle(bias, certificate, tol * unit)
        coef = jnp.zeros(n, dtype).at[rows].add(beta * real / scale)
        return coef, bias, Info(certificate.status, steps, violation, objective / scale**2)

    each = (np.arange(len(needed)), None if devices else stack_rows(needed, size), starts)
    if len(needed) == 1:
        results = jax.tree.map(lambda a: a[None], fit_member(jax.tree.map(lambda a: a[0], each)))
    else:
        lanes = sizes.lanes(points.shape[1], job.cache_mb, dtype)
        in_turn = (platform().is_cpu and not few_shot) or devices
        results = jax.lax.map(fit_member, each, batch_size=None if in_turn else lanes)
    coef, bias, info = results
    rows: Array
    layout, coef, rows = PlainLayout(), coef.T, np.arange(n)
    if not devices:  # In a mixed order the terms of a score cancel as they come.
        rows = np.random.default_rng(0).permutation(n)
        points, coef, weight = points[rows], coef[rows], weight[rows]
    rows = row_numbers(rows, n)
    if n > _FEW_ROWS and not devices:
        # A row of weight zero has no coefficient, but that coefficient has a derivative.
        used = coef.any(1) | (weight == 0)
        order = jnp.argsort(~used)
        layout, points, coef = SortedLayout(), points[order], coef[order]
        rows = jnp.where(used, rows, -1)[order]
    leaves = points, coef, cast(bias, dtype), origin, rows
    return KernelModel(job.kernel, *leaves, data.X.shape[1], data.classes, layout), info


@compiled
def _solve(problem: qp.QP) -> tuple[Array, Array, Array, Array, Certificate]:
    moving = is_differentiated((problem.kernel, problem.points, problem.box))
    fixed = replace(jax.lax.stop_gradient(problem), differentiated=moving)
    outcome = _run(_iterate, Outcome(True, True, True, False, False), fixed)
    certificate = certify(
        fixed.box,
        outcome,
        fixed.box.bias(outcome.beta, outcome.residuals),
        tolerance_for(fixed.tol, fixed.unit),
        lambda doubtful: _run(_recheck, (True, True), fixed, outcome.beta, doubtful),
    )
    doubtful = hides_face(fixed.box, outcome) | (certificate.violation > fixed.tol * fixed.unit)
    doubtful &= moving & (certificate.status == Status.CONVERGED.value)
    status = jnp.where(doubtful, jnp.int32(Status.IMPRECISE), certificate.status)
    beta, biases, objective = with_derivatives(
        problem.kernel, problem.points, problem.box, outcome.beta, outcome.residuals
    )
    return beta, biases, objective, outcome.steps, certificate._replace(status=status)


def _iterate(problem: qp.QP) -> Outcome:
    kernel, points = problem.kernel.lifted(problem.points)
    return Outcome.of(solve(qp.init, qp.step, replace(problem, kernel=kernel, points=points)))


def _recheck(problem: qp.QP, beta: Array, doubtful: Array) -> tuple[Array, Array]:
    return recheck(problem.kernel, problem.points, beta, doubtful, problem.shards)


def _run(function: Any, by_row: Any, *arguments: Any) -> Any:
    if row_shards():
        return on_own_rows(function, by_row, *arguments)
    return in_turn_on_cpu(function)(*arguments)
