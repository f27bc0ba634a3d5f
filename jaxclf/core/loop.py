"""Running a solver: in one `while_loop` when traced, in interruptible chunks when concrete."""

import functools
import threading
import time
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, is_staged
from jaxclf.core.checkpoints import Checkpointer
from jaxclf.core.compiled import compiled
from jaxclf.core.info import Status
from jaxclf.core.threads import report, stop_if_cancelled

_CHUNK_SECONDS = 0.25
_SMALL = 2**14  # Entries.

_stop = jax.make_user_context(None)


class SolverState(Protocol):
    """A pytree with at least these scalars. A solver is a pure `init` and `step` that make one.

    Attributes:
        status: an int32 `Status`, which is `RUNNING` for as long as steps are to be taken.
        steps, residual: what `progress` reports.
    """

    @property
    def status(self) -> Array: ...
    @property
    def steps(self) -> Array: ...
    @property
    def residual(self) -> Array: ...


def solve[Problem, State: SolverState](
    init: Callable[[Problem], State],
    step: Callable[[Problem, State], State],
    problem: Problem,
    *,
    progress: bool = False,
    first_steps: int | None = None,
) -> State:
    """Apply `step` to `init(problem)` for as long as the state's status is `RUNNING`.

    A traced problem runs in one `while_loop`. A concrete one runs in chunks of a quarter of a
    second, between which it can be interrupted, and is saved if `jc.checkpoint` asks for that.

    Args:
        init, step: module-level functions, or nothing compiled is reused.
        problem: a pytree of the data and of all settings.
        progress: whether to report on standard error.
        first_steps: how many surely fit in the first chunk; by default 1, or 8 if it is small.

    Returns:
        The last state.

    >>> from typing import NamedTuple
    >>> from jaxclf.extend import first_status
    >>> class Root(NamedTuple):
    ...     x: float; status: int = first_status(); steps: int = 0; residual: float = 1.0
    >>> def heron(square, last):
    ...     x = (last.x + square / last.x) / 2
    ...     error = abs(x * x - square)
    ...     return Root(x, first_status((error < 1e-5, Status.CONVERGED)), last.steps + 1, error)
    >>> float(solve(Root, heron, 9.0).x)
    3.0
    """
    if is_staged(problem):
        return _solve_traced(init, step, problem)
    problem = jax.tree.map(to_device, problem)
    small = sum(getattr(leaf, "size", 1) for leaf in jax.tree.leaves(problem)) <= _SMALL
    state, steps = _start(init, problem), first_steps or (8 if small else 1)
    calls = (_start, init, problem), (_advance, step, problem, state, np.int32(steps))
    programs = (function.trace(*arguments) for function, *arguments in calls)
    if checkpointer := Checkpointer.of(programs, problem):
        state = checkpointer.restore(state)
    while True:
        started = time.perf_counter()
        state = _advance(step, problem, state, np.int32(steps))
        running = int(state.status) == Status.RUNNING
        if progress:
            report(f"step {int(state.steps):,}, residual {float(state.residual):.2e}", not running)
        if checkpointer:
            checkpointer.offer(state, final=not running)
        if not running:
            return state
        stop_if_cancelled()
        affordable = steps * _CHUNK_SECONDS / (time.perf_counter() - started)
        steps = int(np.clip(affordable, 1, min(4 * steps, 2**24)))


def stopped_by(event: threading.Event) -> Any:
    """A context in which solvers are traced to give up once `event` is set.

    Nothing else can interrupt a compiled program. Its results then mean nothing.
    """
    return _stop(event)


def to_device(leaf: Any) -> Any:
    """Small arrays travel faster as arguments; large ones must not travel with every chunk."""
    return jax.device_put(leaf) if isinstance(leaf, np.ndarray) and leaf.size > _SMALL else leaf


@compiled(static=(0, 1))
def _solve_traced(init: Any, step: Any, problem: Any) -> Any:
    stop = _stop.value

    def goes_on(state: Any) -> Any:
        if stop is None:
            return _is_running(state)
        # The step count is passed so that each step asks anew.
        ask = functools.partial(jax.pure_callback, vmap_method="sequential")
        return _is_running(state) & ~ask(lambda _: np.bool_(stop.is_set()), np.True_, state.steps)

    return jax.lax.while_loop(goes_on, functools.partial(step, problem), init(problem))


@compiled(static=(0,))
def _start(init: Any, problem: Any) -> Any:
    # A weak type in the first state would compile the chunk twice.
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.asarray(leaf).dtype), init(problem))


@compiled(static=(0,), donated=(2,))
def _advance(step: Any, problem: Any, state: Any, steps: Any) -> Any:
    return jax.lax.while_loop(
        lambda carry: _is_running(carry[0]) & (carry[1] > 0),
        lambda carry: (step(problem, carry[0]), carry[1] - 1),
        (state, steps),
    )[0]


def _is_running(state: Any) -> Any:
    return state.status == Status.RUNNING.value
