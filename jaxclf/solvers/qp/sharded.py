"""The working-set solver with its rows sharded over the current mesh."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
from jax.sharding import PartitionSpec

from jaxclf.core.mesh import ROWS, row_shards
from jaxclf.solvers.qp.shards import Shards
from jaxclf.solvers.qp.state import QP


def on_own_rows(function: Callable[..., Any], by_row: Any, problem: QP, *vectors: Any) -> Any:
    """`function(problem, *vectors)` on each device's own rows.

    `by_row` says of each result whether it has an entry for each row, or is shared.
    """
    split: Any = PartitionSpec(ROWS)
    whole: Any = PartitionSpec()
    problem = replace(problem, shards=Shards((ROWS,), row_shards()))
    box = replace(jax.tree.map(lambda _: split, problem.box), epsilon=whole, sums=whole)
    shared = jax.tree.map(lambda _: whole, problem)
    layout = replace(shared, kernel=whole, points=split, box=box, start=split)
    return jax.shard_map(
        function,
        in_specs=(layout, *[split] * len(vectors)),
        out_specs=jax.tree.map(lambda own: split if own else whole, by_row),
        check_vma=False,
    )(problem, *vectors)
