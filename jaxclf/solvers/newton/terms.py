"""The losses of the Newton solver, as functions of (m, n) scores: m outputs for each of n rows.

Each is `C * value(scores)`. A smooth one has `derivatives`. A kinked one is the maximum of
`multiplier * slack` over a convex set of multipliers, and has `slack` and the projection on that
set. If a loss is `coupled`, its outputs are the classes of one problem and a curvature h stands
for the Hessian diag(h) - h hᵀ / Σh of each row; otherwise each output is a problem of its own.
"""

import math
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array
from jaxclf.core.pytree import pytree
from jaxclf.solvers.newton.reductions import class_maxima, class_sums

__all__ = [
    "Absolute",
    "CrammerSinger",
    "Hinge",
    "Logistic",
    "Softmax",
    "SquaredHinge",
    "SquaredTube",
    "Squares",
    "Term",
    "Tube",
]


@pytree
class Term:
    """`target` is (m, n): signs, with 0 for no part; real values; or one-hot classes if coupled."""

    target: Array
    C: Array

    coupled: ClassVar[bool] = False
    kinked: ClassVar[bool] = False
    #: Whether a kinked loss can be brought to zero by stretching the scores.
    has_margin: ClassVar[bool] = True
    #: Whether the curvature is continuous, so that Newton's model can be trusted near the optimum.
    twice_differentiable: ClassVar[bool] = False
    #: Multipliers stay feasible if they change by their `room` times scores up to this far apart.
    reach: ClassVar[float] = 1.0

    @property
    def sign(self) -> Array:
        """+1 where a score should be above its target, and -1 where below."""
        return self.target

    @property
    def is_hard(self) -> Array:
        return jnp.isinf(self.C)

    def value(self, scores: Array) -> Array:
        """The loss without its factor `C`: (m, n), or (1, n) if coupled."""
        raise NotImplementedError

    def derivatives(self, scores: Array) -> tuple[Array, Array]:
        """The gradient and the curvature."""
        raise NotImplementedError

    def harm(self, scores: Array) -> Array:
        """The direction, +1 or -1, in which each score raises the loss."""
        return 1 - 2 * self.target if self.coupled else -self.sign

    def room(self, scores: Array, multiplier: Array) -> Array:
        """How far each multiplier can move; if the loss is smooth, they are its gradient."""
        return self.derivatives(scores)[1]

    def shrinking_cost(self, scores: Array, share: Array) -> Array:
        """A bound on the duality gap of a smooth loss's gradient, less this share of it."""
        value = self.value(scores)
        return self.C * jnp.fmin(share * value, share**2 * jnp.expm1(value))

    def slack(self, scores: Array) -> Array:
        """The scores, measured from the kink."""
        raise NotImplementedError

    def project(self, point: Array) -> tuple[Array, Array]:
        """The nearest multipliers, and a mask of those that are free to move."""
        raise NotImplementedError


@pytree
class Squares(Term):
    """½ (s - y)²."""

    twice_differentiable: ClassVar[bool] = True
    reach: ClassVar[float] = math.inf

    def value(self, scores: Array) -> Array:
        return (scores - self.target) ** 2 / 2

    def harm(self, scores: Array) -> Array:
        return jnp.where(scores < self.target, -1, 1).astype(scores.dtype)

    def shrinking_cost(self, scores: Array, share: Array) -> Array:
        return self.C * share**2 * self.value(scores)

    def derivatives(self, scores: Array) -> tuple[Array, Array]:
        return self.C * (scores - self.target), self.C * jnp.ones_like(scores[:1])


@pytree
class Logistic(Term):
    """log(1 + exp(-y s))."""

    twice_differentiable: ClassVar[bool] = True

    def value(self, scores: Array) -> Array:
        return abs(self.target) * jax.nn.softplus(-self.target * scores)

    def derivatives(self, scores: Array) -> tuple[Array, Array]:
        wrong, right = jax.nn.sigmoid(-self.target * scores), jax.nn.sigmoid(self.target * scores)
        return -self.C * self.target * wrong, self.C * abs(self.target) * wrong * right


@pytree
class Softmax(Term):
    """log Σⱼ exp(sⱼ) - s_y."""

    coupled: ClassVar[bool] = True
    twice_differentiable: ClassVar[bool] = True

    def value(self, scores: Array) -> Array:
        # As a function of the rivals' odds, which keeps its digits where the loss is small.
        rivals = jnp.where(self.target == 0, scores - class_sums(self.target * scores), -jnp.inf)
        top = class_maxima(jax.lax.stop_gradient(rivals))
        return jax.nn.softplus(top + jnp.log(class_sums(jnp.exp(rivals - top))))[None]

    def derivatives(self, scores: Array) -> tuple[Array, Array]:
        odds = jnp.exp(scores - class_maxima(jax.lax.stop_gradient(scores)))
        curvature = self.C * odds / class_sums(odds)
        rivals = (1 - self.target) * curvature
        return rivals - self.target * class_sums(rivals), curvature


@pytree
class SquaredHinge(Term):
    """max(0, 1 - y s)²."""

    def value(self, scores: Array) -> Array:
        return self._violation(scores) ** 2

    def derivatives(self, scores: Array) -> tuple[Array, Array]:
        violation = self._violation(scores)
        return -2 * self.C * self.sign * violation, 2 * self.C * (violation > 0)

    def room(self, scores: Array, multiplier: Array) -> Array:
        return abs(multiplier)

    def shrinking_cost(self, scores: Array, share: Array) -> Array:
        return self.C * share**2 * self.value(scores)

    def _violation(self, scores: Array) -> Array:
        return jax.nn.relu(self.sign * (self.target - scores))


@pytree
class Hinge(Term):
    """max(0, 1 - y s). The multipliers are -y α, with 0 ≤ α ≤ C."""

    kinked: ClassVar[bool] = True

    def value(self, scores: Array) -> Array:
        return jax.nn.relu(-self.sign * self.slack(scores))

    def slack(self, scores: Array) -> Array:
        return scores - self.target

    def project(self, point: Array) -> tuple[Array, Array]:
        lower, upper = jnp.where(self.sign > 0, -self.C, 0), jnp.where(self.sign < 0, self.C, 0)
        return _clip(point, lower, upper)

    def room(self, scores: Array, multiplier: Array) -> Array:
        return jnp.minimum(abs(multiplier), self.C - abs(multiplier))


def _alternating(term: Term) -> Array:
    return np.resize(np.array([1, -1], term.target.dtype), (1, term.target.shape[1]))


@pytree
class Tube(Hinge):
    """max(0, |y - s| - ε), as a hinge on each of two equal rows, with targets y - ε and y + ε."""

    sign = property(_alternating)
    has_margin: ClassVar[bool] = False


@pytree
class SquaredTube(SquaredHinge):
    """The square of that."""

    sign = property(_alternating)


@pytree
class Absolute(Term):
    """The L1 penalty |w|, on the entries where `target` is 1."""

    kinked: ClassVar[bool] = True

    def value(self, scores: Array) -> Array:
        return self.target * abs(scores)

    def slack(self, scores: Array) -> Array:
        return scores

    def project(self, point: Array) -> tuple[Array, Array]:
        return _clip(point, -self.C * self.target, self.C * self.target)


@pytree
class CrammerSinger(Term):
    """maxⱼ (sⱼ + [j ≠ y]) - s_y. A row's multipliers sum to 0; its own is ≥ -C, the others ≥ 0."""

    coupled: ClassVar[bool] = True
    kinked: ClassVar[bool] = True

    def value(self, scores: Array) -> Array:
        return -class_sums(self.target * self.slack(scores))[None]

    def slack(self, scores: Array) -> Array:
        return scores - self.target - class_maxima(scores - self.target)

    def project(self, point: Array) -> tuple[Array, Array]:
        lower = jnp.where(self.target > 0, -self.C, 0)
        free = _simplex_support(*jax.lax.stop_gradient((point, lower)))
        return jnp.where(free, point - _level(point, lower, free), lower), free & (free.sum(0) > 1)

    def room(self, scores: Array, multiplier: Array) -> Array:
        own = jnp.minimum(-multiplier, self.C + multiplier)
        return jnp.maximum(jnp.where(self.target > 0, own, multiplier), 0)


def _clip(point: Array, lower: Array, upper: Array) -> tuple[Array, Array]:
    # Not `jnp.clip`, whose derivative is ½ at a bound.
    clipped = jnp.where(point <= lower, lower, jnp.where(point >= upper, upper, point))
    return clipped, (lower < point) & (point < upper)


def _level(point: Array, lower: Array, free: Array) -> Array:
    """What to take off the free entries of each column, for a sum of 0 with the rest at `lower`."""
    return class_sums(jnp.where(free, point, lower)) / class_sums(free.astype(point.dtype))


def _simplex_support(point: Array, lower: Array) -> Array:
    """The entries that stay above `lower`, by Michelot's method: raise the level till it rests."""
    height = point - lower
    top = class_maxima(height)

    def above(level: Array) -> Array:
        return (height > level) | (height == top)

    def lift(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        level = jnp.maximum(carry[0], _level(point, lower, above(carry[0])))
        return level, (level > carry[0]).any()

    # Where one entry alone balances the others' bounds, the sum is not negative yet.
    start = class_maxima(jnp.where(lower < 0, point, point - class_maxima(-lower)))
    return above(jax.lax.while_loop(lambda carry: carry[1], lift, (start, jnp.bool_(True)))[0])
