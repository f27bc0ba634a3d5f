"""Networks trained with Adam at rate 1e-3, against PyTorch and scikit-learn."""

import functools
import warnings
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxclf as jc
from experiments.benchmark import OURS, Contender, Row
from experiments.datasets import Split


class Job(NamedTuple):
    """`networks` networks of one hidden layer; the first gives the accuracy."""

    networks: int
    hidden: int
    batch_size: int
    epochs: int


def _ours(job: Job, split: Split) -> Contender:
    def train(key: Any) -> Any:
        options = {"hidden": job.hidden, "batch_size": job.batch_size, "epochs": job.epochs}
        return jc.mlp.fit(split.X, split.y, key=key, tol=None, l2=0.0, **options)[0]

    if job.networks == 1:
        return Contender(lambda: jax.block_until_ready(train(jax.random.key(0))), jc.predict)
    keys, train_all = jax.random.split(jax.random.key(0), job.networks), jax.jit(jax.vmap(train))
    return Contender(
        lambda: jax.block_until_ready(train_all(keys)),
        lambda models, X: jc.predict(jax.tree.map(lambda leaf: leaf[0], models), X),
    )


def _scikit_learn(job: Job, split: Split) -> Contender:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier

    def train(seed: int) -> Any:
        options = {"batch_size": job.batch_size, "max_iter": job.epochs, "n_iter_no_change": np.inf}
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return MLPClassifier((job.hidden,), random_state=seed, **options).fit(split.X, split.y)

    return Contender(
        lambda: [*map(train, range(job.networks))], lambda fitted, X: fitted[0].predict(X)
    )


def _pytorch(job: Job, split: Split) -> Contender:
    import torch
    from torch import nn

    classes, codes = np.unique(split.y, return_inverse=True)
    X, y = torch.from_numpy(split.X), torch.from_numpy(codes)

    def train(seed: int) -> Any:
        torch.manual_seed(seed)
        layers = nn.Linear(X.shape[1], job.hidden), nn.ReLU(), nn.Linear(job.hidden, len(classes))
        network = nn.Sequential(*layers)
        optimizer = torch.optim.Adam(network.parameters(), fused=True)
        for _ in range(job.epochs):
            for rows in torch.randperm(len(X)).split(job.batch_size):
                optimizer.zero_grad()
                nn.functional.cross_entropy(network(X.index_select(0, rows)), y[rows]).backward()
                optimizer.step()
        return network

    def predict(networks: Any, X: np.ndarray) -> np.ndarray:
        return classes[networks[0](torch.from_numpy(X)).argmax(1).numpy()]

    return Contender(lambda: [*map(train, range(job.networks))], predict)


def network_row(name: str, load: Any, job: Job, **target: Any) -> Row:
    setups = {OURS: _ours, "PyTorch": _pytorch, "scikit-learn": _scikit_learn}
    contenders = {library: functools.partial(setup, job) for library, setup in setups.items()}
    return Row(name, load, contenders, **target)


ROWS = [
    network_row(
        "MLP: Fashion-MNIST, 784-100-10, 5 epochs",
        lambda data: data.fashion(),
        Job(1, 100, 200, 5),
        accuracy_slack=0.005,
    ),
    network_row(
        "MLP: 32 networks under vmap, generated 1,000 x 10, 10-16-3, 20 epochs",
        lambda data: data.generated(1000, 10, 3),
        Job(32, 16, 32, 20),
        speedup=10,
        accuracy_slack=0.02,
    ),
]
