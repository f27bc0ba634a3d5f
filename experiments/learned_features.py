"""A network's features trained through an exact linear SVM, on pendigits, odd against even.

Each step fits the SVM on one random batch and descends its loss on another. The same network,
untrained or trained by cross-entropy for as many steps and rows, feeds the same SVM.
"""

import functools

import jax
import numpy as np
import optax

import jaxclf as jc
from experiments.datasets import Datasets
from experiments.runner import run, subsample

_ROWS, _BATCH, _HIDDEN = 2048, 128, (64, 16)
_OPTIMIZER = optax.adam(3e-3)
_fit_svm = functools.partial(jc.svm.fit, kernel=jc.kernels.Linear(), C=1.0, classes=(-1, 1))


def through_svm(network: jc.Model, X: jax.Array, y: jax.Array) -> jax.Array:
    features = jc.mlp.features(network, X)
    svm, _ = _fit_svm(features[:_BATCH], y[:_BATCH])
    return jax.nn.softplus(-y[_BATCH:] * jc.decision_function(svm, features[_BATCH:])).mean()


def through_own_head(network: jc.Model, X: jax.Array, y: jax.Array) -> jax.Array:
    return jax.nn.softplus(-y * jc.mlp.apply(network, X)).mean()


@jax.jit(static_argnums=0)
def train(loss, network: jc.Model, X: jax.Array, y: jax.Array, batches: jax.Array) -> jc.Model:
    def step(carry, rows):
        network, state = carry
        updates, state = _OPTIMIZER.update(jax.grad(loss)(network, X[rows], y[rows]), state)
        return (optax.apply_updates(network, updates), state), None

    return jax.lax.scan(step, (network, _OPTIMIZER.init(network)), batches)[0][0]


def trial(datasets: Datasets, seed: int, quick: bool) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    X, y, X_test, y_test = subsample(datasets.libsvm("pendigits"), _ROWS, rng)
    y, y_test = 2 * (y % 2) - 1, 2 * (y_test % 2) - 1
    order = np.resize(np.arange(len(y)), max(len(y), 2 * _BATCH))
    batches = np.stack([rng.permutation(order)[: 2 * _BATCH] for _ in range(5 if quick else 600)])
    start = jc.mlp.init(jax.random.key(seed), (X.shape[1], *_HIDDEN, 1), activation="tanh")

    def accuracy(features, fit=_fit_svm) -> float:
        svm, _ = fit(features(X), y)
        return np.mean(jc.predict(svm, features(X_test)) == y_test)

    networks = {
        "untrained features": start,
        "features trained by cross-entropy": train(through_own_head, start, X, y, batches),
        "features trained through the SVM": train(through_svm, start, X, y, batches),
    }
    return {
        "accuracy, the raw columns": accuracy(np.asarray),
        **{
            f"accuracy, {name}": accuracy(functools.partial(jc.mlp.features, network))
            for name, network in networks.items()
        },
        "accuracy, RBF SVM on the raw columns, C=10": accuracy(
            np.asarray, functools.partial(jc.svm.fit, C=10.0)
        ),
    }


def main(arguments: list[str] | None = None) -> dict:
    return run(trial, __doc__, 5, arguments)


if __name__ == "__main__":
    main()
