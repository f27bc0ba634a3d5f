"""Concrete and traced arrays: telling them apart, their precision, and their padded sizes."""

import contextlib
import math
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

#: A NumPy array, a JAX array or a tracer. Docstrings give the shapes.
type Array = Any

_ALIGNMENT = 64  # XLA on the CPU adopts a buffer with this alignment instead of copying it.
_CACHED_ENTRIES = 2**16
_FEW_ENTRIES = 2**17  # Up to here, compiling a fit takes far longer than running it.
_LONG_ROW = 80


def is_traced(*trees: Any) -> bool:
    """Whether any leaf is a tracer."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def is_staged(*trees: Any) -> bool:
    """Whether JAX operations on these give tracers, as they do under `jit` even for constants."""
    return is_traced(trees) or is_traced(_probe())


@jax.jit
def _probe() -> bool:
    return False


def namespace(*trees: Any) -> ModuleType:
    """`jax.numpy` if any leaf is traced; otherwise NumPy, which has float64 and never compiles."""
    return jnp if is_traced(trees) else np


def constant(tree: Any) -> Any:
    """`stop_gradient`, which leaves concrete arrays in NumPy."""
    return jax.tree.map(lambda leaf: jax.lax.stop_gradient(leaf) if is_traced(leaf) else leaf, tree)


def certainly(condition: Array) -> bool:
    """Whether `condition` is known to hold throughout. A traced one is not."""
    return not is_traced(condition) and bool(np.all(condition))


def widened(array: Array) -> Array:
    """A concrete array in NumPy's float64, which costs no compilation; a traced one as it is."""
    return array if is_traced(array) else np.asarray(array, np.float64)


def product(A: Array, B: Array) -> Array:
    """`matmul`, but in NumPy if both are concrete."""
    return matmul(A, B) if is_traced(A, B) else A @ B


def working_dtype(X: Array) -> np.dtype:
    """float32, unless `X` is float64 and JAX's 64-bit mode is on."""
    wide = X.dtype == np.float64 and jax.config.jax_enable_x64  # type: ignore[attr-defined]
    return np.dtype(np.float64 if wide else np.float32)


def precision(dtype: Any) -> contextlib.AbstractContextManager[Any]:
    """A context in which JAX can compute in `dtype`."""
    return jax.enable_x64(True) if dtype == np.float64 else contextlib.nullcontext()


@contextlib.contextmanager
def lenient() -> Iterator[None]:
    """JAX's default promotion of types and ranks, whatever the caller has chosen for their code.

    It is a decorator too, as `@lenient()`. A derivative rule needs its own, since it runs later.
    """
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


def matmul(A: Array, B: Array) -> jax.Array:
    """`A @ B` at full precision, where an accelerator would round to TF32 or bfloat16."""
    return jnp.matmul(A, B, precision=jax.lax.Precision.HIGHEST)


def thin_matmul(A: Array, B: Array) -> jax.Array:
    """`matmul` of two matrices. XLA's is up to eight times slower if one is a single vector."""
    if len(A) == 1:
        return (A.T * B).sum(0, keepdims=True)
    if B.shape[1] == 1 and len(B) >= _LONG_ROW:
        return (A * B.T).sum(1, keepdims=True)
    return matmul(A, B)


def bucket(size: int, smallest: int = 64) -> int:
    """Round `size` up to one of a few shapes, so that compiled code is reused.

    Powers of two up to 512, multiples of 128 up to 2,048, and then eight sizes to each doubling.
    """
    size = max(size, smallest)
    power = 1 << int(size - 1).bit_length()
    return power if power <= 512 else round_up(size, max(power // 16, 128))


def with_shared_width(X: np.ndarray) -> np.ndarray:
    """Small concrete rows with columns of zeros up to one of a few widths, so as to share programs.

    The widths are multiples of 8, and four to each doubling.
    """
    (rows, width), step = X.shape, max(1 << (X.shape[1] - 1).bit_length(), 64) // 8
    if width % step == 0 or rows * round_up(width, step) > _FEW_ENTRIES:
        return X
    padded = aligned((rows, round_up(width, step)), X.dtype)
    padded[:, :width], padded[:, width:] = X, 0
    return padded


def round_up(size: int, multiple: int) -> int:
    return int(-(-size // multiple) * multiple)


def even_share(size: int, most: int, multiple: int) -> int:
    """`size` if it is at most `most`; else about `most`, a `multiple` that covers it evenly."""
    return size if size <= most else round_up(-(-size // -(-size // most)), multiple)


def pad_rows(
    array: Array, rows: int, dtype: Any = None, origin: Array | None = None, *, repeat: bool = False
) -> Array:
    """A new array of `array - origin`, cast to `dtype` afterwards, and padded to `rows` rows.

    Padding is zeros, or if it may reach a user's kernel, should `repeat` the last row.
    """
    dtype = np.dtype(dtype or array.dtype)
    if is_traced(array, origin):
        shifted = jnp.asarray(array if origin is None else array - origin, dtype)
        widths = [(0, rows - len(array))] + [(0, 0)] * (array.ndim - 1)
        return jnp.pad(shifted, widths, "edge" if repeat else "constant")
    return gather_rows(array, None, rows, dtype, origin, repeat=repeat)


def gather_rows(
    array: Array,
    which: Array | None,
    rows: int,
    dtype: Any,
    origin: Array | None,
    *,
    repeat: bool = False,
) -> Array:
    """`pad_rows` of the concrete `array[which]`, dense or SciPy's, without making that copy.

    None takes all rows.
    """
    shape = (rows, *array.shape[1:])
    padded = aligned(shape, dtype)
    count = array.shape[0] if which is None else len(which)
    stride = -(-_CACHED_ENTRIES // max(math.prod(shape[1:]), 1))
    with np.errstate(over="ignore"):  # Solvers report the overflow.
        for start in range(0, count, stride):
            part = slice(start, min(start + stride, count))
            values = array[part] if which is None else array[which[part]]
            values = values.toarray() if hasattr(values, "toarray") else values
            padded[part] = values if origin is None else values - origin
    padded[count:] = padded[count - 1] if repeat and count else 0
    return padded


def aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An empty array that XLA adopts without a copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    return raw[-raw.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(shape)


def append_columns(X: Array, *columns: Array) -> Array:
    """`X` with more columns."""
    if is_traced(X, columns):
        return jnp.column_stack([X, *columns])
    out = aligned((len(X), X.shape[1] + len(columns)), X.dtype)
    return np.concatenate([X, np.transpose(columns)], 1, out=out)


def sorted_columns(X: Array) -> Array:
    """Each column in ascending order. The rows of a traced `X` must be a power of two."""
    if not is_traced(X):
        return np.sort(X, 0)
    # Batcher's bitonic network swaps whole rows; XLA's sort takes each column alone, and slowly.
    rows, powers = np.arange(len(X), dtype=np.int32), 2 ** np.arange(len(X).bit_length())
    stages = np.array([(run, gap) for run in powers for gap in powers[::-1] if gap < run], np.int32)

    def exchange(X: Array, stage: Array) -> tuple[Array, None]:
        partner, first = X[rows ^ stage[1]], ((rows & stage[0]) == 0) == ((rows & stage[1]) == 0)
        return jnp.where(first[:, None], jnp.minimum(X, partner), jnp.maximum(X, partner)), None

    return jax.lax.scan(exchange, X, stages)[0]


def as_leaf(array: Array) -> Array:
    """An array as a model keeps it: on the device, but in NumPy if JAX would narrow its type."""
    if is_traced(array):
        return array
    return np.asarray(array) if array.dtype.itemsize == 8 else jax.device_put(array)


def on_host(array: Array) -> Array:
    """`array` in NumPy, where slicing and arithmetic compile nothing, unless it is traced."""
    return array if is_traced(array) else np.asarray(array)


def map_tiles(function: Any, X: Array, rows: int) -> Array:
    """Stack `function(position, tile)` over tiles of `rows` rows of `X`."""
    if rows == len(X):
        return function(0, X)
    tiles = pad_rows(X, round_up(len(X), rows), repeat=True).reshape(-1, rows, *X.shape[1:])
    results = jax.lax.map(lambda each: function(*each), (rows * jnp.arange(len(tiles)), tiles))
    return results.reshape(-1, *results.shape[2:])[: len(X)]
