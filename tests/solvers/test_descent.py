import _thread
import functools
import signal
import threading

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from jax.tree_util import Partial
from numpy.testing import assert_allclose, assert_array_equal

from jaxclf import Status
from jaxclf.core.sparse_rows import SparseRows
from jaxclf.mlp.stream import minimize_stream
from jaxclf.solvers.batches import shuffled
from jaxclf.solvers.descent import minimize

X = np.random.default_rng(0).normal(size=(50, 3)).astype(np.float32)
Y = X @ np.float32([1, 0.02, -2]) + np.sin(np.arange(50, dtype=np.float32)) / 10
WEIGHT, START = np.full(50, 1 / 50, np.float32), np.zeros(3, np.float32)
traces = []


def squared(w, rows, weight, fixed, key):
    traces.append(None)
    return (weight * (rows[0] @ w - rows[1]) ** 2).sum()


def visits(counts, rows, weight, fixed, key):
    return -(weight * counts[rows[0]]).sum()


def run(optimizer, **options):
    return minimize(
        squared, START, (X, Y), WEIGHT, optimizer=optimizer, **{"epochs": 200} | options
    )


def test_full_batches_and_streams_take_the_steps_of_a_plain_optax_loop():
    optimizer, w = optax.adam(0.1), START
    state = optimizer.init(w)
    for _ in range(5):
        updates, state = optimizer.update(jax.grad(squared)(w, (X, Y), WEIGHT, None, None), state)
        w = w + updates
    first = run(optimizer, epochs=2)
    rest = minimize_stream(
        squared,
        first.params,
        [((X, Y), WEIGHT)] * 3,
        optimizer=optimizer,
        optimizer_state=first.optimizer_state,
    )
    whole = run(optimizer, epochs=5)
    assert_allclose(whole.params, w, 1e-5)
    assert_allclose(rest.params, w, 1e-5)
    assert whole.info.status == Status.MAX_STEPS and len(whole.info.history["loss"]) == 5
    assert whole.info.objective == pytest.approx(
        float(squared(w, (X, Y), WEIGHT, None, None)), 1e-5
    )


def test_lbfgs_reaches_least_squares():
    result = run(optax.lbfgs(), patience=3)
    assert result.info.converged and result.info.steps < 30
    assert_allclose(result.params, np.linalg.lstsq(X, Y)[0], atol=1e-4)


def test_l1_gives_the_lasso_with_exact_zeros():
    from sklearn.linear_model import Lasso

    expected = Lasso(0.1, fit_intercept=False, tol=1e-8).fit(X, Y).coef_
    found = run(optax.sgd(0.1), l1=0.2).params
    assert_allclose(found, expected, atol=1e-5)
    assert found[1] == 0


@pytest.mark.parametrize("key", [None, jax.random.key(0)])
def test_an_epoch_visits_each_row_once_though_the_batch_size_does_not_divide_them(key):
    counts = np.zeros(50, np.float32)
    options = {"optimizer": optax.sgd(1 / 4), "epochs": 3, "batch_size": 16, "key": key}
    assert_array_equal(minimize(visits, counts, (np.arange(50),), counts + 1, **options).params, 3)


@jax.jit
def epoch_order(key, epoch, batches):
    return jax.vmap(lambda batch: shuffled(key, epoch, batch, batches, 7))(jnp.arange(40))


@given(st.integers(1, 40), st.integers(0, 999))
def test_the_shuffle_is_a_permutation(batches, seed):
    first, second = (
        np.asarray(epoch_order(jax.random.key(seed), epoch, batches))[:batches] for epoch in (0, 1)
    )
    assert_array_equal(np.sort(first.ravel()), np.arange(7 * batches))
    assert batches < 3 or (first != second).any()


def test_sparse_rows_are_the_dense_ones():
    matrix = scipy.sparse.csr_array(X * (X > 0))
    rows = np.array([49, 0, 7, 7])
    assert_array_equal(SparseRows.of(matrix, np.float32)[rows], matrix.toarray()[rows])


def test_equal_optimizers_and_the_rates_of_a_partial_reuse_the_compiled_loop():
    built = run(optax.adam(1e-3), batch_size=16)
    assert_allclose(run(Partial(optax.adam, 1e-3), batch_size=16).params, built.params, 1e-6)
    traces.clear()
    for rate, epochs in [(1e-3, 200), (0.5, 7), (1.0, 30)]:
        run(optax.adam(1e-3), batch_size=16, epochs=epochs)
        run(Partial(optax.adam, rate), batch_size=16, epochs=epochs)
    assert not traces


def test_optimizers_that_differ_in_one_number_are_told_apart():
    def from_table(rate):
        table = np.where(np.arange(5000) == 2500, rate, 0.1).astype(np.float32)
        return optax.sgd(lambda count: jax.jit(lambda i: jnp.asarray(table)[i])(2500 + count))

    for optimizer in optax.sgd, from_table:
        first, second = (run(optimizer(rate), epochs=1).params for rate in (1.0, 1 + 2**-20))
        assert (abs(second) > abs(first)).all()


@pytest.mark.parametrize("opaque", [False, True])
def test_sam_trains(opaque):
    ascent = optax.chain(optax.contrib.normalize(), optax.sgd(1e-3))
    found = run(optax.contrib.sam(optax.sgd(0.1), ascent, opaque_mode=opaque)).params
    assert_allclose(found, np.linalg.lstsq(X, Y)[0], atol=2e-3)


def test_a_partial_of_what_cannot_be_traced_is_explained():
    with pytest.raises(ValueError, match="True cannot be"):
        run(Partial(optax.sgd, 0.1, 0.9, True))


def test_lookahead_is_refused_by_name():
    with pytest.raises(ValueError, match=r"optax\.lookahead"):
        run(optax.lookahead(optax.sgd(0.1), 5, 0.5))


def test_a_users_schedule_is_never_mistaken_for_another():
    moved = [run(optax.sgd(lambda _, rate=rate: rate), epochs=1).params for rate in (0.1, 0.2)]
    assert_allclose(2 * moved[0], moved[1], 1e-6)


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.adamw(optax.warmup_cosine_decay_schedule(0.1, 1.0, 2, 9), mask=True),
        optax.sgd(optax.exponential_decay(0.1, 3, 0.5), 0.9, nesterov=True),
        optax.sgd(optax.piecewise_constant_schedule(1.0, {1: 0.1})),
        optax.chain(optax.clip_by_global_norm(1.0), optax.rmsprop(0.1)),
        optax.inject_hyperparams(optax.lion)(0.1),
        optax.MultiSteps(optax.adagrad(0.1), 2),
    ],
)
def test_any_optimizer_makes_its_own_updates(optimizer):
    @jax.jit
    def update(w, state):
        gradient = jax.grad(squared)(w, (X, Y), WEIGHT, None, None)
        updates, state = optimizer.update(gradient, state, w)
        return w + updates, state

    expected, _ = update(*update(START, optimizer.init(START)))
    assert_allclose(run(optimizer, epochs=2).params, expected, 1e-4)


def test_divergence_is_reported_in_its_own_lane_and_in_a_stream():
    params, info, _ = jax.vmap(lambda rate: run(optax.sgd(rate), patience=3))(
        jnp.array([0.1, 100, jnp.nan])
    )
    assert info.status.tolist() == [Status.CONVERGED, Status.DIVERGED, Status.DIVERGED]
    assert_allclose(params[0], run(optax.sgd(0.1), patience=3).params, atol=1e-3)
    stream = minimize_stream(squared, START, [((X, Y), WEIGHT)] * 50, optimizer=optax.sgd(100))
    assert stream.info.status == Status.DIVERGED


def test_early_stopping_returns_the_best_epoch():
    held_out = (X, Y / 2), WEIGHT
    params, info, _ = run(optax.sgd(0.1), validation=held_out, patience=4)
    curve = info.history["validation"]
    assert info.converged and curve.argmin() == len(curve) - 5
    assert squared(params, *held_out, None, None) == pytest.approx(curve.min(), 1e-5)


@pytest.mark.parametrize("adam", [optax.adam, functools.partial(Partial, optax.adam)])
@pytest.mark.slow
def test_the_derivative_in_the_rate_matches_finite_differences(adam):
    def trained(rate):
        return run(adam(rate), epochs=3, batch_size=16, key=jax.random.key(0)).params.sum()

    expected = (trained(0.101) - trained(0.099)) / 0.002
    assert_allclose(jax.grad(trained)(0.1), expected, 1e-2)
    batched = jax.jit(lambda rates: jax.vmap(trained)(rates).sum())
    assert_allclose(jax.grad(batched)(jnp.full(2, 0.1)), expected, 1e-2)


def test_ctrl_c_ends_a_fit_that_would_take_hours():
    def endless():
        rows = np.tile(X, (2000, 1)), np.tile(Y, 2000)
        weight = np.full(100_000, 1e-5, np.float32)
        minimize(
            squared, START, rows, weight, optimizer=optax.sgd(1e-3), epochs=10**6, batch_size=1
        )

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    threading.Timer(2, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        endless()
