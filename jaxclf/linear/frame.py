"""The coordinates in which a linear problem is solved, and the way back to the caller's."""

from typing import Any, NamedTuple

import numpy as np

from jaxclf.core.arrays import Array, is_traced, namespace, pad_rows
from jaxclf.core.data import Data, trimmed_mean
from jaxclf.core.sparse import dense, is_sparse

__all__ = ["Frame", "origin_of"]


class Frame(NamedTuple):
    """Rows x become (x - origin) @ basis, and targets lose their `level`; None changes nothing.

    The (d, k) basis has orthonormal columns, so a ridge penalty is the same in both coordinates.
    A point is (m, width + 1): the weights of each output, and then its bias.
    """

    origin: Array | None
    level: Array
    basis: np.ndarray | None = None

    def rows(self, X: Any, count: int, dtype: Any) -> Any:
        """The rows in this frame; dense ones are padded to `count`."""
        if is_sparse(X):
            return X if self.origin is None else _shifted(X, self.origin)
        if self.basis is None:
            return pad_rows(X, count, dtype, self.origin)
        return pad_rows(X, count, dtype, self.origin) @ self.basis

    def into(self, w: Array, b: Array) -> Array:
        """The point of the caller's (d, m) weights and (m,) biases."""
        b = b - self.level + self._at_origin(w)
        return namespace(w, b).column_stack([w.T if self.basis is None else w.T @ self.basis, b])

    def back(self, point: Array) -> tuple[Array, Array]:
        """The caller's weights and biases."""
        w = point[:, :-1].T if self.basis is None else self.basis @ point[:, :-1].T
        return w, point[:, -1] + self.level - self._at_origin(w)

    def offsets(self, width: int) -> Array:
        """(width + 1,) the sizes that cancel in the caller's scores, by weight and in the bias."""
        xp = namespace(self)
        sizes = np.zeros(width) if self.origin is None else abs(self.origin)
        if self.basis is not None and self.origin is not None:
            sizes = sizes @ abs(self.basis)
        return xp.append(sizes, xp.max(abs(xp.asarray(self.level))))

    def rotated(self, X: np.ndarray, weight: np.ndarray) -> "Frame":
        """This frame with a basis of the rows' span in which the columns are nearly orthogonal.

        That takes away what makes a Hessian hard to invert. Weights in the span have the least
        norm. The basis comes from Stewart's QLP decomposition, which unlike an SVD keeps the digits
        of small columns beside large ones. Columns that differ only by rounding count as one.
        """
        used = weight.any(1)
        share = weight[used].sum(1) / weight.sum()
        with np.errstate(all="ignore"):
            X = X[used].astype(np.float64)
            size, rows = np.sqrt(share @ X**2), X if self.origin is None else X - self.origin
        if not np.isfinite(size).all():  # The solver reports the overflow.
            return self
        rows = rows if self.origin is None else rows - share @ rows
        noise = np.finfo(float).eps * (8 + np.sqrt(max(X.shape))) * size
        # Wild cells must not make the other rows' variation pass for rounding.
        typical = trimmed_mean(abs(X[:: -(-len(X) // 256)]))
        noise = np.where(typical > 0, np.minimum(noise, 1e-4 * typical), noise)
        return self._replace(basis=_row_space(np.sqrt(share)[:, None] * rows, noise))

    def _at_origin(self, w: Array) -> Array:
        return 0 if self.origin is None else (self.origin[:, None] * w).sum(0)


def origin_of(data: Data) -> Array | None:
    """Where to centre the rows. Of sparse ones, only columns that are mostly filled in move."""
    if not is_sparse(data.X):
        return data.centre()
    if is_traced(data.X):
        return None
    n, width = data.X.shape
    full = np.flatnonzero(np.bincount(data.X.indices, minlength=width) > n / 2)
    if not len(full):
        return None
    origin = np.zeros(width)
    origin[full] = Data(dense(data.X[:, full]), None, data.weight, True).centre()
    return origin


def _shifted(X: Any, origin: np.ndarray) -> Any:
    from scipy.sparse import csr_array

    return X - csr_array(np.ones((X.shape[0], 1))) @ csr_array(origin[None])


def _row_space(rows: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """(d, min(n, d)) orthonormal columns that span the rows, and then columns of zeros."""
    from scipy.linalg import qr

    R = np.linalg.qr(rows, mode="r") if len(rows) > len(noise) else rows
    # The rank is read where all columns round alike, and the basis where each has its size.
    scaled = qr(R / np.where(noise > 0, noise, 1), mode="r", pivoting=True)
    rank, back = (abs(np.diagonal(scaled[0])) > 1).sum(), np.argsort(scaled[1])
    basis = np.zeros((len(noise), min(R.shape)))
    if rank:
        R, order = qr(scaled[0][:rank, back] * noise, mode="r", pivoting=True)
        basis[order, :rank] = np.linalg.qr(R.T)[0]
    return basis
