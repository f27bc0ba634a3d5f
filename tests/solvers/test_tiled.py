import jax
import numpy as np
import pytest

from jaxclf.solvers import tiled


@jax.jit
def product_and_solution(matrix, vector, count):
    def tiles(i, j):
        return matrix.reshape(4, 5, 4, 5)[i, :, j]

    stored = tiled.reader(tiled.store(tiles, count, tiled.room(4, 5, matrix.dtype)))
    factor = tiled.cholesky(stored, count, tiled.room(4, 5, matrix.dtype))
    vector = vector.reshape(4, 5)
    return tiled.matvec(stored, count, vector), tiled.cho_solve(factor, count, vector)


@pytest.mark.parametrize("count", [1, 3, 4])
def test_one_program_multiplies_and_solves_any_leading_block(count):
    rng, size = np.random.default_rng(0), 5 * count
    rows, vector = rng.normal(size=(20, 60)), rng.normal(size=20)
    matrix = rows @ rows.T / 60
    product, solution = (
        each.ravel()[:size] for each in product_and_solution(matrix, vector, count)
    )
    np.testing.assert_allclose(product, matrix[:size, :size] @ vector[:size], atol=1e-5)
    np.testing.assert_allclose(
        solution, np.linalg.solve(matrix[:size, :size], vector[:size]), atol=1e-4
    )


def test_an_indefinite_first_tile_shows_in_the_solution():
    matrix = np.diag([-1.0] + [1.0] * 19)
    assert np.isnan(product_and_solution(matrix, np.ones(20), 4)[1][-1, -1])
