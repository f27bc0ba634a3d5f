"""Running a solver: in one `while_loop` when traced, in interruptible chunks when concrete."""

import functools
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import is_staged
from jaxclf.core.info import Status

Problem = TypeVar("Problem")
State = TypeVar("State")

_CHUNK_SECONDS = 0.25
_worker = threading.local()


def solve(
    init: Callable[[Problem], State],
    step: Callable[[Problem, State], State],
    problem: Problem,
    *,
    progress: bool = False,
) -> State:
    """Apply `step` to `init(problem)` for as long as the state's status is `RUNNING`.

    The state is a pytree with scalar `status`, `steps` and `residual`. `init` and `step` must be
    module-level functions, or nothing compiled is reused; settings belong in `problem`.
    """
    if is_staged(problem):
        return _solve_traced(init, step, problem)
    problem = jax.tree.map(_to_device, problem)
    state: Any = _start(init, problem)
    steps = 1
    while True:
        started = time.perf_counter()
        state = _advance(step, problem, state, np.int32(steps))
        running = int(state.status) == Status.RUNNING
        if progress:
            _report(f"step {int(state.steps):,}, residual {float(state.residual):.2e}", not running)
        if not running:
            return state
        if getattr(_worker, "cancelled", None) and _worker.cancelled.is_set():
            raise CancelledError
        affordable = steps * _CHUNK_SECONDS / (time.perf_counter() - started)
        steps = int(np.clip(affordable, 1, min(4 * steps, 2**24)))


def worker_count() -> int:
    """How many independent fits to run side by side."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, 16)


def in_parallel(
    function: Callable[[Any], Any], items: Sequence[Any], *, progress: bool = False
) -> list[Any]:
    """`function` of each item, on threads: a solver's inner loop keeps only one core busy."""
    cancelled, wide = threading.Event(), jax.config.jax_enable_x64  # type: ignore[attr-defined]

    def work(item: Any) -> Any:
        _worker.cancelled = cancelled
        with jax.enable_x64(wide):
            return function(item)

    results = []
    with ThreadPoolExecutor(worker_count()) as pool:
        try:
            for result in pool.map(work, items):
                results.append(result)
                if progress:
                    _report(f"{len(results)} of {len(items)} fits", len(results) == len(items))
        finally:
            cancelled.set()
            pool.shutdown(cancel_futures=True)
    return results


def _report(line: str, last: bool) -> None:
    print(f"\r{line}", end="\n" if last else "", file=sys.stderr, flush=True)


def _to_device(leaf: Any) -> Any:
    # Small leaves travel faster as arguments; large ones must not travel with every chunk.
    return jax.device_put(leaf) if isinstance(leaf, np.ndarray) and leaf.size > 2**14 else leaf


@functools.partial(jax.jit, static_argnums=(0, 1))
def _solve_traced(init: Any, step: Any, problem: Any) -> Any:
    return jax.lax.while_loop(_is_running, functools.partial(step, problem), init(problem))


@functools.partial(jax.jit, static_argnums=0)
def _start(init: Any, problem: Any) -> Any:
    # A weak type in the first state would compile the chunk twice.
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.asarray(leaf).dtype), init(problem))


@functools.partial(jax.jit, static_argnums=0, donate_argnums=2)
def _advance(step: Any, problem: Any, state: Any, steps: Any) -> Any:
    return jax.lax.while_loop(
        lambda carry: _is_running(carry[0]) & (carry[1] > 0),
        lambda carry: (step(problem, carry[0]), carry[1] - 1),
        (state, steps),
    )[0]


def _is_running(state: Any) -> Any:
    return state.status == Status.RUNNING.value
