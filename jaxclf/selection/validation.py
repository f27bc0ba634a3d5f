"""Cross-validation of any fit."""

from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jaxclf.core.arrays import Array, lenient, namespace, pad_rows
from jaxclf.core.fit import FitFunction, resolve
from jaxclf.core.forms import admitted
from jaxclf.core.info import Info
from jaxclf.core.members import stack_rows
from jaxclf.core.model import Model, decision_function
from jaxclf.core.pytree import pytree
from jaxclf.core.threads import spread_over
from jaxclf.core.types import Key, Labels, Matrix, Vector
from jaxclf.selection.folds import FoldsLike
from jaxclf.selection.held_out import Study, fit_options
from jaxclf.selection.paths import score_folds
from jaxclf.selection.scoring import MetricLike, Scoring

__all__ = ["CrossValidation", "cross_validate"]


@pytree
class CrossValidation:
    """The result of `cross_validate`.

    Attributes:
        scores: (folds,) held-out values of the metric; for several metrics, a dict of those.
        info: that of each fold's fit.
        out_of_fold: if asked for, the (n,) or (n, k) scores of each row by the model that held it
            out. That is their mean if several did, and NaN if none did.
        models: if asked for, a list of the folds' models; under a transformation, their stack.
    """

    scores: Any
    info: Info
    out_of_fold: Array | None = None
    models: Any = None

    @property
    def mean(self) -> Any:
        return jax.tree.map(lambda scores: scores.mean(-1), self.scores)


@lenient()
def cross_validate(
    fit: FitFunction,
    X: Matrix,
    y: Labels,
    *,
    folds: FoldsLike = 5,
    metric: MetricLike = None,
    fold_key: Key | None = None,
    sample_weight: Vector | None = None,
    mesh: Mesh | None = None,
    out_of_fold: bool = False,
    models: bool = False,
    **options: Any,
) -> CrossValidation:
    """Fit on all but each fold, and measure on that fold. Works under `jit`, `vmap` and `grad`.

    Args:
        fit: any fit that takes `sample_weight`, by which it is told the fold.
        X, y: (n, d) rows, and their (n,) labels or targets.
        folds: a number of `stratified_folds` (of blocks of rows for a regression), a scikit-learn
            splitter, pairs of training and test rows, or `Folds`.
        metric: `metric(y, scores, weight)`, scikit-learn's name for one, or a list or dict of
            several. By default `accuracy`, or `r_squared` for targets.
        fold_key: a key to shuffle by before a number of folds is dealt.
        sample_weight: counts both in the fit and in the metric.
        mesh: a `jax.sharding.Mesh`; concrete folds are spread over its devices.
        out_of_fold, models: whether to return each row's held-out scores, and the folds' models.
        **options: passed to `fit`. Fields of its kernel, such as `gamma`, go there.

    Returns:
        A `CrossValidation`, with (folds,) scores.

    >>> import jaxclf as jc
    >>> X, y = [[0.0], [1.0], [8.0], [9.0]], ["low", "low", "high", "high"]
    >>> cross_validate(jc.svm.fit, X, y, folds=2, gamma=0.1).scores.tolist()
    [1.0, 1.0]
    """
    fit, options = resolve(fit, options)
    X, options = admitted(X, options)
    study = Study.of(X, y, sample_weight, folds, fold_key, fit.takes_labels(y, options))
    scoring, options = Scoring.of(metric), fit_options(fit, options)
    judge, size = scoring.judge(study), study.test_rows()[0].shape[1]

    def from_scores(y: Array, scores: Array, weight: Array) -> tuple[Array, Any]:
        return scoring.of_labels(y, scores, weight), pad_rows(scores, size) if out_of_fold else None

    def from_model(model: Model, X: Array, *fold: Array) -> tuple[Any, Any]:
        scores = pad_rows(decision_function(model, X), size) if out_of_fold else None
        return (judge(model, X, *fold), scores), model if models else None

    with spread_over(mesh):
        if not models and (found := score_folds(fit, study, options, from_scores)):
            ((values, scores), info), kept = found, None
        else:
            (values, scores), kept, info = study.run_keeping(fit, options, from_model)
    by_row = _by_row(study, scores) if out_of_fold else None
    return CrossValidation(scoring.named(values), info, by_row, kept if models else None)


def _by_row(study: Study, scores: Array) -> Array:
    """(n, ...) from each fold's padded scores: a row's mean over its folds, or NaN without any."""
    xp, n = namespace(scores, study.folds, study.weight), len(study.y)
    flat = scores.reshape(-1, int(np.prod(scores.shape[2:])))
    if xp is np:
        tested = [study.tested(fold)[0] for fold in range(len(study.folds))]
        rows, real = stack_rows(tested, scores.shape[1])
    else:
        _, rows, weight = study.stacked()
        real = weight > 0
    rows, real = rows.ravel(), real.ravel()
    size: dict[str, Any] = {"minlength" if xp is np else "length": n}
    sums = xp.stack([xp.bincount(rows, xp.where(real, each, 0), **size) for each in flat.T], 1)
    counts = xp.bincount(rows, 1.0 * real, **size)[:, None]
    return xp.where(counts > 0, sums / xp.maximum(counts, 1), np.nan).reshape(n, *scores.shape[2:])
