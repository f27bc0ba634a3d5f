"""The linear fits of the campaign: every loss and penalty, on each side of each size threshold."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax.experimental.sparse import BCSR

import jaxclf as jc
from experiments.untidy import problems
from experiments.untidy.linear_reference import EPSILON, Stated
from experiments.untidy.trial import GRADIENT_SLACK, SLACK, Case, Finding, gradient_error

__all__ = ["CASES", "FITS", "SHAPES", "draw", "fit"]

_TOL = 1e-4
_HEADS = "ridge", "logistic", "softmax", "Crammer-Singer"


class Shape(NamedTuple):
    rows: int
    width: int
    draws: int
    density: float = 1.0
    #: Whether to run under `jit`, and to take a gradient; each compiles anew.
    jitted: bool = True
    gradient: bool = False
    #: The only fits to run, where the reference is slow; empty for all.
    fits: tuple[str, ...] = ()


SHAPES = {
    "small": Shape(120, 8, 70, gradient=True),  # float64 from the start
    "tall": Shape(2200, 16, 14, gradient=True),  # float32 first
    "fewer rows than features": Shape(40, 100, 18),
    "few shots": Shape(24, 300, 6, gradient=True, fits=_HEADS),  # The dual, and its derivative
    "wide": Shape(48, 1100, 4),  # Coefficients of the rows
    "sparse and wide": Shape(200, 1100, 4, density=0.01),
    "sparse and tall": Shape(1400, 1030, 2, density=0.002, jitted=False),  # Conjugate gradients
    "many rows": Shape(9000, 6, 2, jitted=False),  # A sampled Hessian
    "broad": Shape(1200, 350, 2, fits=("logistic",)),  # A factor that is kept
}
#: Each fit's loss, and its share of L1 in the penalty; None is no penalty.
FITS = {
    "least squares": ("squares", None),
    "ridge": ("squares", 0.0),
    "lasso": ("squares", 1.0),
    "logistic": ("logistic", 0.0),
    "logistic, no penalty": ("logistic", None),
    "logistic, L1": ("logistic", 1.0),
    "logistic, elastic net": ("logistic", 0.5),
    "softmax": ("softmax", 0.0),
    "softmax, no penalty": ("softmax", None),
    "softmax, L1": ("softmax", 1.0),
    "squared hinge": ("squared hinge", 0.0),
    "squared hinge, L1": ("squared hinge", 1.0),
    "hinge": ("hinge", 0.0),
    "Crammer-Singer": ("Crammer-Singer", 0.0),
    "SVR": ("tube", 0.0),
}


def draw(name: str, shape: Shape, rng: np.random.Generator) -> tuple[Stated, float, str]:
    """A problem for the fit `name`, the strength of its penalty as a C, and a description."""
    (loss, l1), table = FITS[name], problems.table(rng, shape.rows, shape.width, shape.density)
    X = table.X if shape.density == 1 else scipy.sparse.csr_array(table.X)
    C, ridge, lasso = (1.0, 0.0, 0.0) if l1 is None else (problems.cost(rng), 1 - l1, l1)
    if loss == "squares":
        y, weight = problems.targets(rng, table), problems.weights(rng, shape.rows)
        C /= y.std() if lasso else 1
        stated = Stated(loss, X, y, weight, 1.0, ridge / C, lasso / C)
    elif loss == "tube":
        y, weight = problems.targets(rng, table), problems.weights(rng, shape.rows)
        stated = Stated(loss, X, y, weight, C, ridge, lasso)
    else:
        y = problems.labels(rng, table, 3 if loss in ("softmax", "Crammer-Singer") else 2)
        stated = Stated(loss, X, y, problems.weights(rng, y), C, ridge, lasso)
    return stated, C, f"C={C:.3g}, weights to {stated.weight.max():.3g}, {', '.join(table.flaws)}"


def fit(name: str, X: Any, y: Any, weight: Any, C: Any, **options: Any) -> tuple[Any, jc.Info]:
    """Our fit of that problem."""
    (loss, l1), options["sample_weight"] = FITS[name], weight
    if loss == "squares":
        options |= {} if l1 is None else {"lasso" if l1 else "ridge": 1 / C}
        return jc.linear.fit_least_squares(X, y, **options)
    if loss == "tube":
        return jc.svm.fit_linear_regression(X, y, C=C, epsilon=EPSILON, **options)
    options["classes"] = range(3 if loss in ("softmax", "Crammer-Singer") else 2)
    if loss == "Crammer-Singer":
        return jc.svm.fit_crammer_singer(X, y, C=C, **options)
    options |= {"C": np.inf} if l1 is None else {"C": C, "l1_ratio": l1}
    if loss in ("logistic", "softmax"):
        return jc.linear.fit_logistic(X, y, **options)
    return jc.svm.fit_linear(X, y, loss=loss.replace(" ", "_"), **options)


def _run(name: str, shape: Shape, rng: np.random.Generator) -> list[Finding]:
    stated, C, detail = draw(name, shape, rng)
    findings = [_concrete(name, stated, C)]
    if shape.jitted:
        rounded = (a.astype(np.float32).astype(float) for a in (stated.X, stated.weight))
        stated = stated._replace(**dict(zip(("X", "weight"), rounded, strict=True)))
        if stated.loss in ("squares", "tube"):
            stated = stated._replace(y=stated.y.astype(np.float32).astype(float))
        findings.append(_jitted(name, stated, C))
    if shape.gradient:
        findings.append(_gradient(name, stated, C, rng))
    return [finding._replace(detail=f"{detail}; {finding.detail}") for finding in findings]


def _excess(stated: Stated, value: float, best: float, dtype: Any) -> float:
    """How far `value` is above `best`, in units of `tol`; NaN if no reference found anything."""
    # Where a perfect fit exists, a relative distance needs a floor: the documented one.
    nothing = np.zeros(stated.X.shape[1] * stated.outputs)
    if stated.loss == "squares":
        level = np.average(stated.y, weights=stated.weight)
        floor = np.finfo(dtype).eps ** 0.5 * stated.value(nothing, level)
    else:
        floor = 1e-6 * stated.value(nothing, 0) * (stated.ridge + stated.lasso == 0)
    relative = (value - best) / (min(best, value) + 1e-300)
    return min(relative, value / floor if floor else np.inf) / _TOL


def _checked(way: str, stated: Stated, model: Any, info: jc.Info) -> Finding:
    dtype, converged = np.float64 if way == "concrete" else np.float32, bool(info.converged)
    if way == "jitted" and not converged:
        return Finding(way, False, np.nan, detail=repr(info))
    ours = stated.value(model.w, model.b)
    best = stated.minimum(ours)
    # The peer is slow, so it is asked only where we failed, or the reference fell short of us.
    peer = np.inf if converged and _excess(stated, best, ours, dtype) < 1 else stated.peer()
    succeeded = _excess(stated, peer, min(best, ours), dtype) <= SLACK
    error = _excess(stated, ours, min(best, peer), dtype) if min(best, peer) < np.inf else np.nan
    return Finding(way, converged, error, succeeded, repr(info))


def _concrete(name: str, stated: Stated, C: float) -> Finding:
    try:
        return _checked("concrete", stated, *fit(name, stated.X, stated.y, stated.weight, C))
    except jc.FitError as error:
        return Finding("concrete", False, np.inf, stated.peer() < np.inf, str(error))


_jitted_fit = jax.jit(fit, static_argnums=0)


def _jitted(name: str, stated: Stated, C: float) -> Finding:
    X = _on_device(stated.X)
    return _checked("jitted", stated, *_jitted_fit(name, X, stated.y, stated.weight, C))


def _on_device(X: Any) -> Any:
    if not scipy.sparse.issparse(X):
        return X
    spare = 2 ** int(np.ceil(np.log2(X.nnz))) - X.nnz  # Few sizes compile few times.
    values, columns = np.pad(X.data.astype(np.float32), (0, spare)), np.pad(X.indices, (0, spare))
    return BCSR((values, columns, np.r_[X.indptr[:-1], len(values)]), shape=X.shape)


def _moved_fit(
    name: str, step: Any, X: Any, y: Any, weight: Any, C: Any, tilt: Any, **options: Any
) -> Any:
    """The fit with C and the weights moved by `step`."""
    return fit(name, X, y, weight * (1 + step * tilt), C * (1 + step), **options)


@jax.jit(static_argnums=0)
def _slope(name: str, probe: Any, *problem: Any) -> tuple[Any, Any]:
    def outcome(step: Any) -> tuple[Any, Any]:
        model, info = _moved_fit(name, step, *problem)
        return jnp.sum(probe * model.w), info

    return jax.grad(outcome, has_aux=True)(0.0)


def _gradient(name: str, stated: Stated, C: float, rng: np.random.Generator) -> Finding:
    """The derivative of a mean of scores of centred rows, as C and the weights move."""
    rows = stated.X[stated.weight > 0][:20]
    mix = rng.normal(size=(len(rows), stated.outputs))
    mix -= mix.mean(0)
    mix -= mix.mean(1, keepdims=True) * (stated.outputs > 1)
    problem = stated.X, stated.y, stated.weight, C, rng.uniform(-1, 1, len(stated.y))
    probe = (rows.T @ mix).squeeze()
    slope, info = _slope(name, probe, *problem)
    if not info.converged or np.isnan(slope):
        return Finding("gradient", False, np.nan, detail=repr(info))

    def outcome(step: float, **options: Any) -> float:
        with jax.enable_x64(True):
            model, info = _moved_fit(name, step, *problem, **options)
        return np.sum(probe * model.w) if info.residual <= _TOL else np.nan

    error = gradient_error(float(slope), outcome, unit=stated.y.std())
    if error > GRADIENT_SLACK:
        # A wild row's score can be unsettled when the objective is not, so go on until a stall.
        to_the_end = functools.partial(outcome, tol=1e-22)
        closer = gradient_error(float(slope), to_the_end, unit=stated.y.std())
        error = error if np.isnan(closer) else closer
    return Finding("gradient", True, error, detail=f"{info!r}, slope {slope:.4g}")


CASES = [
    Case("linear", name, size, shape.draws, functools.partial(_run, name, shape))
    for name in FITS
    for size, shape in SHAPES.items()
    if name in (shape.fits or FITS)
]
