"""Linear support vector regression, solved in the primal."""

from dataclasses import replace
from typing import Literal

import numpy as np

from jaxclf.core.arguments import non_negative, one_of
from jaxclf.core.arrays import Array, constant, namespace, on_host, widened
from jaxclf.core.data import Data, positive
from jaxclf.core.driver import driven
from jaxclf.core.info import Info
from jaxclf.core.types import Scalar
from jaxclf.linear.criterion import Criterion
from jaxclf.linear.fitting import LINEAR_FIT, fit_model
from jaxclf.linear.model import LinearModel
from jaxclf.linear.settings import Settings
from jaxclf.solvers.newton.terms import SquaredTube, Tube
from jaxclf.svm.regression import centred_targets, each_row_twice

__all__ = ["fit_linear_regression"]

_LOSSES = {"epsilon_insensitive": Tube, "squared_epsilon_insensitive": SquaredTube}
_CHECKS = {"C": positive, "epsilon": non_negative, "loss": one_of(*_LOSSES)}


@driven("targets", checks=_CHECKS, shards=False, **LINEAR_FIT)
def fit_linear_regression(
    data: Data,
    *,
    C: Scalar = 1.0,
    epsilon: Scalar = 0.1,
    loss: Literal["epsilon_insensitive", "squared_epsilon_insensitive"] = "epsilon_insensitive",
    settings: Settings,
) -> tuple[LinearModel, Info]:
    """Fit a linear ε-insensitive regression in the primal, with a bias that is not penalised.

        minimise  ½‖w‖² + C Σᵢ weightᵢ · max(|yᵢ - w·xᵢ - b| - epsilon, 0)

    Args:
        X, y: (n, d) rows, dense or sparse, and their (n,) targets.
        C: the cost of each unit of error beyond `epsilon`.
        epsilon: the error that costs nothing.
        loss: "squared_epsilon_insensitive" squares what is beyond it.

    Returns:
        The model, and an `Info` whose residual is the relative duality gap.

    >>> model, info = fit_linear_regression([[0.0], [1.0]], [0.0, 2.0], C=10.0)
    >>> model.w.round(4).tolist()
    [1.8]
    """
    if settings.batch_size is not None:
        raise ValueError("batch_size must be None: this fit's optimizer takes all rows at once.")
    y, level = centred_targets(data)
    level, unit = constant(_level_and_unit(y, level, data.weight, epsilon, settings.bias))
    # In the targets' own unit, the solver sees scores of about 1, as a classifier's are.
    y, term = (widened(data.y) - level) / unit, _LOSSES[loss]
    edges = namespace(y, epsilon).stack([y - epsilon / unit, y + epsilon / unit], 1).ravel()
    if isinstance(init := settings.init, LinearModel):
        settings = replace(settings, init=init.with_columns(lambda array: array / unit))
    criterion = Criterion.of(term, C / unit if term.kinked else C)
    model, info = fit_model(each_row_twice(data), edges, criterion, settings, level=level / unit)
    model = model.with_columns(lambda array: on_host(unit * array))
    return model, replace(info, objective=unit**2 * info.objective)


def _level_and_unit(
    y: Array, level: Array, weight: Array, epsilon: Scalar, bias: bool
) -> tuple[Array, Array]:
    """Of targets `y + level`. If one tube holds them all, the level is that exact solution."""
    xp = namespace(y, weight, epsilon)
    low, high = xp.where(weight > 0, y, np.inf).min(), xp.where(weight > 0, y, -np.inf).max()
    own = bias * (level + xp.where(high - low <= 2 * epsilon, (low + high) / 2, 0))
    spread = (weight * abs(y + (level - own))).sum() / weight.sum()
    # A power of two rounds nothing, so the certificate holds for the model that is returned.
    return own, xp.ldexp(xp.ones_like(spread), xp.frexp(constant(spread))[1])
