"""Scoring a few rows in NumPy, which takes less time than calling a compiled program does."""

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from jaxclf.core.platform import platform
from jaxclf.kernels.base import Kernel

if TYPE_CHECKING:
    from jaxclf.svm.model import KernelModel

__all__ = ["HostCopy", "is_little_work"]

# Up to this many entries of the vectors are read in float64, so that a row's score does not depend
# on the rows beside it.
_SMALL = 2**15
_FEW_ROWS, _FEW_PRODUCTS = 32, 2**16


def is_little_work(rows: int, vectors: Any) -> bool:
    return rows == 1 or (0 < rows <= _FEW_ROWS and rows * vectors.size <= _FEW_PRODUCTS)


class HostCopy(NamedTuple):
    """What a concrete model scores with. Large arrays share its memory."""

    kernel: Kernel
    vectors: np.ndarray
    norms: np.ndarray
    coef: np.ndarray

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, model: KernelModel) -> HostCopy | None:
        """None unless the model is dense and float32, and its kernel a function of products."""
        if model.takes_sparse or not platform().is_cpu or np.ndim(model.vectors) != 2:
            return None
        if getattr(model.coef, "dtype", None) != np.float32:
            return None
        dtype: Any = np.float64 if model.vectors.size <= _SMALL else np.float32
        vectors = np.asarray(model.vectors, dtype)
        norms = np.vecdot(vectors, vectors)
        if not model.kernel.takes_products(norms.max(initial=0)):
            return None
        return cls(jax.tree.map(dtype, model.kernel), vectors, norms, np.asarray(model.coef, dtype))

    @np.errstate(all="ignore")  # An overflow is reported by the prediction.
    def expansion(self, model: KernelModel, X: np.ndarray) -> np.ndarray:
        """The scores of `model` without its bias."""
        X = X if model.origin is None else X - np.asarray(model.origin)
        X = X.astype(self.vectors.dtype)
        K = self.kernel.of_products(X @ self.vectors.T, np.vecdot(X, X)[:, None], self.norms)
        return model.layout.weighted(K, self.coef).astype(np.float32)
