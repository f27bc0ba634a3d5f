"""Curves and tables that describe a fit."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

import jaxclf as jc
from jaxclf.core.types import Labels
from jaxclf.plot.axes import add_legend, axes_or_new
from jaxclf.selection import GridSearch

_CURVES = {"loss": "solid", "mistakes": "solid", "validation": "dashed"}
_MOST_ANNOTATED = 15


def training_curves(info: jc.Info | Mapping[Any, jc.Info], *, ax: Axes | None = None) -> Axes:
    """Draw the loss, or the mistakes, in each epoch.

    Args:
        info: That of a network, a perceptron or an `optimizer=` fit; or several, by name.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    >>> X, y = [[0.0, 0.0], [1.0, 1.0]], [0, 1]
    >>> training_curves(jc.perceptron.fit(X, y)[1]).get_ylabel()
    'mistakes'
    """
    ax, handles, kinds = axes_or_new(ax), {}, {}
    for number, (name, each) in enumerate(
        (info if isinstance(info, Mapping) else {"": info}).items()
    ):
        if not (curves := [curve for curve in _CURVES if curve in (each.history or {})]):
            raise ValueError("info has no curve: a network, a perceptron or optimizer= gives one.")
        kinds[curves[0]] = True
        for curve in curves:
            values = np.asarray(each.history[curve])
            label = name if name != "" and curve != "validation" else f"{name} {curve}".strip()
            style: dict[str, Any] = {"color": f"C{number}", "linestyle": _CURVES[curve]}
            handles[label] = ax.plot(np.arange(len(values)) + 1, values, **style)[0]
    ax.set(xlabel="epoch", ylabel=" or ".join(kinds))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if len(handles) > 1:
        add_legend(ax, handles)
    return ax


def grid_search(result: GridSearch, *, ax: Axes | None = None) -> Axes:
    """Draw a grid's mean scores, with a frame around the best.

    The grid's first parameter goes down and its second across. Of any more, the best is shown.

    Args:
        result: From `jc.selection.grid_search`.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    >>> X, y = [[0.0], [1.0], [8.0], [9.0]], [0, 0, 1, 1]
    >>> result = jc.selection.grid_search(jc.svm.fit, X, y, {"C": [1.0, 10.0]}, folds=2)
    >>> grid_search(result).get_ylabel()
    'C'
    """
    (down, rows), (across, columns) = [*result.grid.items(), ("", [""])][:2]
    scores = result.mean_scores.reshape(len(rows), len(columns), -1)
    scores = result.sense * np.fmax.reduce(result.sense * scores, axis=2)
    ax = axes_or_new(ax)
    _heat_map(ax, scores, _rounded(rows), _rounded(columns), ".3f", "mean score")
    row, column = np.argwhere(scores == result.best_score)[0]
    ax.add_patch(
        Rectangle((column - 0.5, row - 0.5), 1, 1, fill=False, ec="C1", lw=2, clip_on=False)
    )
    ax.set(xlabel=across, ylabel=down)
    return ax


def confusion_matrix(
    y: Labels, predicted: Labels, *, normalise: bool = False, ax: Axes | None = None
) -> Axes:
    """Draw how often each true label (a row) got each prediction (a column).

    Args:
        y: (n,) true labels.
        predicted: (n,) predictions.
        normalise: Whether to show each row's shares, and not its counts.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    >>> confusion_matrix(["a", "b"], ["a", "a"]).get_xlabel()
    'predicted'
    """
    y, predicted = np.asarray(y), np.asarray(predicted)
    if np.shape(y) != np.shape(predicted) or np.ndim(y) != 1:
        raise ValueError(
            f"y has shape {np.shape(y)} and predicted {np.shape(predicted)}; both must be (n,)."
        )
    labels, codes = np.unique(np.concatenate([y, predicted]), return_inverse=True)
    counts = np.zeros((len(labels), len(labels)))
    np.add.at(counts, tuple(codes.reshape(2, -1)), 1)
    if normalise:
        counts /= np.maximum(counts.sum(1, keepdims=True), 1)
    ax = axes_or_new(ax)
    _heat_map(
        ax, counts, labels, labels, ".2f" if normalise else ".0f", "share" if normalise else "rows"
    )
    ax.set(xlabel="predicted", ylabel="true", aspect="equal")
    return ax


def _heat_map(
    ax: Axes, values: np.ndarray, rows: Any, columns: Any, digits: str, unit: str
) -> None:
    image = ax.imshow(values, cmap="Blues", aspect="auto")
    ax.figure.colorbar(image, ax=ax, label=unit)
    names = list(map(str, columns))
    crowded = len(names) * max(map(len, names)) > 55
    slant: dict[str, Any] = (
        {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    )
    ax.set_xticks(range(len(names)), names, parse_math=False, **slant)
    ax.set_yticks(range(len(rows)), list(map(str, rows)), parse_math=False)
    if max(values.shape) <= _MOST_ANNOTATED:
        dark = np.nanmin(values) + 0.6 * (np.nanmax(values) - np.nanmin(values))
        for (row, column), value in np.ndenumerate(values):
            colour = "white" if value > dark else "black"
            text = format(value, digits)
            ax.text(column, row, text, ha="center", va="center", color=colour, fontsize="x-small")


def _rounded(values: list[Any]) -> list[Any]:
    return [f"{value:.4g}" if isinstance(value, float) else value for value in values]
