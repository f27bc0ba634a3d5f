"""The quadratic program behind every kernel SVM, and its optimality conditions.

    minimise  ½ βᵀKβ - targetᵀβ + epsilon·‖β‖₁   subject to   lower ≤ β ≤ upper,  Σβ fixed.

With the residuals r = target - Kβ, a point is optimal if some bias lies above r (less epsilon's
share) for every variable that can rise, and below it for every variable that can fall.
"""

import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, namespace
from jaxclf.core.primitives import maxima, take
from jaxclf.core.pytree import pytree, static


@pytree
class Box:
    """All of the program but K. In NumPy, a first axis may run over several programs.

    Attributes:
        target, lower, upper: (n,). A variable with `lower == upper == 0` takes no part.
        epsilon: (1,), or None for no L1 term.
        group: (n,) booleans to fix the sum within each of two groups, or None for one group.
        sums: (groups,) the fixed sums, or None for zero.
        by_margin: whether scores will be divided by `margin_between` the groups' biases.
    """

    target: Array
    lower: Array
    upper: Array
    epsilon: Array | None = None
    group: Array | None = None
    sums: Array | None = None
    by_margin: bool = static(default=False)

    def __getitem__(self, rows: Array) -> Box:
        target, lower, upper = (take(a, rows) for a in (self.target, self.lower, self.upper))
        group = None if self.group is None else take(self.group, rows)
        return Box(target, lower, upper, self.epsilon, group)

    def feasible(self, beta: Array) -> Array:
        """A point near `beta` that meets the constraints, with as few non-zeros as it can."""
        xp = namespace(self, beta)
        beta = xp.clip(beta, self.lower, self.upper)
        for index, inside in enumerate(self.by_group(xp.ones(beta.shape, bool), False)):
            wanted = 0 if self.sums is None else self.sums[..., index, None]
            # First shrink variables towards zero; only then grow any.
            for lowest, highest in (
                (xp.minimum(beta, 0), xp.maximum(beta, 0)),
                (self.lower, self.upper),
            ):
                need = wanted - (inside * beta).sum(-1, keepdims=True)
                end = xp.where(need > 0, highest, lowest)
                room = inside * xp.minimum(abs(end - beta), abs(need))
                move = xp.clip(abs(need) - (room.cumsum(-1) - room), 0, room)
                beta = xp.where(move == abs(end - beta), end, beta + xp.sign(need) * move)
        return beta

    def limits(self, beta: Array) -> tuple[Array, Array]:
        """How far down and up each variable can go before it meets a bound or the L1 kink."""
        if self.epsilon is None:
            return self.lower, self.upper
        return jnp.where(beta > 0, 0, self.lower), jnp.where(beta < 0, 0, self.upper)

    def is_free(self, beta: Array) -> Array:
        inside = (self.lower < beta) & (beta < self.upper)
        return inside if self.epsilon is None else inside & (beta != 0)

    def slopes(self, beta: Array, residuals: Array) -> tuple[Array, Array]:
        """The gain per unit from raising each variable, and the loss from lowering it."""
        where = namespace(self, beta).where
        rise = fall = residuals
        if self.epsilon is not None:
            rise = residuals - where(beta >= 0, self.epsilon, -self.epsilon)
            fall = residuals - where(beta > 0, self.epsilon, -self.epsilon)
        return where(beta < self.upper, rise, -np.inf), where(beta > self.lower, fall, np.inf)

    def by_group(self, values: Array, elsewhere: float) -> list[Array]:
        """For each group, `values` with `elsewhere` in the places of the other group."""
        if self.group is None:
            return [values]
        where = namespace(self, values).where
        return [where(self.group, elsewhere, values), where(self.group, values, elsewhere)]

    def spread(self, per_group: Array) -> Array:
        """Each variable's own group's entry."""
        if self.group is None:
            return per_group[0][..., None]
        where = namespace(self, per_group).where
        return where(self.group, per_group[1][..., None], per_group[0][..., None])

    def extremes(self, beta: Array, residuals: Array) -> tuple[Array, Array]:
        """(groups,) floors and ceilings on the bias. The gap is the largest floor - ceiling."""
        rise, fall = self.slopes(beta, residuals)
        ends = self.by_group(rise, -np.inf) + self.by_group(-fall, -np.inf)
        found: Array = np.max(ends, -1) if namespace(ends) is np else jnp.stack(maxima(*ends))
        return found[: len(ends) // 2], -found[len(ends) // 2 :]

    def bias(self, beta: Array, residuals: Array) -> Array:
        """(groups,) means over the free variables or, without any, midpoints of what is allowed."""
        xp = namespace(self, beta)
        free = xp.stack(self.by_group(self.is_free(beta), False))
        total = xp.where(free, self.slopes(beta, residuals)[0], 0).sum(-1)
        mean = total / xp.maximum(free.sum(-1), 1).astype(total.dtype)
        return xp.where(free.any(-1), mean, midpoint(*self.extremes(beta, residuals)))

    def objective(self, beta: Array, residuals: Array) -> Array:
        terms = -0.5 * beta * (self.target + residuals)
        return (terms if self.epsilon is None else terms + self.epsilon * abs(beta)).sum(-1)


def margin_between(biases: Array) -> Array:
    """Half the distance between two groups' biases: the unit of a ν-SVM's scores."""
    return (biases[0] - biases[1]) / 2


def midpoint(floor: Array, ceiling: Array) -> Array:
    """The middle of an interval; its finite end if it has only one; 0 if it has none."""
    xp = namespace(floor, ceiling)
    total = xp.where(xp.isinf(floor), 0, floor) + xp.where(xp.isinf(ceiling), 0, ceiling)
    return xp.where(xp.isinf(floor) | xp.isinf(ceiling), total, total / 2)
