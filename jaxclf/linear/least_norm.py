"""Of the weights that give the same scores on the training rows, those of least norm.

Concrete dense rows are solved in a basis of their span, and so need none of this.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, is_traced, matmul, namespace
from jaxclf.linear.answer import Answer, rescored
from jaxclf.linear.frame import Frame
from jaxclf.solvers.implicit import anchored
from jaxclf.solvers.newton.objective import NewtonProblem, Objective

__all__ = ["kept_short", "shortened"]


def shortened(
    X: Any, frame: Frame, weight: Array, problem: NewtonProblem, answer: Answer
) -> tuple[Answer, Array]:
    """`answer` projected on the rows' span, and for which problems: those that stay as good.

    The point that comes back is in `frame` without its basis.
    """
    xp, used, bias = namespace(answer), weight.any(1), problem.objective.bias
    w, b = frame.back(answer.point)[0], answer.point[:, -1]
    frame = frame._replace(basis=None)
    if is_traced(w):
        X, rows = jax.lax.stop_gradient(X), problem.objective.design.X
        shorter = _project(rows, used, bias, w)
        shift = matmul(rows, w - shorter)
    else:
        rows = frame.rows(X, X.shape[0], w.dtype)
        shorter = _project_iteratively(rows, used, bias, w)
        shift = rows @ (w - shorter)
    point = xp.column_stack([shorter.T, b + bias * (used[:, None] * shift).sum(0) / used.sum()])
    moved, _ = rescored(problem, answer._replace(point=point), X, frame, *frame.back(point))
    keep = (moved.residual <= answer.residual + problem.tol) & (moved.status <= answer.status)
    answer = answer._replace(point=xp.column_stack([w.T, b]))
    return jax.tree.map(lambda new, old: xp.where(keep, new, old), moved, answer), keep


def kept_short(objective: Objective, answer: Answer, where: Array) -> Answer:
    """A traced `answer` that was `shortened`, with a derivative that stays in the span."""
    X, w, used = objective.design.X, answer.point[:, :-1].T, objective.weight.any(0)
    shorter = _project(X, used, objective.bias, w)
    shift = (used[:, None] * matmul(X, w - shorter)).sum(0) / used.sum()
    motion = jnp.column_stack([shorter.T, answer.point[:, -1] + objective.bias * shift])
    return answer._replace(point=jnp.where(where, anchored(answer.point, motion), answer.point))


def _project(X: Array, used: Array, bias: bool, w: Array) -> Array:
    """(d, m) `w` projected on the span of the traced, dense rows that are `used`."""
    (n, d), used = X.shape, used.astype(X.dtype)[:, None]
    X = used * (X - bias * (used * X).sum(0) / used.sum())
    fixed = jax.lax.stop_gradient(X)
    scale = jnp.linalg.norm(fixed, axis=0)
    A = fixed / jnp.where(scale > 0, scale, 1)
    U, values, Vt = jnp.linalg.svd(A if n <= d else matmul(A.T, A), full_matrices=False)
    kept = values > jnp.finfo(X.dtype).eps * (8 + np.sqrt(max(n, d))) * values[0]
    span = (Vt * kept[:, None] * scale).T
    inverse = jnp.linalg.pinv(span, rtol=jnp.finfo(X.dtype).eps * 8)

    def in_span(vectors: Array) -> Array:
        return matmul(span, matmul(inverse, vectors))

    if n > d:
        return jnp.where(kept.sum() < (scale > 0).sum(), in_span(w), w * (scale > 0)[:, None])
    # With w = Xᵀc, moving the rows also turns their span, by what is new in dXᵀc.
    c = matmul(U, jnp.where(kept, 1 / values, 0)[:, None] * matmul(inverse, w))
    turn = matmul((X - fixed).T, jax.lax.stop_gradient(c))
    return in_span(w) + turn - in_span(turn)


def _project_iteratively(X: Any, used: np.ndarray, bias: bool, w: np.ndarray) -> np.ndarray:
    """The same for concrete rows that are sparse, or too many to factorise."""
    from scipy.sparse.linalg import LinearOperator, lsmr

    def centred(scores: np.ndarray) -> np.ndarray:
        return used * (scores - bias * scores[used].sum() / used.sum())

    rows = LinearOperator(X.shape, lambda v: centred(X @ v), lambda u: centred(u) @ X, dtype=float)
    options = {"atol": 1e-15, "btol": 1e-15, "conlim": 0, "maxiter": 5000}
    return np.stack([lsmr(rows, rows @ column, **options)[0] for column in w.T], axis=1)
