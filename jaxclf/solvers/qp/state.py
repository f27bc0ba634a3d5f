"""The working-set solver's problem, its sizes and its state."""

from typing import NamedTuple

from jaxclf.core.arrays import Array
from jaxclf.core.pytree import pytree, static
from jaxclf.kernels.base import Kernel
from jaxclf.solvers.qp.box import Box
from jaxclf.solvers.qp.row_cache import RowCache
from jaxclf.solvers.qp.shards import ONE_DEVICE, Shards
from jaxclf.solvers.qp.working_set import WorkingSet

_ACTIVE_ROWS = 4096
_ACTIVE_CACHE = 1920  # Under 32 MB in float32, which the allocator reuses without page faults.
_WIDE = 100  # From here on, a kernel value costs far more than reading it from memory.


class Sizes(NamedTuple):
    """Variables in a block and in the active set; rows in the cache, and in one batch of them."""

    block: int
    active: int
    cache: int
    batch: int

    @classmethod
    def of(cls, rows: int, width: int, cache_entries: int, devices: int = 1) -> "Sizes":
        """The sizes for (rows, width) points, where `rows` is `devices` times a `bucket` size."""
        wanted = min(max(rows // 4, 512), _ACTIVE_ROWS)
        fits = devices == 1 and width >= _WIDE and 0.75 * wanted * rows <= cache_entries
        whole = rows <= _ACTIVE_ROWS or fits
        active = rows if whole else _ACTIVE_ROWS // (32 * devices) * 32 * devices
        cache = min(wanted if whole else _ACTIVE_CACHE, active, cache_entries // active)
        block, batch = 256 if active <= 2048 else 512, 32 if active <= _ACTIVE_ROWS else 64
        return cls(min(block, rows), active, max(cache // batch, 1) * batch, batch)


@pytree
class QP:
    """A `Box` with K = kernel(points, points), started from the feasible `start`, or from zero.

    With `shards`, these are one device's rows.
    """

    kernel: Kernel
    points: Array
    box: Box
    start: Array | None
    tol: Array
    max_steps: Array
    sizes: Sizes = static()
    shards: Shards = static(default=ONE_DEVICE)

    @property
    def is_one_active_set(self) -> bool:
        return self.sizes.active == len(self.points) and not self.shards.axes


@pytree
class State:
    """The solver's state.

    Attributes:
        applied: the β that `residuals` are true for; it is `current` once it equals `beta`.
        chosen: the next active set, or the next block if there is one active set.
        rounding: the estimated rounding error of a residual.
        goal: the gap to aim for, which leaves room for that error.
        steps: pairs moved by SMO.
    """

    beta: Array
    applied: Array
    current: Array
    residuals: Array
    chosen: WorkingSet
    cache: RowCache
    rounding: Array
    goal: Array
    steps: Array
    status: Array

    @property
    def residual(self) -> Array:
        return self.chosen.gap
