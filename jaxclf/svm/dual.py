"""From a formulation's dual problem to a model: what all kernel SVM fits share."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxclf.core.arrays import Array, is_staged, namespace, product
from jaxclf.core.data import Data, positive, require
from jaxclf.core.info import Info, flag_invalid
from jaxclf.core.members import Members
from jaxclf.core.sparse import dense
from jaxclf.core.types import Scalar
from jaxclf.kernels import RBF, Kernel, Precomputed, scale_gamma
from jaxclf.solvers.qp.state import default_cache_mb
from jaxclf.svm import concrete, traced
from jaxclf.svm.job import Formulation, Job
from jaxclf.svm.model import KernelModel

_ASYMMETRY = 1e-4  # Of a row's norm; far more than float32 rounds a kernel value by.


@dataclass(frozen=True)
class DualSettings:
    """The options that all kernel SVMs take.

    Attributes:
        kernel: by default RBF at `jc.kernels.scale_gamma`.
        tol: the largest violation of optimality that is left, as in LIBSVM.
        init: a model fitted on the same rows, to start from.
        max_steps: the most SMO steps; by default 1,000 for each row, and at least ten million.
        cache_mb: the memory for kernel values; by default 2,048, or a quarter of an accelerator's.
        progress: whether to report on standard error.
    """

    kernel: Kernel | None = None
    tol: Scalar = 1e-3
    init: KernelModel | None = None
    max_steps: int | None = None
    cache_mb: float | None = None
    progress: bool = False

    def budget_mb(self) -> float:
        return default_cache_mb() if self.cache_mb is None else self.cache_mb


def fit_dual(
    data: Data, members: Members | None, formulation: Formulation, settings: DualSettings
) -> tuple[KernelModel, Info]:
    """Solve each member's dual. The model has a score column, and the info an entry, for each."""
    job, valid = state_job(data, members, formulation, settings)
    # Support vectors can be counted, and float64 taken up, only if nothing is traced.
    if is_staged(data, formulation, job.kernel, job.tol, job.init):
        model, info = traced.fit(job)
        return model, flag_invalid(info, valid)
    return concrete.fit(job, settings.progress)


def state_job(
    data: Data, members: Members | None, formulation: Formulation, settings: DualSettings
) -> tuple[Job, Any]:
    """The job with its defaults filled in, and whether it is valid."""
    kernel, valid = resolve_kernel(settings.kernel, data)
    tol, init, max_steps = settings.tol, settings.init, settings.max_steps
    if max_steps is None:
        max_steps = max(10_000_000, 1000 * data.X.shape[0])
    cache_mb = settings.budget_mb()
    valid &= positive("tol", tol) & positive("cache_mb", cache_mb)
    valid &= positive("max_steps", max_steps)
    if init is not None and not isinstance(init, KernelModel):
        raise TypeError(f"init must be a kernel SVM's model, not a {type(init).__name__}.")
    max_steps = min(max_steps, 2**31 - 2**16)
    return Job(data, members, formulation, kernel, tol, max_steps, cache_mb, init), valid


def resolve_kernel(kernel: Kernel | None, data: Data) -> tuple[Kernel, Any]:
    """The kernel to use, as the model's own copy, and whether it and the data are valid."""
    rows, width = data.X.shape
    if kernel is None:
        kernel = RBF(scale_gamma(data))
    if not isinstance(kernel, Kernel):
        raise TypeError(f"kernel must be one of jc.kernels, such as RBF(0.1), not {kernel!r}.")
    valid = data.valid & kernel.check(width)
    if isinstance(kernel, Precomputed):
        if rows != width:
            raise ValueError(f"X must be square for a precomputed kernel, but is {rows} x {width}.")
        valid &= _check_symmetry(dense(data.X))
    own = jax.tree.map(lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, kernel)
    return own, valid


def _check_symmetry(K: Array) -> Any:
    """Compare K with its transpose by their products with one vector, which copies neither."""
    probe = np.random.default_rng(0).uniform(1, 2, len(K)).astype(K.dtype)
    probe[::2] *= -1
    xp = namespace(K)
    with np.errstate(all="ignore"):  # An overflow is reported by the fit.
        uneven = abs(product(K, probe) - product(probe, K)) > _ASYMMETRY * xp.sqrt(xp.vecdot(K, K))
    return require(
        ~uneven,
        "X must be symmetric for a precomputed kernel, but differs from its transpose. Pass the "
        "kernel of the training rows with themselves, or (X + X.T) / 2.",
    )


def single(model: KernelModel, info: Info) -> tuple[KernelModel, Info]:
    """The only member of a fit, without the member axis."""
    only = model.with_columns(lambda array: array[..., 0])
    return only, jax.tree.map(lambda leaf: leaf[0], info)
