"""Kernel ridge and kernel logistic regression in the campaign, with the RBF kernel.

The reference is Newton's method in NumPy's float64, which factorises the whole system.
"""

import functools
from typing import Any

import jax
import numpy as np
from scipy.special import expit

import jaxclf as jc
from experiments.untidy import problems
from experiments.untidy.kernel_reference import Formula
from experiments.untidy.trial import Case, Finding, gradient_error

__all__ = ["CASES"]

_TOL, _STEPS = 1e-4, 200
_MIX = np.random.default_rng(0).normal(size=20)
_MIX -= _MIX.mean()


def _fit(name: str, X: Any, y: Any, weight: Any, gamma: Any, C: Any) -> tuple[Any, jc.Info]:
    options = {"kernel": jc.kernels.RBF(gamma), "sample_weight": weight}
    if name == "ridge":
        return jc.linear.fit_least_squares(X, y, ridge=1 / C, **options)
    return jc.linear.fit_logistic(X, y, C=C, classes=(0, 1), **options)


_jitted_fit = jax.jit(_fit, static_argnums=0)


def _loss(name: str, scores: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each row's loss, slope and curvature."""
    if name == "ridge":
        return (scores - y) ** 2 / 2, scores - y, np.ones(len(y))
    sign = 2 * y - 1
    wrong = expit(-sign * scores)
    return np.logaddexp(0, -sign * scores), -sign * wrong, wrong * expit(sign * scores)


def _minimum(name: str, K: np.ndarray, y: np.ndarray, cost: np.ndarray) -> float:
    y = y - (name == "ridge") * np.average(y, weights=cost)

    def value(point: np.ndarray) -> float:
        products = K @ point[:-1]
        return cost @ _loss(name, products + point[-1], y)[0] + point[:-1] @ products / 2

    point, best = np.zeros(len(y) + 1), np.inf
    for _ in range(_STEPS):
        _, slope, bend = (cost * each for each in _loss(name, K @ point[:-1] + point[-1], y))
        top = np.c_[np.eye(len(y)) + bend[:, None] * K, bend]
        system = np.vstack([top, np.r_[np.ones(len(y)), 0]])
        step = np.linalg.solve(system, -np.r_[point[:-1] + slope, point[:-1].sum()])
        point = min((point + step / 2**k for k in range(0, 24, 2)), key=value)
        if not value(point) < best * (1 - 1e-9):
            break
        best = value(point)
    return best


def _finding(way: str, name: str, problem: tuple[Any, ...], detail: str) -> Finding:
    given = problem if way == "concrete" else [np.float32(each) for each in problem]
    X, y, weight, gamma, C = (np.asarray(each, np.float64) for each in given)
    model, info = (_fit if way == "concrete" else _jitted_fit)(name, *given)
    if not info.converged:  # NumPy's own solve counts as a peer that succeeded.
        return Finding(way, False, np.nan, way == "concrete", f"{detail}; {info}")
    K, coef = Formula("rbf", float(gamma))(X, X), np.float64(model.dual_coef_by_row(len(X)))
    losses = _loss(name, np.float64(jc.decision_function(model, X)), y)[0]
    ours, best = C * weight @ losses + coef @ K @ coef / 2, _minimum(name, K, y, C * weight)
    return Finding(way, True, (ours - best) / min(ours, best) / _TOL, False, f"{detail}; {info}")


def _outcome(name: str, t: Any, X: Any, y: Any, weight: Any, gamma: Any, C: Any) -> Any:
    """The contrast of some rows' scores, as γ and C move."""
    model, info = _fit(name, X, y, weight, gamma * (1 + t), C * (1 - t / 2))
    scores = jc.decision_function(model, X[:20])
    return (_MIX * scores).sum(), info.converged


_slope = jax.jit(jax.grad(_outcome, 1, has_aux=True), static_argnums=0)


def _gradient(name: str, problem: tuple[Any, ...], detail: str) -> Finding:
    narrow = [np.float32(each) for each in problem]
    slope, converged = _slope(name, 0.0, *narrow)
    if not converged or np.isnan(slope):
        return Finding("gradient", False, np.nan, detail=detail)
    wide = [np.float64(each) for each in narrow]
    error = gradient_error(float(slope), lambda t: _outcome(name, t, *wide)[0], unit=wide[1].std())
    return Finding("gradient", True, error, detail=f"{detail}; slope {slope:.4g}")


def _run(name: str, rows: int, rng: np.random.Generator) -> list[Finding]:
    table = problems.table(rng, rows, 6)
    X = table.X
    if rng.random() < 0.5:
        X = (X - X.mean(0)) / np.where(X.std(0) > 1e-12 * abs(X.mean(0)), X.std(0), 1).clip(1e-30)
    y = problems.targets(rng, table) if name == "ridge" else problems.labels(rng, table, 2)
    weight = problems.weights(rng, rows if name == "ridge" else y)
    gamma, C = rng.choice([1 / X.var(), 1]) / 6, problems.cost(rng)
    problem, detail = (
        (X, y, weight, gamma, C),
        f"{', '.join(table.flaws)}; γ {gamma:.3g}, C {C:.3g}",
    )
    found = [_finding(way, name, problem, detail) for way in ("concrete", "jitted")]
    return [*found, _gradient(name, problem, detail)] if rows < 1000 else found


# Up to 255 rows a derivative's system is factorised, and up to 1,024 a concrete fit's.
CASES = [
    Case("kernel", name, f"rbf, {rows} x 6", draws, functools.partial(_run, name, rows))
    for name in ("ridge", "logistic")
    for rows, draws in ((60, 25), (300, 12), (1100, 6))
]
