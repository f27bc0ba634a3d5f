"""The Hessian: products with it, and an inverse of as much of it as pays."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, matmul, round_up
from jaxclf.core.lanes import most_in_any_lane
from jaxclf.core.mesh import row_shards
from jaxclf.solvers.newton.designs import Dense, Gram, RowSpace
from jaxclf.solvers.newton.objective import Objective
from jaxclf.solvers.newton.reductions import class_sums, row_sums
from jaxclf.solvers.newton.terms import Logistic, Softmax, Term

__all__ = [
    "Factor",
    "bias_solver",
    "factor_plan",
    "factor_work",
    "factorise",
    "hessian_product",
    "is_factorised",
    "preconditioner",
    "ratio",
    "score_diagonal",
    "shared_block",
]

_CHUNK = 256
_GRAM_ENTRIES = 2**28  # Of all the kernel matrices to factorise.
_BANDED = 256  # From this width on, a Hessian is worth computing in bands that skip its lower half.
# The widest matrix to factorise, the widest that couples all classes, and the entries of all.
_WIDEST, _WIDEST_COUPLED, _FACTOR_ENTRIES = 2049, 1024, 2**26
# The multiplications for a wider one, where conjugate gradients would need hundreds of steps.
_COSTLIEST = 2**36
# A Hessian is built from a sample of rows once the rest would cost this many multiplications.
_CHEAP, _ROWS_PER_UNKNOWN = 2**26, 8
_NARROWEST = 90  # A product of narrower rows takes about as long.
_WORTH_KEEPING = 3  # In iterations of conjugate gradients.


def class_shares(curvature: Array) -> Array:
    return curvature / jnp.maximum(class_sums(curvature), jnp.finfo(curvature.dtype).tiny)


def hessian_product(curvature: Array, loss: Term) -> Callable[[Array], Array]:
    """The product with the loss's Hessian in the scores."""
    if not loss.coupled:
        return lambda scores: curvature * scores
    shares = class_shares(curvature)

    def hvp(scores: Array) -> Array:
        if not loss.kinked:  # Where the row's own class is nearly certain, its term would cancel.
            scores -= class_sums(loss.target * scores)
        return curvature * (scores - class_sums(shares * scores))

    return hvp


def score_diagonal(curvature: Array, loss: Term) -> Array:
    """The diagonal of that Hessian."""
    if not loss.coupled:
        return curvature
    shares = class_shares(curvature)
    rivals = class_sums((1 - loss.target) * shares)
    return curvature * jnp.where(loss.target > 0, rivals, 1 - shares)


def ratio(numerator: Array, denominator: Array) -> Array:
    """The quotient, or 0 unless the denominator is positive."""
    return jnp.where(denominator > 0, numerator / denominator, 0)


def is_factorised(objective: Objective) -> bool:
    """Whether the whole Hessian is factorised, so that its conditioning does not matter."""
    design, outputs = objective.design, len(objective.loss.target)
    worthwhile = objective.ill_conditioned and factor_work(objective) <= _COSTLIEST
    too_wide = objective.loss.coupled and outputs * (design.width + 1) > _WIDEST_COUPLED
    return _has_blocks(design, outputs) and (worthwhile or not too_wide)


def factor_work(objective: Objective) -> int:
    """The multiplications to form and factorise one Hessian that couples all outputs."""
    unknowns = len(objective.loss.target) * (objective.design.width + 1)
    return unknowns**2 * (min(objective.weight.shape[1], _ROWS_PER_UNKNOWN * unknowns) + unknowns)


def _has_blocks(design: Any, outputs: int) -> bool:
    size = design.width + 1
    return isinstance(design, Dense) and size <= _WIDEST and outputs * size**2 <= _FACTOR_ENTRIES


class FactorPlan(NamedTuple):
    """So many `matrices` of `size`, each from a sample of about `rows` rows.

    Attributes:
        lasts: whether they are costly, and a fair guide to the next step's Hessian too.
        iterations: those of conjugate gradients that take as long as factorising does.
    """

    matrices: int
    size: int
    rows: int
    lasts: bool
    iterations: float


def factor_plan(objective: Objective) -> FactorPlan | None:
    """What `factorise` makes."""
    loss, design, outputs = objective.loss, objective.design, len(objective.loss.target)
    if not _has_blocks(design, outputs):
        return None
    whole, count, size = is_factorised(objective), outputs, design.width + 1
    if loss.coupled and whole:
        count, size = 1, count * size
    # Other losses' Hessians jump from step to step, or are needed only once.
    lasts = isinstance(loss, Logistic | Softmax) and not (
        objective.kink or objective.ill_conditioned
    )
    # Without the coupling the blocks are rough anyway, so that a smaller sample will do.
    depth = _ROWS_PER_UNKNOWN // (1 if whole else 2)
    rows = _sample_size(size, depth, count if loss.coupled and lasts else 1)
    work = count * max(size, _NARROWEST) ** 2 * (min(rows, objective.weight.shape[1]) + size / 2)
    iterations = work / (3 * design.entries * (outputs + 8))
    lasts &= work > 2 * _CHEAP and iterations > _WORTH_KEEPING
    return FactorPlan(count, size, rows, lasts, iterations)


def _sample_size(unknowns: int, depth: int, sharers: int = 1) -> int:
    """`depth` rows for each unknown, or as many as are cheap."""
    return max(depth * unknowns, _CHEAP // sharers // max(unknowns, _NARROWEST) ** 2)


class Factor(NamedTuple):
    """The Cholesky factors of a stack of matrices, each for an equal share of the outputs."""

    #: (count, size, size) lower factors, once rows and columns are multiplied by `scale`.
    lower: Array
    scale: Array
    #: (count, size) the loss's part of the diagonal, and (count,) whether it is the Hessian's own.
    columns: Array
    exact: Array

    @classmethod
    def blank(cls, count: int, size: int, dtype: Any) -> Factor:
        lower, zeros = jnp.zeros((count, size, size), dtype), jnp.zeros((count, size), dtype)
        return cls(lower, zeros, zeros, jnp.zeros(count, bool))

    def solve(self, residual: Array) -> Array:
        count, size = self.scale.shape
        columns = (self.scale[:, None] * residual.reshape(count, -1, size)).mT
        solution = jax.scipy.linalg.cho_solve((self.lower, True), columns)
        return (self.scale[:, None] * solution.mT).reshape(residual.shape)


def factorise(
    objective: Objective, curvature: Array, diagonal: Array, stiffness: Array
) -> Factor | None:
    """As much of the Hessian as pays: all of it, a block for each output, or nothing."""
    design, bias, coupled = objective.design, objective.bias, objective.loss.coupled
    if (plan := factor_plan(objective)) is None:
        return None
    if coupled and is_factorised(objective):
        hessian, exact = _coupled_hessian(design.X, bias, curvature, diagonal, plan.rows)
        return _stack_of_one(_cholesky(hessian, stiffness.ravel(), exact))

    def block(each: tuple[Array, Array]) -> Factor:
        hessian, exact = _hessian(design.X, bias, each[0], plan.rows)
        return _cholesky(hessian, each[1], exact & (not coupled))

    each = diagonal, stiffness
    if len(diagonal) == 1 or design.width < _BANDED:
        return jax.lax.map(block, each)

    def next_block(last: Factor, own: tuple[Array, Any]) -> tuple[Factor, Factor]:
        factor = jax.lax.cond(most_in_any_lane(own[0]), lambda: block(own[1]), lambda: last)
        return factor, factor

    # At the first step all outputs have the same block.
    both, eps = jnp.hstack(each), jnp.finfo(diagonal.dtype).eps
    differs = ~(abs(both[1:] - both[:-1]) <= 32 * eps * both[1:]).all(1)
    blank = jax.tree.map(lambda leaf: leaf[0], Factor.blank(1, design.width + 1, diagonal.dtype))
    return jax.lax.scan(next_block, blank, (jnp.append(True, differs), each))[1]


def shared_block(objective: Objective, diagonal: Array, stiffness: Array) -> Factor:
    """One block for all classes: that of their mean curvature."""
    rows = _sample_size(objective.design.width + 1, _ROWS_PER_UNKNOWN // 2)
    hessian, _ = _hessian(objective.design.X, objective.bias, diagonal.mean(0), rows)
    return _stack_of_one(_cholesky(hessian, stiffness.mean(0), np.False_))


def preconditioner(
    objective: Objective, curvature: Array, diagonal: Array, stiffness: Array, factor: Any
) -> tuple[Callable[[Array], tuple[Array, Array]], Any, Array]:
    """An approximate inverse that gives a step and its matvec; whether it is exact; and about the
    diagonal that the loss gives the Hessian."""
    if factor is None:
        columns = 0 * stiffness[:, :-1]
        if not isinstance(objective.design, RowSpace):
            columns = objective.design.squared().rmatvec(diagonal)
        invert = _diagonal_solver(
            objective, curvature, _scaler(objective, diagonal, columns, stiffness), stiffness
        )
        return invert, False, jnp.pad(columns, ((0, 0), (0, 1)))
    exact = factor.exact[:1] if objective.loss.coupled else factor.exact
    return (
        lambda residual: (step := factor.solve(residual), objective.matvec(step)),
        exact[:, None],
        factor.columns.reshape(stiffness.shape),
    )


def bias_solver(curvature: Array, coupled: bool, stiffness: Array = 0) -> Callable[[Array], Array]:
    """Solve with the Hessian in the (m, 1) biases alone."""
    if not coupled:
        return lambda residual: ratio(residual, row_sums(curvature) + stiffness)
    shares = class_shares(curvature)
    among = jnp.fill_diagonal(-matmul(curvature, shares.T), 0, inplace=False)
    diagonal = (stiffness - among.sum(1, keepdims=True))[:, 0]
    return _stack_of_one(_cholesky(among, diagonal, np.True_)).solve


def _scaler(
    objective: Objective, diagonal: Array, columns: Array, stiffness: Array
) -> Callable[[Array], Array]:
    """About the inverse of the Hessian in the weights alone, where there is no `Factor`."""
    design = objective.design
    if not isinstance(design, RowSpace):
        scale = ratio(1, columns + stiffness[:, :-1])
        return lambda residual: scale * residual
    affordable = len(diagonal) * diagonal.shape[1] ** 2 <= _GRAM_ENTRIES
    if not (objective.ill_conditioned and affordable and isinstance(design, Gram)):
        return lambda residual: residual
    # (ridge + h K)⁻¹ by Woodbury's identity, which needs only the symmetric ridge + √h K √h.
    root = jnp.sqrt(diagonal)
    factor = jax.lax.map(
        lambda own: _cholesky(own[:, None] * design.K * own, objective.ridge, np.False_), root
    )
    return lambda r: (r - root * factor.solve(root * design.matvec(r))) / objective.ridge


def _diagonal_solver(
    objective: Objective, curvature: Array, scaled: Callable[[Array], Array], stiffness: Array
) -> Callable[[Array], tuple[Array, Array]]:
    """Scale the weights, and eliminate the biases, which is to centre rows that may be sparse."""
    design, loss, coupled = objective.design, objective.loss, objective.loss.coupled
    for_bias, hvp = (
        bias_solver(curvature, coupled, stiffness[:, -1:]),
        hessian_product(curvature, loss),
    )
    centre = None if coupled else design.rmatvec(curvature)

    def solve(residual: Array) -> tuple[Array, Array]:
        bias = for_bias(residual[:, -1:])
        explained = design.rmatvec(hvp(bias)) if coupled else centre * bias
        weights = scaled(residual[:, :-1] - explained)
        products = design.matvec(weights)
        bias -= objective.bias * for_bias(row_sums(hvp(products)))
        return jnp.concatenate([weights, bias], axis=1), products

    return solve


def _cholesky(hessian: Array, stiffness: Array, exact: Array) -> Factor:
    """The factor of one matrix with `stiffness` added to its diagonal, not yet in a stack."""
    columns = jnp.diagonal(hessian)
    scale = ratio(1, jnp.sqrt(columns + stiffness))

    def attempt(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        is_diagonal = jnp.eye(len(scale), dtype=bool)
        damped = jnp.where(is_diagonal, 1 + carry[1], hessian * scale * scale[:, None])
        # LAPACK works by columns, so this reads the upper triangle, and without a copy.
        return jax.lax.linalg.cholesky(damped.T, symmetrize_input=False), 100 * carry[1]

    # Rounding can make a nearly singular matrix indefinite; then the damping must grow.
    damping = jnp.asarray(jnp.finfo(scale.dtype).eps ** 0.8, scale.dtype)
    lower, _ = jax.lax.while_loop(
        lambda carry: jnp.isnan(carry[0][-1, -1]) & (carry[1] < 1e3),
        attempt,
        (jnp.full_like(hessian, jnp.nan), damping),
    )
    return Factor(lower, scale, columns, exact)


def _stack_of_one(factor: Factor) -> Factor:
    return jax.tree.map(lambda leaf: leaf[None], factor)


def _hessian(X: Array, bias: bool, curvature: Array, budget: int) -> tuple[Array, Array]:
    """At least the upper triangle of Σᵢ hᵢ xᵢ xᵢᵀ, and whether it holds all rows."""
    size = X.shape[1] + 1
    tops = range(0, size, round_up(size // 3 + 1, 16) if size > _BANDED else size)

    def chunk(rows: Array, index: Array, factor: Array) -> list[Array]:
        scaled = rows * jnp.sqrt(factor * curvature[index])[:, None]
        return [matmul(scaled[:, top : top + tops.step].T, scaled[:, top:]) for top in tops]

    bands, exact = _sum_over_rows(X, bias, curvature, size, budget, chunk)
    padded = [jnp.pad(band, ((0, 0), (top, 0))) for band, top in zip(bands, tops, strict=True)]
    return jnp.vstack(padded), exact


def _coupled_hessian(
    X: Array, bias: bool, curvature: Array, diagonal: Array, budget: int
) -> tuple[Array, Array]:
    """Σᵢ (diag(hᵢ) - hᵢ hᵢᵀ / Σhᵢ) ⊗ xᵢ xᵢᵀ, and whether it holds all rows."""
    classes, size = len(curvature), X.shape[1] + 1

    def chunk(rows: Array, index: Array, factor: Array) -> tuple[Array, Array]:
        def spread(by_class: Array) -> Array:
            return (by_class[:, None] * rows.T).reshape(classes * size, -1)

        picked = curvature[:, index]
        across = spread(picked * jnp.sqrt(ratio(factor, class_sums(picked))))
        return matmul(across, across.T), matmul(spread(factor * diagonal[:, index]), rows)

    (across, within), exact = _sum_over_rows(
        X, bias, class_sums(diagonal), classes * size, budget, chunk
    )
    owner = jnp.arange(classes * size) // size
    return jnp.where(owner[:, None] == owner, jnp.tile(within, classes), -across), exact


def _sum_over_rows(
    X: Array, bias: bool, importance: Array, unknowns: int, budget: int, chunk: Callable[..., Any]
) -> tuple[Any, Array]:
    """Add up `chunk(rows, index, factor)` over the rows that matter, or an unbiased sample of them.

    The rows get a last column for the bias; `factor` is the number of rows that each stands for.
    A sample has about `budget` rows.
    """
    if row_shards():  # Picking rows would move them between devices.
        return chunk(_with_bias(X[:], bias), slice(None), 1), jnp.bool_(True)
    n, length = len(X), min(_CHUNK * (1 if 64 <= unknowns <= _BANDED else 2), len(X))
    chance = (importance > 0).astype(X.dtype)
    exact = chance.sum() <= budget
    if budget < n:
        chance = jnp.where(exact, chance, jnp.minimum(budget * importance / importance.sum(), 1))
    # Systematic sampling: a row is taken where the running total passes a whole number.
    taken = jnp.floor(_running_total(chance)).astype(jnp.int32)
    before = jnp.pad(taken[:-1], (1, 0))
    places = jnp.where(taken > before, before, n + length)
    order = jnp.full(min(n, budget) + length, n).at[places].set(jnp.arange(n), mode="drop")

    def term(number: Any) -> Any:
        index = jax.lax.dynamic_slice(order, (number * length,), (length,))
        return chunk(_with_bias(X[index], bias), index, ratio(index < n, chance[index]))

    def add(number: Array, total: Any) -> Any:
        return jax.tree.map(jnp.add, total, term(number))

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(term, 0))
    return jax.lax.fori_loop(0, -(-taken[-1] // length), add, zeros), exact


def _with_bias(rows: Array, bias: bool) -> Array:
    return jnp.pad(rows, ((0, 0), (0, 1)), constant_values=bias)


def _running_total(values: Array) -> Array:
    """`cumsum`, as products with a triangular matrix, which compile and run faster."""
    n, width = len(values), min(len(values), 64)
    blocks = jnp.pad(values, (0, -n % width)).reshape(-1, width)
    within = matmul(blocks, np.tri(width, dtype=values.dtype).T)
    if len(blocks) > 1:
        within += jnp.pad(_running_total(within[:-1, -1]), (1, 0))[:, None]
    return within.ravel()[:n]
