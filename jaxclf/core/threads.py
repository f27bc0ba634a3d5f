"""Independent fits side by side, on the CPU's cores or on a mesh's devices."""

import contextlib
import contextvars
import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any

import jax

from jaxclf.core.arrays import lenient
from jaxclf.core.platform import choices_of, platform

_devices: contextvars.ContextVar[Sequence[Any]] = contextvars.ContextVar("devices", default=())
_worker = threading.local()


@contextlib.contextmanager
def spread_over(mesh: jax.sharding.Mesh | None) -> Iterator[None]:
    """Within this block, `in_parallel` has a thread for each local device of `mesh`."""
    token = _devices.set(_devices.get() if mesh is None else mesh.local_devices)
    try:
        yield
    finally:
        _devices.reset(token)


def worker_count() -> int:
    """How many independent fits to run side by side."""
    cores = getattr(_worker, "cores", 0) or min(os.process_cpu_count() or 1, 16)
    return len(_devices.get()) or (cores if platform().is_cpu else 1)


def sharers() -> int:
    """How many fits, this thread's among them, run side by side in one device's memory."""
    return getattr(_worker, "sharers", 1)


def in_parallel(
    function: Callable[[Any], Any],
    items: Sequence[Any],
    *,
    progress: bool = False,
    most: int | None = None,
    cancelled: threading.Event | None = None,
) -> list[Any]:
    """`function` of each item, on threads: a solver's inner loop keeps only one core busy.

    At `most` so many run at a time. They share out the cores, for their own parallel work.
    `cancelled` is set if the caller is interrupted or an item fails.
    """
    cores = worker_count()
    threads = max(min(cores, len(items), most or cores), 1)
    if threads == 1 and not (progress or cancelled or _devices.get()):
        with lenient():
            return [function(item) for item in items]
    shares = (1, sharers()) if _devices.get() else (cores // threads, threads * sharers())
    outer = getattr(_worker, "cancelled", ())
    stop, wide = cancelled or threading.Event(), jax.config.jax_enable_x64  # type: ignore[attr-defined]
    devices = itertools.cycle(_devices.get() or [jax.config.jax_default_device])  # type: ignore[attr-defined]
    context, choices = contextvars.copy_context(), platform()
    context.run(_devices.set, ())  # A fit within a worker stays on that worker's device.

    def prepare() -> None:
        _worker.cores, _worker.sharers = shares
        _worker.cancelled, _worker.device = (*outer, stop), next(devices)

    def work(item: Any) -> Any:
        with (
            lenient(),
            jax.enable_x64(wide),
            jax.default_device(_worker.device),
            choices_of(choices),
        ):
            return context.copy().run(function, item)

    results = []
    with ThreadPoolExecutor(threads, initializer=prepare) as pool:
        try:
            for result in pool.map(work, items):
                results.append(result)
                if progress:
                    report(f"{len(results)} of {len(items)} fits", len(results) == len(items))
        except BaseException:
            stop.set()
            pool.shutdown(cancel_futures=True)
            raise
    return results


def stop_if_cancelled() -> None:
    """End a worker whose caller was interrupted, or has failed."""
    if any(event.is_set() for event in getattr(_worker, "cancelled", ())):
        raise CancelledError


def report(line: str, last: bool) -> None:
    """Overwrite the line of progress on standard error."""
    print(f"\r{line}", end="\n" if last else "", file=sys.stderr, flush=True)
