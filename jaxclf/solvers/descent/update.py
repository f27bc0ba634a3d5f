"""One optax update of a loss, with an L1 penalty that leaves exact zeros."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from jaxclf.core.arrays import Array
from jaxclf.core.compiled import compiled
from jaxclf.core.pytree import pytree, static
from jaxclf.solvers.descent.optimizers import propose

__all__ = ["Loss", "Objective", "all_finite", "update"]

type Loss = Callable[[Any, tuple[Any, ...], Array, Any, Any], Array]

_NEGLIGIBLE = 1e-15


@pytree
class Objective:
    """`loss` plus Σ l1·‖leaf‖₁, with the builder of the optimizer that descends it."""

    fixed: Any
    optimizer: Partial
    key: Array | None
    l1: Any
    loss: Loss = static()
    differentiated: bool = static(default=False)

    def __call__(self, params: Any, rows: Any, weight: Array, key: Array | None) -> Array:
        value = self.loss(params, rows, weight, self.fixed, key)
        for strength, leaf in zip(jax.tree.leaves(self.l1), jax.tree.leaves(params), strict=False):
            value += (strength * jnp.sign(leaf) * leaf).sum()  # Unlike `abs`, flat at zero.
        return value


@compiled
def all_finite(params: Any) -> Array:
    """Whether no parameter is inf or NaN."""
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(params)]).all()


@compiled
def update(
    objective: Objective, params: Any, state: Any, rows: Any, weight: Array, count: Array
) -> tuple[Any, Any, Array]:
    """One update: the new parameters and optimizer state, and the loss before it."""
    import optax

    key = None if objective.key is None else jax.random.fold_in(objective.key, count)
    loss = functools.partial(objective, rows=rows, weight=weight, key=key)
    value, grads = jax.value_and_grad(loss)(params)
    if objective.l1 is not None:
        l1 = jax.tree.unflatten(jax.tree.structure(params), jax.tree.leaves(objective.l1))
        grads = jax.tree.map(_steepest, grads, params, l1)
    if objective.differentiated:  # Adam's square root has no derivative at a gradient of zero.
        grads = jax.tree.map(lambda grad: jnp.where(grad == 0, _NEGLIGIBLE, grad), grads)
    updates, new = propose(objective.optimizer(), grads, state, params, value, loss)
    new = jax.tree.map(lambda leaf, old: jnp.asarray(leaf, jnp.result_type(old)), new, state)
    # Waiting for the loss lets XLA update the parameters in place.
    moved = optax.apply_updates(params, jax.tree.map(lambda step: step + 0 * value, updates))
    if objective.l1 is not None:
        moved = jax.tree.map(_within_orthant, moved, params, grads, l1)
    return moved, new, value


def _steepest(grad: Array, param: Array, l1: Array) -> Array:
    """The smallest subgradient: at zero, the penalty absorbs up to `l1` of the gradient."""
    return jnp.where(param == 0, grad - jnp.clip(grad, -l1, l1), grad).astype(grad.dtype)


def _within_orthant(moved: Array, param: Array, grad: Array, l1: Array) -> Array:
    """A penalised weight stops at zero, and leaves it only downhill (Andrew and Gao, 2007)."""
    side = jnp.where(param == 0, -jnp.sign(grad) * (abs(grad) > _NEGLIGIBLE), param)
    return jnp.where((moved * side > 0) | (l1 == 0), moved, 0)
