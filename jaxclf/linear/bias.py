"""The bias of a hinge fit, where a whole interval of biases is optimal."""

import numpy as np

from jaxclf.core.arrays import Array, certainly, namespace
from jaxclf.solvers.newton.objective import Objective

__all__ = ["middle_bias"]


def middle_bias(
    objective: Objective, bias: Array, products: Array, multiplier: Array, allowed: Array
) -> tuple[Array, Array]:
    """The middle of that interval, as LIBSVM takes, and what it adds to each (m, 1) objective.

    The bias stays where it is if that would be more than is `allowed`.
    """
    xp, sign = namespace(bias, products), objective.loss.sign * (objective.weight > 0)
    on_kink = objective.loss.target - products
    alpha, blur = abs(multiplier), np.finfo(bias.dtype).eps ** 0.4
    # A row whose α could grow must stay outside the margin, and one whose α could shrink inside.
    outside = alpha < (1 - blur) * objective.loss.C
    inside = alpha > blur * (alpha * abs(sign)).max(1, keepdims=True)
    above, below = sign * outside > 0, sign * outside < 0
    above, below = above | (sign * inside < 0), below | (sign * inside > 0)
    low = xp.where(above, on_kink, -np.inf).max(1, keepdims=True)
    high = xp.where(below, on_kink, np.inf).min(1, keepdims=True)
    flat = (low < high) & (low > -np.inf) & (high < np.inf) & (np.inf > objective.loss.C)
    if certainly(~flat):
        return bias, 0 * allowed
    middle = (xp.where(flat, low, 0) + xp.where(flat, high, 0)) / 2
    before, after = (xp.maximum(sign * (on_kink - b), 0) for b in (bias, middle))
    rise = (objective.weight * (after - before)).sum(1, keepdims=True)
    # Very unequal weights can hide a free row.
    flat &= rise <= blur**2 * (objective.weight * before).sum(1, keepdims=True)
    cost = xp.where(flat, objective.loss.C, 0) * xp.maximum(rise, 0)
    flat &= cost <= allowed
    return xp.where(flat, middle, bias), xp.where(flat, cost, 0)
