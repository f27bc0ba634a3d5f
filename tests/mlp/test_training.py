import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.metrics import r2_score
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import MultiLabelBinarizer

import jaxclf as jc

KEY = jax.random.key(0)
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def plane(name):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (600, 2))
    if name == "spiral":
        y, angle = np.arange(600) % 2, rng.uniform(1, 11, 600)
        radius = (2 * y - 1) * angle / 11
        return radius[:, None] * np.c_[np.cos(angle), np.sin(angle)] + X / 50, y
    return X, (X**2).sum(1) < 0.63 if name == "circle" else X.prod(1) > 0


def accuracy(model, X, y):
    return (jc.predict(model, X) == y).mean()


@pytest.mark.parametrize("name", ["circle", "xor", "spiral"])
def test_a_hidden_layer_solves_what_a_linear_model_cannot(name):
    X, y = plane(name)
    model, _ = jc.mlp.fit(X[:400], y[:400], optimizer=optax.adam(0.02), epochs=1000, tol=None)
    assert accuracy(model, X[400:], y[400:]) > 0.95
    assert accuracy(jc.linear.fit_logistic(X, y)[0], X, y) < 0.7
    learned = jc.mlp.features(model, X)
    svm, _ = jc.svm.fit_linear(learned[:400], y[:400], C=10.0, loss="squared_hinge")
    assert accuracy(svm, learned[400:], y[400:]) > 0.95


@pytest.mark.parametrize(
    "files", [(), ("pendigits.xz", "pendigits.t.xz"), ("satimage.scale.xz", "satimage.scale.t.xz")]
)
@pytest.mark.optimised
def test_default_accuracy_is_within_half_a_point_of_scikit_learns(request, files):
    X, y = load_digits(return_X_y=True)
    X, y, *test = (
        request.getfixturevalue("dataset")(*files) if files else (X[::2], y[::2], X[1::2], y[1::2])
    )
    expected = MLPClassifier(random_state=0).fit(X, y).score(*test)
    assert accuracy(jc.mlp.fit(X, y)[0], *test) >= expected - 0.005


@pytest.mark.optimised
def test_the_multilabel_head_learns_yeast_as_well_as_scikit_learn(dataset):
    X, y, X_test, y_test = dataset("yeast_train.svm.xz", "yeast_test.svm.xz", multilabel=True)
    y, y_test = map(MultiLabelBinarizer().fit(y).transform, (y, y_test))
    expected = (MLPClassifier(random_state=0).fit(X, y).predict(X_test) == y_test).mean()
    model, _ = jc.mlp.fit(X, y)
    assert model.head == "multilabel" and accuracy(model, X_test, y_test) >= expected


def test_the_regression_head_learns_abalone_as_well_as_scikit_learn(dataset):
    X, y = dataset("abalone_scale.xz")
    expected = MLPRegressor(random_state=0).fit(X[:3133], y[:3133]).score(X[3133:], y[3133:])
    model, _ = jc.mlp.fit(X[:3133], y[:3133], head="regression")
    assert r2_score(y[3133:], jc.predict(model, X[3133:])) >= expected


def test_several_targets_far_from_zero_are_learned(X3):
    y = np.c_[X3.sum(1), np.sin(X3[:, 0])] + 1.7e9
    model, _ = jc.mlp.fit(
        X3, y, head="regression", optimizer=optax.lbfgs(), batch_size=None, tol=1e-6
    )
    assert r2_score(y, jc.predict(model, X3)) > 0.99


def test_a_continued_fit_and_a_stream_take_the_same_steps_as_one_fit(X3, y3):
    whole, _ = jc.mlp.fit(X3, y3, epochs=6, tol=None)
    half, info = jc.mlp.fit(X3, y3, epochs=3, tol=None)
    state = info.history["optimizer_state"]
    continued, _ = jc.mlp.fit(X3, y3, epochs=3, tol=None, init=half, optimizer_state=state)
    streamed, info = jc.mlp.fit_stream((X3, y3) for _ in range(6))
    assert info.steps == 6
    for model in (continued, streamed):
        assert_allclose(jc.mlp.apply(model, X3), jc.mlp.apply(whole, X3), atol=1e-5)


def test_without_centring_a_step_is_the_gradient_of_the_loss(X3, y3):
    start = jc.mlp.init(KEY, (2, 4, 3))
    gradient = jax.jit(jax.grad(lambda model: jc.mlp.loss(model, X3, y3, l2=0.1)))(start)
    model, _ = jc.mlp.fit(
        X3, y3, init=start, optimizer=optax.sgd(0.5), epochs=1, tol=None, l2=0.1, centre=False
    )
    for found, before, slope in zip(*map(jax.tree.leaves, (model, start, gradient)), strict=True):
        assert_allclose(found, before - 0.5 * slope, atol=1e-6)


def test_early_stopping_returns_the_best_weights_and_dropout_regularises(X3, y3):
    # Growing sure of clean labels must come to hurt on half-random ones. A curve that only levels
    # off would leave it to rounding whether the last epoch is the best.
    noisy = np.random.default_rng(0).permutation(y3)
    held_out = X3, np.where(np.arange(60) % 2, y3, noisy)
    model, info = jc.mlp.fit(X3, y3, validation=held_out, l2=0.0)
    curve = info.history["validation"]
    assert curve[-1] - 1e-3 > curve.min() and curve[0] - 0.1 > curve.min()
    assert curve.min() == pytest.approx(float(jc.mlp.loss(model, *held_out)), 1e-5)
    losses = [
        jc.mlp.loss(jc.mlp.fit(X3, noisy, dropout=p, tol=None)[0], X3, noisy) for p in (0.0, 0.8)
    ]
    assert losses[0] < losses[1] < np.log(3)


def test_vmap_over_keys_and_rates_trains_the_solo_networks(X3, y3):
    def train(key, rate):
        return jc.mlp.fit(
            X3,
            y3,
            key=key,
            hidden=(6, 5),
            optimizer=optax.adam(rate),
            epochs=5,
            batch_size=16,
            tol=None,
        )[0]

    keys, rates = jax.random.split(KEY, 3), jnp.array([1e-3, 1e-2, 1e-2])
    scores = jax.vmap(jc.mlp.apply, (0, None))(jax.vmap(train)(keys, rates), X3)
    assert_allclose(
        scores,
        [jc.mlp.apply(train(*each), X3) for each in zip(keys, rates, strict=True)],
        atol=1e-4,
    )
    assert not np.allclose(scores[1], scores[2])


def test_rows_of_zero_weight_have_no_influence_on_minibatches(X3, y3):
    weight = np.arange(60) % 2
    fits = [
        jc.mlp.fit(X, y, sample_weight=weight, hidden=(6, 5), batch_size=16, epochs=5, tol=None)[0]
        for X, y in [(X3, y3), (np.where(weight[:, None], X3, 1e3), y3 * weight)]
    ]
    assert_array_equal(*(jc.mlp.apply(model, X3) for model in fits))


@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_divergence_is_reported_as_divergence(X3, y3, activation):
    with pytest.raises(jc.FitError, match="diverged"):
        jc.mlp.fit(1e4 * X3, y3, optimizer=optax.sgd(100.0), activation=activation)


def test_running_out_of_epochs_warns(X3, y3):
    with pytest.warns(jc.ConvergenceWarning):
        assert jc.mlp.fit(X3, y3, epochs=3)[1].status == jc.Status.MAX_STEPS


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"activation": "sign"}, "derivative is zero"),
        ({"activation": "step"}, "derivative is zero"),
        ({"activation": "swish"}, "activation"),
        ({"head": "binary"}, "binary"),
        ({"head": "multilabel"}, "matrix of 0 and 1"),
        ({"head": "regression", "loss": "cross_entropy"}, "loss"),
        ({"hidden": (4, 0)}, "hidden"),
        ({"dropout": 1.0}, "dropout"),
        ({"batch_size": 0}, "batch_size"),
        ({"validation": 1.0}, "validation"),
        ({"optimizer": "adam"}, "optax"),
    ],
)
def test_bad_settings_are_named(X3, y3, options, message):
    with pytest.raises(ValueError, match=message):
        jc.mlp.fit(X3, y3, **options)


def test_an_unusually_easy_first_batch_is_no_sign_of_divergence(X3):
    y = np.r_[0, 1e4 * (-1) ** np.arange(58), 0]
    options = {"head": "regression", "hidden": 4, "batch_size": 1, "epochs": 2, "shuffle": False}
    _, info = jc.mlp.fit(X3, y, tol=None, **options)
    assert info.objective == pytest.approx(y.var(), 1e-2)
    assert jax.jit(lambda y: jc.mlp.fit(X3, y, **options))(y)[1].status == jc.Status.MAX_STEPS
    rows = ((X3[[row]], y[[row]]) for row in range(60))
    assert jc.mlp.fit_stream(rows, head="regression", hidden=4)[1].steps == 60


def test_divergence_within_the_first_epoch_is_reported(X3, y3):
    with pytest.raises(jc.FitError, match="diverged"):
        jc.mlp.fit(X3, y3, optimizer=optax.sgd(100.0), activation="tanh", batch_size=4)


def test_a_continued_fit_learns_from_batches_of_one_class(X3, y3):
    model, info = jc.mlp.fit(X3, y3, optimizer=optax.sgd(0.5), epochs=1, tol=None)
    X, y, middle = X3[:2], y3[:2], X3.mean(0)
    options = {"init": model, "optimizer": optax.sgd(0.5), "epochs": 1, "tol": None}
    continued, _ = jc.mlp.fit(X, y, optimizer_state=info.history["optimizer_state"], **options)
    expected, _ = jc.mlp.fit(X, y, centre=middle, **options)
    assert_allclose(continued.weights[0], expected.weights[0], atol=1e-6)


def test_lbfgs_gets_all_rows_at_once_by_default():
    X, y = plane("xor")
    default, whole = (
        jc.mlp.fit(X, y, hidden=4, optimizer=optax.lbfgs(), epochs=5, tol=None, **batches)[1]
        for batches in ({}, {"batch_size": None})
    )
    assert_array_equal(default.history["loss"], whole.history["loss"])


def test_a_network_and_its_optimizer_are_the_carry_of_a_scan(X3, y3):
    def learn(carry, batch):
        model, state = carry
        model, info = jc.mlp.fit(*batch, init=model, optimizer_state=state, epochs=2, tol=None)
        return (model, info.history["optimizer_state"]), info.status

    batches = X3.reshape(20, 3, 2).swapaxes(0, 1), y3.reshape(20, 3).T
    start, _ = learn((jc.mlp.init(KEY, (2, 4, 3)), None), (X3, y3))
    (scanned, _), status = jax.lax.scan(learn, start, batches)
    for batch in zip(*batches, strict=True):
        start, _ = learn(start, batch)
    assert (status == jc.Status.MAX_STEPS).all()
    assert_allclose(jc.mlp.apply(scanned, X3), jc.mlp.apply(start[0], X3), atol=1e-5)


def test_a_multilabel_fit_keeps_the_structure_of_its_init(X3, y3):
    start = jc.mlp.init(KEY, (2, 4, 3), head="multilabel")
    model, _ = jax.eval_shape(lambda X: jc.mlp.fit(X, np.eye(3)[y3], init=start, epochs=1), X3)
    assert jax.tree.structure(model) == jax.tree.structure(start)


def test_grad_of_vmap_equals_the_solo_derivatives_though_lanes_stop_apart(X3, y3):
    def trained(rate):
        options = {"hidden": 3, "activation": "tanh", "epochs": 12, "tol": 0.03, "patience": 1}
        model, info = jc.mlp.fit(X3, y3, optimizer=optax.sgd(rate), **options)
        return jnp.sin(jc.mlp.apply(model, X3[:5])).sum(), info.steps

    def total(rates):
        values, steps = jax.vmap(trained)(rates)
        return values.sum(), steps

    rates = jnp.array([0.01, 0.8])
    slopes, steps = jax.grad(total, has_aux=True)(rates)
    solo = jax.jit(jax.jacfwd(trained, has_aux=True))
    assert steps[0] < steps[1]
    assert_allclose(slopes, [solo(rate)[0] for rate in rates], 1e-4)


def test_the_functions_run_under_strict_promotion(X3, y3):
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        model = jc.mlp.init(KEY, (2, 4, 3))
        assert jc.mlp.features(model, X3).shape == (60, 4)
        gradient = jax.jit(jax.grad(jc.mlp.loss))(model, X3, y3, dropout=0.5, key=KEY)
        assert jc.mlp.apply(gradient, X3).shape == (60, 3)
        assert jc.mlp.fit_stream([(X3, y3)], init=model)[1].steps == 1


def test_a_network_with_float64_weights_is_continued_in_a_scan(X3, y3):
    X, options = X3 + 3000, {"epochs": 2, "tol": None, "l1": 0.01}
    start, _ = jc.mlp.fit(X, y3, hidden=(4, 3), **options)
    assert start.biases[0].dtype == np.float64

    def learn(model, _):
        return jc.mlp.fit(X, y3, init=model, **options)[0], None

    scanned, _ = jax.lax.scan(learn, start, length=1)
    assert_allclose(jc.mlp.apply(scanned, X), jc.mlp.apply(learn(start, None)[0], X), atol=2e-3)
