"""The kernel SVM's hinge loss, trained by optax in the coefficients of all rows."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, as_leaf, on_host, pad_rows, working_dtype
from jaxclf.core.data import Data, require
from jaxclf.core.info import Info, flag_invalid
from jaxclf.core.members import Members
from jaxclf.core.sparse import dense
from jaxclf.kernels import Kernel, Precomputed, kernel_matmul
from jaxclf.kernels.standard import Lookup
from jaxclf.solvers.descent import minimize
from jaxclf.svm.dual import resolve_kernel
from jaxclf.svm.model import KernelModel


def kernel_loss(
    model: KernelModel, X: Array, signs: Array, *, C: Array = 1.0, sample_weight: Array = 1.0
) -> Array:
    """½‖w‖² + C Σᵢ weightᵢ·max(1 - signᵢ·score(xᵢ), 0), for `signs` of -1 and +1."""
    return _hinge_objective(model.squared_norm(), model.scores(X), signs, C * sample_weight)


def fit_primal(
    data: Data,
    members: Members,
    C: Array,
    *,
    optimizer: Any,
    kernel: Kernel | None = None,
    epochs: int = 1000,
    tol: Any = 1e-3,
    progress: bool = False,
) -> tuple[KernelModel, Info]:
    """Full-batch descent. The objective is reported negated, to compare with the dual's."""
    kernel, valid = resolve_kernel(kernel, data)
    valid &= require(np.inf > C, "C must be finite when an optimizer is given.")
    (n, width), dtype = data.X.shape, working_dtype(data.X)
    origin = data.centre() if kernel.stationary else None
    points = pad_rows(dense(data.X), n, dtype, origin)
    product = kernel
    if isinstance(kernel, Precomputed):
        product, points = Lookup(points), np.arange(n, dtype=dtype)[:, None]
    signs = members.signs(data.y).astype(dtype)
    rows, weight = (points, signs), (C * data.weight).astype(dtype)
    zeros = np.zeros(signs.shape, dtype), np.zeros(signs.shape[1], dtype)
    params, info, _ = minimize(
        _loss, zeros, rows, weight, (product, rows, weight), optimizer=optimizer, epochs=epochs,
        tol=tol * 1e-2, patience=max(epochs // 10, 1), keep_best=True, progress=progress,
    )  # fmt: skip
    objective = on_host(_objectives(params, product, rows, weight))
    each = np.ones(len(objective), np.int32)
    status, steps, residual = (on_host(a) * each for a in (info.status, info.steps, info.residual))
    points, coef, bias = map(as_leaf, (points, on_host(params[0]) * (signs != 0), params[1]))
    model = KernelModel(
        kernel, points, coef, bias, origin, np.arange(n, dtype=np.int32), width, data.classes
    )
    return model, flag_invalid(Info(status, steps, residual, -objective), valid)


def _loss(params: Any, rows: Any, weight: Array, fixed: Any, key: Any) -> Array:
    # There is a coefficient for each row, so the rows come whole and unpadded, in `fixed`.
    return _objectives(params, *fixed).sum()


@jax.jit
def _objectives(params: Any, kernel: Kernel, rows: Any, weight: Array) -> Array:
    (coef, bias), (points, signs) = params, rows
    coef = coef * abs(signs)
    expansion = kernel_matmul(kernel, points, points, coef)
    cost = weight[:, None] * abs(signs)
    return _hinge_objective((coef * expansion).sum(0), expansion + bias, signs, cost)


def _hinge_objective(squared_norm: Array, scores: Array, signs: Array, cost: Array) -> Array:
    return squared_norm / 2 + (cost * jnp.maximum(1 - signs * scores, 0)).sum(0)
