"""How far a computed score Σⱼ K(xᵢ, zⱼ) βⱼ may lie from the true one.

Rounding errors add up as a random walk does. Each estimate here is about four of its standard
deviations, in units of the machine epsilon ε, and includes the rounding of the rows themselves.
"""

from typing import NamedTuple

import jax.numpy as jnp

from jaxclf.core.arrays import Array, namespace

#: What a term's own magnitude adds to the error, by its coefficient's cast and by the summation.
SUMMATION = 3.0
_PER_VALUE = 0.6


class Rounding(NamedTuple):
    """What a kernel says of n rows. The error of K(xᵢ, xⱼ) is about

        ε · (relativeᵢ + relativeⱼ) · (|K| + (hiddenᵢ + hiddenⱼ) · sizeᵢ · sizeⱼ).

    Attributes:
        size: (n,) the row's norm in feature space, so that |K| ≤ sizeᵢ · sizeⱼ.
        relative: (n,).
        hidden: (n,) the share of that bound that may be in error though K comes out small.
    """

    size: Array
    relative: Array
    hidden: Array

    @classmethod
    def of(cls, size: Array, relative: Array, hidden: Array = 0.0) -> Rounding:
        xp = namespace(size, relative, hidden)
        return cls(*(xp.full_like(size, each) for each in (size, relative, hidden)))

    def variances(self, other: Rounding, K: Array, coef: Array, summation: float) -> Array:
        """The (n, m) squared errors of the terms `K * coef`, whose columns are `other`'s rows."""
        relative = _PER_VALUE * (self.relative[:, None] + other.relative)
        hidden = (self.hidden[:, None] + other.hidden) * self.size[:, None] * other.size
        terms = ((abs(K) + hidden) * coef * relative) ** 2 + (summation * K * coef) ** 2
        return namespace(terms).where(coef == 0, 0, terms)

    def moments(self, coef: Array) -> tuple[Array, Array]:
        """Two (n,) terms, whose sums are all that `largest_variance` needs of the columns."""
        squares = jnp.where(coef == 0, 0, coef * self.size) ** 2
        return squares, jnp.where(coef == 0, 0, squares * self.relative**2)

    def largest_variance(self, plain: Array, weighted: Array) -> Array:
        """A bound on each row's sum of `variances`, for which no kernel value is computed."""
        relative = _PER_VALUE * (self.relative * jnp.sqrt(plain) + jnp.sqrt(weighted))
        return self.size**2 * (relative**2 + SUMMATION**2 * plain)

    def error(self, variance: Array, score: Array) -> Array:
        """Each score's error, in units of ε. A row's own rounding moves all its terms alike."""
        return namespace(variance).sqrt(variance) + (1 + self.relative / 4) * abs(score)
