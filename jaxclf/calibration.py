"""Probabilities for any classifier, by Platt scaling of its held-out scores."""

import functools
import inspect
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import (
    Array,
    as_leaf,
    bucket,
    is_staged,
    is_traced,
    map_tiles,
    namespace,
    on_host,
    pad_rows,
    precision,
    working_dtype,
)
from jaxclf.core.data import Data, labelled
from jaxclf.core.info import Info
from jaxclf.core.invalid import marks_invalid
from jaxclf.core.labels import Classes
from jaxclf.core.members import Fit, Members, stack_rows
from jaxclf.core.model import Model, decision_function, softmax_probabilities
from jaxclf.core.pytree import pytree, static
from jaxclf.multiclass import OneVsOne, OneVsRest
from jaxclf.selection.folds import Folds
from jaxclf.selection.held_out import Study, innermost
from jaxclf.solvers.platt import fit_sigmoids

__all__ = ["Calibrated", "calibrate", "couple"]

_ABSENT_SCORE = -1e30
_LEAST_PAIR_PROBABILITY = 1e-7  # As in LIBSVM.
_PAIR_SCORES_AT_ONCE = 2**22


def calibrate(fit: Fit, *, folds: Any = 5, fold_key: Array | None = None) -> Fit:
    """A fit whose model has probabilities, and predicts the most probable class.

    The model is trained on all rows. Its scores s become sigmoid(slope·s + offset), fitted to the
    scores of held-out rows (Platt, 1999). One-vs-one has a sigmoid for each pair, joined by
    `couple`; other models have one for each class, normalised. `folds` and `fold_key` are those of
    `jc.selection.cross_validate`, and the `info` is that of the fit on all rows.

    >>> import jaxclf as jc
    >>> X, y = [[x] for x in range(20)], ["low"] * 10 + ["high"] * 10
    >>> model, info = calibrate(jc.svm.fit)(X, y, kernel=jc.kernels.Linear())
    >>> model.classes, (jc.predict_proba(model, [[0.0]]) > 0.9).tolist()
    (('high', 'low'), [[False, True]])
    """
    return functools.partial(_fit_calibrated, fit, folds, fold_key)


@pytree
class Calibrated(Model):
    """`model` with (m,) sigmoids. Scores are log-probabilities, or the log-odds of two classes.

    `present` is 0 for a class that had no weight.
    """

    model: Model
    slope: Array
    offset: Array
    present: Array
    classes: Classes = static()

    @property
    def n_features(self) -> int | None:
        return self.model.n_features

    def scores(self, X: Array) -> Array:
        rows = max(_PAIR_SCORES_AT_ONCE // len(self.classes) ** 2, 1)
        return map_tiles(lambda _, tile: self._scores(tile), X, min(rows, len(X)))

    def _scores(self, X: Array) -> Array:
        logits = self.slope * _columns(self.model, _scorer(self.model).scores(X)) + self.offset
        if len(self.classes) == 2:
            return jnp.where(
                self.present.all(), logits[:, 0], _ABSENT_SCORE * (1 - 2 * self.present[1])
            )
        if isinstance(self.model, OneVsOne):
            logs = jnp.log(couple(jax.nn.sigmoid(logits), self.present))
        else:
            logs = jax.nn.log_sigmoid(logits)
        return jax.nn.log_softmax(jnp.where(self.present > 0, logs, _ABSENT_SCORE))

    def probabilities(self, scores: Array) -> Array:
        return softmax_probabilities(scores)


def couple(pairwise: Array, present: Array) -> Array:
    """(n, k) probabilities from (n, pairs) probabilities of each pair's second class.

    With rᵢⱼ the probability of i against j, minimise Σᵢⱼ (rⱼᵢpᵢ - rᵢⱼpⱼ)² subject to Σp = 1: the
    second method of Wu, Lin and Weng (2004). Classes that are not in (k,) `present` take no part.
    """
    count = len(present)
    second, first = Members.pairs(count)
    sides = jnp.clip(jnp.stack([pairwise, 1 - pairwise]), _LEAST_PAIR_PROBABILITY)
    r = jnp.zeros((len(pairwise), count, count), pairwise.dtype)
    both = present[:, None] * present
    r = r.at[:, second, first].set(sides[0]).at[:, first, second].set(sides[1]) * both
    diagonal = (r**2).sum(1) + 1 - present
    # Adding 11ᵀ moves no minimum on Σp = 1, and makes the matrix positive definite.
    Q = diagonal[:, None] * jnp.eye(count, dtype=r.dtype) - r * r.mT + both
    p = jnp.linalg.solve(Q, jnp.broadcast_to(present, diagonal.shape)[..., None])[..., 0]
    p = jnp.maximum(p, _LEAST_PAIR_PROBABILITY**2)
    return p / p.sum(1, keepdims=True)


def _scorer(model: Model) -> Model:
    """The part of a model whose scores get a sigmoid each."""
    return model.members if isinstance(model, OneVsOne | OneVsRest) else model


def _columns(model: Model, scores: Array) -> Array:
    """(n, m) finite inputs of the sigmoids, from the scores of `_scorer(model)`."""
    xp = namespace(scores)
    scores = xp.clip(scores.reshape(len(scores), -1), _ABSENT_SCORE, -_ABSENT_SCORE)
    if _scorer(model) is not model or scores.shape[1] == 1:
        return scores
    # The classes of a joint model compete: only a score's lead over its best rival has a meaning.
    runner_up, best = xp.sort(scores, 1)[:, -2:].T[..., None]
    return scores - xp.where(scores == best, runner_up, best)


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
    if isinstance(folds, int) and not is_traced(data.weight):
        folds = min(folds, np.count_nonzero(data.weight))
    study = Study.of(data.X, y, data.weight, folds, fold_key)
    # How large nu may be depends on the classes' shares, which whole rows cannot quite keep.
    exact_shares = "nu" in {*options, *inspect.signature(innermost(fit)[0]).parameters}
    study = study._replace(folds=_with_every_class(study.folds, data, exact_shares))
    size = study.test_rows()[0].shape[1]

    def collect(model: Model, X: Array, rows: Array, weight: Array) -> Any:
        scores = _columns(model, decision_function(_scorer(model), X))
        return [pad_rows(array, size) for array in (scores, rows, weight)]

    options.pop("progress", None)
    held_out, _ = study.run_all(fit, options, collect)
    scores, rows, weight = (array.reshape(-1, *array.shape[2:]) for array in held_out)
    plan = model.plan if isinstance(model, OneVsOne) else OneVsRest.plan
    members = Members.binary(data) if len(model.classes) == 2 else plan(len(model.classes))
    signs = members.signs(namespace(data.y, rows).asarray(data.y)[rows])
    weight = weight[:, None] * (signs != 0) * (abs(scores) < -_ABSENT_SCORE / 2)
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
