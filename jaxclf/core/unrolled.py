"""Running a solver whose derivative is that of its iterations, and reading its curves."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxclf.core.arrays import Array, is_staged, is_traced, lenient
from jaxclf.core.compiled import compiled
from jaxclf.core.info import Status
from jaxclf.core.lanes import most_in_any_lane
from jaxclf.core.loop import SolverState, solve
from jaxclf.core.programs import as_pytree

__all__ = ["filled", "only_if", "solve_differentiably"]


def solve_differentiably[Problem, State: SolverState](
    init: Callable[[Problem], State],
    step: Callable[[Problem, State], State],
    problem: Problem,
    *,
    most_steps: int,
    if_concrete: Callable[[Problem], Problem],
    if_differentiated: Callable[[Problem], Problem],
    captures: bool,
    progress: bool = False,
) -> tuple[Problem, State]:
    """`core.loop.solve`, which reverse mode can differentiate; gives the problem that it solved.

    Args:
        most_steps: the length of the loop that is differentiated.
        if_concrete: pads a concrete problem to shapes that other problems share.
        if_differentiated: adapts the problem to being differentiated; a module-level function.
        captures: whether a static part of the problem closes over tracers. Those must also be
            among its leaves.
    """
    if not is_staged(problem):
        problem = if_concrete(problem)
        return problem, solve(init, step, problem, progress=progress)
    loops = (
        functools.partial(solve, init, step),
        functools.partial(_fixed_length, init, step, if_differentiated, most_steps),
    )
    # A custom derivative sees only its arguments, so what the loops captured must become one.
    early, fixed = (as_pytree(loop, problem) if captures else Partial(loop) for loop in loops)
    return problem, _with_early_exit(early, fixed, problem)


def filled(curve: Array, count: Array) -> Array:
    """The first `count` entries of `curve`; all of them if traced, where shapes are static."""
    return curve if is_traced(curve, count) else np.asarray(curve)[: int(count)]


def only_if[T](condition: Array, function: Callable[[], T], otherwise: T) -> T:
    """`function()` if `condition` holds. A concrete condition that fails compiles nothing."""
    if is_traced(condition):
        return jax.lax.cond(condition, function, lambda: otherwise)
    return function() if condition else otherwise


@jax.custom_jvp
def _with_early_exit(early: Partial, fixed: Partial, problem: Any) -> Any:
    return early(problem)


@_with_early_exit.defjvp
@lenient()
def _with_early_exit_jvp(primals: Any, tangents: Any) -> Any:
    return jax.jvp(lambda fixed, problem: fixed(problem), primals[1:], tangents[1:])


@compiled(static=(0, 1, 2, 3))
def _fixed_length(init: Any, step: Any, adapt: Any, length: int, problem: Any) -> Any:
    problem = adapt(problem)

    @jax.checkpoint
    def step_or_wait(_: Array, state: Any) -> Any:
        running = state.status == Status.RUNNING.value

        def advance(state: Any) -> Any:
            return jax.tree.map(functools.partial(jnp.where, running), step(problem, state), state)

        return jax.lax.cond(most_in_any_lane(running), advance, lambda state: state, state)

    return jax.lax.fori_loop(0, length, step_or_wait, init(problem))
