"""Scoring a grid along the paths that a fit declares."""

import contextlib
import functools
import itertools
import operator
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclf.core.arrays import Array
from jaxclf.core.data import Data, labelled
from jaxclf.core.fit import Fit, Path
from jaxclf.core.info import FitError
from jaxclf.core.members import Members
from jaxclf.core.model import Model
from jaxclf.core.pytree import pytree
from jaxclf.core.threads import in_parallel, worker_count
from jaxclf.multiclass import OneVsRest
from jaxclf.selection.held_out import Study
from jaxclf.selection.metrics import Metric

__all__ = ["score_paths"]


class _Series(NamedTuple):
    """Grid points that differ only in the path's ascending `values`, and the options of one."""

    points: list[int]
    values: np.ndarray
    options: dict[str, Any]


def score_paths(
    fit: Fit,
    study: Study,
    points: list[dict[str, Any]],
    metric: Metric,
    progress: bool,
    refit: bool,
) -> np.ndarray:
    """(points, folds) scores, with NaN wherever no path applies or one does not converge."""
    scores = np.full((len(points), len(study.folds)), np.nan)
    path, ensemble = fit.abilities.path, fit.abilities.ensemble
    if path is None or not (all_series := _series_in(path, points)):
        return scores
    data = labelled(study.X, study.y, study.weight, points[0].get("classes"))
    members = ensemble.members_for(data) if ensemble else Members.binary(data)
    if not (room := min(path.room(data, members, series.options) for series in all_series)):
        return scores

    folds, stages = len(study.folds), max(len(series.values) for series in all_series)
    at_once = min(
        -(-folds // -(-worker_count() // len(all_series))),
        *(path.folds_at_once(data, members, series.options, stages) for series in all_series),
    )
    turn = threading.Semaphore(room)

    def score(series: _Series, first: int) -> None:
        chunk = range(first, min(first + at_once, folds))
        train, tested = study.folds.train[chunk] * study.weight, list(map(study.tested, chunk))
        parts = [(weight, rows) for weight, (rows, _) in zip(train, tested, strict=True)]
        with turn:
            held_out = path.held_out(
                data, members, series.options, series.values, parts, at_once * stages
            )
        for fold, weight, (rows, test), columns in zip(chunk, train, tested, held_out, strict=True):
            combine = _combiner(ensemble, replace(data, weight=weight))
            for point, values in zip(series.points, columns, strict=True):
                if np.isfinite(values).all():
                    scores[point, fold] = metric(data.y[rows], combine(values), test)

    def rehearse() -> None:  # The refit compiles while the paths do.
        with contextlib.suppress(FitError):
            fit(study.X, study.y, sample_weight=study.weight, **path.rehearsal(points[0]))

    # Grids tend to ascend in gamma, and so in cost; the longest tasks should not come last.
    parts = itertools.product(all_series[::-1], range(0, folds, at_once))
    tasks = [rehearse] * refit + [functools.partial(score, *part) for part in parts]
    in_parallel(operator.call, tasks, progress=progress)
    return scores


def _series_in(path: Path, points: list[dict[str, Any]]) -> list[_Series]:
    values = np.array([path.value(point) for point in points], float)
    groups: dict[Any, list[int]] = {}
    for index in np.flatnonzero(~np.isnan(values)).tolist():
        leaves, structure = jax.tree.flatten(points[index] | {path.setting: None, "classes": None})
        others = (np.asarray(leaf).tobytes() for leaf in leaves)
        groups.setdefault((structure, *others), []).append(index)
    ordered = [sorted(group, key=lambda index: values[index]) for group in groups.values()]
    return [_Series(group, values[group], points[group[0]]) for group in ordered]


@pytree
class _Given(Model):
    """Stands in for members whose scores are known."""

    def scores(self, X: Array) -> Array:
        return X


def _combiner(ensemble: Any, data: Data) -> Callable[[Array], Array]:
    """From members' scores to the model's."""
    present = (data.class_weights() > 0).astype(np.float32)
    kind: Any = ensemble or OneVsRest
    return kind(_Given(), present, data.classes).scores
