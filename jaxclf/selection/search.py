"""Searching a grid of hyperparameters."""

import dataclasses
import itertools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jax.sharding import Mesh

from jaxclf.core.arrays import is_staged, lenient
from jaxclf.core.fit import Fit, FitFunction, resolve
from jaxclf.core.forms import admitted
from jaxclf.core.info import ConvergenceWarning, FitError, Info
from jaxclf.core.model import Model
from jaxclf.core.threads import in_parallel, spread_over
from jaxclf.core.types import Key, Labels, Matrix, Vector
from jaxclf.selection.folds import FoldsLike
from jaxclf.selection.held_out import Study, fit_options
from jaxclf.selection.metrics import sense
from jaxclf.selection.paths import score_paths
from jaxclf.selection.scoring import MetricLike, Scoring

__all__ = ["GridSearch", "grid_search"]

_LISTED = "params"


class _Listed(dict[str, list[Any]]):
    """The one axis of a list of grids."""


@dataclasses.dataclass(frozen=True, repr=False)
class GridSearch:
    """The result of `grid_search`.

    Attributes:
        grid: the values that were tried, by name; for a list of grids, "params" to each point.
        scores: an axis for each name in `grid`, and a last one for the folds. NaN is a failed fit.
            Of several metrics it is the first, which chooses the best point.
        model, info: the fit on all rows at `best_params`; None without `refit`.
        sense: 1 if the highest score is the best, and -1 if the lowest is.
        by_metric: if there are several metrics, such scores for each.
    """

    grid: dict[str, list[Any]]
    scores: np.ndarray
    model: Model | None = None
    info: Info | None = None
    sense: int = 1
    by_metric: dict[str, np.ndarray] | None = None

    @property
    def mean_scores(self) -> np.ndarray:
        return self.scores.mean(-1)

    @property
    def best_score(self) -> float:
        return self.sense * float(np.nanmax(self.sense * self.mean_scores))

    @property
    def best_params(self) -> dict[str, Any]:
        """The point with the best mean score; of several, the first."""
        best = np.unravel_index(np.nanargmax(self.sense * self.mean_scores), self.scores.shape[:-1])
        point = {name: values[i] for (name, values), i in zip(self.grid.items(), best, strict=True)}
        return point[_LISTED] if isinstance(self.grid, _Listed) else point

    def __repr__(self) -> str:
        return f"GridSearch(best_params={self.best_params}, best_score={self.best_score:.4f})"


@lenient()
def grid_search(
    fit: FitFunction,
    X: Matrix,
    y: Labels,
    grid: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    *,
    folds: FoldsLike = 5,
    metric: MetricLike = None,
    fold_key: Key | None = None,
    sample_weight: Vector | None = None,
    mesh: Mesh | None = None,
    refit: bool = True,
    progress: bool = False,
    **options: Any,
) -> GridSearch:
    """Cross-validate every combination of the values in `grid`, and refit at the best score.

    The best is the highest score, unless the metric says that less is better, as the losses do. A
    point where a fit fails scores NaN.

    Args:
        fit, X, y: any fit, (n, d) rows, and their (n,) labels or targets.
        grid: keywords of `fit`, or fields of its kernel ("gamma", "kernel.left.gamma"), to their
            values; or a list of such grids.
        folds, metric, fold_key, sample_weight, mesh, **options: as in `cross_validate`.
        refit: whether to fit all rows at the best point.
        progress: whether to report on standard error.

    Returns:
        A `GridSearch`.

    >>> import jaxclf as jc
    >>> X, y = [[0.0], [1.0], [8.0], [9.0], [16.0], [17.0]], [0, 0, 1, 1, 0, 0]
    >>> grid_search(jc.svm.fit, X, y, {"C": [0.01, 10.0], "gamma": [0.1]}, folds=2).best_params
    {'C': 10.0, 'gamma': 0.1}
    """
    grids: Any = grid if isinstance(grid, list | tuple) else [grid]
    scoring = Scoring.of(metric)
    if not grids or not all(isinstance(each, Mapping) for each in grids):
        raise ValueError(f"grid must map names to lists of values, but is {grid!r}.")
    grids = [{name: _values(name, each[name], options) for name in each} for each in grids]
    chosen = [
        dict(zip(each, values, strict=True))
        for each in grids
        for values in itertools.product(*each.values())
    ]
    axes = grids[0] if isinstance(grid, Mapping) else _Listed({_LISTED: chosen})
    fit, options = resolve(fit, options)
    X, options = admitted(X, options)
    study = Study.of(X, y, sample_weight, folds, fold_key, fit.takes_labels(y, options))
    if is_staged(study, grids, options):
        raise ValueError(
            "grid_search needs concrete input; under a transformation, vmap cross_validate."
        )
    points = [fit_options(fit, options | point) for point in chosen]
    with spread_over(mesh):
        scores = score_paths(fit, study, points, scoring, progress, refit)
        _score_the_rest(scores, fit, study, points, scoring, progress)
    scores = scores.reshape(*map(len, axes.values()), *scores.shape[1:])
    by_metric = scoring.named(scores) if scoring.names else None
    result = GridSearch(axes, scores[..., 0], None, None, sense(scoring.metrics[0], 1), by_metric)
    if not refit:
        return result
    best = fit_options(fit, options | result.best_params)
    model, info = fit(X, y, sample_weight=sample_weight, **best)
    return dataclasses.replace(result, model=model, info=info)


def _values(name: str, values: Any, options: dict[str, Any]) -> list[Any]:
    if name in options:
        raise ValueError(f"{name} is given both in the grid and as a keyword.")
    if hasattr(values, "tolist"):
        values = values.tolist()
    if not isinstance(values, list | tuple | range) or not values:
        raise ValueError(f"grid[{name!r}] must be a list of values to try, but is {values!r}.")
    return list(values)


def _score_the_rest(
    scores: np.ndarray,
    fit: Fit,
    study: Study,
    points: list[dict[str, Any]],
    scoring: Scoring,
    progress: bool,
) -> None:
    """Fill in each NaN of the (points, folds, metrics) `scores` by a fit of its own."""
    judge, failures = scoring.judge(study), []

    def score(task: list[int]) -> None:
        try:
            scores[*task] = study.run(fit, points[task[0]], judge, task[1])[0]
        except FitError as error:
            failures.append(error)

    in_parallel(score, np.argwhere(np.isnan(scores).all(2)).tolist(), progress=progress)
    if np.isnan(scores[..., 0]).any(1).all():
        cause = failures[0] if failures else "The metric is NaN."
        raise FitError(f"No point of the grid has a score on every fold. {cause}")
    if failures:
        message = (
            f"{len(failures)} of {scores[..., 0].size} fits failed, and score NaN. {failures[0]}"
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
