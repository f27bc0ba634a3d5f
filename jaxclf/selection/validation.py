"""Cross-validation of any fit."""

from typing import Any

import numpy as np
from jax.sharding import Mesh

from jaxclf.core.arrays import Array, lenient, namespace
from jaxclf.core.data import as_real
from jaxclf.core.fit import FitFunction, resolve
from jaxclf.core.forms import admitted
from jaxclf.core.info import Info
from jaxclf.core.labels import encode
from jaxclf.core.model import Model, decision_function, predict_proba
from jaxclf.core.pytree import pytree
from jaxclf.core.threads import spread_over
from jaxclf.core.types import Key, Labels, Matrix, Vector
from jaxclf.selection.folds import FoldsLike
from jaxclf.selection.held_out import Judge, Study, fit_options
from jaxclf.selection.metrics import Metric, accuracy, log_loss, r_squared
from jaxclf.selection.paths import score_folds

__all__ = ["CrossValidation", "cross_validate", "judge_by"]

_LEAST_PROBABILITY = 1e-30  # Smaller ones are near float32's underflow.
_LOG_ZERO = float(np.log(np.finfo(float).eps))  # Where scikit-learn's log_loss clips.


@pytree
class CrossValidation:
    """The (folds,) held-out `scores`, and the `info` of each fold's fit."""

    scores: Array
    info: Info

    @property
    def mean(self) -> Array:
        return self.scores.mean(-1)


@lenient()
def cross_validate(
    fit: FitFunction,
    X: Matrix,
    y: Labels,
    *,
    folds: FoldsLike = 5,
    metric: Metric | None = None,
    fold_key: Key | None = None,
    sample_weight: Vector | None = None,
    mesh: Mesh | None = None,
    **options: Any,
) -> CrossValidation:
    """Fit on all but each fold, and measure on that fold. Works under `jit`, `vmap` and `grad`.

    Args:
        fit: any fit that takes `sample_weight`, by which it is told the fold.
        X, y: (n, d) rows, and their (n,) labels or targets.
        folds: a number of `stratified_folds` (of blocks of rows for a regression), a scikit-learn
            splitter, pairs of training and test rows, or `Folds`.
        metric: `metric(y, scores, weight)`; by default `accuracy`, or `r_squared` for targets.
        fold_key: a key to shuffle by before a number of folds is dealt.
        sample_weight: counts both in the fit and in the metric.
        mesh: a `jax.sharding.Mesh`; concrete folds are spread over its devices.
        **options: passed to `fit`. `gamma`, `coef0` and `degree` go into its kernel.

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
    judge = judge_by(study, metric, accuracy, r_squared)
    options = fit_options(fit, options)
    with spread_over(mesh):
        found = score_folds(fit, study, options, metric or accuracy)
        return CrossValidation(*found or study.run_all(fit, options, judge))


def judge_by(study: Study, metric: Metric | None, of_labels: Metric, of_targets: Metric) -> Judge:
    """Apply `metric` to a fold, or if it is None, the one of the others that suits the model."""
    if (metric or of_targets) is r_squared and study.y.dtype.kind in "iuf":
        of_targets = _pooling_r_squared(study)
        metric = metric and of_targets

    def judge(model: Model, X: Array, rows: Array, weight: Array) -> Array:
        scores = decision_function(model, X)
        if model.classes is None:
            y, is_regression = as_real("y", study.y), model.decide(scores) is scores
        else:
            y, is_regression = encode(study.y, model.classes)[0], False
        measure = metric or (of_targets if is_regression else of_labels)
        if measure is log_loss and model.classes is not None:
            scores = _logits(model, X, scores)
        return measure(namespace(y, rows).asarray(y)[rows], scores, weight)

    return judge


def _logits(model: Model, X: Array, scores: Array) -> Array:
    """The logits of the model's probabilities; its `scores` if it has none."""
    try:
        p = predict_proba(model, X)
    except TypeError:
        return scores
    xp = namespace(p, scores)
    columns = xp.stack([0 * scores, scores], 1) if scores.ndim == 1 else scores
    # A probability that underflows came from scores like logits; one of a tree is truly zero.
    tail = xp.minimum(columns - columns.max(1, keepdims=True), _LOG_ZERO)
    logs = xp.where(p > _LEAST_PROBABILITY, xp.log(xp.maximum(p, _LEAST_PROBABILITY)), tail)
    return logs[:, 1] - logs[:, 0] if scores.ndim == 1 else logs


def _pooling_r_squared(study: Study) -> Metric:
    """A fold's R². If any fold has none, its part in the R² of all held-out rows together."""
    xp, y = namespace(study.folds, study.weight, study.y), as_real("y", study.y)
    y, tested = y.reshape(len(y), -1), (study.folds.test * study.weight > 0)[..., None]
    flat = xp.where(tested, y, np.inf).min(1) == xp.where(tested, y, -np.inf).max(1)
    share = (study.folds.test.sum(0) * study.weight)[:, None]
    offset = y - xp.asarray(y)[share.argmax()]  # So that a constant's variance is exactly 0.
    squares = (share * (offset - (share * offset).sum(0) / share.sum()) ** 2).sum(0)
    pool = (flat & (squares > 0)).any()

    def measure(y: Array, scores: Array, weight: Array) -> Array:
        xp = namespace(y, scores, weight, squares, pool)
        errors = (weight[:, None] * (y - scores).reshape(len(y), -1) ** 2).sum(0)
        part = 1 - len(study.folds) * errors / (squares + (squares == 0))
        pooled = xp.where(squares > 0, part, errors == 0).mean()
        return xp.where(pool, pooled, r_squared(y, scores, weight))

    return measure
