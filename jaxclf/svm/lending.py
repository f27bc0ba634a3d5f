"""Lending one fit's stored kernel matrix to the next, as a calibration's folds can use it."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxclf.core.sparse import is_sparse
from jaxclf.kernels.base import Kernel
from jaxclf.kernels.stored import Stored, stored

__all__ = ["is_lending", "lending", "release", "stored_or_lent"]


class _Loan(threading.local):
    is_open = False
    #: The structure and the leaves of what `stored` was last given, and its result.
    last: tuple[Any, list[Any], tuple[Stored, np.ndarray]] | None = None


_loan = _Loan()


@contextlib.contextmanager
def lending() -> Iterator[None]:
    """Within this block, this thread's last stored matrix is kept."""
    _loan.is_open = True
    try:
        yield
    finally:
        _loan.is_open, _loan.last = False, None


def is_lending() -> bool:
    return _loan.is_open


def release() -> None:
    """Let the matrix go, since its memory is needed for something else."""
    _loan.last = None


def stored_or_lent(kernel: Kernel, rows: Any, size: int, dtype: np.dtype) -> tuple[Stored, Any]:
    """`stored`, without computing again the matrix that is kept."""
    if not _loan.is_open:
        return stored(kernel, rows, size, dtype)
    entries = (rows.data, rows.indices, rows.indptr) if is_sparse(rows) else rows
    leaves, structure = jax.tree.flatten((kernel, entries, size, dtype.itemsize))
    if _loan.last is None or not _is_same(structure, leaves, *_loan.last[:2]):
        release()
        _loan.last = structure, leaves, stored(kernel, rows, size, dtype)
    return _loan.last[2]


def _is_same(structure: Any, leaves: list[Any], other: Any, others: list[Any]) -> bool:
    return structure == other and all(map(np.array_equal, leaves, others, strict=True))
