"""The models that the command can fit, by name."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal

import jax
import numpy as np

import jaxclf as jc
from jaxclf.core.data import unlabelled
from jaxclf.core.fit import FitFunction
from jaxclf.core.sparse import dense, is_sparse
from jaxclf.io.files import MOST_ENTRIES

__all__ = ["RECIPES", "Recipe", "Task", "recipe_named"]

type Task = Literal["classification", "regression", "outliers"]

_SPARSE_BELOW = 0.02  # The share of non-zeros under which a sparse product is the faster.
_KERNEL = ("kernel", "gamma", "degree", "coef0")
_KERNEL_OPTIONS = {
    "linear": (),
    "rbf": ("gamma",),
    "laplacian": ("gamma",),
    "sigmoid": ("gamma", "coef0"),
    "poly": ("gamma", "coef0", "degree"),
}


@dataclasses.dataclass(frozen=True)
class Recipe:
    """`function(number of classes)` gives the library's fit; `options` are those that apply."""

    function: Callable[[int], FitFunction]
    options: tuple[str, ...] = ()
    task: Task = "classification"
    takes_sparse: bool = True
    shows_progress: bool = True

    @property
    def flags(self) -> list[str]:
        """The options as they are typed, and the choice of model, which every command has."""
        return ["--model", *("-C" if name == "C" else f"--{name}" for name in self.options)]

    def bind(
        self, X: Any, y: Any, settings: dict[str, Any]
    ) -> tuple[FitFunction, Any, dict[str, Any]]:
        """The fit, `X` as it takes it, and its keyword arguments."""
        X, arguments = self._laid_out(X), dict(settings)
        if "kernel" in self.options:
            chosen = {name: arguments.pop(name) for name in _KERNEL if name in arguments}
            arguments["kernel"] = _kernel(X, **chosen)
        if "seed" in self.options:
            arguments["key"] = jax.random.key(arguments.pop("seed", 0))
        if "depth" in arguments:
            arguments["max_depth"] = arguments.pop("depth")
        classes = len(np.unique(y)) if self.task == "classification" else 0
        return self.function(classes), X, arguments

    def _laid_out(self, X: Any) -> Any:
        if not is_sparse(X):
            return X
        entries = X.shape[0] * X.shape[1]
        if self.takes_sparse and (X.nnz < _SPARSE_BELOW * entries or entries > MOST_ENTRIES):
            return X
        if entries > MOST_ENTRIES:
            raise ValueError(
                f"This model needs dense data, and {X.shape[0]:,} rows of {X.shape[1]:,} features "
                f"pass the limit of {MOST_ENTRIES:,} entries. Try --model linear-svm."
            )
        return dense(X)


def _kernel(X: Any, kernel: str = "rbf", **given: Any) -> Any:
    if extra := given.keys() - set(_KERNEL_OPTIONS[kernel]):
        raise ValueError(f"--{min(extra)} does not apply to the {kernel} kernel.")
    if kernel != "linear" and "gamma" not in given:
        given["gamma"] = jc.kernels.scale_gamma(unlabelled(X))
    families: dict[str, Any] = {
        "linear": jc.kernels.Linear,
        "rbf": jc.kernels.RBF,
        "laplacian": jc.kernels.Laplacian,
        "sigmoid": jc.kernels.Sigmoid,
        "poly": functools.partial(jc.kernels.Polynomial, degree=3, coef0=0.0),
    }
    return families[kernel](**given)


def _by_pairs(fit: FitFunction, classes: int) -> FitFunction:
    return fit if classes == 2 else jc.multiclass.one_vs_one(fit)


def _against_rest(fit: FitFunction, classes: int) -> FitFunction:
    return fit if classes == 2 else jc.multiclass.one_vs_rest(fit)


def _least_squares(X: Any, y: Any, **options: Any) -> Any:
    defaults: dict[str, Any] = {"classes": np.unique(y), "ridge": 1.0}
    return jc.linear.fit_least_squares(X, y, **defaults | options)


RECIPES = {
    "svm": Recipe(lambda k: _by_pairs(jc.svm.fit, k), ("C", *_KERNEL)),
    "nu-svm": Recipe(lambda k: _by_pairs(jc.svm.fit_nu, k), ("nu", *_KERNEL)),
    "linear-svm": Recipe(lambda k: _against_rest(jc.svm.fit_linear, k), ("C",)),
    "crammer-singer": Recipe(lambda _: jc.svm.fit_crammer_singer, ("C",)),
    "logistic": Recipe(lambda _: jc.linear.fit_logistic, ("C",)),
    "least-squares": Recipe(lambda _: _least_squares),
    "perceptron": Recipe(
        lambda _: functools.partial(jc.perceptron.fit, keep="average", epochs=50),
        ("epochs", "seed"),
    ),
    "naive-bayes": Recipe(lambda _: jc.naive_bayes.fit, shows_progress=False),
    "tree": Recipe(lambda _: jc.tree.fit, ("depth",), takes_sparse=False),
    "mlp": Recipe(
        lambda _: functools.partial(jc.mlp.fit, epochs=200), ("hidden", "epochs", "seed")
    ),
    "svr": Recipe(lambda _: jc.svm.fit_regression, ("C", "epsilon", *_KERNEL), "regression"),
    "one-class": Recipe(lambda _: jc.svm.fit_one_class, ("nu", *_KERNEL), "outliers"),
}


def recipe_named(name: str) -> Recipe:
    if name not in RECIPES:
        raise ValueError(f"There is no model {name!r}; choose from {', '.join(RECIPES)}.")
    return RECIPES[name]
