"""Models and kernels are plain JAX values: they behave the same wherever they are used."""

import dataclasses
import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis.extra.numpy import arrays
from jax.experimental.sparse import BCSR
from numpy.testing import assert_allclose, assert_array_equal

import jaxclf as jc
from jaxclf.core.digits import in_float64, is_split, split
from jaxclf.kernels import RBF
from tests.io.make_saved import FITS, FOLDER, cauchy

pytestmark = pytest.mark.filterwarnings("ignore:.*step limit:jaxclf.ConvergenceWarning")

Y = np.repeat([0, 1, 2], 20)
X = np.random.default_rng(0).normal(size=(60, 2)) + 2 * Y[:, None]
#: Rows that float32 holds exactly, and so far from zero that it loses their scores.
FAR = (X + 2.0**18).astype(np.float32)
KEY = jax.random.key(0)

FAR_FITS = {
    "svm": lambda: jc.svm.fit(FAR, Y // 2),
    "large-c": lambda: jc.svm.fit(FAR, Y // 2, kernel=RBF(1e-3), C=1e5),
    "svr": lambda: jc.svm.fit_regression(FAR, X[:, 0]),
    "calibrated": lambda: jc.calibrate(jc.multiclass.one_vs_one(jc.svm.fit))(FAR, Y),
    "logistic": lambda: jc.linear.fit_logistic(FAR, Y),
    "naive-bayes": lambda: jc.naive_bayes.fit(FAR, Y),
    "mlp": lambda: jc.mlp.fit(FAR, Y, key=KEY, hidden=4, epochs=20),
    "fourier": lambda: jc.approximate.fourier(jc.linear.fit_least_squares, 8, key=KEY)(FAR, Y),
}
SAVED = [name for name in FITS if not name.endswith(("csv", "layout", "integers"))]
NEED_FLOAT64 = {"kernel-logistic", "scaled-targets", "svm-float64", "svm-crammer-singer", "libsvm"}


def example(name):
    """A model of each kind, and float32 rows for it."""
    if name.startswith("far-"):
        return far_model(name.removeprefix("far-")), FAR[::8]
    model, rows, *_ = jc.load(FOLDER / f"{name}.model", [cauchy] * (name == "svm-own-kernel"))
    return model, rows.astype(np.float32)


@functools.cache
def far_model(name):
    return FAR_FITS[name]()[0]


every_model = pytest.mark.parametrize("name", SAVED + [f"far-{name}" for name in FAR_FITS])
some_wide_models = pytest.mark.parametrize(
    "name", ["far-large-c", "far-naive-bayes", "far-logistic"]
)
assert_close = functools.partial(assert_allclose, rtol=1e-5, atol=1e-5)


@given(arrays(np.float64, 8))
def test_a_split_loses_no_bit_on_the_host_or_in_a_program(numbers):
    numbers[:4] = numbers[0], 1e300, -1e-300, np.pi
    model = jc.mlp.Network((numbers[:, None],), (np.zeros(1),))
    leaves, structure = jax.tree.flatten(model)
    assert all(leaf.dtype == np.float32 for leaf in leaves)
    assert_array_equal(structure.unflatten(leaves).weights[0][:, 0], numbers, strict=True)
    known = ~np.isnan(numbers)
    assert_array_equal(_words(split(numbers))[known], numbers.view(np.int32).reshape(8, 2)[known])


@jax.jit
def _words(numbers):
    return in_float64(lambda x: jax.lax.bitcast_convert_type(x, np.int32), numbers)


@every_model
def test_a_model_scores_the_same_passed_captured_and_on_a_device(name):
    model, rows = example(name)
    assert all(getattr(leaf, "itemsize", 4) <= 4 for leaf in jax.tree.leaves(model))
    expected = jc.decision_function(model, rows)
    assert_close(jax.jit(jc.decision_function)(model, rows), expected)
    captured = jax.jit(lambda rows: jc.decision_function(model, rows))
    assert_close(captured(rows), expected)
    assert_array_equal(jc.decision_function(model, rows), expected)
    assert_array_equal(jc.decision_function(jax.tree.map(lambda x: x, model), rows), expected)
    assert_close(jc.decision_function(jax.device_put(model), rows), expected)


@every_model
def test_a_predictor_exports_for_any_batch_size_and_with_float64_only_if_it_needs_it(name):
    model, rows = example(name)
    shape = jax.export.symbolic_shape(f"n, {rows.shape[1]}")
    predictor = jax.jit(lambda rows: jc.decision_function(model, rows))
    exported = jax.export.export(predictor, platforms=("cpu", "tpu"))(
        jax.ShapeDtypeStruct(shape, np.float32)
    )
    assert ("f64" in exported.mlir_module()) == (name in NEED_FLOAT64 or name.startswith("far-"))
    expected = np.concatenate(9 * [jc.decision_function(model, rows)])
    assert_close(exported.call(np.concatenate(9 * [rows])), expected)


@some_wide_models
def test_a_model_keeps_its_digits_under_vmap_map_and_grad(name):
    model, rows = example(name)
    expected, score = jc.decision_function(model, rows), jc.decision_function
    models = jax.tree.map(lambda *leaves: jnp.stack(leaves), model, model)
    assert_close(jax.vmap(jax.jit(score), (0, None))(models, rows)[1], expected)
    assert_close(jax.vmap(score, (None, 0))(model, rows[:, None])[:, 0], expected)
    assert_close(jax.lax.map(lambda model: score(model, rows), models)[1], expected)
    total = jax.value_and_grad(lambda model, rows: score(model, rows)[0].sum(), (0, 1))
    values, (by_model, by_rows) = jax.jit(jax.vmap(total, (0, None)))(models, rows)
    assert_close(values[1], expected[0].sum())
    assert jax.tree.structure(by_model) == jax.tree.structure(model)
    with jax.enable_x64(True):
        slope = jax.jit(jax.grad(lambda rows: score(model, rows)[0].sum()))(np.float64(rows))
    assert_allclose(by_rows[1], slope, rtol=0.05, atol=0.02)


def test_a_large_c_gives_the_same_labels_under_jit():
    random = np.random.default_rng(0)
    rows = random.uniform(-1, 1, (270, 13)).astype(np.float32)
    y = rows[:, :3].sum(1) + random.normal(size=270) > 0
    model, info = jc.svm.fit(rows[:150], y[:150], kernel=RBF(1e-4), C=1e7)
    assert info.converged and model.coef.dtype == np.float64
    assert_array_equal(jax.jit(jc.predict)(model, rows[150:]), jc.predict(model, rows[150:]))
    assert_close(jax.jit(jc.decision_function)(model, rows), jc.decision_function(model, rows))


def test_heart_scale_at_a_large_c_gives_the_same_labels_under_jit(dataset):
    rows, y = dataset("heart_scale")
    model, _ = jc.svm.fit(rows[:150], y[:150], kernel=RBF(1e-4), C=1e7)
    assert_array_equal(jax.jit(jc.predict)(model, rows[150:]), jc.predict(model, rows[150:]))


def test_a_traced_model_scores_captured_timestamps_sparse_rows_and_huge_ones():
    stamps, y = 1.7e9 + np.arange(4.0)[:, None], [0, 0, 1, 1]
    for rows in (stamps, 1e30 * (stamps - 1.7e9)):
        model, _ = jc.naive_bayes.fit(rows, y)
        assert_array_equal(jax.jit(functools.partial(jc.predict, X=rows))(model), y)
    model, sparse = far_model("logistic"), scipy.sparse.csr_array(FAR)
    expected = jc.decision_function(model, FAR)
    assert_close(jax.jit(lambda model: jc.decision_function(model, sparse))(model), expected)
    assert_close(jax.jit(jc.decision_function)(model, BCSR.from_scipy_sparse(sparse)), expected)


def test_small_weights_that_cancel_between_huge_columns_keep_their_digits(tmp_path):
    start = np.random.default_rng(0).integers(-(2**22), 2**22, 60)
    rows = np.c_[start, start + np.round(4 * X[:, 0])].astype(np.float32)
    model, _ = jc.linear.fit_logistic(rows, Y // 2)
    assert abs(np.r_[model.w, model.b]).max() < 100
    jc.save(tmp_path / "model", model)
    for copy in (model, jc.load(tmp_path / "model")):
        assert_close(jax.jit(jc.decision_function)(copy, rows), jc.decision_function(model, rows))


def test_an_array_that_jit_has_captured_can_be_used_outside_again():
    model, rows = example("svm-float64")
    expected, kernel = jc.decision_function(model, rows), RBF(np.array([0.1, 0.2]))
    captured = jax.jit(
        lambda rows: (jax.jit(jnp.dot)(model.vectors, rows.T), kernel(rows), model.squared_norm())
    )
    _, K, norm = captured(rows)
    assert_array_equal(jc.decision_function(model, rows), expected)
    assert_close(kernel(rows), K)
    assert_close(model.squared_norm(), norm)


def test_a_margin_and_a_loss_take_a_captured_model_that_needs_float64():
    model, y = far_model("large-c"), Y // 2

    def summary(rows):
        return jc.svm.margin(model), jc.svm.kernel_loss(model, rows, y)

    assert_allclose(jax.jit(summary)(FAR), summary(FAR), 1e-5)


def test_fields_keep_every_digit_through_jit_pickle_and_replace():
    model = far_model("logistic")
    expected = jc.decision_function(model, FAR)
    renamed = jax.jit(lambda model: dataclasses.replace(model, probabilistic=False))(model)
    for copy in (renamed, jax.device_put(model), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.w, model.w, strict=True)
        assert_array_equal(copy.b, model.b, strict=True)
    unbiased = jax.jit(lambda model: dataclasses.replace(model, b=0 * model.b))(model)
    assert jax.tree.structure(unbiased) == jax.tree.structure(model) and not unbiased.b.any()
    assert_close(jc.decision_function(dataclasses.replace(unbiased, b=model.b), FAR), expected)


def test_arithmetic_on_all_leaves_acts_on_the_values():
    model = far_model("logistic")
    assert_allclose(jax.tree.map(lambda leaf: leaf + 0.25, model).w, model.w + 0.25, 1e-6)
    assert_allclose(jax.tree.map(lambda a, b: a - 3 * b, model, model).b, -2 * model.b, 1e-6)
    assert_allclose(optax.tree.norm(model), np.linalg.norm(np.r_[model.w.ravel(), model.b]), 1e-6)


def test_optax_trains_a_model_that_has_remainders_in_a_loop():
    model, optimizer = far_model("logistic"), optax.adam(1e-3)

    def step(carry, _):
        model, state = carry
        gradient = jax.grad(lambda model: jc.decision_function(model, X).sum())(model)
        updates, state = optimizer.update(gradient, state)
        return (optax.apply_updates(model, updates), state), None

    (trained, _), _ = jax.lax.scan(step, (model, optimizer.init(model)), length=3)
    assert is_split(trained)
    assert_allclose(trained.w, model.w - 3e-3, atol=1e-6)


@pytest.mark.parametrize("name", ["logistic", "svm"])
def test_a_warm_start_with_remainders_is_the_carry_of_a_scan(name):
    rows = X + 2.0**10
    fit = {"logistic": jc.linear.fit_logistic, "svm": jc.svm.fit}[name]

    def refit(model, C):
        return fit(rows, Y // 2, C=C, init=model)[0], None

    first = (refit if name == "logistic" else jax.jit(refit))(None, 0.5)[0]
    last, _ = jax.lax.scan(refit, first, np.array([1.0, 2.0]))
    assert is_split(first)
    expected = jc.decision_function(refit(None, 2.0)[0], rows)
    assert_allclose(jc.decision_function(last, rows), expected, atol=2e-2)


def test_models_with_and_without_remainders_stack_under_x64():
    models = far_model("logistic"), jc.linear.fit_logistic(X, Y)[0]
    with jax.enable_x64(True):
        stack = jax.tree.map(lambda *leaves: np.stack(leaves), *models)
    scores = jax.vmap(jc.decision_function)(stack, np.stack([FAR, X]))
    assert_close(scores[0], jc.decision_function(models[0], FAR))
    assert_close(scores[1], jc.decision_function(models[1], X))


def test_a_model_of_your_own_has_no_64_bit_leaf_either():
    @jc.pytree
    class Nearest(jc.Model):
        points: np.ndarray
        targets: np.ndarray
        classes = None

        def scores(self, X):
            return self.targets[((X[:, None] - self.points) ** 2).sum(2).argmin(1)]

    model, rows = Nearest(2.0**20 + np.array([[-0.02], [0.01]]), np.arange(2)), [[2.0**20]]
    assert {leaf.dtype.name for leaf in jax.tree.leaves(model)} == {"float32", "int32"}
    assert jax.jit(jc.predict)(model, np.float32(rows)) == jc.predict(model, rows) == 1


def test_with_x64_the_leaves_are_the_fields():
    model = far_model("logistic")
    with jax.enable_x64(True):
        w, b = jax.tree.leaves(model)
        assert w is model.w and b is model.b
        assert jax.jit(jc.decision_function)(model, FAR).dtype == np.float64


@every_model
def test_predictions_run_under_strict_promotion(name):
    model, rows = example(name)

    def outputs(model, rows):
        labels = model.classes is None or model.classes.labels.dtype.kind in "biuf"
        slope = jax.grad(lambda rows: jc.decision_function(model, rows).sum())(rows)
        return slope, labels and jc.predict(model, rows)

    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        jax.eval_shape(outputs, model, rows)
        if name in ("svm", "logistic", "far-calibrated"):
            jc.predict(model, rows), jc.predict(model, scipy.sparse.csr_array(rows))


@pytest.mark.parametrize("name", [name for name in SAVED if name != "svm-precomputed"])
@pytest.mark.parametrize("count", [2, 13])
def test_a_stack_of_models_without_vmap_is_named(name, count):
    model, rows = example(name)
    models = jax.tree.map(lambda leaf: np.stack([leaf] * count), model)
    with pytest.raises(ValueError, match=f"stack of {count} models"):
        jc.decision_function(models, rows)


def test_thirteen_models_of_thirteen_features_are_not_one_of_thirteen_classes():
    models = jc.linear.LinearModel(np.ones((13, 13), np.float32), np.ones(13), (0, 1))
    for score in (jc.decision_function, jax.jit(jc.predict)):
        with pytest.raises(ValueError, match="stack of 13 models"):
            score(models, np.ones((5, 13)))


@pytest.mark.parametrize("name", ["svm", "svm-merged", "svm-traced", "one-vs-one-many"])
def test_every_layout_is_one_class_and_gives_dual_coefficients_under_jit(name):
    model = example(name)[0]
    model = getattr(model, "members", model)
    assert type(model) is jc.svm.KernelModel
    by_row = jax.jit(lambda model: model.dual_coef_by_row(1400))(model)
    assert_array_equal(by_row, model.dual_coef_by_row(1400))
    assert_array_equal(by_row[model.support], model.dual_coef)
    assert np.count_nonzero(by_row) == np.count_nonzero(model.dual_coef)
    with pytest.raises(TypeError, match="dual_coef_by_row"):
        jax.jit(lambda model: model.dual_coef)(model)
