"""The network and its forward pass."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt

from jaxclf.core.arguments import check_choice
from jaxclf.core.arrays import Array, lenient, matmul
from jaxclf.core.compiled import compiled
from jaxclf.core.labels import Classes
from jaxclf.core.model import Model, decision_function, softmax_probabilities
from jaxclf.core.pytree import pytree, static
from jaxclf.core.sparse import is_sparse
from jaxclf.core.types import Key, Labels, Matrix
from jaxclf.core.views import evaluate

__all__ = ["Activation", "Network", "apply", "features", "forward", "init"]

type Activation = str | Callable[[Array], Array]

HEADS = ("regression", "binary", "multilabel", "softmax")
_ACTIVATIONS: dict[Any, Callable[[Array], Array]] = {
    "linear": lambda z: z,
    "sigmoid": jax.nn.sigmoid,
    "tanh": jnp.tanh,
    "relu": jax.nn.relu,
    "sign": lambda z: jnp.where(z >= 0, 1, -1).astype(z.dtype),
    "step": lambda z: (z >= 0).astype(z.dtype),
}


@pytree
class Network(Model):
    """Hidden layers h ← activation(h @ W + b), and then an output layer h @ W + b.

    Attributes:
        weights: an (inputs, outputs) matrix for each layer.
        biases: an (outputs,) vector for each layer.
        activation: "linear", "sigmoid", "tanh", "relu", "sign", "step" or a function.
        head: what the outputs mean: "regression", "binary", "multilabel" or "softmax".
        classes: the labels of a binary or softmax head; by default 0, 1, ...
        vector: whether a regression on one target predicts (n,) instead of (n, 1).

    >>> import jaxclf as jc
    >>> weights, biases = [[[1, 1], [1, 1]], [[1], [-1]]], [[-0.5, -1.5], [-1]]
    >>> xor = jc.mlp.Network(weights, biases, activation="sign")
    >>> jc.predict(xor, [[0, 0], [0, 1], [1, 0], [1, 1]]).tolist()
    [0, 1, 1, 0]
    """

    weights: tuple[Array, ...]
    biases: tuple[Array, ...]
    activation: Activation = static(default="relu")
    head: str = static(default="binary")
    classes: Classes | None = static(default=None)
    vector: bool = static(default=True)

    def __post_init__(self) -> None:
        # Weights set by hand come as nested lists.
        weights, biases = (tuple(map(_as_array, part)) for part in (self.weights, self.biases))
        check_choice("head", self.head, HEADS)
        if not callable(self.activation):
            check_choice("activation", self.activation, tuple(_ACTIVATIONS))
        widths = [np.shape(w)[0] for w in weights[:1]] + [np.size(b) for b in biases]
        if not weights or [w.shape for w in weights] != list(itertools.pairwise(widths)):
            shapes = [[a.shape for a in part] for part in (weights, biases)]
            raise ValueError("weights of shapes {} do not fit biases of shapes {}.".format(*shapes))
        classes = self.classes
        if self.head in ("binary", "softmax"):
            count = widths[-1] + (self.head == "binary")
            classes = Classes(np.arange(count) if classes is None else classes)
            if len(classes) != count or (self.head == "binary" and count != 2):
                raise ValueError(
                    f"head={self.head!r} with {widths[-1]} outputs does not fit the classes "
                    f"{classes}: 'binary' has one output for two, 'softmax' one for each."
                )
        vars(self).update(weights=weights, biases=biases, classes=classes)

    @property
    def n_features(self) -> int:
        return self.weights[0].shape[0]

    def scores(self, X: Array) -> Array:
        outputs = forward(self, X)[-1]
        if self.head == "softmax" and outputs.shape[1] == 2:
            return outputs[:, 1] - outputs[:, 0]
        single = self.head != "multilabel" and self.vector and outputs.shape[1] == 1
        return outputs[:, 0] if single else outputs

    def probabilities(self, scores: Array) -> Array:
        if self.head == "regression":
            raise TypeError("A regression network gives no probabilities.")
        if self.head == "multilabel":
            return jax.nn.sigmoid(scores)
        return softmax_probabilities(scores)

    def decide(self, scores: Array) -> Array:
        if self.head == "multilabel":
            return (scores > 0).astype(np.int32)
        return super().decide(scores)


@lenient()
def init(
    key: Key,
    sizes: Sequence[int],
    *,
    activation: Activation = "relu",
    head: str | None = None,
    classes: Labels | None = None,
    dtype: npt.DTypeLike = np.float32,
) -> Network:
    """A random network: a layer's weights and biases are uniform in ±√(6 / (inputs + outputs)).

    Args:
        key: draws them.
        sizes: `(features, *hidden, outputs)`.
        activation: that of the hidden layers. See `Network`.
        head: by default "binary" for one output, and "softmax" for more.
        classes: the labels of a binary or softmax head; by default 0, 1, ...
        dtype: the type of the weights.

    Returns:
        A `Network`.

    References:
        Glorot and Bengio, Understanding the difficulty of training deep feedforward neural
        networks, 2010.

    >>> import jax, jaxclf as jc
    >>> [w.shape for w in jc.mlp.init(jax.random.key(0), (4, 8, 3)).weights]
    [(4, 8), (8, 3)]
    """
    if len(sizes) < 2 or not all(isinstance(s, int | np.integer) and s > 0 for s in sizes):
        raise ValueError(f"Layer sizes (features, *hidden, outputs) must be positive: {sizes}.")
    head = head or ("binary" if sizes[-1] == 1 else "softmax")
    weights, biases = _draw(key, tuple(sizes), np.dtype(dtype))
    return Network(weights, biases, activation, head, None if classes is None else Classes(classes))


def apply(model: Network, X: Matrix) -> Array:
    """The scores φ(x; w) @ W + b of the output layer, before the head's sigmoid or softmax.

    This is `jc.decision_function`.

    Args:
        model: a network.
        X: (n, d) rows, dense or sparse.

    Returns:
        (n,) scores for two classes or one target, and otherwise (n, outputs).

    >>> import jaxclf as jc
    >>> model = jc.mlp.Network([[[1, -1]], [[1], [1]]], [[0, 0], [0]], head="regression")
    >>> jc.mlp.apply(model, [[-2.0], [3.0]]).tolist()
    [2.0, 3.0]
    """
    return decision_function(model, X)


def features(model: Network, X: Matrix, layer: int = -1) -> Array:
    """The outputs hₗ = activation(hₗ₋₁ @ Wₗ + bₗ) of a hidden layer, where the first gets `X`.

    Args:
        model: a network.
        X: (n, d) rows, dense or sparse.
        layer: which hidden layer. The last gives the learned feature map φ(x; w).

    Returns:
        (n, width) outputs.

    >>> import jaxclf as jc
    >>> model = jc.mlp.Network([[[1, -1]], [[1], [1]]], [[0, 0], [0]], head="regression")
    >>> jc.mlp.features(model, [[-2.0], [3.0]]).tolist()
    [[0.0, 2.0], [3.0, 0.0]]
    """
    if not -(count := len(model.weights) - 1) <= layer < count:
        raise ValueError(f"The network has {count} hidden layers, so there is no layer {layer}.")
    return evaluate(_hidden_layer, model, X, layer)


@lenient()
def forward(model: Network, X: Any, dropout: Any = None, key: Array | None = None) -> list[Array]:
    """The outputs of every layer. Given a key, hidden units are dropped with that probability."""
    activation = _ACTIVATIONS.get(model.activation, model.activation)
    assert callable(activation)
    layers = []
    for depth, (w, b) in enumerate(zip(model.weights, model.biases, strict=True)):
        X = (X @ w if is_sparse(X) else matmul(X, w)) + b
        if depth < len(model.weights) - 1:
            X = activation(X)
            if dropout is not None and key is not None:
                kept = jax.random.bernoulli(jax.random.fold_in(key, depth), 1 - dropout, X.shape)
                X = jnp.where(kept, X / jnp.asarray(1 - dropout, X.dtype), 0)
        layers.append(X)
    return layers


def _hidden_layer(model: Network, X: Array, layer: int) -> Array:
    return forward(model, X)[:-1][layer]


def _as_array(value: Any) -> Array:
    is_real = isinstance(value, jax.Array | np.ndarray) and jnp.issubdtype(
        value.dtype, jnp.floating
    )
    return value if is_real else jnp.asarray(value, float)


@compiled(static=(1, 2))
def _draw(key: Array, sizes: tuple[int, ...], dtype: Any) -> tuple[Any, Any]:
    shapes = list(itertools.pairwise(sizes))
    # One draw for all layers: each call of the generator is compiled separately.
    ends = np.cumsum([(inputs + 1) * outputs for inputs, outputs in shapes])
    parts = jnp.split(jax.random.uniform(key, ends[-1:].tolist(), dtype, -1, 1), ends[:-1])
    layers = [
        part.reshape(inputs + 1, outputs) * (6 / int(inputs + outputs)) ** 0.5
        for part, (inputs, outputs) in zip(parts, shapes, strict=True)
    ]
    return [layer[:-1] for layer in layers], [layer[-1] for layer in layers]
