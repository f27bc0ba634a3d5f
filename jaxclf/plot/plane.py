"""Models of two features, drawn over their data."""

from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.ticker import MaxNLocator

import jaxclf as jc
from jaxclf.core.data import features
from jaxclf.core.sparse import dense
from jaxclf.core.types import Labels, Matrix
from jaxclf.mlp import Network
from jaxclf.plot.axes import add_legend, axes_or_new

_RESOLUTION = 300
_BORDER = 0.1
_ON_MARGIN = 1.001


def decision_regions(
    model: jc.Model,
    X: Matrix,
    y: Labels | None = None,
    *,
    margins: bool | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Colour the plane around some points by a model's predictions.

    A kernel SVM gets rings around its support vectors and, with two classes, dashed margins where
    the score is ±1.

    Args:
        model: Any model of two features.
        X: (n, 2) points.
        y: (n,) their labels or targets, which colour them.
        margins: True draws rings and margins for a linear SVM too, and False for no model.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    >>> X, y = [[0.0, 0.0], [1.0, 1.0]], [0, 1]
    >>> ax = decision_regions(jc.naive_bayes.fit(X, y)[0], X, y)
    """
    ax, X = axes_or_new(ax), _points(X)
    across, up, grid = _frame(ax, X)
    scores = np.asarray(jc.decision_function(model, grid))
    surface = scores.reshape(*across.shape, -1)
    inner: Any = getattr(model, "members", model)
    vectors = getattr(inner, "support_vectors", None)
    if model.classes is None:
        if surface.shape[2] > 1:
            raise ValueError("decision_regions draws one output, but the model has several.")
        shading = ax.contourf(across, up, surface[..., 0], 20, alpha=0.7)
        ax.figure.colorbar(shading, ax=ax, label="prediction")
        fill: dict[str, Any] = {"color": "white"} if y is None else {"c": y, "norm": shading.norm}
        ax.scatter(X[:, 0], X[:, 1], s=20, edgecolors="black", linewidths=0.4, **fill)
        return ax

    winners = np.asarray(model.decide(scores)).reshape(across.shape)
    for label, colour in zip(model.classes, _palette(len(model.classes)), strict=True):
        if (region := winners == label).any():
            ax.contourf(across, up, region, [0.5, 1.5], colors=[colour], alpha=0.2)
    handles = _scatter(ax, X, y, model.classes)
    if scores.ndim == 1:
        # A one-class SVM, whose coefficients are all positive, has no margins.
        two_sided = vectors is not None and (inner.dual_coef < 0).any()
        for level in (0, -1, 1) if margins or (margins is None and two_sided) else (0,):
            if scores.min() < level < scores.max():
                style: dict[str, Any] = {
                    "linestyles": "dashed" if level else "solid",
                    "linewidths": 1.3 - level**2 / 2,
                }
                ax.contour(across, up, surface[..., 0], [level], colors="black", **style)
        if margins and vectors is None and y is not None:
            signs = np.where(np.asarray(y) == model.classes[1], 1, -1)
            vectors = X[signs * jc.decision_function(model, X) <= _ON_MARGIN]
    if vectors is not None and margins is not False:
        ring: dict[str, Any] = {
            "s": 70,
            "facecolors": "none",
            "edgecolors": "black",
            "linewidths": 0.7,
        }
        handles["support vector"] = ax.scatter(*np.asarray(dense(vectors)).T, **ring)
    if handles:
        add_legend(ax, handles)
    return ax


def perceptron_steps(
    info: jc.Info, X: Matrix, y: Labels, *, most: int = 20, ax: Axes | None = None
) -> Axes:
    """Draw a perceptron's boundary after each update, the last in black.

    Args:
        info: From `jc.perceptron.fit(X, y, history=True)`.
        X: (n, 2) points.
        y: (n,) their labels, of two classes.
        most: Of more updates than this, evenly spaced ones are drawn.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    >>> X, y = [[0.0, 0.0], [1.0, 1.0]], [0, 1]
    >>> ax = perceptron_steps(jc.perceptron.fit(X, y, history=True)[1], X, y)
    """
    if "w" not in (info.history or {}):
        raise ValueError("info holds no weights: fit the perceptron with history=True.")
    w, b = np.asarray(info.history["w"]), np.asarray(info.history["b"])
    if w.shape[1:] != (2,):
        raise ValueError("perceptron_steps takes two classes and two features.")
    ax, X = axes_or_new(ax), _points(X)
    _frame(ax, X)
    last = len(w) - 1
    shade = ScalarMappable(Normalize(0, max(last, 1)), "viridis_r")
    for step in np.unique(np.linspace(0, last, most).round().astype(int))[:-1]:
        _line(ax, w[step], b[step], X, color=shade.to_rgba(step), linewidth=1, alpha=0.8)
    _line(ax, w[last], b[last], X, color="black", linewidth=2)
    ax.figure.colorbar(shade, ax=ax, label="update", ticks=MaxNLocator(integer=True))
    add_legend(ax, _scatter(ax, X, y, np.unique(np.asarray(y))))
    return ax


def hidden_units(
    model: Network,
    X: Matrix | None = None,
    y: Labels | None = None,
    *,
    shape: tuple[int, int] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the first hidden layer of a network, as lines or as images.

    Args:
        model: A network with a hidden layer.
        X: (n, 2) points, to draw each unit's line w·x + b = 0 over the decision regions.
        y: (n,) their labels.
        shape: (height, width), to draw each unit's weights as an image, red where positive.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    >>> import jax
    >>> ax = hidden_units(jc.mlp.init(jax.random.key(0), (4, 3, 1)), shape=(2, 2))
    """
    if len(model.weights) < 2:
        raise ValueError("The network has no hidden layer.")
    weights, biases = np.asarray(model.weights[0]).T, np.asarray(model.biases[0])
    if shape is not None:
        return _tiles(axes_or_new(ax), weights.reshape(len(weights), *shape))
    if X is None:
        raise ValueError("hidden_units needs the points X, or the shape of an input image.")
    ax = decision_regions(model, X, y, ax=ax)
    for w, b in zip(weights, biases, strict=True):
        _line(ax, w, b, _points(X), color="dimgray", linewidth=0.9, linestyle="dotted")
    return ax


def _tiles(ax: Axes, images: np.ndarray) -> Axes:
    count, columns = len(images), int(np.ceil(np.sqrt(len(images))))
    images = images / np.maximum(abs(images).max((1, 2), keepdims=True), 1e-30)
    padded = np.pad(images, [(0, -count % columns), (0, 1), (0, 1)], constant_values=np.nan)
    rows = padded.reshape(-1, columns, *padded.shape[1:])
    ax.imshow(np.vstack([np.hstack(row) for row in rows]), cmap="RdBu_r", vmin=-1, vmax=1)
    ax.set_axis_off()
    return ax


def _points(X: Any) -> np.ndarray:
    X = np.asarray(dense(features(X)[0]), np.float64)
    if X.shape[1] != 2:
        raise ValueError(f"X must have two features to be drawn, but has {X.shape[1]}.")
    return X


def _frame(ax: Axes, X: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fix the axes around `X`. Gives a grid's two coordinates, and the grid as rows."""
    border = _BORDER * np.where(np.ptp(X, axis=0), np.ptp(X, axis=0), 1)
    ticks = np.linspace(X.min(0) - border, X.max(0) + border, _RESOLUTION)
    ax.set(xlim=ticks[[0, -1], 0], ylim=ticks[[0, -1], 1])
    across, up = np.meshgrid(*ticks.T)
    return across, up, np.c_[across.ravel(), up.ravel()]


def _palette(count: int) -> Any:
    if count <= 10:
        return mpl.colormaps["tab10"](np.arange(count))
    return mpl.colormaps["turbo"](np.linspace(0, 1, count))


def _scatter(ax: Axes, X: np.ndarray, y: Any, classes: Any) -> dict[Any, Any]:
    """Draw the points, and give the legend's entry for each class."""
    style: dict[str, Any] = {"s": 22, "edgecolors": "white", "linewidths": 0.4, "zorder": 2.5}
    if y is None:
        ax.scatter(*X.T, color="dimgray", **style)
        return {}
    return {
        label: ax.scatter(*X[np.asarray(y) == label].T, color=colour, **style)
        for label, colour in zip(classes, _palette(len(classes)), strict=True)
    }


def _line(ax: Axes, w: np.ndarray, b: Any, X: np.ndarray, **style: Any) -> None:
    """The line w·x + b = 0, if there is one."""
    if (w := w.astype(np.float64)).any():
        nearest = X.mean(0) - w * (w @ X.mean(0) + b) / (w @ w)
        along = np.array([-w[1], w[0]]) / np.linalg.norm(w)
        ax.axline(tuple(nearest), tuple(nearest + along), **style)
