"""The kernel SVM's hinge loss, trained by optax in the coefficients of all rows."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import (
    Array,
    as_leaf,
    constant,
    is_traced,
    lenient,
    on_host,
    pad_rows,
    working_dtype,
)
from jaxclf.core.certify import judged_against
from jaxclf.core.compiled import compiled
from jaxclf.core.data import Data, features, require
from jaxclf.core.forms import as_fitted
from jaxclf.core.info import Info, flag_invalid
from jaxclf.core.labels import Classes, encode
from jaxclf.core.members import Members
from jaxclf.core.model import decision_function
from jaxclf.core.sparse import dense
from jaxclf.core.types import Labels, Matrix, Optimizer, Scalar, Vector
from jaxclf.kernels import Kernel, Precomputed, kernel_matmul
from jaxclf.kernels.standard import Lookup
from jaxclf.solvers.descent import minimize
from jaxclf.svm.dual import DualSettings, fit_dual, state_job
from jaxclf.svm.model import KernelModel, row_numbers
from jaxclf.svm.soft_margin import SoftMargin


@lenient()
def kernel_loss(
    model: KernelModel,
    X: Matrix,
    y: Labels | None = None,
    *,
    C: Scalar = 1.0,
    sample_weight: Vector | None = None,
    signs: Vector | None = None,
) -> Array:
    """The objective of `jc.svm.fit`, as a pure function that `jax.grad` takes in the whole model.

        ½‖w‖² + C Σᵢ weightᵢ · max(1 - signᵢ · score(xᵢ), 0)

    Args:
        model: a kernel SVM.
        X: (n, d) rows.
        y: (n,) labels from `model.classes`, or else their signs, -1 and +1. Any other label is an
            error, or NaN if it is traced.
        C: the cost of a margin violation.
        sample_weight: (n,) weights.
        signs: (n,) in place of `y`.

    Returns:
        The objective.

    >>> import jaxclf as jc
    >>> X, y = [[1.0], [3.0]], ["a", "b"]
    >>> model, _ = jc.svm.fit(X, y, kernel=jc.kernels.Linear())
    >>> float(kernel_loss(model, X, y))
    0.5
    """
    if (y is None) == (signs is None):
        raise TypeError("kernel_loss takes the labels y, or else their signs.")
    signs = _signs(y, model.classes) if signs is None else jnp.asarray(signs)
    model, X = as_fitted(model, X)
    X = dense(features(X)[0])
    if len(signs) != len(X):
        raise ValueError(f"y has length {len(signs)}, but X has {len(X)} rows.")
    cost = C if sample_weight is None else C * jnp.asarray(sample_weight)
    norm, scores = model.squared_norm(), on_host(decision_function(model, X))
    # The product carries a NaN into the gradient too.
    return _hinge_objective(norm, scores, signs, cost) * (1 + 0 * signs.sum())


def _signs(y: Any, classes: Classes | None) -> Array:
    y = on_host(y)
    if y.ndim > 1:  # A sign for each member of an ensemble.
        return y
    if not is_traced(y):
        present = set(y.tolist())
        if present <= {-1, 1} and not present <= set(classes or ()):
            return y.astype(np.float32)
        return 2 * encode(y, classes)[0].astype(np.float32) - 1
    given = jnp.where((abs(y) == 1).all(), y.astype(np.float32), np.nan)
    if classes is None or classes.labels.dtype.kind not in "biuf":
        return given
    codes = encode(y, classes)[0]
    return jnp.where((codes >= 0).all(), 2 * codes.astype(np.float32) - 1, given)


def fit_primal(
    data: Data,
    members: Members,
    formulation: SoftMargin,
    settings: DualSettings,
    optimizer: Optimizer,
    epochs: int,
) -> tuple[KernelModel, Info]:
    """Full-batch descent. The objective is reported negated, to compare with the dual's.

    The dual of the soft margin `formulation` also says how far it is from the minimum.
    """
    if settings.init is not None or settings.max_steps is not None:
        raise ValueError("init and max_steps are SMO's; an optimizer starts at 0, for its epochs.")
    job, valid = state_job(data, members, formulation, settings)
    kernel, tol, C = job.kernel, job.tol, formulation.C
    valid &= require(np.inf > C, "C must be finite when an optimizer is given.")
    (n, width), dtype = data.X.shape, working_dtype(data.X)
    origin = kernel.centre_for(data)
    points = pad_rows(dense(data.X), n, dtype, origin)
    product = kernel
    if isinstance(kernel, Precomputed):
        product, points = Lookup(points), np.arange(n, dtype=dtype)[:, None]
    signs = members.signs(data.y).astype(dtype)
    rows, weight = (points, signs), (C * data.weight).astype(dtype)
    zeros = np.zeros(signs.shape, dtype), np.zeros(signs.shape[1], dtype)
    params, info, _ = minimize(
        _loss, zeros, rows, weight, (product, rows, weight), optimizer=optimizer, epochs=epochs,
        tol=tol * 1e-2, patience=max(epochs // 10, 1), keep_best=True, progress=settings.progress,
    )  # fmt: skip
    objective = on_host(_objectives(params, product, rows, weight))
    fixed = constant(data), members, constant(formulation)
    _, dual = fit_dual(*fixed, DualSettings(constant(kernel), tol / 10))
    info = judged_against(info, objective, -dual.objective, 0, tol)
    points, coef, bias = map(as_leaf, (points, on_host(params[0]) * (signs != 0), params[1]))
    model = KernelModel(
        kernel, points, coef, bias, origin, row_numbers(np.arange(n), n), width, data.classes
    )
    return model, flag_invalid(replace(info, objective=-objective), valid)


def _loss(params: Any, rows: Any, weight: Array, fixed: Any, key: Any) -> Array:
    # There is a coefficient for each row, so the rows come whole and unpadded, in `fixed`.
    return _objectives(params, *fixed).sum()


@compiled
def _objectives(params: Any, kernel: Kernel, rows: Any, weight: Array) -> Array:
    (coef, bias), (points, signs) = params, rows
    coef = coef * abs(signs)
    expansion = kernel_matmul(kernel, points, points, coef)
    cost = weight[:, None] * abs(signs)
    return _hinge_objective((coef * expansion).sum(0), expansion + bias, signs, cost)


def _hinge_objective(squared_norm: Array, scores: Array, signs: Array, cost: Array) -> Array:
    return squared_norm / 2 + (cost * jnp.maximum(1 - signs * scores, 0)).sum(0)
