"""Few-shot letters: an embedding trained through a batch of heads, and tested on other classes.

A network sees episodes of 5 of the letters A to P, with 5 rows of each to fit a head on and 5 to
score. It is tested on episodes of the letters Q to Z, with the head that it was trained through.
"""

import functools
from typing import Any

import jax
import numpy as np
import optax

import jaxclf as jc
from experiments.datasets import Datasets
from experiments.runner import run

_WAYS, _SHOTS, _BATCH, _SIZES = 5, 5, 8, (128, 64)
_Y = np.repeat(np.arange(_WAYS), _SHOTS)
_OPTIMIZER = optax.adam(3e-3)
_SHARPNESS = 4.0  # Scores of about ±1 become logits.


def svm(support: jax.Array, queries: jax.Array) -> jax.Array:
    # The limit keeps a rare episode that crawls from holding up its batch.
    options = {"kernel": jc.kernels.Linear(), "C": 0.1, "max_steps": 5}
    model, _ = jc.svm.fit_crammer_singer(support, _Y, **options)
    return jc.decision_function(model, queries)


def ridge(support: jax.Array, queries: jax.Array) -> jax.Array:
    options = {"kernel": jc.kernels.Linear(), "ridge": 1.0, "classes": _Y}
    return jc.decision_function(jc.linear.fit_least_squares(support, _Y, **options)[0], queries)


def nearest_mean(support: jax.Array, queries: jax.Array) -> jax.Array:
    means = support.reshape(_WAYS, _SHOTS, -1).mean(1)
    return -((queries[:, None] - means) ** 2).sum(2) / _SHARPNESS


def episodes(rng: np.random.Generator, X: Any, y: Any, letters: Any, count: int) -> np.ndarray:
    """(count, 2, 25, d) support and query rows."""
    rows = {letter: np.flatnonzero(y == letter) for letter in letters}
    chosen = [
        [
            rng.choice(rows[letter], (2, _SHOTS), False)
            for letter in rng.choice(letters, _WAYS, False)
        ]
        for _ in range(count)
    ]
    return X[np.swapaxes(chosen, 1, 2).reshape(count, 2, -1)]


def _scores(head: Any, network: jc.Model | None, batch: jax.Array) -> jax.Array:
    def episode(rows: jax.Array) -> jax.Array:
        return head(
            *(rows if network is None else jax.vmap(jc.mlp.apply, (None, 0))(network, rows))
        )

    return jax.vmap(episode)(batch)


@jax.jit(static_argnums=0)
def train(head: Any, network: jc.Model, batches: jax.Array) -> jc.Model:
    def loss(network: jc.Model, batch: jax.Array) -> jax.Array:
        logits = _SHARPNESS * _scores(head, network, batch)
        return -jax.nn.log_softmax(logits)[:, np.arange(len(_Y)), _Y].mean()

    def step(carry: Any, batch: jax.Array) -> tuple[Any, None]:
        network, state = carry
        updates, state = _OPTIMIZER.update(jax.grad(loss)(network, batch), state)
        # A batch whose derivative cannot be solved for gives NaN, and is passed over.
        is_sound = jax.numpy.isfinite(optax.tree.norm(updates))
        return optax.tree.where(
            is_sound, (optax.apply_updates(network, updates), state), carry
        ), None

    return jax.lax.scan(step, (network, _OPTIMIZER.init(network)), batches)[0][0]


@jax.jit(static_argnums=0)
def accuracy(head: Any, network: jc.Model | None, batch: jax.Array) -> jax.Array:
    # Lanes of a `vmap` wait for the slowest, so these episodes take turns.
    scores = jax.lax.map(lambda rows: _scores(head, network, rows[None])[0], batch)
    return (scores.argmax(2) == _Y).mean()


def trial(datasets: Datasets, seed: int, quick: bool) -> dict[str, float]:
    rng, steps = np.random.default_rng(seed), 2 if quick else 400
    X, y, _, _ = datasets.generated(800, 16, 26) if quick else datasets.libsvm("letter")
    seen, unseen = np.split(np.unique(y), [16])
    known = X[np.isin(y, seen)]
    draw = functools.partial(episodes, rng, (X - known.mean(0)) / known.std(0), y)
    batches, tests = draw(seen, steps * _BATCH), draw(unseen, 8 if quick else 400)
    batches = batches.reshape(steps, _BATCH, *batches.shape[1:])
    start = jc.mlp.init(jax.random.key(seed), (X.shape[1], *_SIZES))
    figures = {}
    for name, head in {"SVM": svm, "ridge": ridge, "nearest mean": nearest_mean}.items():
        figures[f"accuracy, {name}, raw columns"] = accuracy(head, None, tests)
        figures[f"accuracy, {name}, trained"] = accuracy(head, train(head, start, batches), tests)
    return figures


def main(arguments: list[str] | None = None) -> dict:
    return run(trial, __doc__, 5, arguments)


if __name__ == "__main__":
    main()
