import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss

import jaxclf as jc

KEY = jax.random.key(0)


@pytest.mark.parametrize(("activation", "bias"), [("sign", -1), ("step", -0.5)])
def test_units_set_by_hand_compute_xor(activation, bias):
    # The hidden units are OR and AND.
    model = jc.mlp.Network([[[1, 1], [1, 1]], [[1], [-1]]], [[-0.5, -1.5], [bias]], activation)
    assert jc.predict(model, [[0, 0], [0, 1], [1, 0], [1, 1]]).tolist() == [0, 1, 1, 0]


def test_two_sign_units_mark_an_interval():
    model = jc.mlp.Network([[[1, -1]], [[1], [1]]], [[-2, 5], [-1]], "sign", classes=[-1, 1])
    x = np.arange(8.0)[:, None]
    assert_array_equal(jc.predict(model, x), np.where((x[:, 0] >= 2) & (x[:, 0] <= 5), 1, -1))
    assert jc.mlp.features(model, x[[0, 3, 7]]).tolist() == [[-1, 1], [1, 1], [1, -1]]


def test_backpropagation_is_the_chain_rule_written_out(X3, y3):
    model, y = jc.mlp.init(KEY, (2, 3, 1), activation="sigmoid"), (y3 == 1) * 1
    (W, v), (b, c) = jax.device_get((model.weights, model.biases))
    hidden = 1 / (1 + np.exp(-(X3 @ W + b)))
    output = 1 / (1 + np.exp(-(hidden @ v + c)))
    at_output = -2 * (y[:, None] - output) * output * (1 - output) / 60
    at_hidden = at_output @ v.T * hidden * (1 - hidden)
    expected = [X3.T @ at_hidden, hidden.T @ at_output, at_hidden.sum(0), at_output.sum(0)]
    gradient = jax.jit(jax.grad(lambda model: jc.mlp.loss(model, X3, y, loss="squared")))(model)
    for found, written_out in zip(jax.tree.leaves(gradient), expected, strict=True):
        assert_allclose(found, written_out, 1e-4, 1e-7)


@pytest.mark.parametrize("head", ["regression", "binary", "multilabel", "softmax"])
def test_backpropagation_matches_finite_differences(X3, y3, head):
    y = {
        "regression": X3[:, [0, 1, 0]] ** 2,
        "binary": y3 // 2,
        "multilabel": np.eye(3)[y3],
        "softmax": y3,
    }[head]
    with jax.enable_x64(True):
        sizes = (2, 4, 3, 1 if head == "binary" else 3)
        model = jc.mlp.init(KEY, sizes, activation=jax.nn.gelu, head=head, dtype=np.float64)
        loss = jax.jit(lambda model: jc.mlp.loss(model, X3, y, l2=0.1, sample_weight=1 + y3))
        check_grads(loss, (model,), 1, ["rev"])


def test_the_loss_is_the_weighted_log_loss_plus_the_penalty(X3, y3):
    model = jc.mlp.init(KEY, (2, 4, 3))
    expected = log_loss(y3, jc.predict_proba(model, X3), sample_weight=1 + y3)
    expected += sum(np.square(w).sum() for w in model.weights) / 4
    assert jc.mlp.loss(model, X3, y3, l2=0.5, sample_weight=1 + y3) == pytest.approx(expected, 1e-5)


def test_the_output_layer_is_linear_in_the_features(X3):
    model = jc.mlp.init(KEY, (2, 5, 4, 3), activation=jnp.sin)
    assert jc.mlp.features(model, X3, 0).shape == (60, 5)
    expected = jc.mlp.features(model, X3) @ model.weights[-1] + model.biases[-1]
    assert_allclose(jc.mlp.apply(model, X3), expected, atol=1e-5)


def test_layers_that_do_not_fit_together_are_refused():
    with pytest.raises(ValueError, match="shapes"):
        jc.mlp.Network([np.ones((2, 3)), np.ones((4, 1))], [np.ones(3), np.ones(1)])
