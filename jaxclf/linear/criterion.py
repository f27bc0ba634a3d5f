"""What a linear fit minimises: a loss on the scores, and penalties on the weights."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, certainly, namespace, on_host
from jaxclf.core.data import Data, as_real, positive, require
from jaxclf.core.invalid import nan_unless
from jaxclf.core.members import Members
from jaxclf.core.model import decision_function
from jaxclf.core.pytree import pytree, static
from jaxclf.linear.model import LinearModel
from jaxclf.solvers.newton.terms import Term

__all__ = ["Criterion", "one_hot", "signs"]


@pytree
class Criterion:
    """C Σᵢ weightᵢ · term(scoresᵢ, targetᵢ) + ½ ridge ‖w‖² + lasso ‖w‖₁; None is no L1 at all."""

    term: type[Term] = static()
    C: Array
    ridge: Array
    lasso: Array | None
    valid: Any

    @classmethod
    def of(cls, term: type[Term], C: Any, l1_ratio: Any = 0.0) -> Criterion:
        """From scikit-learn's parameters. Of a smooth loss, `C=inf` takes the penalty away."""
        valid = positive("C", C, infinite=term.kinked or term.twice_differentiable)
        valid &= positive("l1_ratio", l1_ratio, zero=True)
        valid &= require(l1_ratio <= 1, f"l1_ratio must be at most 1, but is {l1_ratio}.")
        C, has_l1 = as_real("C", C), not certainly(on_host(l1_ratio) == 0)
        if term.kinked and has_l1:
            raise ValueError('l1_ratio needs a smooth loss, such as loss="squared_hinge".')
        penalised = term.kinked | ~namespace(C).isinf(C)
        lasso = penalised * l1_ratio if has_l1 else None
        C = namespace(C).where(penalised, C, 1)
        return cls(term, C, penalised * (1.0 - l1_ratio), lasso, valid)

    def is_unpenalised(self) -> bool:
        """Whether it is known that nothing but the loss is minimised."""
        return certainly(self.ridge == 0) and (self.lasso is None or certainly(self.lasso == 0))

    def losses(self, scores: Array, target: Array, weight: Array) -> Array:
        """The weighted loss of each problem, from (n,) or (n, m) scores and (n, m) targets."""
        scores = jnp.reshape(scores, target.shape).T
        values = self.term(target.T.astype(scores.dtype), self.C).value(scores)
        return self.C * (weight * values).sum(1)

    def total(self, model: Any, data: Data, target: Array) -> Array:
        """The objective of a whole linear or kernel model, from (n,) or (n, m) targets."""
        target = target.reshape(len(target), -1)
        if isinstance(model, LinearModel):
            values = self.values(model, data.X, target, data.weight)
        else:
            scores = decision_function(replace(model, classes=None), data.X)
            losses = self.losses(scores, target, data.weight)
            values = self.ridge * model.squared_norm().sum() / 2 + losses.sum()
        return nan_unless(data.valid & self.valid, values.sum())

    def values(self, model: LinearModel, X: Any, target: Array, weight: Array) -> Array:
        """The objective of each problem: one for each output, or one in all if they are coupled."""
        w = jnp.reshape(model.w, (-1, 1 if self.term.coupled else target.shape[1]))
        penalty = self.ridge * w**2 / 2 + (
            0 if self.lasso is None else self.lasso * w * jnp.sign(w)
        )
        return self.losses(model.scores(X), target, weight) + penalty.sum(0)


def signs(data: Data) -> Array:
    """(n,) targets of a binary fit."""
    return Members.binary(data).signs(data.y)[:, 0]


def one_hot(data: Data) -> Array:
    """(n, k) targets of a loss that couples the classes."""
    return data.y[:, None] == np.arange(len(data.classes or ()))
