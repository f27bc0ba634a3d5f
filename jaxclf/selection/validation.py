"""Cross-validation of any fit."""

from typing import Any

from jaxclf.core.arrays import Array, namespace
from jaxclf.core.data import as_real
from jaxclf.core.info import Info
from jaxclf.core.labels import encode
from jaxclf.core.members import Fit
from jaxclf.core.model import Model, decision_function
from jaxclf.core.pytree import pytree
from jaxclf.core.threads import spread_over
from jaxclf.selection.held_out import Judge, Study, fit_options
from jaxclf.selection.metrics import Metric, accuracy, r_squared

__all__ = ["CrossValidation", "cross_validate", "judge_by"]


@pytree
class CrossValidation:
    """The (folds,) held-out `scores`, and the `info` of each fold's fit."""

    scores: Array
    info: Info

    @property
    def mean(self) -> Array:
        return self.scores.mean(-1)


def cross_validate(
    fit: Fit,
    X: Any,
    y: Any,
    *,
    folds: Any = 5,
    metric: Metric | None = None,
    fold_key: Array | None = None,
    sample_weight: Any = None,
    mesh: Any = None,
    **options: Any,
) -> CrossValidation:
    """Fit on all but each fold, and measure on that fold. Works under `jit`, `vmap` and `grad`.

    Args:
        fit: any fit that takes `sample_weight`, by which it is told the fold.
        folds: a number of `stratified_folds`, a scikit-learn splitter, pairs of training and test
            rows, or `Folds`.
        metric: `metric(y, scores, weight)`; by default `accuracy`, or `r_squared` for targets.
        fold_key: a key to shuffle by before a number of folds is dealt.
        sample_weight: counts both in the fit and in the metric.
        mesh: a `jax.sharding.Mesh`; concrete folds are spread over its devices.
        **options: passed to `fit`. `gamma`, `coef0` and `degree` go into its kernel.

    >>> import jaxclf as jc
    >>> X, y = [[0.0], [1.0], [8.0], [9.0]], ["low", "low", "high", "high"]
    >>> cross_validate(jc.svm.fit, X, y, folds=2, gamma=0.1).scores.tolist()
    [1.0, 1.0]
    """
    study = Study.of(X, y, sample_weight, folds, fold_key)
    judge = judge_by(study, metric, accuracy, r_squared)
    with spread_over(mesh):
        return CrossValidation(*study.run_all(fit, fit_options(fit, options), judge))


def judge_by(study: Study, metric: Metric | None, of_labels: Metric, of_targets: Metric) -> Judge:
    """Apply `metric` to a fold, or if it is None, the one of the others that suits the model."""

    def judge(model: Model, X: Array, rows: Array, weight: Array) -> Array:
        scores = decision_function(model, X)
        if model.classes is None:
            y, is_regression = as_real("y", study.y), model.decide(scores) is scores
        else:
            y, is_regression = encode(study.y, model.classes)[0], False
        measure = metric or (of_targets if is_regression else of_labels)
        return measure(namespace(y, rows).asarray(y)[rows], scores, weight)

    return judge
