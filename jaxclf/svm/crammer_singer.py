"""Crammer and Singer's multiclass SVM: one problem, with one slack for each row."""

from typing import Any

from jaxclf.core.arrays import Array
from jaxclf.core.data import labelled
from jaxclf.core.info import Info
from jaxclf.linear.criterion import Criterion, one_hot
from jaxclf.linear.fitting import fit_model
from jaxclf.linear.settings import Settings
from jaxclf.solvers.terms import CrammerSinger

__all__ = ["crammer_singer_loss", "fit_crammer_singer"]


def fit_crammer_singer(
    X: Any,
    y: Any,
    *,
    C: Any = 1.0,
    sample_weight: Any = None,
    classes: Any = None,
    init: Any = None,
    **options: Any,
) -> tuple[Any, Info]:
    data = labelled(X, y, sample_weight, classes)
    return fit_model(data, one_hot(data), Criterion.of(CrammerSinger, C), Settings(init, **options))


def crammer_singer_loss(
    model: Any, X: Any, y: Any, *, C: Any = 1.0, sample_weight: Any = None
) -> Array:
    data = labelled(X, y, sample_weight, model.classes)
    return Criterion.of(CrammerSinger, C).total(model, data, one_hot(data))
