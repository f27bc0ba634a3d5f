"""Platt's sigmoid for many sets of scores at once, by Newton's method with backtracking.

    minimise  Σᵢ weightᵢ · (softplus(zᵢ) - targetᵢ·zᵢ),   zᵢ = slope·scoreᵢ + offset

The targets are (N₊ + 1) / (N₊ + 2) and 1 / (N₋ + 2), so the minimum is finite for separated scores.
"""

import jax
import jax.numpy as jnp

from jaxclf.core.arrays import Array
from jaxclf.core.compiled import compiled
from jaxclf.solvers.implicit import differentiable

__all__ = ["fit_sigmoids"]

_MOST_STEPS = 200
_WILD = 20  # Ten standard deviations of normal scores.


@compiled
def fit_sigmoids(scores: Array, positive: Array, weight: Array) -> tuple[Array, Array]:
    """(m,) slopes and offsets from three (m, n) arrays. A slope is never negative."""
    return jax.lax.map(lambda each: _fit_sigmoid(*each), (scores, positive, weight))


def _fit_sigmoid(scores: Array, positive: Array, weight: Array) -> tuple[Array, Array]:
    plus, minus = (weight * positive).sum(), (weight * ~positive).sum()
    target = jnp.where(positive, (plus + 1) / (plus + 2), 1 / (minus + 2))
    share = weight / jnp.where(plus + minus > 0, plus + minus, 1)
    scores = _tamed(jnp.where(weight > 0, scores, 0), share)
    centre = jax.lax.stop_gradient((share * scores).sum())
    spread = jax.lax.stop_gradient((share * abs(scores - centre)).sum())
    unit = jnp.where(spread > 8 * jnp.finfo(scores.dtype).eps * abs(centre), 1 / spread, 0)
    rows = (scores - centre) * unit, target, share
    prior = jnp.stack([0, jnp.log((plus + 1) / (minus + 1))]).astype(scores.dtype)
    point = differentiable(_gradient, _newton(*jax.lax.stop_gradient((prior, rows))), rows, _solve)
    # Scores that mislead on held-out rows are noise, not a classifier to turn around.
    slope, offset = jnp.where(point[0] > 0, point, prior)
    return slope * unit, offset - slope * unit * centre


def _tamed(scores: Array, share: Array) -> Array:
    """Scores within a multiple of their geometric mean size.

    The loss grows with a score even on the right side, so one wild row would flatten the sigmoid.
    """
    share = share * (scores != 0)
    logs = share * jnp.log(jnp.where(scores != 0, abs(scores), 1))
    limit = _WILD * jnp.exp(logs.sum() / jnp.where(share.any(), share.sum(), 1))
    return jnp.clip(scores, -limit, limit)


def _loss(point: Array, rows: tuple[Array, ...]) -> Array:
    scores, target, share = rows
    logits = point[0] * scores + point[1]
    ridge = 1e-10 * (point**2).sum()  # For scores that are all equal.
    return (share * (jax.nn.softplus(logits) - target * logits)).sum() + ridge


_gradient = jax.grad(_loss)


def _solve(point: Array, rows: tuple[Array, ...], _: object, b: Array) -> Array:
    (p, q), (_, r) = jax.hessian(_loss)(point, rows)
    return jnp.stack([r * b[0] - q * b[1], p * b[1] - q * b[0]]) / (p * r - q * q)


def _newton(start: Array, rows: tuple[Array, ...]) -> Array:
    eps = jnp.finfo(start.dtype).eps

    def advance(state: tuple[Array, ...]) -> tuple[Array, ...]:
        point, value, step, count = state
        trial = point + step
        reached = _loss(trial, rows)
        better = reached <= value * (1 + 8 * eps)
        step = jnp.where(better, -_solve(trial, rows, None, _gradient(trial, rows)), step / 2)
        return jnp.where(better, trial, point), jnp.where(better, reached, value), step, count + 1

    def moving(state: tuple[Array, ...]) -> Array:
        point, _, step, count = state
        return (count == 0) | (
            (abs(step) > eps**0.6 * (1 + abs(point))).any() & (count < _MOST_STEPS)
        )

    return jax.lax.while_loop(moving, advance, (start, jnp.inf + start[0], 0 * start, 0))[0]
