"""Models that score a row by its kernel values against support vectors."""

import functools
from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, bucket, is_traced, lenient, matmul, namespace, on_host
from jaxclf.core.compiled import compiled
from jaxclf.core.digits import is_far, is_far_from, precisely
from jaxclf.core.labels import Classes
from jaxclf.core.model import Model, softmax_probabilities
from jaxclf.core.primitives import scramble
from jaxclf.core.pytree import pytree, static
from jaxclf.core.sparse import is_sparse, traceable
from jaxclf.kernels.base import Kernel
from jaxclf.kernels.sparse import SparseVectors, sparse_matmul
from jaxclf.kernels.standard import Linear, Precomputed
from jaxclf.svm.few_rows import HostCopy, is_little_work
from jaxclf.svm.layouts import PlainLayout

__all__ = ["KernelModel", "row_numbers"]


@pytree
class KernelModel(Model):
    """What every kernel fit returns: score(x) = Σᵢ αᵢyᵢ K(xᵢ, x) + b.

    `support`, `support_vectors`, `dual_coef`, `b` and `w` are the textbook values. The first three
    have a length that depends on the solution, so under `jit` use `dual_coef_by_row`. The fields
    are laid out for speed: centred, in a mixed order, and padded with zero coefficients.

    Attributes:
        kernel: K.
        vectors: (s, d); for a precomputed kernel, (s, 1) row numbers; for wide sparse rows, the
            `values`, `columns` and `starts` of a CSR matrix.
        coef: (s,), or (s, k) for scores that share the vectors.
        bias: () or one for each score, for centred rows.
        origin: (d,) what is subtracted from a row, or None where the kernel does not allow that.
        rows: (s,) each vector's row in the training set; -1 for padding.
        width: The number of columns of `X`.
        classes: The sorted labels; None for a regression.
        layout: How the vectors are arranged, which changes no score.
        probabilistic: Whether the scores are logits, so that `predict_proba` applies.

    >>> import jaxclf as jc
    >>> model, _ = jc.svm.fit([[0.0], [1.0], [3.0]], [0, 0, 1], kernel=jc.kernels.Linear())
    >>> model.support.tolist(), model.dual_coef.round(2).tolist()
    ([1, 2], [-0.5, 0.5])
    """

    kernel: Kernel
    vectors: Array  # Or `SparseVectors`.
    coef: Array
    bias: Array
    origin: Array | None
    rows: Array
    width: int = static()
    classes: Classes | None = static()
    layout: PlainLayout = PlainLayout()
    probabilistic: bool = static(default=False)

    @property
    def n_features(self) -> int:
        return self.width

    @property
    def takes_sparse(self) -> bool:  # type: ignore[override]
        return isinstance(self.vectors, SparseVectors)

    def stored_vectors(self) -> Array:
        """(s, d) `vectors` as a matrix, which is sparse if they are."""
        return self.vectors.matrix(self.width) if self.takes_sparse else on_host(self.vectors)

    def needs_float64(self) -> bool:
        wide = getattr(self.coef, "dtype", None) == np.float64
        return wide or is_far(self.bias) or is_far_from(self.origin, self.vectors)

    def is_quick_on_host(self, X: np.ndarray) -> bool:
        return (
            not self.takes_sparse and is_little_work(len(X), self.vectors) and bool(self._host_copy)
        )

    @functools.cached_property
    def _host_copy(self) -> HostCopy | None:
        return None if is_traced(self) else HostCopy.of(self)

    def scores(self, X: Array) -> Array:
        if self.takes_sparse:
            return sparse_matmul(self.kernel, X, self.vectors, self.columns()) + on_host(self.bias)
        if type(X) is np.ndarray and (copy := self._host_copy) and self.is_quick_on_host(X):
            return copy.expansion(self, X) + np.asarray(self.bias)
        centred = X if self.origin is None else X - self.origin
        return self.layout.expansion(self, centred.astype(self.coef.dtype)) + self.bias

    def probabilities(self, scores: Array) -> Array:
        return (softmax_probabilities if self.probabilistic else super().probabilities)(scores)

    @lenient()
    def columns(self) -> Array:
        """(s,) or (s, k) coefficients, a column for each score."""
        return self.layout.columns(self.coef)

    @lenient()
    def dual_coef_by_row(self, n: int) -> Array:
        """αᵢyᵢ for every training row, in a shape that is static under `jit`.

        Args:
            n: The number of training rows.

        Returns:
            (n,), or (n, k) for k scores; zero for a row that is not a support vector.
        """
        columns = self.columns()
        if namespace(columns, self.rows) is jnp:
            return jax.ops.segment_sum(columns, self.rows.astype(np.int32), n)
        by_row = np.zeros((n, *columns.shape[1:]), columns.dtype)
        by_row[self.support] = self.dual_coef
        return by_row

    @property
    def support(self) -> np.ndarray:
        """The training rows that are support vectors, ascending."""
        return self._of_support(self.rows).astype(np.int32)

    @property
    def support_vectors(self) -> np.ndarray:
        """`X[support]`, to the precision of the fit; a SciPy CSR array if the model is sparse."""
        places = self._of_support(np.arange(len(self.rows)))
        vectors = self.stored_vectors()[places]
        vectors = vectors if self.origin is None else vectors + np.asarray(self.origin)
        return vectors if self.kernel._form is None else self.kernel._form.decode(vectors)

    @property
    def dual_coef(self) -> np.ndarray:
        """αᵢyᵢ for each of `support`, with a column for each score if there are several."""
        return self._of_support(self.columns())

    @property
    def w(self) -> Array:
        """Σᵢ αᵢyᵢxᵢ, for the linear kernel."""
        if not isinstance(self.kernel, Linear):
            raise AttributeError("Only a model with the linear kernel has weights w.")
        return _product(self.stored_vectors().T, self.columns())

    @property
    @lenient()
    def b(self) -> Array:
        """The bias for rows that are not centred."""
        if self.origin is None or self.kernel.stationary:
            return self.bias
        return self.bias - _product(self.origin, self.w)

    def with_columns(self, change: Callable[[Array], Array]) -> KernelModel:
        """The model with `change` applied to the arrays whose last axis runs over its scores."""
        return replace(self, coef=change(on_host(self.coef)), bias=change(on_host(self.bias)))

    def squared_norm(self) -> Array:
        """‖w‖² in the kernel's feature space, for each score."""
        if isinstance(self.kernel, Precomputed):
            raise ValueError("A model with a precomputed kernel does not hold what ‖w‖ needs.")
        if self.takes_sparse:
            coef = on_host(self.columns())
            return (
                coef * sparse_matmul(self.kernel, self.stored_vectors(), self.vectors, coef)
            ).sum(0)
        return precisely(_squared_norm, self)

    def without_idle_rows(self, numbers: Array) -> KernelModel:
        """A traced fit's model with only its support vectors; `numbers` renumbers the rows."""
        return _keep_support(self, numbers, min(bucket(int(_count_support(self))), len(self.rows)))

    def _of_support(self, array: Array) -> np.ndarray:
        """The entries of (s, ...) `array` that belong to support vectors, in their rows' order."""
        try:
            coef, rows, array = map(np.asarray, (self.coef, self.rows, array))
        except jax.errors.TracerArrayConversionError:
            raise TypeError(
                "The number of support vectors is not known under jit, vmap or grad. "
                "model.dual_coef_by_row(len(X)) has a coefficient for every training row."
            ) from None
        used = np.flatnonzero(coef.reshape(len(rows), -1).any(1))
        return np.asarray(array[used[np.argsort(rows[used])]])


def row_numbers(numbers: Array, count: int) -> Array:
    """Positions among `count` rows as a leaf: in float32 where exact, since `jax.grad` needs it."""
    return numbers.astype(np.float32 if count <= 2**24 else np.int32)


def _squared_norm(model: KernelModel) -> Array:
    return (model.columns() * model.layout.expansion(model, model.vectors)).sum(0)


@compiled
def _count_support(model: KernelModel) -> Array:
    return model.coef.reshape(len(model.rows), -1).any(1).sum()


@compiled(static=(2,))
def _keep_support(model: KernelModel, numbers: Array, size: int) -> KernelModel:
    used = model.coef.reshape(len(model.rows), -1).any(1)
    kept = jnp.argsort(scramble(len(used)) - used)[:size]
    rows = row_numbers(jnp.where(used[kept], numbers[kept], -1), len(used))
    return replace(model, vectors=model.vectors[kept], coef=model.coef[kept], rows=rows)


@lenient()
def _product(A: Array, B: Array) -> Array:
    if is_sparse(A):
        return A @ np.asarray(B, np.float64) if namespace(A, B) is np else traceable(A) @ B
    if namespace(A, B) is np:
        return np.asarray(A, np.float64) @ np.asarray(B, np.float64)
    return matmul(A, B)
