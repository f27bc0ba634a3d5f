"""A symmetric matrix in square tiles, of which only a traced number of rows and columns count.

One compiled program then multiplies and factorises a matrix of any size, in time that follows that
size. A vector is (tiles, size, ...). A stored matrix holds its tiles up to the diagonal, by rows.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from jaxclf.core.arrays import Array, matmul
from jaxclf.core.primitives import at, overwrite

__all__ = ["Tiles", "cho_solve", "cholesky", "matvec", "reader", "room", "store"]

#: The tile in a given row, and in a column up to that row's.
type Tiles = Callable[[Array, Array], Array]


def room(most: int, size: int, dtype: Any) -> Array:
    """For a stored matrix of up to `most` rows of tiles."""
    return jnp.zeros((most * (most + 1) // 2, size, size), dtype)


def store(tiles: Tiles, count: Array, stored: Array) -> Array:
    """`stored`, overwritten with the first `count` rows of tiles."""
    return _each_tile(count, lambda i, j, stored: _with(stored, i, j, tiles(i, j)), stored)


def reader(stored: Array) -> Tiles:
    return lambda i, j: at(stored, _place(i, j))


def matvec(tiles: Tiles, count: Array, vectors: Array) -> Array:
    def add(i: Array, j: Array, total: Array) -> Array:
        tile, share = tiles(i, j), jnp.where(i == j, 0.5, 1).astype(total.dtype)
        terms = matmul(tile, at(vectors, j)), matmul(at(vectors, i).T, tile).T
        return total.at[jnp.stack([i, j])].add(share * jnp.stack(terms), mode="promise_in_bounds")

    return _each_tile(count, add, jnp.zeros_like(vectors))


def cholesky(tiles: Tiles, count: Array, factor: Array) -> Array:
    """`factor`, overwritten with L. Its last tile is NaN unless the matrix is definite."""

    def fill(i: Array, j: Array, factor: Array) -> Array:
        L = reader(factor)
        rest = jax.lax.fori_loop(0, j, lambda k, A: A - matmul(L(i, k), L(j, k).T), tiles(i, j))
        tile = jax.lax.cond(
            i == j,
            lambda _: jax.lax.linalg.cholesky(rest, symmetrize_input=False),
            lambda diagonal: solve_triangular(diagonal, rest.T, lower=True).T,
            L(j, j),
        )
        return _with(factor, i, j, tile)

    return _each_tile(count, fill, factor)


def cho_solve(factor: Array, count: Array, vector: Array) -> Array:
    """(LLᵀ)⁻¹ `vector` on the tiles that count, by substitution forward and back."""
    L = reader(factor)

    def forward(i: Array, x: Array) -> Array:
        rest = jax.lax.fori_loop(0, i, lambda k, b: b - matmul(L(i, k), at(x, k)), at(x, i))
        return overwrite(x, i, solve_triangular(L(i, i), rest, lower=True)[None])

    def back(step: Array, x: Array) -> Array:
        i = count - 1 - step
        rest = jax.lax.fori_loop(i + 1, count, lambda k, b: b - matmul(at(x, k), L(k, i)), at(x, i))
        return overwrite(x, i, solve_triangular(L(i, i), rest, lower=True, trans="T")[None])

    return jax.lax.fori_loop(0, count, back, jax.lax.fori_loop(0, count, forward, vector))


def _each_tile(count: Array, update: Callable[[Array, Array, Array], Array], start: Array) -> Array:
    def row(i: Array, state: Array) -> Array:
        return jax.lax.fori_loop(0, i + 1, lambda j, state: update(i, j, state), state)

    return jax.lax.fori_loop(0, count, row, start)


def _place(i: Array, j: Array) -> Array:
    return (i * (i + 1) >> 1) + j


def _with(stored: Array, i: Array, j: Array, tile: Array) -> Array:
    return overwrite(stored, _place(i, j), tile[None])
