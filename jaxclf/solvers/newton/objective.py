"""The problem that all linear models share, with its gradient and the scales that it sets.

    minimise  Σᵢ weightᵢ · loss(W xᵢ + b)  +  ½ ridge ‖W‖²  +  lasso(W)

A point is (m, D + 1): the weights of each output, and then its bias.
"""

from typing import Any

import jax.numpy as jnp

from jaxclf.core.arrays import Array
from jaxclf.core.pytree import pytree, static
from jaxclf.solvers.newton.designs import RowSpace
from jaxclf.solvers.newton.reductions import row_sums
from jaxclf.solvers.newton.terms import Absolute, Term

__all__ = ["NewtonProblem", "Objective"]


@pytree
class Objective:
    """At most one term is kinked. `weight` is (1, n) or (m, n); without `bias`, b stays 0.

    One that is known to be `ill_conditioned` is worth a larger factorisation.
    """

    design: Any
    loss: Term
    weight: Array
    ridge: Array
    lasso: Absolute | None
    bias: bool = static()
    ill_conditioned: bool = static(default=False)

    @property
    def kink(self) -> Term | None:
        return self.loss if self.loss.kinked else self.lasso

    def total(self, terms: Array) -> Array:
        """The sum for each independent problem: (m, 1), or (1, 1) if the outputs are coupled."""
        return row_sums(terms).sum(0, keepdims=True) if self.loss.coupled else row_sums(terms)

    def matvec(self, point: Array) -> Array:
        """The scores without their bias."""
        return self.design.matvec(point[:, :-1])

    def rmatvec(self, gradient: Array) -> Array:
        """The gradient in a point, from the gradient in its scores."""
        in_bias = self.bias * row_sums(gradient)
        return jnp.concatenate([self.design.rmatvec(gradient), in_bias], axis=1)

    def inner(self, point: Array, other: Array, other_products: Array) -> Array:
        """The inner product of the weights of two points."""
        in_rows = isinstance(self.design, RowSpace)
        return self.total(point[:, :-1] * (other_products if in_rows else other[:, :-1]))

    def ridge_gradient(self, point: Array) -> Array:
        return self.ridge * (jnp.arange(point.shape[1]) < point.shape[1] - 1) * point

    def penalty(self, point: Array, products: Array) -> Array:
        ridge = self.ridge * self.inner(point, point, products) / 2
        if self.lasso is None:
            return ridge
        return ridge + self.lasso.C * self.total(self.lasso.value(point))

    def value(self, point: Array, products: Array) -> Array:
        """The objective; for a hard margin, just the penalty."""
        losses = self.total(self.weight * self.loss.value(products + point[:, -1:]))
        return self.penalty(point, products) + jnp.where(self.loss.is_hard, 0, self.loss.C) * losses

    def mean_norm(self, norms: Array) -> Array:
        """The mean of the rows' squared lengths, or 1 if there is none."""
        mean = jnp.where(self.weight > 0, self.weight * norms, 0).sum() / self.weight.sum()
        return jnp.where(mean > 0, mean, 1)

    def column_curvature(self) -> Array:
        """(1, D + 1) positive: about the Hessian's diagonal, which puts features on one scale."""
        curvature = self.loss.C * self.design.squared().rmatvec(self.weight) + self.ridge
        return jnp.pad(jnp.where(curvature > 0, curvature, 1), ((0, 0), (0, 1)), constant_values=1)


@pytree
class NewtonProblem:
    """A solver goes on to a residual of `aim` if it can, and has converged at `tol`.

    Attributes:
        offset_rounding: (D + 1,) the error in a score of the returned model, whose rows are not
            centred, for each unit of each weight; and last, the error in its bias.
        resolution: the relative precision of that model.
    """

    objective: Objective
    start: Array
    tol: Array
    aim: Array
    max_steps: Array
    offset_rounding: Array = None
    resolution: Array = None
