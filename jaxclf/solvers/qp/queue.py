"""Several box QPs on subsets of the same points, solved in turn by one compiled loop.

A small problem takes less time than a call from Python does, and the next one inherits its cache's
memory. Each step is still short, so a queue can be interrupted like any solver.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array
from jaxclf.core.fuse import fused
from jaxclf.core.info import Status, first_status
from jaxclf.core.primitives import at, overwrite, take
from jaxclf.core.pytree import pytree
from jaxclf.solvers.qp import solver as qp
from jaxclf.solvers.qp.state import Outcome


@pytree
class Queue:
    """`problems.box`, `.start` and `.cancelled` have a first axis; `count` entries are solved.

    Problem m is on the points `rows[m]`, or on all of them if `rows` is None.
    """

    problems: qp.QP
    rows: Array | None
    count: Array

    @classmethod
    def padded(cls, problems: qp.QP, rows: Array | None, length: int) -> Queue:
        """The queue of all these concrete problems, repeated up to `length`."""
        count = len(problems.box.target)
        own = problems.box, problems.start, problems.cancelled, rows
        box, start, cancelled, rows = jax.tree.map(lambda a: a[np.arange(length) % count], own)
        problems = replace(problems, box=box, start=start, cancelled=cancelled)
        return cls(problems, rows, np.int32(count))

    def __getitem__(self, index: Array) -> qp.QP:
        shared = self.problems
        box, start, cancelled, rows = jax.tree.map(
            lambda a: at(a, index), (shared.box, shared.start, shared.cancelled, self.rows)
        )
        points = shared.points if rows is None else take(shared.points, rows)
        return replace(shared, points=points, box=box, start=start, cancelled=cancelled)

    def __len__(self) -> int:
        return len(self.problems.box.target)


@pytree
class State:
    """`solved` problems have their `outcomes`; `current` is the last state of the one in hand."""

    current: qp.State
    outcomes: Outcome
    solved: Array
    status: Array

    @property
    def steps(self) -> Array:
        return self.current.steps

    @property
    def residual(self) -> Array:
        return self.current.residual


def init(queue: Queue) -> State:
    first = qp.init(queue[jnp.int32(0)])
    outcomes = jax.tree.map(lambda a: jnp.zeros((len(queue), *a.shape), a.dtype), Outcome.of(first))
    return State(first, outcomes, jnp.int32(0), first_status())


def step(queue: Queue, state: State) -> State:
    if len(queue) == 1:
        current = qp.step(queue[0], state.current)
        return State(
            current,
            jax.tree.map(lambda a: a[None], Outcome.of(current)),
            state.solved,
            current.status,
        )
    problem, cache = queue[state.solved], state.current.cache
    old = _or_restart(problem, _without_rows(state.current))
    current = qp.step(problem, replace(old, cache=replace(old.cache, values=cache.values)))
    outcomes = jax.tree.map(
        lambda each, one: overwrite(each, state.solved, one[None]),
        state.outcomes,
        Outcome.of(current),
    )
    solved = state.solved + (current.status != Status.RUNNING.value)
    return State(current, outcomes, solved, first_status((solved == queue.count, Status.CONVERGED)))


def _without_rows(state: qp.State) -> qp.State:
    return replace(state, cache=replace(state.cache, values=None))


@fused
def _or_restart(problem: qp.QP, state: qp.State) -> qp.State:
    """`state` while it runs, and then the first state of `problem`."""
    finished = state.status != Status.RUNNING.value
    return jax.tree.map(
        lambda *both: jnp.where(finished, *both), _without_rows(qp.init(problem)), state
    )
