"""What public functions take. Their docstrings give the shapes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import numpy.typing as npt

if TYPE_CHECKING:  # Slow to import, and a type alias is evaluated only when it is asked for.
    import optax
    import scipy.sparse
    from jax.experimental.sparse import JAXSparse

__all__ = ["Key", "Labels", "Matrix", "Optimizer", "Scalar", "Vector"]

#: (n, d) rows: an array, nested lists, a data frame, or a sparse matrix of SciPy or JAX.
type Matrix = npt.ArrayLike | jax.Array | scipy.sparse.sparray | JAXSparse
#: (n,) labels of any one type that can be sorted.
type Labels = npt.ArrayLike | jax.Array | Sequence[Any]
#: (n,) real numbers, such as weights or targets.
type Vector = npt.ArrayLike | jax.Array
#: One number, which may be traced.
type Scalar = float | np.floating[Any] | np.ndarray | jax.Array
#: Any optax transformation, or a `Partial` that gives one when it is called.
type Optimizer = optax.GradientTransformation | jax.tree_util.Partial
#: From `jax.random.key`.
type Key = jax.Array
