"""The options that `jc.mlp.fit` and `jc.perceptron.fit_sigmoid` share, and their declarations."""

from dataclasses import dataclass
from typing import Any, Literal

from jaxclf.core.arguments import check_count, non_negative, one_of, optional
from jaxclf.core.data import positive, require
from jaxclf.core.fit import Options
from jaxclf.core.types import Key, Scalar, Vector
from jaxclf.solvers.remedies import descent_remedies

__all__ = ["CHECKS", "NETWORK_FIT", "Settings"]


@dataclass(frozen=True)
class Settings:
    """How the rows are presented and watched.

    Attributes:
        key: draws any first weights, the batches and the dropout; by default `jax.random.key(0)`.
        validation: a share of the rows to hold out, or `(X, y)`, or `(X, y, sample_weight)`.
            Training then watches those rows, and returns the weights of the best epoch.
        monitor: what is watched there, their "loss" or their "error".
        shuffle: False takes the minibatches in the order of the rows.
        centre: train around the middle of `X`, with steps that suit any feature of extreme spread;
            or around a given (d,) point. False takes the steps in the coordinates of `X` itself.
        optimizer_state: `info.history["optimizer_state"]` of the fit that gave `init`. Training
            goes on in that fit's coordinates, so batches may be as small as one row.
        progress: report on standard error.
    """

    key: Key | None = None
    validation: float | tuple[Any, ...] | None = None
    monitor: Literal["loss", "error"] = "loss"
    shuffle: bool = True
    centre: bool | Vector = True
    optimizer_state: Any = None
    progress: bool = False


def _check_dropout(name: str, value: Scalar) -> Any:
    return require((value >= 0) & (value < 1), f"{name} must be in [0, 1): {value}.")


def _check_patience(name: str, value: Scalar) -> Any:
    return positive(name, value, infinite=True)


def _runs_all_epochs(options: Options) -> bool:
    """Whoever asks for a fixed number of epochs needs no warning that they were all made."""
    return "tol" in options and options["tol"] is None


CHECKS = {
    "l1": optional(non_negative),
    "l2": optional(non_negative),
    "dropout": optional(_check_dropout),
    "epochs": check_count,
    "tol": optional(non_negative),
    "patience": optional(_check_patience),
    "monitor": one_of("loss", "error"),
}
#: The arguments of `driven`.
NETWORK_FIT: dict[str, Any] = {
    "checks": CHECKS,
    "settings": Settings,
    "remedies": descent_remedies,
    "ends_at_limit": _runs_all_epochs,
}
