"""The working-set solver with its rows sharded over the current mesh."""

from dataclasses import replace
from typing import Any

import jax
from jax.sharding import PartitionSpec

from jaxclf.core.loop import solve
from jaxclf.core.mesh import ROWS, row_shards
from jaxclf.solvers.qp import solver as qp
from jaxclf.solvers.qp.queue import Outcome
from jaxclf.solvers.qp.shards import Shards


def solve_sharded(problem: qp.QP) -> Outcome:
    """`solve(qp.init, qp.step, problem)` on each device's own rows."""
    problem = replace(problem, shards=Shards((ROWS,), row_shards()))
    split: Any = PartitionSpec(ROWS)
    whole: Any = PartitionSpec()
    box = replace(jax.tree.map(lambda _: split, problem.box), epsilon=whole, sums=whole)
    layout = replace(
        problem, kernel=whole, points=split, box=box, start=split, tol=whole, max_steps=whole
    )
    return jax.shard_map(
        lambda own: Outcome.of(solve(qp.init, qp.step, own)),
        in_specs=(layout,),
        out_specs=Outcome(split, split, whole, whole, whole),
        check_vma=False,
    )(problem)
