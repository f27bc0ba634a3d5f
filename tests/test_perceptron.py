import jax
import numpy as np
import optax
import pytest
import scipy.optimize
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import jaxclf as jc
from jaxclf.core.platform import ACCELERATOR, CPU, choices_of, platform

pytestmark = pytest.mark.filterwarnings("ignore::jaxclf.ConvergenceWarning")


def problem(seed, classes=2):
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(40, 20)) * (rng.random((40, 20)) < 0.8)).astype(np.float32)
    return X, rng.permutation(40) % classes


def plain_rule(X, y, epochs, rate=lambda t: 1.0, l1=0.0, l2=0.0):
    """The (d + 1, m) weights after each row, with the bias last."""
    k, X, path = y.max() + 1, np.c_[X, np.ones(len(X))], []
    w = np.zeros((X.shape[1], 1 if k == 2 else k))
    for t, row in enumerate(np.tile(np.arange(len(X)), epochs)):
        scores, step = X[row] @ w, rate(t)
        if k == 2:
            w[:, 0] += step * 2 * (y[row] - (scores[0] >= 0)) * X[row]
        else:
            w += step * np.outer(X[row], np.eye(k)[y[row]] - np.eye(k)[scores.argmax()])
        w[:-1] = np.sign(w[:-1]) * np.maximum(abs(w[:-1]) - step * l1, 0) / (1 + step * l2)
        path.append(w.copy())
    return np.array(path)


def stacked(model):
    return np.vstack([np.reshape(model.w, (len(model.w), -1)), model.b])


def test_the_lectures_worked_example():
    w = jc.perceptron.update([1, -1], [1, 2], 1, 1)
    assert w.tolist() == [3, 3]
    assert jc.perceptron.update(w, [-1, 0.5], 1, 1).tolist() == [1, 4]
    assert jc.perceptron.update([0, 0], [1, 2], 1, 1).tolist() == [0, 0]  # sgn(0) = +1


def test_a_multiclass_update_moves_the_true_and_the_predicted_class():
    moved = jc.perceptron.update([[1, 0, 0], [0, 0, 0]], [1, 2], 2, 0.5)
    assert moved.tolist() == [[0.5, 0, 0.5], [-1, 0, 1]]


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("penalty", [{}, {"l1": 0.05, "l2": 0.3}], ids=["plain", "elastic_net"])
@given(seed=st.integers(0, 999))
def test_the_weights_are_those_of_the_plain_sequential_rule(layout, classes, penalty, seed):
    X, y = problem(seed, classes)
    model, info = jc.perceptron.fit(layout(X), y, epochs=4, **penalty)
    assert_allclose(stacked(model), plain_rule(X, y, info.steps, **penalty)[-1], 1e-5, 1e-6)


@pytest.mark.parametrize("classes", [2, 4])
def test_very_wide_rows_follow_the_rule_too(classes):
    X, y = problem(0, classes)
    X = np.tile(X, 2000)[:, 1:]
    model, _ = jc.perceptron.fit(X, y, epochs=1)
    assert_allclose(stacked(model), plain_rule(X, y, 1)[-1], 1e-5, 1e-6)


def test_a9a_gives_the_plain_rules_weights_exactly(dataset):
    X, y = dataset("a9a.xz", sparse=True)
    model, _ = jc.perceptron.fit(X, y, epochs=1)
    assert_array_equal(stacked(model), plain_rule(X.toarray(), (y > 0) * 1, 1)[-1])


@pytest.mark.parametrize(
    ("rate", "formula"),
    [
        ("1/t", lambda t: 1 / (t + 1)),
        (optax.linear_schedule(1.0, 0.0, 200), lambda t: 1 - t / 200),
        (lambda t: 0.3, lambda t: 0.3),
    ],
)
def test_rates_follow_their_schedule_across_a_continuation(rate, formula):
    X, y = problem(0)
    half, info = jc.perceptron.fit(X, y, rate=rate, epochs=2)
    model, _ = jc.perceptron.fit(X, y, rate=rate, epochs=2, init=half, time=info.history["time"])
    assert_allclose(stacked(model), plain_rule(X, y, 4, formula)[-1], 1e-4, 1e-5)


def test_averaged_and_best_weights():
    X, y = problem(1, 4)
    path = plain_rule(X, y, 4)
    assert_allclose(
        stacked(jc.perceptron.fit(X, y, epochs=4, keep="average")[0]), path.mean(0), 1e-5, 1e-6
    )
    ends = plain_rule(X, y, 4, l2=0.01)[39::40]
    averaged, _ = jc.perceptron.fit(X, y, epochs=4, keep="average", l2=0.01)
    assert_allclose(stacked(averaged), ends.mean(0), 1e-5, 1e-6)

    X = X[:, :3]
    errors = [((X @ w[:-1] + w[-1]).argmax(1) != y).sum() for w in plain_rule(X, y, 20)[39::40]]
    best, _ = jc.perceptron.fit(X, y, epochs=20, keep="best")
    assert (jc.predict(best, X) != y).sum() == min(errors) < errors[-1]


def test_the_history_has_the_weights_after_each_update():
    X, y = problem(2)
    _, info = jc.perceptron.fit(X, y, epochs=3, history=True)
    path = np.vstack([np.zeros(21), plain_rule(X, y, 3)[..., 0]])
    changes = path[np.r_[True, np.diff(path, axis=0).any(1)]]
    assert_allclose(np.c_[info.history["w"], info.history["b"]], changes, 1e-5, 1e-6)
    assert info.history["mistakes"].sum() == info.history["updates"] == len(changes) - 1


@given(st.integers(0, 999))
def test_the_mistakes_stay_within_novikoffs_bound_in_any_order(seed):
    X, _ = problem(seed)
    X[:, 0] += np.where(np.arange(40) % 2, 1, -1) * (abs(X[:, 0]) + 0.5)
    model, info = jc.perceptron.fit(X, X[:, 0] > 0, bias=False, key=jax.random.key(seed))
    assert info.converged and model.b == 0 and info.history["mistakes"][-1] == 0
    assert info.history["updates"] <= (X**2).sum(1).max() / abs(X[:, 0]).min() ** 2
    assert_array_equal(jc.predict(model, X), X[:, 0] > 0)


def test_shuffling_depends_on_the_key_alone():
    X, y = problem(3)
    fits = [jc.perceptron.fit(X, y, epochs=2, key=jax.random.key(seed)) for seed in (0, 0, 1)]
    assert_array_equal(fits[0][0].w, fits[1][0].w)
    assert not np.allclose(fits[0][0].w, fits[2][0].w) and fits[0][1].history["time"] == 80


def test_a_row_on_the_boundary_is_predicted_as_it_was_trained():
    model, info = jc.perceptron.fit([[0.0], [-1.0]], [1, 0], bias=False)
    assert info.converged and jc.predict(model, [[0.0], [-1.0]]).tolist() == [1, 0]


def test_close_rows_far_from_the_origin_are_separated_or_reported():
    model, info = jc.perceptron.fit([[10], [11]], [0, 1])
    assert info.converged and jc.predict(model, [[10], [11]]).tolist() == [0, 1]
    with pytest.warns(jc.ConvergenceWarning):
        assert not jc.perceptron.fit([[10], [11]], [0, 1], epochs=50)[1].converged


def test_one_over_t_keeps_the_weights_bounded_but_misses_least_squares(dataset):
    X, y = dataset("heart_scale")
    w = [jc.perceptron.fit(X, y, rate="1/t", epochs=epochs)[0].w for epochs in (30, 300)]
    least_squares = np.linalg.lstsq(np.c_[X, np.ones(len(X))], y)[0][:-1]
    assert np.linalg.norm(w[1]) < 1.5 * np.linalg.norm(w[0])
    assert w[1] @ least_squares < 0.95 * np.linalg.norm(w[1]) * np.linalg.norm(least_squares)


def test_the_sigmoid_gradient_has_its_closed_form():
    X, y = problem(4)
    model = jc.linear.LinearModel(X[0] / 3, np.float32(0.2))
    gradient = jax.grad(jc.perceptron.sigmoid_loss)(model, X, y)
    output = 1 / (1 + np.exp(-(X @ model.w + model.b)))
    by_row = -2 * (y - output) * output * (1 - output)
    assert_allclose(np.r_[gradient.w, gradient.b], np.r_[by_row @ X, by_row.sum()], 1e-4, 1e-6)


@pytest.mark.parametrize("l1", [None, 0.5])
def test_the_sigmoid_fit_reaches_scipys_minimum(l1):
    X, y = problem(4)

    def objective(parts):  # w is split into its positive and negative parts.
        w = parts[:20] - parts[20:40]
        errors = y - 1 / (1 + np.exp(-(X @ w + parts[40])))
        return errors @ errors + w @ w / 2 + (l1 or 0) * parts[:40].sum()

    best = scipy.optimize.minimize(
        objective, np.zeros(41), bounds=[(0, None)] * 40 + [(None, None)]
    )
    model, info = jc.perceptron.fit_sigmoid(X, y, l1=l1, l2=1.0)
    assert info.converged and info.objective == pytest.approx(best.fun, 1e-3)
    assert_array_equal(model.w == 0, abs(best.x[:20] - best.x[20:40]) < 1e-6)


@pytest.mark.parametrize(
    "options", [{"rate": "1/n"}, {"keep": "first"}, {"epochs": 0}, {"l1": -1}, {"init": 3}]
)
def test_bad_settings_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        jc.perceptron.fit(*problem(0), **options)


@pytest.mark.parametrize("unit", [1e20, 1e-25])
@pytest.mark.parametrize("classes", [2, 3])
def test_rows_of_an_extreme_unit_get_the_right_labels(unit, classes):
    X = np.random.default_rng(0).normal(size=(60, 3))
    y = X[:, :classes].argmax(1)
    model, _ = jc.perceptron.fit(unit * X, y, bias=False)
    np.testing.assert_array_equal(jc.predict(model, unit * X), y)


def test_a_model_is_the_carry_of_a_scan():
    X, y = problem(5, 4)
    start, _ = jc.perceptron.fit(X, y, epochs=1)

    def learn(model, batch):
        return jc.perceptron.fit(*batch, init=model, epochs=1)[0], None

    model, _ = jax.lax.scan(learn, start, (X.reshape(4, 10, 20), y.reshape(4, 10)))
    assert_allclose(stacked(model), plain_rule(X, y, 2)[-1], 1e-5, 1e-5)


@pytest.mark.optimised
def test_a_schedule_may_capture_a_traced_rate():
    X, y = problem(0)

    def weights(first):
        return jc.perceptron.fit(X, y, rate=optax.linear_schedule(first, 0.0, 200), epochs=2)[0].w

    expected = plain_rule(X, y, 2, lambda t: 1 - t / 200)[-1, :-1, 0]
    assert_allclose(jax.vmap(weights)(np.float32([1, 2])), [expected, 2 * expected], 1e-4, 1e-5)


def test_the_functions_run_under_strict_promotion():
    X, y = problem(0)
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        assert jc.perceptron.update([1, -1], [1, 2], np.int32(1)).tolist() == [3, 3]
        model = jc.linear.LinearModel(X[0], np.float32(0))
        assert np.isfinite(jax.grad(jc.perceptron.sigmoid_loss)(model, X, y).w).all()


def test_a_concrete_fit_makes_the_cpus_choices_beside_an_accelerator():
    seen = []

    def rate(count):
        seen.append(platform())
        return 1.0

    with choices_of(ACCELERATOR):
        jc.perceptron.fit(*problem(0), rate=jax.tree_util.Partial(rate), epochs=1)
    assert set(seen) == {CPU}
