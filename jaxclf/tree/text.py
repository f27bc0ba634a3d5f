"""A tree as indented text."""

from collections.abc import Sequence

import numpy as np

from jaxclf.core.data import require
from jaxclf.core.digits import map_arrays
from jaxclf.tree.model import Tree

__all__ = ["to_text"]


def to_text(model: Tree, names: Sequence[str] | None = None, max_depth: int | None = None) -> str:
    """A line for each branch, with the prediction where it ends or is cut off at `max_depth`.

    Thresholds have as many digits as they need to send every row the same way as the tree.

    Args:
        model: a concrete tree.
        names: one for each feature; by default x[0], x[1], ...
        max_depth: the most splits to show on a path; None for all.

    Returns:
        The lines, indented by depth.

    >>> import jaxclf as jc
    >>> model, _ = jc.tree.fit([[1.0], [2.0], [4.0]], ["low", "low", "high"])
    >>> print(jc.tree.to_text(model, names=["level"]))
    level <= 3: 'low' (100% of 2 rows)
    level > 3: 'high' (100% of 1 row)
    """
    tree = map_arrays(np.asarray, model)
    names = [f"x[{j}]" for j in range(tree.width)] if names is None else list(map(str, names))
    require(len(names) == tree.width, f"names has {len(names)} entries for {tree.width} features.")
    lines, pending = [], [(0, 0, "all rows")]
    while pending:
        node, depth, condition = pending.pop()
        indent, left = "    " * (depth - 1), tree.child[node]
        if left == 0 or depth == max_depth:
            lines.append(f"{indent}{condition}: {_prediction(tree, node)}{' ...' if left else ''}")
            continue
        if depth:
            lines.append(indent + condition)
        name, threshold = names[tree.feature[node]], str(tree.threshold[node]).removesuffix(".0")
        name = name if name.isprintable() else repr(name)
        pending.append((left + 1, depth + 1, f"{name} > {threshold}"))
        pending.append((left, depth + 1, f"{name} <= {threshold}"))
    return "\n".join(lines)


def _prediction(tree: Tree, node: int) -> str:
    weight, rows = tree.weight[node], tree.rows[node]
    label, share = (tree.classes or ())[weight.argmax()], weight.max() / weight.sum()
    return f"{label!r} ({share:.0%} of {rows:,} row{'s' * int(rows != 1)})"
