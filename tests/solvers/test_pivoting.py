import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jaxclf.solvers.qp.box import Box
from jaxclf.solvers.qp.pivoting import pivot_block
from jaxclf.solvers.qp.smo import solve_block

pivot, smo = jax.jit(pivot_block), jax.jit(solve_block)


@given(st.integers(0, 1000), st.sampled_from([1e-3, 0.1, 3.0]), st.sampled_from([1.0, 1e4]))
def test_pivoting_reaches_the_optimum_of_singular_blocks(seed, gamma, C):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(48, 2))[rng.integers(48, size=64)]
    y = np.where(X[:, 0] * X[:, 1] + rng.normal(size=64) / 2 > 0, 1.0, -1.0)
    K = np.exp(-gamma * ((X[:, None] - X) ** 2).sum(2))
    box, beta = Box(y, np.minimum(C * y, 0), np.maximum(C * y, 0)), np.zeros(64)
    with jax.enable_x64():
        # A step of SMO frees a variable whenever the basis has run empty.
        for _ in range(30):
            beta = np.asarray(smo(K, box, beta, y - K @ beta, 1e-4, np.int32(2))[0])
            beta = np.asarray(pivot(K, box, beta, y - K @ beta, 1e-4, np.int32(256))[0])
    residuals = y - K @ beta
    assert abs(beta.sum()) < 1e-9 * C
    assert ((box.lower <= beta) & (beta <= box.upper)).all()
    assert residuals[beta < box.upper].max() - residuals[beta > box.lower].min() < 1e-3
