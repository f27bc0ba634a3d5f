"""Optax optimizers as pytrees, so that compiled code is shared.

The loop takes a `jax.tree_util.Partial` that builds the optimizer, such as
`Partial(optax.adam, rate)`. Its arguments are leaves, so they change without a compilation.
An optimizer that is already built is a pair of closures. It is recognised by what it computes.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.tree_util import Partial

from jaxclf.core.arrays import Array
from jaxclf.core.compiled import compiled
from jaxclf.core.programs import Program
from jaxclf.core.types import Optimizer

__all__ = ["as_builder", "captures", "needs_all_rows", "propose", "start"]


def as_builder(optimizer: Optimizer, params: Any) -> Partial:
    """A pytree that gives `optimizer` when it is called, for parameters like `params`."""
    if isinstance(optimizer, Partial):
        _check_traceable(optimizer)
        return optimizer
    _check_transformation(optimizer)
    leaves, structure = jax.tree.flatten(params)
    types = tuple(jax.ShapeDtypeStruct(t.shape, t.dtype) for t in map(jax.typeof, leaves))
    built = _recognise(optimizer, structure, types)
    return Partial(built, *built.program.captured)


def captures(builder: Partial) -> bool:
    """Whether the optimizer closes over traced values, as `optax.adam(rate)` does under `vmap`."""
    return isinstance(builder.func, _Built) and bool(builder.args)


@compiled
def start(builder: Partial, params: Any) -> Any:
    """The optimizer's first state."""
    return _first_state(builder(), params)


def propose(
    optimizer: Any, grads: Any, state: Any, params: Any, value: Array, loss: Callable[[Any], Array]
) -> tuple[Any, Any]:
    """`optimizer.update`, with the extra arguments that line searches and SAM need."""
    import optax

    extra = {"value": value, "grad": grads, "value_fn": loss}
    if _holds(state, optax.contrib.SAMState):  # It takes no other extra argument.
        extra = {"grad_fn": lambda params, _: jax.grad(loss)(params)}
    return optax.with_extra_args_support(optimizer).update(grads, state, params, **extra)


def needs_all_rows(optimizer: Optimizer, params: Any) -> bool:
    """Whether it searches a line or compares gradients, which a change of batch would mislead."""
    import optax

    return _holds(
        jax.eval_shape(start, as_builder(optimizer, params), params),
        optax.ScaleByLBFGSState,
        optax.ScaleByZoomLinesearchState,
        optax.ScaleByBacktrackingLinesearchState,
    )


@dataclasses.dataclass(frozen=True)
class _Built:
    """An optimizer that equals any other whose first update is the same program."""

    optimizer: Any = dataclasses.field(compare=False)
    program: Program

    def __call__(self, *captured: Array) -> Any:
        return self.optimizer


@functools.lru_cache(maxsize=32)
def _recognise(optimizer: Any, structure: Any, types: tuple[Any, ...]) -> _Built:
    def first_update(params: Any) -> Any:
        def loss(params: Any) -> Array:
            return sum((leaf**2).sum() for leaf in jax.tree.leaves(params))

        state = _first_state(optimizer, params)
        return state, propose(optimizer, params, state, params, loss(params), loss)

    return _Built(optimizer, Program(first_update, structure.unflatten(types)))


def _first_state(optimizer: Any, params: Any) -> Any:
    import optax

    _check_transformation(optimizer)
    state = optimizer.init(params)
    if _holds(state, optax.LookaheadState):
        raise ValueError(
            "optax.lookahead is not supported: it trains a fast and a slow copy of the "
            "parameters, and a fit has one. Pass its inner optimizer."
        )
    return state


def _check_transformation(optimizer: Any) -> None:
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise ValueError(
            f"optimizer must be an optax transformation, like optax.adam(1e-3), not {optimizer!r}."
        )


def _check_traceable(builder: Partial) -> None:
    for leaf in jax.tree.leaves(builder):
        if isinstance(leaf, bool | str) or callable(leaf):
            raise ValueError(
                f"The arguments of a Partial optimizer are traced, and {leaf!r} cannot be. "
                "Fix it in a function that takes only numbers, and pass a Partial of that."
            )


def _holds(state: Any, *kinds: type) -> bool:
    parts = jax.tree.leaves(state, is_leaf=lambda part: isinstance(part, kinds))
    return any(isinstance(part, kinds) for part in parts)
