"""The coordinates in which a linear problem is solved, and the way back to the caller's."""

from typing import Any, NamedTuple

import numpy as np

from jaxclf.core.arrays import Array, is_traced, namespace, pad_rows, product
from jaxclf.core.data import Data, trimmed_mean
from jaxclf.core.sparse import as_sparse, dense, is_sparse

__all__ = ["Frame", "origin_of", "spans_rows"]

# The most rows or features, whichever are fewer, for which a basis of the rows is computed.
_LARGEST_BASIS = 2048
# Beyond that, the most columns to turn, and how many times the median size they have.
_MOST_TURNED, _LARGE = 64, 30


class Frame(NamedTuple):
    """Rows x become (x - origin) @ basis, and targets lose their `level`; None changes nothing.

    The (d, k) basis has orthonormal columns, so a ridge penalty is the same in both coordinates.
    A point is (m, width + 1): the weights of each output, and then its bias.
    """

    origin: Array | None
    level: Array
    basis: Any = None

    def rows(self, X: Any, count: int, dtype: Any) -> Any:
        """The rows in this frame; dense ones are padded to `count`."""
        if not is_sparse(X):
            X = pad_rows(X, count, dtype, self.origin)
        elif self.origin is not None:
            X = _shifted(X, self.origin)
        if self.basis is None:
            return X
        return as_sparse(X @ self.basis) if is_sparse(X) else X @ self.basis

    def into(self, w: Array, b: Array) -> Array:
        """The point of the caller's (d, m) weights and (m,) biases."""
        b = b - self.level + self._at_origin(w)
        return namespace(w, b).column_stack([w.T if self.basis is None else w.T @ self.basis, b])

    def back(self, point: Array) -> tuple[Array, Array]:
        """The caller's weights and biases."""
        w = point[:, :-1].T if self.basis is None else self.basis @ point[:, :-1].T
        return w, point[:, -1] + self.level - self._at_origin(w)

    def offsets(self, width: int) -> Array:
        """(width + 1,) the sizes that cancel in the caller's scores, by weight and in the bias.

        With a basis they depend on the whole point, and the model must be scored to learn them.
        """
        xp, known = namespace(self), self.origin is not None and self.basis is None
        sizes = abs(self.origin) if known else np.zeros(width)  # type: ignore[arg-type]
        return xp.append(sizes, xp.max(abs(xp.asarray(self.level))))

    def rotated(self, X: Any, weight: np.ndarray) -> Frame:
        """This frame with a basis in which large columns are orthogonal, as a Hessian needs.

        If `spans_rows(X)`, it is a basis of the rows' span, so that weights have the least norm.
        Otherwise only the largest columns turn, among themselves.
        """
        if spans_rows(X):
            return self._replace(basis=_row_space(X, weight, self.origin))
        from scipy.sparse import block_diag, eye_array

        with np.errstate(over="ignore"):
            moved = self.rows(X, X.shape[0], np.float64)
            sizes = np.sqrt((moved * moved).sum(0))
        order = np.argsort(-sizes)
        count = min((sizes > _LARGE * np.median(sizes[sizes > 0])).sum(), _MOST_TURNED)
        if count < 2:
            return self
        large = order[:count]
        origin = None if self.origin is None else self.origin[large]
        turn = _row_space(dense(X[:, large]), weight, origin)
        blocks = block_diag([turn, eye_array(len(order) - count)], "csr")
        return self._replace(basis=blocks[np.argsort(order)])

    def _at_origin(self, w: Array) -> Array:
        if self.origin is None:
            return 0
        return product(self.origin, w)


def spans_rows(X: Any) -> bool:
    """Whether a basis of these concrete rows is affordable."""
    return not is_sparse(X) and min(X.shape) <= _LARGEST_BASIS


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


def _row_space(X: np.ndarray, weight: np.ndarray, origin: np.ndarray | None) -> np.ndarray:
    """(d, min(n, d)) orthonormal columns that span the centred rows, and then columns of zeros.

    This is Stewart's QLP decomposition, which unlike an SVD keeps the digits of small columns
    beside large ones. Columns that differ only by rounding count as dependent.
    """
    from scipy.linalg import qr

    basis, used = np.zeros((X.shape[1], min(X.shape))), weight.any(1)
    share, X = weight[used].sum(1) / weight.sum(), np.clip(X[used], -1e150, 1e150, dtype=float)
    noise = np.finfo(float).eps * (8 + np.sqrt(max(X.shape))) * np.sqrt(share @ X**2)
    # Wild cells must not make the other rows' variation pass for rounding.
    typical = trimmed_mean(abs(X[:: -(-len(X) // 256)]))
    noise = np.where(typical > 0, np.minimum(noise, 1e-4 * typical), noise)
    if origin is not None:
        X -= origin
        X -= share @ X
    X *= np.sqrt(share)[:, None]
    R = np.linalg.qr(X, mode="r") if len(X) > len(noise) else X
    # The rank is read where all columns round alike, and the basis where each has its size.
    R, order = qr(R / np.where(noise > 0, noise, 1), mode="r", pivoting=True)
    if rank := (abs(np.diagonal(R)) > 1).sum():
        R, order = qr(R[:rank, np.argsort(order)] * noise, mode="r", pivoting=True)
        basis[order, :rank] = np.linalg.qr(R.T)[0]
    return basis
