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

__all__ = ["DEFAULTS", "RECIPES", "Recipe", "Task", "recipe_named"]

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
    shows_progress: bool = True
    has_probabilities: bool = False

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
        arguments = {self.keyword(name): value for name, value in arguments.items()}
        classes = len(np.unique(y)) if self.task == "classification" else 0
        return self.function(classes), X, arguments

    def keyword(self, option: str) -> str:
        """The fit's name for an option."""
        return {"depth": "max_depth", "ridge": "l2" if "hidden" in self.options else "ridge"}.get(
            option, option
        )

    def _laid_out(self, X: Any) -> Any:
        if not is_sparse(X):
            return X
        entries = X.shape[0] * X.shape[1]
        return X if X.nnz < _SPARSE_BELOW * entries or entries > MOST_ENTRIES else dense(X)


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


def _ridge(_: int) -> FitFunction:
    return functools.partial(jc.linear.fit_least_squares, ridge=1.0)


def _ridge_classifier(X: Any, y: Any, **options: Any) -> Any:
    return _ridge(0)(X, y, **{"classes": np.unique(y)} | options)


def _network(head: str | None = None) -> Callable[[int], FitFunction]:
    return lambda _: functools.partial(jc.mlp.fit, epochs=200, head=head)


_SMO, _NETWORK = ("tol", *_KERNEL), ("hidden", "epochs", "seed", "ridge")
RECIPES = {
    "svm": Recipe(lambda k: _by_pairs(jc.svm.fit, k), ("C", *_SMO)),
    "nu-svm": Recipe(lambda k: _by_pairs(jc.svm.fit_nu, k), ("nu", *_SMO)),
    "linear-svm": Recipe(lambda k: _against_rest(jc.svm.fit_linear, k), ("C",)),
    "crammer-singer": Recipe(lambda _: jc.svm.fit_crammer_singer, ("C",)),
    "logistic": Recipe(lambda _: jc.linear.fit_logistic, ("C",), has_probabilities=True),
    "least-squares": Recipe(lambda _: _ridge_classifier, ("ridge",)),
    "perceptron": Recipe(
        lambda _: functools.partial(jc.perceptron.fit, keep="average", epochs=50),
        ("epochs", "seed"),
    ),
    "naive-bayes": Recipe(
        lambda _: jc.naive_bayes.fit, ("smoothing",), shows_progress=False, has_probabilities=True
    ),
    "tree": Recipe(lambda _: jc.tree.fit, ("depth",), has_probabilities=True),
    "mlp": Recipe(_network(), _NETWORK, has_probabilities=True),
    "svr": Recipe(lambda _: jc.svm.fit_regression, ("C", "epsilon", *_SMO), "regression"),
    "nu-svr": Recipe(lambda _: jc.svm.fit_nu_regression, ("C", "nu", *_SMO), "regression"),
    "linear-svr": Recipe(lambda _: jc.svm.fit_linear_regression, ("C", "epsilon"), "regression"),
    "ridge": Recipe(_ridge, ("ridge",), "regression"),
    "kernel-ridge": Recipe(_ridge, ("ridge", *_KERNEL), "regression"),
    "mlp-regression": Recipe(_network("regression"), _NETWORK, "regression"),
    "one-class": Recipe(lambda _: jc.svm.fit_one_class, ("nu", *_SMO), "outliers"),
}
DEFAULTS = {"classification": "svm", "regression": "svr"}


def recipe_named(name: str) -> Recipe:
    if name not in RECIPES:
        raise ValueError(f"There is no model {name!r}; choose from {', '.join(RECIPES)}.")
    return RECIPES[name]
