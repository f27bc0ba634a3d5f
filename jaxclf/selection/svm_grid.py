"""The kernel SVM's way through a grid: one Gram matrix for all folds and C, ascending in C."""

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

from jaxclf import svm
from jaxclf.core.arrays import Array, bucket, gather_rows, pad_rows, precision
from jaxclf.core.data import Data, labelled, positive
from jaxclf.core.info import FitError
from jaxclf.core.loop import solve
from jaxclf.core.members import Fit, Members
from jaxclf.core.model import Model, decision_function
from jaxclf.core.pytree import pytree
from jaxclf.core.threads import in_parallel, worker_count
from jaxclf.multiclass import OneVsRest
from jaxclf.selection.held_out import Study, unwrap
from jaxclf.selection.metrics import Metric
from jaxclf.solvers.qp import path as qp_path
from jaxclf.solvers.qp.box import Box
from jaxclf.svm.dual import resolve_kernel
from jaxclf.svm.job import Formulation, Job

__all__ = ["score_paths"]

_DEFAULTS: dict[str, Any] = {
    "kernel": None,
    "C": 1.0,
    "tol": 1e-3,
    "cache_mb": 1024,
    "classes": None,
}
_VARIABLES_AT_ONCE = 2**21


class _Series(NamedTuple):
    """Grid points that differ only in C, which ascends, and the options that they share."""

    points: list[int]
    C: np.ndarray
    options: dict[str, Any]


def score_paths(
    fit: Fit,
    study: Study,
    points: list[dict[str, Any]],
    metric: Metric,
    progress: bool,
    refit: bool,
) -> np.ndarray:
    """(points, folds) scores, with NaN wherever this way does not apply or does not converge.

    It applies to `svm.fit` and its ensembles at finite C, if a Gram matrix fits in `cache_mb`.
    """
    scores = np.full((len(points), len(study.folds)), np.nan)
    rehearsal = functools.partial(_rehearse, fit, study, points[0])
    ensemble, fit, keywords = unwrap(fit)
    points = [_DEFAULTS | keywords | point for point in points]
    if fit is not svm.fit or len(points[0]) > len(_DEFAULTS):
        return scores

    data = labelled(study.X, study.y, study.weight, points[0]["classes"])
    count = len(data.classes or ())
    members = ensemble.plan(count) if ensemble and count > 2 else Members.binary(data)
    size = bucket(max(map(len, members.rows(data))))
    matrices = int(min(point["cache_mb"] for point in points) * 2**20 // (8 * size**2))
    if matrices < 1 or not (all_series := _series_in(points)):
        return scores

    folds, stages = len(study.folds), max(len(series.C) for series in all_series)
    at_once = -(-folds // -(-worker_count() // len(all_series)))
    at_once = min(at_once, max(_VARIABLES_AT_ONCE // (stages * size), 1))
    if any(
        point["kernel"] is None for point in points
    ):  # The default gamma depends on the training rows.
        at_once = 1
    room = threading.Semaphore(matrices)

    def score(series: _Series, first: int) -> None:
        chunk = range(first, min(first + at_once, folds))
        train = study.folds.train[chunk] * study.weight
        job = _job(replace(data, weight=train[0]), members, series.options)
        tested = [study.tested(fold) for fold in chunk]
        with room, precision(np.float64):
            held_out = _held_out(
                job, train, [rows for rows, _ in tested], series.C, (at_once * stages, size)
            )
        for fold, weight, (rows, test), columns in zip(chunk, train, tested, held_out, strict=True):
            combine = _combiner(ensemble, replace(data, weight=weight))
            for point, values in zip(series.points, columns, strict=True):
                if np.isfinite(values).all():
                    scores[point, fold] = metric(data.y[rows], combine(values), test)

    # Grids tend to ascend in gamma, and so in cost; the longest tasks should not come last.
    parts = itertools.product(all_series[::-1], range(0, folds, at_once))
    tasks = [rehearsal] * refit + [functools.partial(score, *part) for part in parts]
    in_parallel(operator.call, tasks, progress=progress)
    return scores


def _rehearse(fit: Fit, study: Study, options: dict[str, Any]) -> None:
    """Compile the refit while the paths compile, by a fit that any first step satisfies."""
    with contextlib.suppress(FitError):
        fit(study.X, study.y, sample_weight=study.weight, **options | {"C": 1e-6, "tol": 1e30})


def _series_in(points: list[dict[str, Any]]) -> list[_Series]:
    groups: dict[Any, list[int]] = {}
    for index, point in enumerate(points):
        positive("C", point["C"], infinite=True)
        leaves, structure = jax.tree.flatten((point["kernel"], point["tol"]))
        if point["C"] < np.inf:
            values = (np.asarray(leaf).tobytes() for leaf in leaves)
            groups.setdefault((structure, *values), []).append(index)
    ordered = [sorted(group, key=lambda index: points[index]["C"]) for group in groups.values()]
    return [
        _Series(group, np.array([points[index]["C"] for index in group], float), points[group[0]])
        for group in ordered
    ]


def _job(data: Data, members: Members, options: dict[str, Any]) -> Job:
    positive("tol", options["tol"])
    kernel, _ = resolve_kernel(options["kernel"], data)
    return Job(data, members, Formulation(), kernel, options["tol"], 0, options["cache_mb"], None)


def _held_out(
    job: Job, train: np.ndarray, tested: list[np.ndarray], C: np.ndarray, shape: tuple[int, int]
) -> list[np.ndarray]:
    """For each fold, the (C, test rows, members) scores; NaN where a member is not solved."""
    assert job.members is not None
    data, points, origin = job.data, job.points(), job.origin()
    kernel, (stages, size) = job.solver_kernel(np.float64), shape
    members = job.members.rows(data)
    scores = [np.empty((len(C), len(rows), len(members)), np.float32) for rows in tested]
    growth = pad_rows(np.tile(np.r_[0, C[1:] / C[:-1]], len(train)), stages)
    for member, own in enumerate(members):
        # Padding repeats a real row, so its kernel values are as finite as the others.
        vectors = gather_rows(points, np.resize(own, size), size, np.float64, origin)
        sign = pad_rows(job.members.sign(member, data.y[own]), size, np.float64)
        bound = pad_rows(
            (pad_rows(train.T[own], size).T[:, None] * C[:, None]).reshape(-1, size), stages
        )
        box = Box(sign, np.where(sign < 0, -bound, 0), np.where(sign > 0, bound, 0))
        count = np.int32(len(train) * len(C))
        path = qp_path.Path(
            kernel, vectors, sign, box.lower, box.upper, growth, count, np.float64(job.tol)
        )
        beta, residuals, solved = jax.device_get(solve(qp_path.init, qp_path.step, path).outcomes)
        with np.errstate(all="ignore"):
            bias = np.where(solved, box.bias(beta, residuals)[0], np.nan)
        for fold, rows in enumerate(tested):
            stage = slice(fold * len(C), (fold + 1) * len(C))
            if len(own) == len(data.y):  # Held-out rows have residuals like any other.
                place = np.argsort(own)[rows]
                values = sign[place] - residuals[stage, place]
            else:
                coef = np.where(solved[stage], beta[stage].T, 0)
                values = _expand(kernel, vectors, coef, origin, points[rows]).T
            scores[fold][..., member] = values + bias[stage, None]
    return scores


def _expand(kernel: Any, vectors: Array, coef: Array, origin: Array, X: Array) -> np.ndarray:
    """K(X, vectors) @ coef, over about as few vectors as have a coefficient."""
    unused = ~coef.any(1)
    kept = np.argsort(unused, kind="stable")[: bucket((~unused).sum(), 256)]
    model = svm.KernelModel(kernel, vectors[kept], coef[kept], 0.0, origin, kept, X.shape[1], None)
    return decision_function(model, X)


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
