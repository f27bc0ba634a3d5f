"""A queue's box QPs solved side by side under `vmap`, as suits an accelerator."""

import jax
import jax.numpy as jnp

from jaxclf.core.arrays import Array
from jaxclf.core.info import Status, first_status
from jaxclf.core.pytree import pytree
from jaxclf.solvers.qp import solver as qp
from jaxclf.solvers.qp.queue import Queue
from jaxclf.solvers.qp.state import Outcome

__all__ = ["State", "init", "step"]


@pytree
class State:
    """The states of all problems, stacked, and the most steps and the largest gap among them."""

    lanes: qp.State
    status: Array
    steps: Array
    residual: Array

    @classmethod
    def of(cls, lanes: qp.State) -> State:
        finished = (lanes.status != Status.RUNNING.value).all()
        status = first_status((finished, Status.CONVERGED))
        return cls(lanes, status, lanes.steps.max(), lanes.residual.max())

    @property
    def outcomes(self) -> Outcome:
        return Outcome.of(self.lanes)


def init(queue: Queue) -> State:
    return State.of(jax.vmap(lambda index: qp.init(queue[index]))(jnp.arange(len(queue))))


def step(queue: Queue, state: State) -> State:
    def step_lane(index: Array, lane: qp.State) -> qp.State:
        running = lane.status == Status.RUNNING.value
        after = qp.step(queue[index], lane)
        return jax.tree.map(lambda new, old: jnp.where(running, new, old), after, lane)

    return State.of(jax.vmap(step_lane)(jnp.arange(len(queue)), state.lanes))
