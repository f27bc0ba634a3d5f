"""Greedy descent on the dual of Crammer and Singer's loss with a kernel.

A kernel leaves Newton's method no small matrix to factorise, so this works as SMO does: each move
takes the row that is furthest from optimal, and transfers coefficient between two of its classes.
A free bias requires each class's coefficients to sum to 0. The method of multipliers enforces
that, with the bias as the multiplier; it also lets the kernel be centred, which speeds descent.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxclf.core.arrays import Array, namespace
from jaxclf.core.info import Status, first_status
from jaxclf.core.pytree import pytree
from jaxclf.solvers.newton.objective import NewtonProblem, Objective

__all__ = ["State", "ceiling", "init", "step", "violations"]

# Small problems get this many steps to go beyond `tol`.
_POLISH_STEPS = 40
_LEAST_MARGIN, _MOST_LEVERAGE = 1e-5, 30


class _Iterate(NamedTuple):
    #: (k, n), as are their `products` with the centred kernel.
    coefficients: Array
    products: Array
    #: (k, 1) multipliers of the sums.
    level: Array


@pytree
class State:
    """`point` holds each class's coefficients and then its bias, and `scores` what they give."""

    iterate: _Iterate
    #: The centred kernel is K(xᵢ, xⱼ) - offsetᵢ - offsetⱼ, and `norms` is its diagonal.
    offset: Array
    norms: Array
    #: The penalty on the sums.
    stiffness: Array
    point: Array
    scores: Array
    value: Array
    status: Array
    steps: Array
    residual: Array


def ceiling(objective: Objective) -> Array:
    """(k, n) upper bounds of the coefficients: C times the weight in a row's own class, else 0."""
    weight, loss = objective.weight, objective.loss
    return namespace(objective).where(loss.target * weight > 0, loss.C, 0) * weight


def violations(coefficients: Array, bound: Array, slack: Array) -> Array:
    """(n,) by how much each row's largest slack beats the least whose coefficient can rise."""
    xp = namespace(coefficients, bound, slack)
    return xp.maximum(slack.max(0) - xp.where(coefficients < bound, slack, xp.inf).min(0), 0)


def init(problem: NewtonProblem) -> State:
    objective, design, bound = (
        problem.objective,
        problem.objective.design,
        ceiling(problem.objective),
    )
    share = objective.weight / objective.weight.sum()
    means = objective.bias * design.matvec(share)[0]
    offset = means - (share * means).sum() / 2
    norms = design.norms() - 2 * offset
    spread = abs(share * norms).sum()
    stiffness = objective.bias * jnp.maximum(
        0.1 * jnp.where(spread > 0, spread, 1), 1 / bound.sum()
    )

    # A warm start may come from other weights or another C, and so needs shrinking to fit.
    rivals = jnp.minimum(problem.start[:, :-1], 0) * (1 - objective.loss.target)
    rivals *= jnp.fmin(bound.sum(0) / abs(rivals.sum(0)), 1)
    coefficients = jnp.minimum(rivals - objective.loss.target * rivals.sum(0), bound)
    level = problem.start[:, -1:] + (coefficients * offset).sum(1, keepdims=True)
    iterate = _Iterate(coefficients, _centred_matvec(problem, offset, coefficients), level)
    zero = jnp.zeros_like(spread)
    return State(
        iterate, offset, norms, stiffness, problem.start, iterate.products, zero,
        jnp.int32(Status.RUNNING), jnp.int32(0), zero,
    )  # fmt: skip


def step(problem: NewtonProblem, state: State) -> State:
    """A few thousand moves, and then a verdict."""
    objective, bound = problem.objective, ceiling(problem.objective)
    target, (count, n) = objective.loss.target, bound.shape
    eps = jnp.finfo(bound.dtype).eps
    curvature = 2 * jnp.maximum(state.norms + state.stiffness, eps * abs(state.norms).max())

    def rounding(iterate: _Iterate) -> Array:
        sizes = abs(state.norms) + 2 * abs(state.offset)
        return 4 * eps * (1 + jnp.sqrt(((iterate.coefficients * sizes) ** 2).sum()))

    def survey(iterate: _Iterate) -> tuple[Array, Array, Array]:
        """Each entry's slack, each row's violation, and how far the bias is from resting."""
        drift = state.stiffness * iterate.coefficients.sum(1, keepdims=True)
        slack = iterate.products + (iterate.level + drift) - target
        return slack, violations(iterate.coefficients, bound, slack), drift

    def move(carry: tuple[_Iterate, Array, Array]) -> tuple[_Iterate, Array, Array]:
        iterate, _, moves = carry
        slack, violation, drift = survey(iterate)
        row = jnp.argmax(violation**2 / curvature)
        own, room = iterate.coefficients[:, row], bound[:, row] - iterate.coefficients[:, row]
        giver, taker = slack[:, row].argmax(), jnp.where(room > 0, slack[:, row], jnp.inf).argmin()
        amount = jnp.fmin(violation[row] / curvature[row], room[taker])
        classes = jnp.arange(count)
        change = amount * (classes == taker) - amount * (classes == giver)
        own = jnp.where(change >= room, bound[:, row], own + change)
        similarity = objective.design.row(row) - state.offset - state.offset[row]
        worst, unrest = violation.max(), abs(drift).max()
        moved = _Iterate(
            jax.lax.dynamic_update_index_in_dim(iterate.coefficients, own, row, 1),
            iterate.products + change[:, None] * similarity,
            iterate.level + (worst < unrest) * drift,
        )
        return moved, jnp.maximum(worst, leverage * unrest), moves - 1

    # The model's kernel is not centred, so what is left of a class's sum moves each of its scores
    # by that times the row's offset. The bias takes the mean of that.
    share = objective.weight[0] / objective.weight.sum()
    middle = (share * state.offset).sum()
    reach = jnp.where(share > 0, abs(state.offset - middle), 0).max()
    leverage = jnp.clip(jnp.nan_to_num(4 * reach / state.stiffness), 1, _MOST_LEVERAGE)
    aim = jnp.where(state.steps < _POLISH_STEPS, problem.aim, problem.tol)
    aim = jnp.maximum(aim, rounding(state.iterate))
    start = state.iterate, jnp.full_like(aim, jnp.inf), min(max(2**26 // (n * count), 1024), 4096)
    iterate, residual, _ = jax.lax.while_loop(lambda c: (c[1] > aim / 2) & (c[2] > 0), move, start)
    coefficients, settled = iterate.coefficients, residual <= aim / 2
    products = jax.lax.cond(
        settled,
        lambda: _centred_matvec(problem, state.offset, coefficients),
        lambda: iterate.products,
    )
    iterate = iterate._replace(products=products)
    slack, violation, drift = survey(iterate)
    residual = jnp.maximum(violation.max(), abs(drift).max())

    squared_norm, mass = (coefficients * products).sum(), (coefficients * target).sum()
    width = jnp.sqrt(abs(squared_norm) + (drift * coefficients).sum())
    inseparable = width < _LEAST_MARGIN * jnp.sqrt(curvature.mean()) * mass
    settled &= residual <= aim
    status = first_status(
        (~jnp.isfinite(residual + squared_norm), Status.OVERFLOW),
        (settled & (aim <= jnp.maximum(problem.tol, 100 * eps)), Status.CONVERGED),
        (inseparable & objective.loss.is_hard, Status.NOT_SEPARABLE),
        (settled, Status.IMPRECISE),
        (state.steps + 1 >= problem.max_steps, Status.MAX_STEPS),
    )
    bias = iterate.level + drift - (coefficients * (state.offset + middle)).sum(1, keepdims=True)
    return dataclasses.replace(
        state,
        iterate=iterate,
        point=jnp.concatenate([coefficients, bias], axis=1),
        scores=slack + target,
        value=squared_norm / 2 - mass,
        status=status,
        steps=state.steps + 1,
        residual=residual,
    )


def _centred_matvec(problem: NewtonProblem, offset: Array, coefficients: Array) -> Array:
    products = problem.objective.design.matvec(coefficients)
    products -= coefficients.sum(1, keepdims=True) * offset
    return products - (coefficients * offset).sum(1, keepdims=True)
