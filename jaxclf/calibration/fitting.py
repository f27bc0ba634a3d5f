"""Fitting a sigmoid to each of a model's held-out scores."""

from typing import Any

import numpy as np

from jaxclf.calibration.model import ABSENT_SCORE, Calibrated, scorer, sigmoid_inputs
from jaxclf.calibration.platt import fit_sigmoids
from jaxclf.core.arrays import (
    Array,
    as_leaf,
    bucket,
    certainly,
    is_staged,
    lenient,
    namespace,
    on_host,
    pad_rows,
    precision,
    working_dtype,
)
from jaxclf.core.data import Data, labelled
from jaxclf.core.fit import Abilities, Fit, FitFunction, always, resolve
from jaxclf.core.forms import admitted
from jaxclf.core.info import Info
from jaxclf.core.invalid import marks_invalid
from jaxclf.core.members import stack_rows
from jaxclf.core.model import Model, decision_function
from jaxclf.core.types import Key, Labels, Matrix
from jaxclf.multiclass import OneVsOne, OneVsRest
from jaxclf.preprocessing.model import untransformed
from jaxclf.selection.folds import Folds, FoldsLike
from jaxclf.selection.held_out import Study
from jaxclf.selection.paths import member_scores, sharing_with_folds

__all__ = ["calibrate"]


def calibrate(fit: FitFunction, *, folds: FoldsLike = 5, fold_key: Key | None = None) -> Fit:
    """Give a classifier probabilities, p = sigmoid(slope · score + offset), as Platt (1999) does.

    The model is trained on all rows, and the sigmoids on the scores of held-out ones. One-vs-one
    has a sigmoid for each pair, joined by `couple`; other models have one for each class,
    normalised.

    Args:
        fit: any classifier's fit that takes `sample_weight`.
        folds, fold_key: as in `jc.selection.cross_validate`.

    Returns:
        A fit with the same options. Its model, a `Calibrated`, predicts the most probable class,
        and its `Info` is that of the fit on all rows.

    >>> import jaxclf as jc
    >>> X, y = [[x] for x in range(20)], ["low"] * 10 + ["high"] * 10
    >>> model, info = calibrate(jc.svm.fit)(X, y, kernel=jc.kernels.Linear())
    >>> model.classes, (jc.predict_proba(model, [[0.0]]) > 0.9).tolist()
    (('high', 'low'), [[False, True]])
    """
    return _CalibratedFit(fit, folds, fold_key)


class _CalibratedFit(Fit):
    def __init__(self, fit: FitFunction, folds: FoldsLike, fold_key: Key | None) -> None:
        (self.inner, self.preset), self.folds, self.fold_key = resolve(fit, {}), folds, fold_key

    @property
    def abilities(self) -> Abilities:  # type: ignore[override]
        inner = self.inner.abilities
        return Abilities(
            inner.keywords,
            always("labels"),
            ends_at_limit=inner.ends_at_limit,
            remedies=inner.remedies,
        )

    @lenient()
    def __call__(self, X: Matrix, y: Labels | None = None, **options: Any) -> tuple[Any, Info]:
        options = {**self.preset, **options}
        X, options = admitted(X, options)
        with sharing_with_folds(self.inner, options):
            return _fit_calibrated(self.inner, self.folds, self.fold_key, X, y, **options)


@marks_invalid
def _fit_calibrated(
    fit: Fit,
    folds: Any,
    fold_key: Array | None,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    **options: Any,
) -> tuple[Calibrated, Info]:
    if isinstance(options.get("init"), Calibrated):
        options["init"] = options["init"].model
    model, info = fit(X, y, sample_weight=sample_weight, **options)
    if model.classes is None:
        raise ValueError("calibrate needs a classifier, but this fit's model has no classes.")
    data = labelled(X, y, sample_weight, model.classes)
    if isinstance(folds, int) and certainly((used := (data.weight > 0).sum()) < folds):
        folds = int(used)
    study = Study.of(data.X, y, data.weight, folds, fold_key)
    # How large nu may be depends on the classes' shares, which whole rows cannot quite keep.
    exact_shares = "nu" in {*options, *fit.abilities.keywords}
    study = study._replace(folds=_with_every_class(study.folds, data, exact_shares))
    size = study.test_rows()[0].shape[1]

    def collect(model: Model, X: Array, rows: Array, weight: Array) -> Any:
        scores = sigmoid_inputs(model, decision_function(scorer(model), X))
        return [pad_rows(array, size) for array in (scores, rows, weight)]

    options.pop("progress", None)
    if found := member_scores(fit, study, options):
        tested = zip(*map(study.tested, range(len(study.folds))), strict=True)
        scores, rows, weight = map(np.concatenate, (found[1], *tested))
    else:
        held_out, _ = study.run_all(fit, options, collect)
        scores, rows, weight = (array.reshape(-1, *array.shape[2:]) for array in held_out)
    members = (OneVsOne if isinstance(untransformed(model), OneVsOne) else OneVsRest).members_for(
        data
    )
    signs = members.signs(namespace(data.y, rows).asarray(data.y)[rows])
    weight = weight[:, None] * (signs != 0) * (abs(scores) < -ABSENT_SCORE / 2)
    slope, offset = _fit_columns(scores, signs > 0, weight, working_dtype(data.X))
    present = (data.class_weights() > 0).astype(np.float32)
    return Calibrated(model, slope, offset, present, model.classes), info


def _with_every_class(folds: Folds, data: Data, exact_shares: bool) -> Folds:
    """A class that a fold would not train on at all, such as one of a single row, stays in.

    With `exact_shares`, each fold is also reweighted to the classes' shares of all rows.
    """
    members = data.y[:, None] == np.arange(len(data.classes or ()))
    lacking = (folds.train * data.weight) @ members == 0
    train = namespace(folds, data).maximum(folds.train, lacking @ members.T)
    if exact_shares:
        mass, whole = (train * data.weight) @ members, data.class_weights()
        wanted = mass.sum(1, keepdims=True) * whole / whole.sum()
        train = train * ((wanted / (mass + (mass == 0))) @ members.T)
    return Folds(train, folds.test)


def _fit_columns(scores: Array, positive: Array, weight: Array, dtype: Any) -> list[Array]:
    """A sigmoid for each column of three (n, m) arrays."""
    if is_staged(scores, weight):
        return list(fit_sigmoids(scores.T, positive.T, weight.T.astype(scores.dtype)))
    rows, real = stack_rows([np.flatnonzero(column) for column in weight.T])
    scores, positive, weight = (
        pad_rows(np.take_along_axis(array, rows.T, 0) * real.T, bucket(rows.shape[1])).T
        for array in (scores.astype(np.float64), positive, weight)
    )
    with precision(np.float64):
        sigmoids = fit_sigmoids(scores, positive, weight)
    return [as_leaf(on_host(array).astype(dtype)) for array in sigmoids]
