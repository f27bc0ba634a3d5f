"""What the pictures share."""

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes


def axes_or_new(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def add_legend(ax: Axes, handles: dict[Any, Any]) -> None:
    """A legend in which a `$` in a label is a dollar sign, and not mathematics."""
    legend = ax.legend(
        handles.values(), [""] * len(handles), fontsize="small", ncols=1 + len(handles) // 12
    )
    for text, label in zip(legend.get_texts(), handles, strict=True):
        text.set(text=str(label), parse_math=False)
