"""LIBSVM's other formulations, and the cost of a gradient through a fit."""

import functools
import importlib
from typing import Any

import jax
import numpy as np

import jaxclf as jc
from experiments.benchmark import OURS, Contender, Row
from experiments.datasets import Datasets, Split

_GAMMA, _EPSILON = 0.05, 0.1
_FITS = {
    "NuSVC": (jc.svm.fit_nu, {"nu": 0.3}),
    "SVR": (jc.svm.fit_regression, {"C": 1.0, "epsilon": _EPSILON}),
    "OneClassSVM": (jc.svm.fit_one_class, {"nu": 0.1}),
}


def _objective(name: str, split: Split, support: np.ndarray, coef: np.ndarray) -> float:
    """The dual in float64. The ν-SVM's is taken before it is scaled to a margin of one."""
    from sklearn.metrics.pairwise import rbf_kernel

    coef = np.ravel(coef).astype(np.float64)
    quadratic = coef @ rbf_kernel(split.X[support].astype(np.float64), gamma=_GAMMA) @ coef / 2
    if name == "SVR":
        return quadratic - split.y[support] @ coef + _EPSILON * abs(coef).sum()
    return quadratic * (_FITS[name][1]["nu"] * len(split.X) / abs(coef).sum()) ** 2


def _ours(name: str, split: Split) -> Contender:
    fit, options = _FITS[name]
    return Contender(
        fit=lambda: fit(split.X, split.y, kernel=jc.kernels.RBF(_GAMMA), **options)[0],
        objective=lambda model: _objective(name, split, model.support, model.dual_coef),
    )


def _peer(module: str, name: str, split: Split) -> Contender:
    estimator = getattr(importlib.import_module(module), name)
    return Contender(
        fit=lambda: estimator(gamma=_GAMMA, cache_size=2000, **_FITS[name][1]).fit(
            split.X, split.y
        ),
        objective=lambda fitted: _objective(name, split, fitted.support_, fitted.dual_coef_),
    )


def _load(name: str, data: Datasets) -> Split:
    split = data.generated(20_000, 10)
    return split._replace(y=np.sin(split.X[:, 0]) + split.X[:, 1] / 2) if name == "SVR" else split


def _formulation(name: str, peers: dict[str, str]) -> Row:
    contenders = {OURS: functools.partial(_ours, name)}
    contenders |= {peer: functools.partial(_peer, module, name) for peer, module in peers.items()}
    title = f"SVM formulations: {name}, generated 20,000 x 10"
    return Row(title, functools.partial(_load, name), contenders)


def _gradient(per_feature: bool, split: Split) -> Contender:
    signs = 2.0 * split.y_test - 1

    @jax.jit
    @jax.value_and_grad
    def held_out_loss(parameters: dict[str, Any]) -> jax.Array:
        kernel = jc.kernels.RBF(parameters["gamma"])
        model, _ = jc.svm.fit(split.X, split.y, kernel=kernel, C=parameters["C"])
        return jax.nn.softplus(-signs * jc.decision_function(model, split.X_test)).mean()

    gamma = np.full(split.X.shape[1], _GAMMA) if per_feature else _GAMMA
    return Contender(lambda: held_out_loss({"C": 1.0, "gamma": gamma}))


def _fit_alone(split: Split) -> Contender:
    return Contender(lambda: jc.svm.fit(split.X, split.y, kernel=jc.kernels.RBF(_GAMMA)))


_LIBSVM = {"scikit-learn": "sklearn.svm"}
ROWS = [
    _formulation("NuSVC", _LIBSVM | {"oneDAL": "sklearnex.svm"}),
    _formulation("SVR", _LIBSVM | {"oneDAL": "sklearnex.svm"}),
    _formulation("OneClassSVM", _LIBSVM),
    *(
        Row(
            f"Value and gradient, at most twice the fit: generated 10,000 x 20, {gammas}",
            lambda data: data.generated(10_000, 20),
            {OURS: functools.partial(_gradient, gammas != "one γ"), "the fit alone": _fit_alone},
            speedup=0.5,
        )
        for gammas in ("one γ", "a γ per feature")
    ),
]
