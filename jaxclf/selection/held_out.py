"""Running a fit on each fold, and looking at the rows that it did not see."""

import dataclasses
import functools
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, is_staged, is_traced, namespace, on_host
from jaxclf.core.data import unlabelled
from jaxclf.core.fit import Fit, FitFunction, resolve
from jaxclf.core.info import Info
from jaxclf.core.members import stack_rows
from jaxclf.core.model import Model
from jaxclf.core.sparse import is_sparse
from jaxclf.core.threads import in_parallel
from jaxclf.kernels import RBF
from jaxclf.selection.folds import Folds, resolve_folds

__all__ = ["Study", "fit_options", "stacked"]

_KERNEL_FIELDS = ("gamma", "coef0", "degree")

#: `(model, X, rows, weight)`, of a fold's model and test rows, to a pytree of arrays.
Judge = Callable[[Model, Array, Array, Array], Any]


class Study(NamedTuple):
    """Checked rows and their folds. `y` is as the user gave it."""

    X: Array
    y: Array
    weight: Array
    folds: Folds

    @classmethod
    def of(
        cls, X: Any, y: Any, sample_weight: Any, folds: Any, key: Array | None, labels: bool = True
    ) -> Study:
        """A number of `folds` is stratified if `y` holds `labels`, and is otherwise in blocks."""
        rows, y = unlabelled(X, sample_weight), on_host(y)
        if y.shape[:1] != rows.X.shape[:1]:
            raise ValueError(f"y has shape {y.shape}, but X has {rows.X.shape[0]} rows.")
        strata = y if labels or not isinstance(folds, numbers.Integral) else np.zeros(len(y))
        return cls(rows.X, y, rows.weight, resolve_folds(folds, key, rows.X, strata, rows.weight))

    def tested(self, fold: int) -> tuple[np.ndarray, Array]:
        """A concrete fold's test rows and their weights."""
        weight = self.folds.test[fold] * self.weight
        return np.flatnonzero(weight), weight[weight > 0]

    def run(self, fit: Fit, options: dict[str, Any], judge: Judge, fold: int) -> tuple[Any, Info]:
        """The judge's result on one concrete fold, and how its fit ended."""
        weight = self.folds.train[fold] * self.weight
        model, info = fit(self.X, self.y, sample_weight=weight, **options)
        rows, weight = self.tested(fold)
        return judge(model, self.X[rows], rows, weight), _without_history(info)

    def run_all(self, fit: Fit, options: dict[str, Any], judge: Judge) -> tuple[Any, Info]:
        """`run` of each fold, stacked: on threads if concrete, and one after another if traced."""
        results, _, info = self.run_keeping(fit, options, lambda *fold: (judge(*fold), None))
        return results, info

    def run_keeping(self, fit: Fit, options: dict[str, Any], judge: Judge) -> tuple[Any, Any, Info]:
        """The same for a judge with a second result, whose concrete shapes may differ: a list."""
        if is_staged(self, options):
            run = functools.partial(self.run_traced, fit, options, judge)
            (results, kept), info = jax.lax.map(run, self.stacked())
            return results, kept, info
        found = in_parallel(
            functools.partial(self.run, fit, options, judge), range(len(self.folds))
        )
        results, info = stacked([(result, info) for (result, _), info in found])
        return results, [kept for (_, kept), _ in found], info

    def stacked(self) -> tuple[Array, Array, Array]:
        """Each fold's training weights, test rows and test weights, padded to common shapes."""
        rows, real = self.test_rows()
        test = self.folds.test * self.weight
        return (
            self.folds.train * self.weight,
            rows,
            namespace(test).take_along_axis(test, rows, 1) * real,
        )

    def run_traced(
        self, fit: Fit, options: dict[str, Any], judge: Judge, fold: tuple[Array, ...]
    ) -> tuple[Any, Info]:
        """`run` of one traced fold of `stacked`."""
        train, rows, test = fold
        model, info = fit(self.X, self.y, sample_weight=train, **options)
        X = self.X if is_sparse(self.X) else jnp.asarray(self.X)[rows]
        return judge(model, X, rows, test), _without_history(info)

    def test_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """(folds, size) rows that cover each fold's test rows, and which of them are no padding."""
        if is_traced(self.folds) or is_sparse(self.X):
            return stack_rows([np.arange(len(self.y))] * len(self.folds))
        return stack_rows([np.flatnonzero(test) for test in self.folds.test])


def stacked(trees: list[Any]) -> Any:
    """One tree, whose leaves have a first axis over these concrete ones."""
    return jax.tree.map(lambda *each: np.stack(each), *trees)


def fit_options(fit: FitFunction, options: dict[str, Any]) -> dict[str, Any]:
    """`options` with the kernel's fields put in it: "gamma", or by a path, "kernel.left.gamma".

    A bare name that `fit` takes is the fit's own.
    """
    known, bound = resolve(fit, options)
    kernel = bound.get("kernel") or RBF(1.0)
    fields = {*_KERNEL_FIELDS, *_fields(kernel)} - known.abilities.keywords - {"kernel"}
    names = [name for name in options if name in fields or name.startswith("kernel.")]
    for name in names:
        kernel = _with_field(kernel, name.removeprefix("kernel.").split("."), options[name])
    rest = {name: value for name, value in options.items() if name not in names}
    return rest | {"kernel": kernel} if names else options


def _with_field(node: Any, path: list[str], value: Any) -> Any:
    if not path:
        return value
    name, fields = path[0], _fields(node)
    if name not in fields:
        has = f" It has {', '.join(fields)}." if fields else ""
        raise ValueError(f"The kernel {type(node).__name__} has no {name}.{has}")
    new = {name: _with_field(fields[name], path[1:], value)}
    return node | new if isinstance(node, dict) else dataclasses.replace(node, **new)


def _fields(node: Any) -> dict[str, Any]:
    if not dataclasses.is_dataclass(node):
        return node if isinstance(node, dict) else {}
    return {f.name: getattr(node, f.name) for f in dataclasses.fields(node) if not f.kw_only}


def _without_history(info: Info) -> Info:
    """Histories differ in length from fold to fold."""
    return Info(info.status, info.steps, info.residual, info.objective)
