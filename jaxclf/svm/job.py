"""A kernel SVM fit's checked arguments, and the quadratic programs that they describe."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclf.core.arrays import Array, as_leaf, is_traced, namespace, on_host, pad_rows
from jaxclf.core.data import Data
from jaxclf.core.members import Members
from jaxclf.core.sparse import dense, is_sparse
from jaxclf.kernels.base import Kernel
from jaxclf.kernels.standard import Lookup, Precomputed
from jaxclf.solvers.qp.box import Box
from jaxclf.solvers.qp.certificate import Certificate
from jaxclf.svm.model import KernelModel

_MOST_DENSE_ENTRIES = 2**31


class Formulation:
    """One kind of SVM. A subclass is a `@pytree` of its parameters."""

    #: Whether Σβ = 0, which lets the bias absorb a shift of the data under the linear kernel.
    balanced = True

    def box(self, y: Array, weight: Array) -> Box:
        """The dual for (n,) signs or targets `y`."""
        raise NotImplementedError

    def scale_and_bias(self, biases: Array) -> tuple[Array, Array]:
        """From the (groups,) biases of the dual: what β is divided by, and the model's bias."""
        return 1, biases[0]

    def as_stored(self, biases: Array) -> Array:
        """The float64 biases after whatever rounds them on their way into the model."""
        return biases

    def unit(self, data: Data) -> Array:
        """The size of the scores, if it is under 1. The solver aims for that share of `tol`."""
        return 1

    def settle(self, bias: Array, certificate: Certificate, tol: Array) -> tuple[Array, Array]:
        """The bias that the model keeps, and the violation of optimality with it."""
        return bias, certificate.violation


class Job(NamedTuple):
    data: Data
    members: Members | None
    formulation: Formulation
    kernel: Kernel
    tol: Any
    max_steps: int
    cache_mb: float
    init: KernelModel | None

    def order(self) -> np.ndarray:
        """All rows, shuffled: sums over rows that are sorted by class lose digits on the way."""
        return np.random.default_rng(0).permutation(self.data.X.shape[0])

    def rows(self, order: np.ndarray) -> list[np.ndarray]:
        """Each member's rows among `order`, in that order."""
        members = self.members
        if members is None or members.negative is None or is_traced(self.data.y):
            return [order] * (1 if members is None else len(members.positive))
        places = members.rows(replace(self.data, y=self.data.y[order]))
        return [order[np.sort(own, kind="stable")] for own in places]

    def origin(self) -> Array | None:
        """The point to centre on, if centring leaves the solution as it is."""
        return self.kernel.centre_for(self.data, balanced=self.formulation.balanced)

    def points(self) -> Array:
        """The rows as the kernel of `solver_kernel` takes them, once they are dense."""
        if isinstance(self.kernel, Precomputed):
            return np.arange(self.data.X.shape[0], dtype=np.float32)[:, None]
        if is_sparse(self.data.X) and np.prod(self.data.X.shape) > _MOST_DENSE_ENTRIES:
            raise ValueError(
                f"This kernel SVM makes X dense, and its shape {self.data.X.shape} is past the "
                f"limit of {_MOST_DENSE_ENTRIES:,} entries. jc.svm.fit_linear keeps it sparse. So "
                "does a plain fit with a linear, polynomial, sigmoid or RBF kernel of one gamma, "
                f"if cache_mb is at least {math.ceil(4 * self.data.X.shape[0] ** 2 / 2**20):,}."
            )
        return self.data.X

    def solver_kernel(self, dtype: Any) -> Kernel:
        if isinstance(self.kernel, Precomputed):
            return Lookup(as_leaf(pad_rows(dense(self.data.X), self.data.X.shape[0], dtype)))
        return cast(self.kernel, dtype)

    def box(self, member: Array, y: Array, weight: Array, dtype: Any) -> Box:
        """One member's dual, from its rows' labels or targets and their weights."""
        if self.members:
            y = self.members.sign(member, y)
            weight = weight * (y != 0)
        return cast(self.formulation.box(y, weight), dtype)

    def warm_start(self, count: int) -> tuple[Array, Array] | None:
        """The rows and (s, members) coefficients of `init`; padding has coefficient zero."""
        if self.init is None:
            return None
        rows, columns = on_host(self.init.rows).astype(np.int32), on_host(self.init.columns())
        columns = columns.reshape(len(rows), -1)
        if columns.shape[1] != count:
            raise ValueError(f"init has {columns.shape[1]} scores, but this fit has {count}.")
        # Rows that the data no longer have are dropped; any start gives the same optimum.
        inside = (rows >= 0) & (rows < self.data.X.shape[0])
        return rows * inside, columns * inside[:, None]


def cast(tree: Any, dtype: Any) -> Any:
    """`tree` with its floating-point leaves as arrays of `dtype`."""

    def convert(leaf: Any) -> Array:
        array = namespace(leaf).asarray(leaf)
        return array.astype(dtype) if array.dtype.kind == "f" else array

    with np.errstate(over="ignore"):
        return jax.tree.map(convert, tree)
