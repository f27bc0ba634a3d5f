"""The working-set solver's problem, its sizes and its state."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclf.core.arrays import Array
from jaxclf.core.platform import CPU, platform
from jaxclf.core.pytree import pytree, static
from jaxclf.kernels.base import Kernel
from jaxclf.solvers.qp.box import Box
from jaxclf.solvers.qp.row_cache import COSTLY_WIDTH, RowCache
from jaxclf.solvers.qp.shards import ONE_DEVICE, Shards

_REUSED_BYTES = 30 * 2**20  # The allocator reuses this much without page faults.
# Block sizes by active rows: larger as a round costs more.
_BLOCKS = ((2048, 128), (3072, 256), (16384, 512), (24576, 768), (math.inf, CPU.block_rows))
WHOLE, _WIDE_WHOLE = 768, 2048  # Up to this many rows are one block.
_WIDE = 100  # From here on, a kernel value costs far more than reading it from memory.


class Sizes(NamedTuple):
    """Variables in a block and in the active set; rows in the cache, and in one batch of them."""

    block: int
    active: int
    cache: int
    batch: int

    @classmethod
    def of(
        cls, rows: int, width: int, cache_mb: float, dtype: Any, devices: int = 1, sharers: int = 1
    ) -> Sizes:
        """The sizes for (rows, width) points, where `rows` is `devices` times a `bucket` size.

        `cache_mb` is for all of the `sharers` that are solved at a time.
        """
        device, entries = platform(), int(cache_mb * 2**20) // np.dtype(dtype).itemsize // sharers
        if device.is_cpu:
            return cls._with_cache(rows, width, entries, dtype, devices, sharers)
        # Computing a block's kernel rows is one launch. Looking them up would be many.
        block = min(rows, device.block_rows, max(math.isqrt(entries) // 128 * 128, 128))
        most = min(device.active_rows, max(entries // block, block), rows)
        whole = most == rows and devices == 1
        active = rows if whole else most // (32 * devices) * 32 * devices
        return cls(min(block, active), active, cache=0, batch=block)

    @classmethod
    def stored(cls, rows: int, width: int, dtype: Any) -> Sizes:
        """The sizes where values are looked up. A block's are scattered, and slow to find."""
        block = 256 if rows > 4096 else 128 if dtype == np.float32 else 160
        # Wide rows need few SMO steps each, which are then cheaper than choosing blocks.
        whole = max(WHOLE, min(3 * width, _WIDE_WHOLE)) if dtype == np.float32 else WHOLE
        return cls(rows if rows <= whole else block, rows, cache=0, batch=8)

    @classmethod
    def _with_cache(
        cls, rows: int, width: int, entries: int, dtype: Any, devices: int, sharers: int
    ) -> Sizes:
        if rows <= min(WHOLE, max(math.isqrt(entries), 128)) and devices == 1:
            return cls(rows, rows, cache=0, batch=rows)
        most, costly = platform().active_rows, width >= COSTLY_WIDTH
        wanted = min(rows // (3 if costly else 4), most)
        wanted = max(wanted, min(rows // 6, 3 * most // 2), 512)
        pays = width >= _WIDE or rows <= 2 * most
        fits = devices == 1 and pays and 0.5 * wanted * rows <= entries
        whole = rows <= most or fits
        halves = min(sharers, 2)  # An ensemble's members mostly have fewer support vectors.
        active = rows if whole else most // halves // (32 * devices) * 32 * devices
        cheap = _REUSED_BYTES // np.dtype(dtype).itemsize // halves
        cache = min(max(wanted * whole, cheap // active), active, entries // active)
        block = next(size for limit, size in _BLOCKS if active <= limit)
        batch = 32 if active <= 4096 else 64
        if width >= _WIDE and active <= 4096:
            block = min(block, 256)
        if costly:  # Compute few values that no variable turns out to need.
            block, batch = min(block, 512), 16 if active <= 24576 else batch
        if dtype == np.float64:  # Pivoting needs all the free variables in one block.
            block = min(max(block, 256), active)
        return cls(min(block, rows), active, max(cache // batch, 1) * batch, batch)

    def lanes(self, width: int, cache_mb: float, dtype: Any) -> int:
        """How many problems without a cache fit in `cache_mb` side by side."""
        each = (self.active + self.block) * (self.block + width) * np.dtype(dtype).itemsize
        return max(int(cache_mb * 2**20) // each, 1)


def default_cache_mb() -> float:
    """A quarter of an accelerator's memory, or 2,048 MB on a CPU, which reports no limit."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 2**33) / 2**22


@pytree
class QP:
    """A `Box` with K = kernel(points, points), started from the feasible `start`, or from zero.

    Attributes:
        shards: if given, the arrays are one device's rows.
        cancelled: (n,) the size of any coefficients that the model will hold beside β, and that
            add only their rounding to its scores.
        provisional: whether to give up as soon as more digits are clearly needed.
        unit, differentiated: while it comes cheaply, the solver aims for `unit` times `tol`, and
            for less if a derivative is being taken.
    """

    kernel: Kernel
    points: Array
    box: Box
    start: Array | None
    tol: Array
    max_steps: Array
    sizes: Sizes = static()
    shards: Shards = static(default=ONE_DEVICE)
    cancelled: Array | None = None
    provisional: bool = static(default=False)
    unit: Array = 1.0
    differentiated: Array | None = None

    @property
    def is_one_active_set(self) -> bool:
        return self.sizes.active == len(self.points) and not self.shards.axes


@pytree
class State:
    """The solver's state.

    Attributes:
        applied: the β that `residuals` are true for; it is `current` once it equals `beta`.
        residual: the gap, which is LIBSVM's stopping criterion.
        age: (n,) for how many active sets running, or blocks if there is one, a row was chosen.
        allowance: (n,) a bound on each residual's rounding error.
        overlap: the typical |K| in the last block, as a share of its diagonal.
        travel: the sum of all squared moves in feature space, each of which was rounded.
        goal: the gap to aim for, which leaves room for that error.
        steps: pairs moved by SMO; a pivot counts as the pairs that would take as long.
    """

    beta: Array
    applied: Array
    current: Array
    residuals: Array
    residual: Array
    age: Array
    cache: RowCache
    allowance: Array
    overlap: Array
    travel: Array
    goal: Array
    steps: Array
    status: Array


class Outcome(NamedTuple):
    """What a certificate needs of the last state."""

    beta: Array
    residuals: Array
    allowance: Array
    status: Array
    steps: Array

    @classmethod
    def of(cls, state: State) -> Outcome:
        return cls(state.beta, state.residuals, state.allowance, state.status, state.steps)
