"""A linear criterion in a kernel's feature space, whose weights are Σᵢ cᵢ φ(xᵢ) over all rows."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, as_leaf, bucket, namespace, on_host, pad_rows
from jaxclf.core.data import Data
from jaxclf.core.info import Info
from jaxclf.core.platform import platform
from jaxclf.core.sparse import dense
from jaxclf.core.threads import sharers
from jaxclf.kernels import Kernel, Precomputed
from jaxclf.kernels.stored import stored
from jaxclf.linear.criterion import Criterion
from jaxclf.linear.fitting import descend
from jaxclf.linear.settings import Settings
from jaxclf.solvers.newton.designs import Gram, KernelRows, span
from jaxclf.solvers.newton.objective import Objective
from jaxclf.solvers.qp.state import default_cache_mb
from jaxclf.svm.job import cast
from jaxclf.svm.model import KernelModel, row_numbers
from jaxclf.svm.sparse import sparse_vectors, stays_sparse

__all__ = ["Expansion", "descended", "first_point", "spanned"]


class Expansion(NamedTuple):
    """The rows as a solver's `design`, whose products `source` gives on `points`."""

    data: Data
    kernel: Kernel
    staged: bool
    sparse: bool
    origin: Array | None
    design: Any
    source: Kernel
    points: Array

    @classmethod
    def of(
        cls, data: Data, kernel: Kernel, settings: Settings, dtype: Any, staged: bool
    ) -> Expansion:
        if settings.features is not None:
            raise ValueError("features stands in for a kernel; pass only one of the two.")
        X, rows = data.X, data.X.shape[0] if staged else bucket(data.X.shape[0])
        sparse = not staged and stays_sparse(X, kernel, default_cache_mb() * 4 / dtype.itemsize)
        origin = None if sparse else kernel.centre_for(data, balanced=settings.bias)
        design = _design(kernel, X, rows, dtype, origin, sparse, staged)
        return cls(data, kernel, staged, sparse, origin, *design)

    def support(self, coef: Array) -> np.ndarray:
        """The rows to keep, in a mixed order, in which the terms of a score cancel as they come."""
        n = self.data.X.shape[0]
        kept = np.arange(n) if self.staged else np.flatnonzero(coef[:n].any(1))
        return np.random.default_rng(0).permutation(kept)

    def model(self, coef: Array, bias: Array) -> KernelModel:
        """From (rows, m) coefficients and (m,) biases."""
        (n, width), kept = self.data.X.shape, self.support(coef)
        size = n if self.staged else bucket(len(kept))
        places = pad_rows(kept + 1, size) - 1
        if self.sparse:
            vectors: Array = sparse_vectors(self.data.X, places, coef.dtype)
        else:
            vectors = as_leaf(self.points[places.clip(0)])
        leaves = as_leaf(pad_rows(coef[kept], size)), bias, self.origin, row_numbers(places, n)
        return KernelModel(self.kernel, vectors, *leaves, width, self.data.classes)


def _design(
    kernel: Kernel, X: Any, rows: int, dtype: Any, origin: Array | None, sparse: bool, staged: bool
) -> tuple[Any, Kernel, Array]:
    """The rows as the solver takes them, and the kernel and points that give those products."""
    if sparse:
        matrix, points = stored(kernel, X, rows, dtype)
        return _as_gram(matrix), matrix, points
    points = pad_rows(dense(X), rows, dtype, origin, repeat=True)
    if isinstance(kernel, Precomputed):
        return Gram(pad_rows(points.T, rows)), kernel, np.arange(rows, dtype=dtype)[:, None]
    own, megabytes = cast(kernel, dtype), rows**2 * dtype.itemsize / 2**20
    if staged or not platform().is_cpu or megabytes > default_cache_mb() / sharers():
        return KernelRows(own, points), kernel, points
    return _as_gram(stored(own, points[: X.shape[0]], rows, dtype)[0]), kernel, points


def _as_gram(matrix: Any) -> Gram:
    return Gram(np.asarray(matrix.values)[:-1])


def first_point(init: Any, objective: Objective, n: int) -> Array:
    """(k, rows + 1) first coefficients and biases."""
    count, rows = objective.loss.target.shape
    if init is None:
        return np.zeros((count, rows + 1), objective.weight.dtype)
    if not isinstance(init, KernelModel) or np.size(init.bias) != count:
        raise ValueError(f"init must be a kernel model of {count} scores, but is {init}.")
    coef = jax.ops.segment_sum(
        init.coef.reshape(-1, count), jnp.where(init.rows < n, init.rows, -1).astype(np.int32), rows
    )
    return on_host(
        jnp.column_stack([coef.T, objective.bias * jnp.ravel(init.bias)]).astype(
            objective.weight.dtype
        )
    )


def spanned(design: Any) -> Any:
    return design if isinstance(design, Gram) else span(design)  # A compiled call would copy it.


def descended(
    objective: Objective, start: Array, criterion: Criterion, settings: Settings
) -> tuple[Array, Info]:
    """The point that the optimizer reaches, and its `Info`, which is not yet judged."""
    if settings.batch_size is not None:
        raise ValueError("batch_size must be None with a kernel: each row has a coefficient.")
    objective = replace(objective, design=spanned(objective.design))
    point, info, _ = descend(_loss, start, (), objective.weight[0], criterion, settings, objective)
    return _masked(on_host(point), objective), info


def _masked(point: Array, objective: Objective) -> Array:
    """Without the coefficients of padding and of weightless rows."""
    xp = namespace(point, objective.weight)
    return point * xp.append(objective.weight[0] > 0, objective.bias)


def _loss(point: Array, rows: Any, weight: Array, objective: Objective, key: Any) -> Array:
    point = _masked(point, objective)
    return objective.value(point, objective.matvec(point)).sum()
