"""Keeping a Hessian's factor from one Newton step to the next.

An old factor makes conjugate gradients take more iterations. It is renewed once they have cost as
much as a new one, so neither wastes more time than the other. The classes of a softmax start
with one block for all, which is enough for well-conditioned rows such as embeddings.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxclf.core.arrays import Array
from jaxclf.solvers.newton.hessian import Factor, factor_plan, factorise, shared_block
from jaxclf.solvers.newton.objective import Objective

__all__ = ["Kept"]


class Kept(NamedTuple):
    """Stands in for a `Factor`: `own` once that is made, and `shared` until then.

    Attributes:
        served: the iterations since it was made; negative before the first step.
    """

    own: Factor
    shared: Factor | None
    is_own: Array
    served: Array

    @classmethod
    def room_for(cls, objective: Objective) -> Kept | None:
        """None unless this objective's factor is worth keeping."""
        plan, target = factor_plan(objective), objective.loss.target
        if plan is None or not plan.lasts:
            return None
        by_class = objective.loss.coupled and plan.matrices > 1
        shared = Factor.blank(1, plan.size, target.dtype) if by_class else None
        own = Factor.blank(plan.matrices, plan.size, target.dtype)
        return cls(own, shared, jnp.bool_(False), jnp.int32(-1))

    def renewed(self, objective: Objective, falters: Array, *hessian: Array) -> Kept:
        """For this step's `hessian`, as `factorise` takes it; anew if the fit `falters`."""
        plan, first, shared = factor_plan(objective), self.served < 0, self.shared
        assert plan is not None
        worn = falters | (self.served >= plan.iterations) | (first & (shared is None))
        outdated = self.own._replace(exact=self.own.exact & False)
        own = _replaced_if(worn, lambda *each: factorise(objective, *each), hessian, outdated)
        if shared is not None:
            shared = jax.lax.cond(
                first, lambda: shared_block(objective, *hessian[1:]), lambda: shared
            )
        served = jnp.where(worn | first, 0, self.served)
        return Kept(own, shared, self.is_own | worn, served)

    def after(self, iterations: Array) -> Kept:
        return self._replace(served=self.served + iterations)

    @property
    def exact(self) -> Array:
        return self.own.exact

    @property
    def columns(self) -> Array:
        if self.shared is None:
            return self.own.columns
        return jnp.where(self.is_own, self.own.columns, self.shared.columns)

    def solve(self, residual: Array) -> Array:
        if self.shared is None:
            return self.own.solve(residual)
        return _replaced_if(self.is_own, self.own.solve, (residual,), self.shared.solve(residual))


def _replaced_if[T](condition: Array, make: Callable[..., Any], arguments: Any, old: T) -> T:
    """A loop of at most one trip leaves `old` where it is; a branch would copy it."""
    return jax.lax.while_loop(
        lambda carry: carry[0],
        lambda carry: (
            jnp.bool_(False),
            make(*jax.lax.optimization_barrier((carry[0], arguments))[1]),
        ),
        (condition, old),
    )[1]
