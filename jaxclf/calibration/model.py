"""A model whose scores have been turned into probabilities."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import (
    Array,
    bucket,
    lenient,
    map_tiles,
    namespace,
    on_host,
    pad_rows,
    round_up,
)
from jaxclf.core.labels import Classes
from jaxclf.core.members import Members
from jaxclf.core.model import Model, softmax_probabilities
from jaxclf.core.pytree import pytree, static
from jaxclf.core.sparse import is_sparse
from jaxclf.multiclass import OneVsOne, OneVsRest
from jaxclf.preprocessing.model import Transformed, untransformed

__all__ = [
    "ABSENT_SCORE",
    "Calibrated",
    "WithProbabilities",
    "couple",
    "disagreement",
    "scorer",
    "sigmoid_inputs",
]

ABSENT_SCORE = -1e30
_LEAST_PAIR_PROBABILITY = 1e-7  # As in LIBSVM.
_PAIR_SCORES_AT_ONCE = 2**22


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

    @property
    def takes_sparse(self) -> bool:  # type: ignore[override]
        return self.model.takes_sparse

    def scores(self, X: Array) -> Array:
        rows, raw = (
            max(_PAIR_SCORES_AT_ONCE // len(self.classes) ** 2, 1),
            scorer(self.model).scores,
        )
        if not is_sparse(X):
            return map_tiles(lambda _, tile: self._calibrated(raw(tile)), X, min(rows, len(X)))
        scores = raw(X)
        size = min(rows, bucket(len(scores)))  # Few sizes compile few times.
        padded = pad_rows(scores, round_up(len(scores) or 1, size), np.float32)
        tiles = [
            on_host(self._calibrated(tile)) for tile in padded.reshape(-1, size, *scores.shape[1:])
        ]
        return namespace(tiles).concatenate(tiles)[: len(scores)]

    def _calibrated(self, scores: Array) -> Array:
        logits = self.slope * sigmoid_inputs(self.model, scores) + self.offset
        if len(self.classes) == 2:
            return jnp.where(
                self.present.all(), logits[:, 0], ABSENT_SCORE * (1 - 2 * self.present[1])
            )
        if isinstance(untransformed(self.model), OneVsOne):
            logs = jnp.log(couple(jax.nn.sigmoid(logits), self.present))
        else:
            logs = jax.nn.log_sigmoid(logits)
        return jax.nn.log_softmax(jnp.where(self.present > 0, logs, ABSENT_SCORE))

    def probabilities(self, scores: Array) -> Array:
        return softmax_probabilities(scores)


@pytree
class WithProbabilities(Model):
    """Predicts as the model inside `calibrated` does, whose class weights probabilities undo."""

    calibrated: Calibrated

    @property
    def classes(self) -> Classes:  # type: ignore[override]
        return self.calibrated.classes

    @property
    def n_features(self) -> int | None:
        return self.calibrated.n_features

    @property
    def takes_sparse(self) -> bool:  # type: ignore[override]
        return self.calibrated.takes_sparse

    def scores(self, X: Array) -> Array:
        return self.calibrated.model.scores(X)

    def probabilities_of(self, X: Array) -> Array:
        return self.calibrated.probabilities_of(X)


@lenient()
def couple(pairwise: Array, present: Array) -> Array:
    """(n, k) probabilities from (n, pairs) probabilities of each pair's second class.

    With rᵢⱼ the probability of i against j, minimise Σᵢⱼ (rⱼᵢpᵢ - rᵢⱼpⱼ)² subject to Σp = 1: the
    second method of Wu, Lin and Weng (2004).

    Args:
        pairwise: (n, k (k - 1) / 2), for the pairs (0, 1), (0, 2), ..., (1, 2), ...
        present: (k,) 1, or 0 for a class that takes no part.

    Returns:
        The (n, k) probabilities.

    >>> couple(jnp.array([[0.75]]), jnp.ones(2)).round(2).tolist()
    [[0.25, 0.75]]
    """
    # Adding 11ᵀ moves no minimum on Σp = 1, and makes the matrix positive definite.
    Q = disagreement(pairwise, present) + present[:, None] * present
    p = jnp.linalg.solve(Q, jnp.broadcast_to(present, Q.shape[:2])[..., None])[..., 0]
    p = jnp.maximum(p, _LEAST_PAIR_PROBABILITY**2)
    return p / p.sum(1, keepdims=True)


def disagreement(pairwise: Array, present: Array) -> Array:
    """The (n, k, k) matrices of the quadratic form that `couple` minimises."""
    count = len(present)
    second, first, _ = Members.pairs(count)
    sides = jnp.clip(jnp.stack([pairwise, 1 - pairwise]), _LEAST_PAIR_PROBABILITY)
    r = jnp.zeros((len(pairwise), count, count), pairwise.dtype)
    r = r.at[:, second, first].set(sides[0]).at[:, first, second].set(sides[1])
    r *= present[:, None] * present
    diagonal = (r**2).sum(1) + 1 - present
    return diagonal[:, None] * jnp.eye(count, dtype=r.dtype) - r * r.mT


def scorer(model: Model) -> Model:
    """The part of a model whose scores get a sigmoid each."""
    if isinstance(model, Transformed):
        return model.with_model(scorer(model.model))
    return model.members if isinstance(model, OneVsOne | OneVsRest) else model


def sigmoid_inputs(model: Model, scores: Array) -> Array:
    """(n, m) finite inputs of the sigmoids, from the scores of `scorer(model)`."""
    xp = namespace(scores)
    scores = xp.clip(scores.reshape(len(scores), -1), ABSENT_SCORE, -ABSENT_SCORE)
    if isinstance(untransformed(model), OneVsOne | OneVsRest) or scores.shape[1] == 1:
        return scores
    # The classes of a joint model compete: only a score's lead over its best rival has a meaning.
    runner_up, best = xp.sort(scores, 1)[:, -2:].T[..., None]
    return scores - xp.where(scores == best, runner_up, best)
