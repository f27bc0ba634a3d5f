"""The kernel fits of the campaign.

Each problem is fitted concretely and under `jit`, where the caller's rows are the float32 ones.
LIBSVM has no Crammer-Singer formulation, so those fits have no peer.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.random import Generator

import jaxclf as jc
from experiments.untidy import problems
from experiments.untidy.kernel_reference import (
    Formula,
    Program,
    crammer_singer_violation,
    libsvm_violation,
)
from experiments.untidy.trial import SLACK, Case, Finding, gradient_error

__all__ = ["CASES"]

_TOL, _HELD_OUT = 1e-3, 100


class _Fit(NamedTuple):
    """A fit, scikit-learn's estimator for each of its members, and its number of classes."""

    function: Any
    estimator: str | None
    classes: int


_FITS = {
    "C-SVC": _Fit(jc.svm.fit, "SVC", 2),
    "hard margin": _Fit(jc.svm.fit, "SVC", 2),
    "nu-SVC": _Fit(jc.svm.fit_nu, "NuSVC", 2),
    "SVR": _Fit(jc.svm.fit_regression, "SVR", 0),
    "nu-SVR": _Fit(jc.svm.fit_nu_regression, "NuSVR", 0),
    "one-class": _Fit(jc.svm.fit_one_class, "OneClassSVM", 0),
    "one-vs-one": _Fit(jc.multiclass.one_vs_one(jc.svm.fit), "SVC", 3),
    "one-vs-rest": _Fit(jc.multiclass.one_vs_rest(jc.svm.fit), "SVC", 3),
    # The limit only shortens the fits that crawl; their status says so.
    "Crammer-Singer": _Fit(functools.partial(jc.svm.fit_crammer_singer, max_steps=60), None, 3),
}


class _Problem(NamedTuple):
    """`setting` is C or nu. For nu-SVR it is C, and `epsilon` is nu."""

    X: Any
    y: Any
    weight: Any
    gamma: Any
    setting: Any
    epsilon: Any

    def rounded(self, dtype: Any = np.float64) -> _Problem:
        """What float32 keeps of this problem, in `dtype`."""
        return _Problem(*(np.asarray(each, np.float32).astype(dtype) for each in self))

    def rows(self, which: slice) -> _Problem:
        return self._replace(X=self.X[which], y=self.y[which], weight=self.weight[which])


def _draw(rng: Generator, name: str, rows: int, width: int, extra: int = 0) -> tuple[_Problem, str]:
    table, fit = problems.table(rng, rows + extra, width), _FITS[name]
    X, epsilon = table.X, 0.0
    if rng.random() < 0.3:  # A careful user's table: wild cells survive this as far rows.
        X = (X - X.mean(0)) / np.where(X.std(0) > 1e-12 * abs(X.mean(0)), X.std(0), 1).clip(1e-30)
    if fit.classes:
        y = problems.labels(rng, table, fit.classes)
        y[: fit.classes] = range(fit.classes) if extra else y[: fit.classes]
    else:
        y = problems.targets(rng, table)
        epsilon = rng.choice([0, 0.1, 0.1 * y.std()])
        epsilon = rng.uniform(0.05, 1) if name == "nu-SVR" else epsilon
    weight = problems.weights(rng, y if fit.classes else len(y))
    # scikit-learn's "scale" and "auto", and a decade either way.
    gamma = rng.choice([1 / X.var(), 1]) / width * rng.choice([1, 10 ** rng.uniform(-1, 1)])
    setting = np.inf if name == "hard margin" else problems.cost(rng)
    if name in ("nu-SVC", "one-class"):
        mass = np.bincount(y[:rows], weight[:rows]) if fit.classes else np.ones(2)
        setting = rng.choice([0.05, 0.3, 0.6, 0.9]) * 2 * mass.min() / mass.sum()
    detail = f"{', '.join(table.flaws)}; gamma {gamma:.3g}, setting {setting:.3g}"
    return _Problem(X, y, weight, gamma, setting, epsilon), detail


def _kernel(formula: str, gamma: Any) -> jc.kernels.Kernel:
    kernels = jc.kernels
    return {
        "rbf": kernels.RBF(gamma),
        "laplacian": kernels.Laplacian(gamma),
        "matern": kernels.Matern(gamma),
        "cosine": kernels.Cosine(),
        "chi2": kernels.ChiSquared(gamma),
        "linear": kernels.Linear(),
        "poly": kernels.Polynomial(2, gamma),
    }[formula]


def _fit(name: str, formula: str, problem: _Problem, **options: Any) -> tuple[Any, Any]:
    fit = _FITS[name]
    options["nu" if name in ("nu-SVC", "one-class") else "C"] = problem.setting
    if name.endswith("SVR"):
        options["epsilon" if name == "SVR" else "nu"] = problem.epsilon
    if fit.classes:
        options["classes"] = tuple(range(fit.classes))
    kernel = _kernel(formula, problem.gamma)
    return fit.function(
        problem.X, problem.y, kernel=kernel, sample_weight=problem.weight, **options
    )


_jitted_fit = jax.jit(_fit, static_argnums=(0, 1))


def _programs(name: str, problem: _Problem) -> list[Program]:
    """The binary problem of each member."""
    y, weight = problem.y, problem.weight
    members = [(np.where(y == 1, 1.0, -1.0) if _FITS[name].classes else y, weight)]
    if name == "one-vs-rest":
        members = [(np.where(y == c, 1.0, -1.0), weight) for c in range(3)]
    if name == "one-vs-one":
        pairs = (0, 1), (0, 2), (1, 2)
        members = [(np.where(y == b, 1.0, -1.0), weight * np.isin(y, (a, b))) for a, b in pairs]
    estimator, settings = str(_FITS[name].estimator), (float(problem.setting), problem.epsilon)
    return [Program(estimator, *each, *settings[: 1 + name.endswith("SVR")]) for each in members]


def _violations(name: str, formula: Formula, problem: _Problem, model: Any) -> np.ndarray:
    """Each member's violation of optimality."""
    model, X = getattr(model, "members", model), problem.X
    coef = np.zeros((len(X), np.size(model.bias)))
    coef[model.support] = model.dual_coef.reshape(-1, coef.shape[1])
    centred = X if model.origin is None else X - np.asarray(model.origin, np.float64)
    rows = centred if formula.name == "linear" else X
    exact = formula(rows, rows[model.support]) @ coef[model.support] + np.float64(model.bias)
    try:
        given = np.float64(jc.decision_function(model, X)).reshape(exact.shape)
    except ValueError:  # Its scores overflow.
        return np.array([np.inf])
    found = []
    for scores in exact, given:
        if name == "Crammer-Singer":
            bound = problem.setting * problem.weight
            found.append([crammer_singer_violation(problem.y.astype(int), bound, coef, scores)])
        else:
            members = zip(_programs(name, problem), coef.T, scores.T, strict=True)
            found.append([program.violation(*own) for program, *own in members])
    return np.max(found, 0)


def _finding(way: str, name: str, kernel: str, problem: _Problem, detail: str) -> Finding:
    judged = problem if way == "concrete" else problem.rounded()
    formula = Formula(kernel, float(judged.gamma))
    try:
        if way == "concrete":
            model, info = _fit(name, kernel, problem)
        else:
            model, info = _jitted_fit(name, kernel, problem.rounded(np.float32))
        converged, detail = np.atleast_1d(info.converged), f"{detail}; {info}"
    except jc.FitError as error:
        converged, detail = np.zeros(len(_programs(name, problem)), bool), f"{detail}; {error}"
    if converged.all():
        return Finding(
            way, True, _violations(name, formula, judged, model).max() / _TOL, False, detail
        )
    peer = (way == "concrete" and _FITS[name].estimator is not None) and any(
        libsvm_violation(program, formula, problem.X, _TOL) <= SLACK * _TOL
        for program, solved in zip(_programs(name, problem), converged, strict=True)
        if not solved
    )
    return Finding(way, False, np.nan, peer, detail)


def _fits(name: str, kernel: str, rows: int, width: int, rng: Generator) -> list[Finding]:
    problem, detail = _draw(rng, name, rows, width)
    return [_finding(way, name, kernel, problem, detail) for way in ("concrete", "jitted")]


def _moved(problem: _Problem, direction: Any, t: Any, exp: Any) -> _Problem:
    gamma, setting = problem.gamma * exp(t * direction[0]), problem.setting * exp(t * direction[1])
    return problem._replace(gamma=gamma, setting=setting)


def _held_out_loss(name: str, model: Any, test: _Problem, unit: Any, xp: Any) -> Any:
    """A smooth loss that is bounded, so that no wild row is all of it."""
    scores = jc.decision_function(model, test.X)
    if name.endswith("SVR"):
        scores = (scores - test.y) / unit
    elif name == "Crammer-Singer":
        scores = (scores * (xp.arange(3) == test.y[:, None]) - scores / 3).sum(1)
    else:
        scores = scores / unit if name == "one-class" else scores * (2 * test.y - 1)
    return (1 - xp.tanh(scores / 2) ** (1 + name.endswith("SVR"))).mean()


@jax.jit(static_argnums=(0, 1))
def _slope(name: str, kernel: str, train: Any, test: Any, unit: Any, direction: Any) -> Any:
    def loss(t: Any) -> Any:
        model, info = _fit(name, kernel, _moved(train, direction, t, jnp.exp))
        return _held_out_loss(name, model, test, unit, jnp), info.converged

    return jax.grad(loss, has_aux=True)(0.0)


def _gradient(name: str, kernel: str, rows: int, width: int, rng: Generator) -> list[Finding]:
    """The slope in log gamma or in the log of the setting, against concrete float64 fits."""
    problem, detail = _draw(rng, name, rows, width, _HELD_OUT)
    # Where nu is a whole number of rows the bias jumps, and rounding nu would choose the side.
    problem = problem._replace(setting=problem.setting * rng.uniform(0.95, 1))
    train, test = problem.rows(slice(rows)), problem.rows(slice(rows, None))
    unit = problem.setting * train.weight.sum() if name == "one-class" else problem.y.std()
    direction = np.eye(2, dtype=np.float32)[1 if kernel == "linear" else rng.integers(2)]
    narrow = train.rounded(np.float32), test.rounded(np.float32), np.float32(unit)
    slope, converged = map(np.asarray, _slope(name, kernel, *narrow, direction))
    if not converged or np.isnan(slope):
        return [Finding("gradient", False, np.nan, detail=detail)]

    def loss(t: float) -> float:
        tol = 1e-9 * (min(unit, 1) if name in ("SVR", "nu-SVR", "one-class") else 1)
        with jax.enable_x64(True):
            model, info = _fit(name, kernel, _moved(train.rounded(), direction, t, np.exp), tol=tol)
            value = float(_held_out_loss(name, model, test.rounded(), unit, np))
        return value if info.residual <= 10 * tol else np.nan

    error = gradient_error(float(slope), loss)
    return [Finding("gradient", True, error, detail=f"{detail}; slope {slope:.4g} in {direction}")]


def _case(name: str, kernel: str, rows: int, width: int, draws: int, run: Any = _fits) -> Case:
    shape = f"{kernel}, {rows} x {width}" + (", gradient" if run is _gradient else "")
    return Case("kernel", name, shape, draws, functools.partial(run, name, kernel, rows, width))


# The solver changes its ways at 256, 768, 2,048, 3,072, 4,096 and 8,192 rows, and at 100 and 384
# columns; kernel products at 128 columns. Many wide rows get a stored matrix.
CASES: list[Case] = [
    _case("C-SVC", "rbf", 60, 6, 50),
    _case("C-SVC", "linear", 60, 6, 40),
    _case("C-SVC", "poly", 250, 8, 30),
    _case("C-SVC", "laplacian", 300, 8, 25),
    _case("C-SVC", "linear", 600, 8, 15),
    _case("C-SVC", "rbf", 1100, 8, 25),
    _case("C-SVC", "rbf", 2200, 110, 5),
    _case("C-SVC", "rbf", 2200, 400, 3),
    _case("C-SVC", "rbf", 3400, 450, 2),
    _case("C-SVC", "rbf", 4500, 8, 3),
    _case("C-SVC", "rbf", 9000, 8, 2),
    _case("hard margin", "rbf", 60, 6, 30),
    _case("hard margin", "linear", 60, 6, 25),
    _case("nu-SVC", "rbf", 60, 6, 40),
    _case("nu-SVC", "poly", 60, 6, 20),
    _case("nu-SVC", "rbf", 600, 8, 20),
    _case("SVR", "rbf", 60, 6, 40),
    _case("SVR", "linear", 60, 6, 25),
    _case("SVR", "rbf", 600, 8, 20),
    _case("nu-SVR", "rbf", 60, 6, 30),
    _case("nu-SVR", "rbf", 600, 8, 8),
    *(_case("C-SVC", kernel, 120, 6, 20) for kernel in ("matern", "cosine", "chi2")),
    _case("one-class", "rbf", 60, 6, 40),
    _case("one-class", "poly", 60, 6, 20),
    _case("one-class", "rbf", 1100, 8, 20),
    _case("one-vs-one", "rbf", 90, 6, 25),
    _case("one-vs-one", "rbf", 1500, 400, 4),
    _case("one-vs-rest", "poly", 60, 6, 20),
    _case("Crammer-Singer", "rbf", 60, 6, 30),
    _case("Crammer-Singer", "linear", 60, 6, 10),
    _case("C-SVC", "rbf", 60, 6, 40, _gradient),
    _case("C-SVC", "linear", 300, 8, 30, _gradient),
    _case("C-SVC", "rbf", 600, 8, 20, _gradient),
    _case("nu-SVC", "rbf", 60, 6, 25, _gradient),
    _case("SVR", "rbf", 60, 6, 25, _gradient),
    _case("nu-SVR", "rbf", 60, 6, 15, _gradient),
    _case("one-class", "rbf", 60, 6, 25, _gradient),
    _case("Crammer-Singer", "rbf", 60, 6, 15, _gradient),
]
