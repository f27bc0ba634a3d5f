"""A kernel SVM fit on traced input: static shapes, one precision, and implicit derivatives."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, bucket, pad_rows, working_dtype
from jaxclf.core.info import Info
from jaxclf.core.loop import solve
from jaxclf.core.members import stack_rows
from jaxclf.solvers import qp
from jaxclf.solvers.qp_derivative import with_derivatives
from jaxclf.solvers.qp_queue import Outcome
from jaxclf.svm.job import Job, cast
from jaxclf.svm.model import KernelModel


def fit(job: Job) -> tuple[KernelModel, Info]:
    """Every training row stays in the model, with a zero coefficient unless it is a support vector."""
    data, dtype, origin = job.data, working_dtype(job.data.X), job.origin()
    n = data.X.shape[0]
    points = jnp.asarray(pad_rows(job.points(), n, dtype, origin))
    kernel = job.solver_kernel(dtype)
    needed = job.rows()
    size = bucket(max(map(len, needed)))
    rows, real = stack_rows(needed, size)
    sizes = qp.Sizes.of(size, points.shape[1], job.cache_entries(dtype))
    y = jnp.zeros(n, dtype) if data.y is None else jnp.asarray(data.y)
    weight, tol = jnp.asarray(data.weight, dtype), jnp.asarray(job.tol, dtype)
    warm = job.warm_start(len(rows))
    starts = None if warm is None else jnp.zeros((n, len(rows)), dtype).at[warm[0]].add(warm[1]).T

    def fit_member(each: tuple[Array, ...]) -> tuple[Array, Array, Info]:
        member, rows, real, start = each
        box = job.box(member, y[rows], weight[rows] * real, dtype)
        if start is not None or box.sums is not None:
            start = box.feasible(jnp.zeros(size, dtype) if start is None else start[rows])
        problem = qp.QP(kernel, points[rows], box, start, tol, jnp.int32(job.max_steps), sizes)
        beta, biases, info = _solve(problem)
        scale, bias = job.formulation.scale_and_bias(biases)
        coef = jnp.zeros(n, dtype).at[rows].add(beta * real / scale)
        return coef, bias, replace(info, objective=info.objective / scale**2)

    each = (np.arange(len(rows)), rows, real, starts)
    if len(rows) == 1:
        results = jax.tree.map(lambda a: a[None], fit_member(jax.tree.map(lambda a: a[0], each)))
    else:
        results = jax.lax.map(fit_member, each)
    coef, bias, info = results
    model = KernelModel(
        job.kernel,
        points,
        coef.T,
        cast(bias, dtype),
        origin,
        np.arange(n, dtype=np.int32),
        data.X.shape[1],
        data.classes,
    )
    return model, info


@jax.jit
def _solve(problem: qp.QP) -> tuple[Array, Array, Info]:
    beta, residuals, status, steps, gap = _solve_lane(jax.lax.stop_gradient(problem))
    beta, biases, objective = with_derivatives(
        problem.kernel, problem.points, problem.box, beta, residuals
    )
    return beta, biases, Info(status, steps, gap, objective)


# Lanes in lockstep would each wait for the slowest, and copy their caches at every step.
@jax.custom_batching.sequential_vmap
def _solve_lane(problem: qp.QP) -> tuple[Array, ...]:
    return Outcome.of(solve(qp.init, qp.step, problem))
