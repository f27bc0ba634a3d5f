"""A classifier that was read from LIBSVM's format, and predicts by its rules."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.calibration.model import disagreement
from jaxclf.core.arrays import Array, namespace, precision
from jaxclf.core.compiled import compiled
from jaxclf.core.labels import Classes
from jaxclf.core.model import Model
from jaxclf.core.pytree import pytree, static
from jaxclf.svm.model import KernelModel

__all__ = ["LibsvmVotes"]

_LEAST_SWEEPS, _TOL = 100, 0.005


@pytree
class LibsvmVotes(Model):
    """One-vs-one by LIBSVM's rules. The pairs of `members` follow `labels`, the file's order.

    A score of exactly 0 votes for the second of a pair, and a tie goes to the earliest label.
    `slope` and `offset` are the pairs' sigmoids, if the file has any.
    """

    members: KernelModel
    labels: tuple[int, ...] = static()
    classes: Classes = static()
    slope: Array | None = None
    offset: Array | None = None

    @property
    def n_features(self) -> int:
        return self.members.n_features

    @property
    def takes_sparse(self) -> bool:  # type: ignore[override]
        return self.members.takes_sparse

    def scores(self, X: Array) -> Array:
        for_second, count = self.members.scores(X), len(self.labels)
        if count == 2:
            return for_second[:, 0] if self.labels[0] < self.labels[1] else -for_second[:, 0]
        first, second = np.triu_indices(count, 1)
        winners = namespace(for_second).where(for_second >= 0, second, first)
        votes = (
            jnp.zeros((len(winners), count)).at[jnp.arange(len(winners))[:, None], winners].add(1)
        )
        return (votes - np.arange(count) / (3 * count))[:, np.argsort(self.labels)]

    def probabilities_of(self, X: Array) -> Array:
        if self.slope is None:
            raise TypeError("This LIBSVM model has no probabilities; train it with -b 1.")
        logits = self.slope * self.members.scores(X) + self.offset
        with precision(logits.dtype):
            return _coupled(logits, len(self.labels))[:, np.argsort(self.labels)]

    def decide(self, scores: Array) -> Array:
        if scores.ndim == 1 and self.labels[0] < self.labels[1]:
            return self.classes.decode((scores >= 0).astype(np.int32))
        return super().decide(scores)


@compiled(static=(1,))
def _coupled(logits: Array, count: int) -> Array:
    """As `couple`, but by Wu, Lin and Weng's iteration, which LIBSVM ends short of the minimum."""
    pairwise = jax.nn.sigmoid(logits)
    if count == 2:
        return jnp.hstack([jax.nn.sigmoid(-logits), pairwise])

    def one_row(Q: Array) -> Array:
        def excess(p: Array) -> Array:
            pull = (Q * p).sum(1)
            return pull - (p * pull).sum()

        def adjust(label: Array, p: Array) -> Array:
            p = p.at[label].add(-excess(p)[label] / Q[label, label])
            return p / p.sum()

        return jax.lax.while_loop(
            lambda at: (abs(excess(at[0])).max() >= _TOL / count) & (at[1] > 0),
            lambda at: (jax.lax.fori_loop(0, count, adjust, at[0]), at[1] - 1),
            (jnp.full(count, 1 / count, Q.dtype), max(_LEAST_SWEEPS, count)),
        )[0]

    return jax.vmap(one_row)(disagreement(pairwise, jnp.ones(count, pairwise.dtype)))
