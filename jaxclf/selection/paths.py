"""Scoring folds and grids along the paths that a fit declares."""

import contextlib
import functools
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclf.core.arrays import Array, is_staged
from jaxclf.core.data import Data, labelled
from jaxclf.core.fit import Fit, Path
from jaxclf.core.info import FitError, Info
from jaxclf.core.members import Members
from jaxclf.core.model import Model
from jaxclf.core.pytree import pytree
from jaxclf.core.threads import in_parallel, worker_count
from jaxclf.multiclass import OneVsRest
from jaxclf.selection.held_out import Study, stacked
from jaxclf.selection.metrics import Metric
from jaxclf.selection.scoring import Scoring

__all__ = ["member_scores", "score_folds", "score_paths", "sharing_with_folds"]


class _Series(NamedTuple):
    """Grid points that differ only in the path's ascending `values`, and the options of one."""

    points: list[int]
    values: np.ndarray
    options: dict[str, Any]


def score_paths(
    fit: Fit,
    study: Study,
    points: list[dict[str, Any]],
    scoring: Scoring,
    progress: bool,
    refit: bool,
) -> np.ndarray:
    """(points, folds, metrics) scores; NaN wherever no path applies or one does not converge."""
    scores = np.full((len(points), len(study.folds), len(scoring.metrics)), np.nan)
    path = fit.abilities.path if study.y.ndim == 1 else None
    if path is None or not (all_series := _series_in(path, points)):
        return scores
    data = labelled(study.X, study.y, study.weight, points[0].get("classes"))
    rooms = [path.room(data, series.options) for series in all_series]
    at_once = min(worker_count(), len(all_series), *rooms)

    def score(series: _Series) -> None:
        held_out = _walk(fit, study, data, series.options, series.values)
        for fold, (stages, info) in enumerate(held_out):
            measure = _measurer(fit, study, data, fold, scoring.of_labels)
            for point, values, solved in zip(series.points, stages, info.converged, strict=True):
                if solved.all():
                    scores[point, fold] = measure(values)

    def rehearse() -> None:  # The refit compiles while the paths do.
        with contextlib.suppress(FitError):
            fit(study.X, study.y, sample_weight=study.weight, **path.rehearsal(points[0]))

    # Grids tend to ascend in gamma, and so in cost; the longest tasks should not come last.
    tasks = [rehearse] * (refit and at_once > 1) + [
        functools.partial(score, each) for each in all_series[::-1]
    ]
    in_parallel(operator.call, tasks, progress=progress, most=at_once)
    return scores


def sharing_with_folds(
    fit: Fit, options: dict[str, Any]
) -> contextlib.AbstractContextManager[None]:
    """A context for a fit on all rows, if `member_scores` of its folds is to follow."""
    own = {name: options[name] for name in options.keys() - {"sample_weight", "progress"}}
    path = fit.abilities.path
    return path.sharing() if path and _value(path, own) else contextlib.nullcontext()


def _value(path: Path, options: dict[str, Any], *arrays: Any) -> float | None:
    return None if is_staged(arrays, options) else path.value(options)


def member_scores(
    fit: Fit, study: Study, options: dict[str, Any]
) -> tuple[Data, list[np.ndarray], Info] | None:
    """The rows, each fold's (test rows, members) scores, and the (folds, members) info.

    None unless the fit has a path that takes these options, and all of it converges.
    """
    path = fit.abilities.path
    if path is None or study.y.ndim > 1 or (value := _value(path, options, study)) is None:
        return None
    data = labelled(study.X, study.y, study.weight, options.get("classes"))
    scores, infos = zip(*_walk(fit, study, data, options, np.array([value])), strict=True)
    info = jax.tree.map(lambda *each: np.concatenate(each), *infos)
    return (data, [each[0] for each in scores], info) if info.converged.all() else None


def score_folds(
    fit: Fit, study: Study, options: dict[str, Any], metric: Metric
) -> tuple[Any, Info] | None:
    """The metric on each fold and the info of its fit, by `member_scores`; or None."""
    if (found := member_scores(fit, study, options)) is None:
        return None
    data, scores, info = found
    measures = [_measurer(fit, study, data, k, metric)(each) for k, each in enumerate(scores)]
    if not fit.abilities.ensemble:
        info = jax.tree.map(lambda each: each[:, 0], info)
    return stacked(measures), info


def _walk(
    fit: Fit, study: Study, data: Data, options: dict[str, Any], values: np.ndarray
) -> list[tuple[np.ndarray, Info]]:
    path, ensemble = fit.abilities.path, fit.abilities.ensemble
    assert path is not None
    members = ensemble.members_for(data) if ensemble else Members.binary(data)
    train = study.folds.train * study.weight
    folds = [(weight, study.tested(fold)[0]) for fold, weight in enumerate(train)]
    return path.held_out(data, members, options, values, folds)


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


def _measurer(
    fit: Fit, study: Study, data: Data, fold: int, metric: Metric
) -> Callable[[Array], Array]:
    """From the members' scores on a fold's test rows to the metric."""
    trained = replace(data, weight=study.folds.train[fold] * study.weight)
    kind: Any = fit.abilities.ensemble or OneVsRest
    model = kind(_Given(), (trained.class_weights() > 0).astype(np.float32), data.classes)
    rows, weight = study.tested(fold)
    return lambda scores: metric(data.y[rows], model.scores(scores), weight)
