"""The sigmoid perceptron: one differentiable unit, trained on squared error."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxclf.core.arguments import check_init, continuing
from jaxclf.core.arrays import as_leaf, lenient, on_host
from jaxclf.core.data import Data
from jaxclf.core.discrete import refuse_derivatives
from jaxclf.core.driver import driven
from jaxclf.core.info import Info
from jaxclf.core.invalid import nan_unless
from jaxclf.core.tasks import checked
from jaxclf.core.types import Labels, Matrix, Optimizer, Scalar, Vector
from jaxclf.linear.model import LinearModel
from jaxclf.mlp.network import Network
from jaxclf.mlp.settings import CHECKS, NETWORK_FIT, Settings
from jaxclf.mlp.training import train

__all__ = ["fit_sigmoid", "sigmoid_loss"]

_LBFGS_PATIENCE, _PATIENCE = 10, 200  # Momentum overshoots for many updates in a row.
_NO_DERIVATIVE = (
    "fit_sigmoid has no derivative through its default line search. Pass an optimizer without "
    "one, such as optax.adam, or differentiate jc.linear.fit_logistic."
)


@lenient()
def sigmoid_loss(
    model: LinearModel, X: Matrix, y: Labels, sample_weight: Vector | None = None
) -> jax.Array:
    """Σᵢ weightᵢ·(yᵢ - σᵢ)², with σᵢ = sigmoid(w·xᵢ + b) and y 0 or 1 for the two classes.

    Its gradient in w is -2 Σᵢ weightᵢ·(yᵢ - σᵢ)·σᵢ·(1 - σᵢ)·xᵢ.

    Args:
        model: a linear model of two classes.
        X, y: (n, d) rows, dense or sparse, and their (n,) labels.
        sample_weight: (n,) non-negative; by default ones.

    Returns:
        A scalar; NaN if traced input is invalid.

    >>> import numpy as np, jaxclf as jc
    >>> undecided = jc.linear.LinearModel(np.zeros(1), 0.0)
    >>> float(jc.perceptron.sigmoid_loss(undecided, [[1.0], [2.0]], [0, 1]))
    0.5
    """
    data = checked("binary", X, y, sample_weight, model.classes)
    errors = data.y - jax.nn.sigmoid(model.scores(data.X))
    return nan_unless(data.valid, (jnp.asarray(data.weight) * errors**2).sum())


_CHECKS = {name: check for name, check in CHECKS.items() if name != "dropout"}
_SIGMOID_FIT: dict[str, Any] = {**NETWORK_FIT, "checks": _CHECKS}


@driven("binary", reader=continuing("binary"), **_SIGMOID_FIT)
def fit_sigmoid(
    data: Data,
    *,
    l1: Scalar | None = None,
    l2: Scalar = 0.0,
    optimizer: Optimizer | None = None,
    epochs: int = 5000,
    batch_size: int | None = None,
    tol: Scalar | None = 1e-7,
    patience: Scalar | None = None,
    init: LinearModel | None = None,
    settings: Settings,
) -> tuple[LinearModel, Info]:
    """Fit one sigmoid unit to two classes: a network without a hidden layer, started at zero.

        minimise  Σᵢ weightᵢ·(yᵢ - sigmoid(w·xᵢ + b))² + l1·‖w‖₁ + ½·l2·‖w‖²

    The loss is not convex, so the minimum is a local one.

    Args:
        X, y: (n, d) rows, dense or sparse, and their (n,) labels.
        l1, l2: the penalties on `w`.
        optimizer: any optax transformation; it sees the objective divided by the total weight. By
            default L-BFGS, or with `l1` or minibatches, Adam on clipped gradients.
        epochs: the most passes over the rows.
        batch_size: None for all rows at once.
        tol, patience: stop after `patience` epochs that did not lower that mean by `tol`; by
            default 10 for L-BFGS, and otherwise 200. `tol=None` runs all epochs, without a warning.
        init: a linear model to continue.

    Returns:
        The model and its `Info`, whose history has the "loss" of each epoch.

    >>> import jaxclf as jc
    >>> model, _ = jc.perceptron.fit_sigmoid([[0.0], [1.0], [2.0], [3.0]], [0, 0, 1, 1], l2=0.1)
    >>> round(float(-model.b / model.w[0]), 2)
    1.5
    """
    import optax

    usual_patience = _PATIENCE
    if optimizer is None and l1 is None and batch_size is None:
        optimizer, usual_patience = Partial(optax.lbfgs), _LBFGS_PATIENCE
        data, l2, init = refuse_derivatives(_NO_DERIVATIVE, (data, l2, init))
    w, b = np.zeros(data.X.shape[1]), np.zeros(())
    if init is not None:
        check_init(init, LinearModel, data)
        w, b = on_host(init.w), on_host(init.b)
    total = data.weight.sum()
    network, info = train(
        data,
        Network((w[:, None],), (b[None],), classes=data.classes),
        settings,
        fresh=False,
        optimizer=Partial(_clipped_adam) if optimizer is None else optimizer,
        epochs=epochs,
        batch_size=batch_size,
        loss="squared",
        l2=l2 / total,
        l1=None if l1 is None else l1 / total,
        dropout=None,
        tol=tol,
        patience=usual_patience if patience is None else patience,
    )
    w, b = (as_leaf(on_host(part[0])[..., 0]) for part in (network.weights, network.biases))
    history = info.history | {"loss": info.history["loss"] * total}
    info = dataclasses.replace(info, objective=on_host(info.objective) * total, history=history)
    return LinearModel(w, b, data.classes, probabilistic=True), info


def _clipped_adam() -> Any:
    import optax

    # Adam alone would remember the gradient of one wild cell for thousands of updates.
    return optax.chain(optax.clip(1.0), optax.adam(0.03))
