"""A kernel SVM fit on traced input: static shapes, one precision, and implicit derivatives."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, bucket, pad_rows, working_dtype
from jaxclf.core.info import Info
from jaxclf.core.loop import solve
from jaxclf.core.members import stack_rows
from jaxclf.core.mesh import row_shards
from jaxclf.core.sparse import dense
from jaxclf.solvers.qp import solver as qp
from jaxclf.solvers.qp.derivative import with_derivatives
from jaxclf.solvers.qp.queue import Outcome
from jaxclf.solvers.qp.sharded import solve_sharded
from jaxclf.svm.job import Job, cast
from jaxclf.svm.model import KernelModel, SortedKernelModel

_FEW_ROWS = 1024  # Up to here, skipping the rows that are not support vectors saves nothing.


def fit(job: Job) -> tuple[KernelModel, Info]:
    """Every training row stays in the model, most with a coefficient of zero."""
    data, dtype, origin = job.data, working_dtype(job.data.X), job.origin()
    n, devices = data.X.shape[0], row_shards()
    points = jnp.asarray(pad_rows(dense(job.points()), n, dtype, origin))
    kernel, needed = job.solver_kernel(dtype), job.rows()
    size = n if devices else bucket(max(map(len, needed)))
    sizes = qp.Sizes.of(size, points.shape[1], job.cache_entries(dtype), devices or 1)
    y = jnp.zeros(n, dtype) if data.y is None else jnp.asarray(data.y)
    weight, tol = jnp.asarray(data.weight, dtype), jnp.asarray(job.tol, dtype)
    warm = job.warm_start(len(needed))
    starts = None if warm is None else jnp.zeros((n, len(needed)), dtype).at[warm[0]].add(warm[1]).T

    def fit_member(each: tuple[Array, ...]) -> tuple[Array, Array, Info]:
        member, own, start = each
        # Sharded rows are already padded, and must stay where they are.
        rows, real = (slice(None), 1) if own is None else own
        box = job.box(member, y[rows], weight[rows] * real, dtype)
        if start is not None or box.sums is not None:
            start = box.feasible(jnp.zeros(size, dtype) if start is None else start[rows])
        problem = qp.QP(kernel, points[rows], box, start, tol, jnp.int32(job.max_steps), sizes)
        beta, biases, info = _solve(problem)
        scale, bias = job.formulation.scale_and_bias(biases)
        coef = jnp.zeros(n, dtype).at[rows].add(beta * real / scale)
        return coef, bias, replace(info, objective=info.objective / scale**2)

    each = (np.arange(len(needed)), None if devices else stack_rows(needed, size), starts)
    if len(needed) == 1:
        results = jax.tree.map(lambda a: a[None], fit_member(jax.tree.map(lambda a: a[0], each)))
    else:
        results = jax.lax.map(fit_member, each)
    coef, bias, info = results
    kind, coef, rows = KernelModel, coef.T, jnp.arange(n, dtype=jnp.int32)
    if n > _FEW_ROWS and not devices:
        # A row of weight zero has no coefficient, but that coefficient has a derivative.
        used = coef.any(1) | (weight == 0)
        order = jnp.argsort(~used)
        kind, points, coef = SortedKernelModel, points[order], coef[order]
        rows = jnp.where(used, rows, -1)[order]
    leaves = points, coef, cast(bias, dtype), origin, rows
    return kind(job.kernel, *leaves, data.X.shape[1], data.classes), info


@jax.jit
def _solve(problem: qp.QP) -> tuple[Array, Array, Info]:
    solve_one = solve_sharded if row_shards() else _solve_lane
    beta, residuals, status, steps, gap = solve_one(jax.lax.stop_gradient(problem))
    beta, biases, objective = with_derivatives(
        problem.kernel, problem.points, problem.box, beta, residuals
    )
    return beta, biases, Info(status, steps, gap, objective)


# Lanes in lockstep would each wait for the slowest, and copy their caches at every step.
@jax.custom_batching.sequential_vmap
def _solve_lane(problem: qp.QP) -> tuple[Array, ...]:
    return Outcome.of(solve(qp.init, qp.step, problem))
