"""The training loop of every model that takes `optimizer=`: `jax.grad` and any optax optimizer.

A loss is a module-level function `loss(params, rows, weight, fixed, key)` that returns
Σᵢ weightᵢ·ℓ(params, rowᵢ) + penalty(params). In a minibatch the weights are scaled up so that
this estimates the loss of all rows. `fixed` is any pytree that the loss needs besides, and `key`
is a fresh random key, or None where there is none or nothing is being trained.

`optimizers` makes an optimizer a pytree, `update` takes one step with it, `epochs` is the solver
that repeats that step, and `run` has `minimize`.
"""

from jaxclf.solvers.descent.run import Descent, minimize
from jaxclf.solvers.descent.update import Loss

__all__ = ["Descent", "Loss", "minimize"]
