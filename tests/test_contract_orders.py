"""Every differentiable fit and combinator under JAX's transformations, two at a time.

Each order is traced for each fit. Compiling them all would take an hour, so the fits take turns
to run one each. `test_contract.py` runs `grad` of `vmap` for every model.
"""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxclf as jc
from tests.test_contract import CASES, COUNTS, Case, X

_KEY, _RBF = jax.random.key(0), jc.kernels.RBF(0.5)
FITS = {name: case for name, case in CASES.items() if case.differentiable} | {
    "calibrated": Case(jc.calibrate(jc.svm.fit, folds=2), task="binary"),
    "pairs_of_a_function": Case(
        jc.multiclass.one_vs_one(lambda X, y, **options: jc.linear.fit_logistic(X, y, **options))
    ),
    "nystrom": Case(
        functools.partial(jc.approximate.nystrom(jc.linear.fit_logistic, 8, key=_KEY), kernel=_RBF)
    ),
    "fourier": Case(
        functools.partial(jc.approximate.fourier(jc.linear.fit_logistic, 8, key=_KEY), kernel=_RBF)
    ),
}
_MOVE = np.random.default_rng(2).normal(size=X.shape)
_LANES, _POINT = np.array([1.0, 0.5]), 0.31


def outcome(name):
    """A number that depends on one number, through the rows, the weights and a setting."""

    def of_a_fit(t):
        case = FITS[name]
        rows, weight = X + t * _MOVE / 4, 1 + t * COUNTS
        tight = {"tol": 1e-9} if name.startswith(("sv", "nu", "one", "calib")) else {}
        scores = case.scores(
            rows, None, case.value * (1 + t), sample_weight=weight, at=X[::7], **tight
        )
        return jnp.sin(scores / 3).sum()

    def of_folds(t):
        options = {"C": 1 + t, "metric": jc.selection.log_loss, "folds": 2}
        y = CASES["logistic"].y
        return jc.selection.cross_validate(jc.linear.fit_logistic, X + t * _MOVE, y, **options).mean

    return of_folds if name == "cross_validate" else of_a_fit


def _summed(f):
    return lambda t: sum(f(t * lane) for lane in _LANES)


def _difference(f):
    return lambda t: (f(t + 2e-4) - f(t - 2e-4)) / 4e-4


#: Each transformation as a map between functions of one number; and the same without JAX.
TRANSFORMATIONS = {
    "jit": (jax.jit, lambda f: f),
    "vmap": (lambda f: lambda t: jax.vmap(f)(t * _LANES).sum(), _summed),
    "scan": (
        lambda f: lambda t: jax.lax.scan(lambda s, a: (s + f(t * a), None), 0.0, _LANES)[0],
        _summed,
    ),
    "grad": (jax.grad, _difference),
    "jacfwd": (jax.jacfwd, _difference),
}
ORDERS = list(itertools.permutations(TRANSFORMATIONS, 2))
NAMES = [*FITS, "cross_validate"]


def composed(order, f, way=0):
    outer, inner = (TRANSFORMATIONS[name][way] for name in order)
    return outer(inner(f))


def check(name, order):
    f = outcome(name)
    with jax.enable_x64(True):
        found = jax.jit(composed(order, f))(_POINT)
        assert_allclose(found, composed(order, f, 1)(_POINT), 2e-2, 2e-3)


@pytest.mark.parametrize("name", NAMES)
def test_every_order_can_be_traced(name):
    f = jax.jit(outcome(name))  # So that the fit's own Python runs once.
    for order in ORDERS:
        assert jax.eval_shape(composed(order, f), _POINT).shape == ()


@pytest.mark.parametrize(
    ("name", "order"),
    list(zip(itertools.cycle(NAMES), [o for o in ORDERS if o != ("grad", "vmap")])),
    ids=lambda value: value if isinstance(value, str) else "_of_".join(value),
)
@pytest.mark.slow
def test_an_order_equals_concrete_fits_and_their_differences(name, order):
    check(name, order)


@pytest.mark.parametrize("name", ["svm", "linear_svm", "kernel_crammer_singer", "mlp"])
@pytest.mark.optimised
def test_each_solver_gives_the_gradient_of_a_batched_loss_as_a_user_compiles_it(name):
    """In float32 and optimised. The rows are differentiated, and only the weights are batched."""
    case, weights = FITS[name], 1 + np.stack([COUNTS, COUNTS[::-1]]) / 3
    start = {"init": case()[0]} if name == "mlp" else {}  # A key draws other numbers in float64.

    def loss(move, weight):
        # Copies, since JAX keeps the type with which `jit` first captured a NumPy array.
        scores = case.scores(
            X.copy() + move * _MOVE.copy(), sample_weight=weight, at=X[::7], **start
        )
        return jnp.sin(scores / 3).sum()

    found = jax.jit(jax.grad(lambda move: jax.vmap(loss, (None, 0))(move, weights).sum()))(0.0)
    with jax.enable_x64(True):
        expected = sum(loss(2e-3, weight) - loss(-2e-3, weight) for weight in weights) / 4e-3
    assert_allclose(found, expected, 2e-2, 1e-2)
