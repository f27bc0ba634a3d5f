"""Checked rows as a solver takes them: dense, centred, in one type, and in one of a few sizes."""

import numpy as np

from jaxclf.core.arrays import Array, bucket, constant, is_traced, namespace, pad_rows
from jaxclf.core.data import Data
from jaxclf.core.labels import Classes
from jaxclf.core.pytree import pytree, static
from jaxclf.core.sparse import dense

__all__ = ["Rows"]


@pytree
class Rows:
    """What the driver hands to a fit that is declared `padded`.

    Concrete rows are padded, so that fits of similar sizes share their compiled code. Padding
    repeats a real row, with no weight.

    Attributes:
        X: (n, d) rows less `origin`, in float32, or in float64 if float32 was not enough.
        y: (n,) positions in `classes`; or (n, ...) targets; or None.
        weight: (n,) in the type of `X`.
        origin: (d,) what the model must subtract from the rows that it scores; None if nothing.
        classes: the sorted labels.
        signs: (n,) +1 for the second of two classes, and -1 for the first.

    >>> from jaxclf.core.data import labelled
    >>> rows = Rows.of(labelled([[1.0], [3.0]], ["a", "b"]), np.float32, centred=True)
    >>> rows.X.shape, rows.signs[:2].tolist(), rows.origin.tolist()
    ((64, 1), [-1.0, 1.0], [2.0])
    """

    X: Array
    y: Array
    weight: Array
    origin: Array | None
    classes: Classes | None = static()

    @classmethod
    def of(cls, data: Data, dtype: np.typing.DTypeLike, *, centred: bool) -> Rows:
        n, origin = data.X.shape[0], constant(data.centre()) if centred else None
        size = n if is_traced(data) else bucket(n)
        y, X = data.y, pad_rows(dense(data.X), size, dtype, origin, repeat=True)
        if y is not None:
            y = pad_rows(y, size, dtype if y.dtype.kind == "f" else None, repeat=True)
        return cls(X, y, pad_rows(data.weight, size, dtype), origin, data.classes)

    @property
    def signs(self) -> Array:
        """(n,) +1 for the second of two classes, and -1 for the first."""
        return namespace(self.y).asarray(2 * self.y - 1, self.X.dtype)
