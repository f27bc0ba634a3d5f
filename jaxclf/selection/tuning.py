"""Choosing hyperparameters by the gradient of a cross-validated loss."""

import dataclasses
import functools
import itertools
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import Array, is_staged, lenient, namespace, precision, working_dtype
from jaxclf.core.certify import may_be_rounding
from jaxclf.core.data import as_real
from jaxclf.core.fit import FitFunction, resolve
from jaxclf.core.forms import admitted
from jaxclf.core.info import ConvergenceWarning, FitError, Info, Status
from jaxclf.core.labels import encode
from jaxclf.core.loop import stopped_by
from jaxclf.core.model import Model, decision_function
from jaxclf.core.threads import in_parallel, report
from jaxclf.core.types import Key, Labels, Matrix, Optimizer, Vector
from jaxclf.multiclass import OneVsOne
from jaxclf.preprocessing import Transformed
from jaxclf.selection import class_metrics
from jaxclf.selection.folds import FoldsLike
from jaxclf.selection.held_out import Judge, Study, fit_options
from jaxclf.selection.metrics import Metric, accuracy, log_loss, sense, squared_error
from jaxclf.selection.scoring import judge_by, metric_named

__all__ = ["Tuning", "tune"]

_RATE = 0.1
_COUNTING = accuracy, *(getattr(class_metrics, name) for name in class_metrics.__all__)


@dataclasses.dataclass(frozen=True)
class Tuning:
    """The result of `tune`.

    Attributes:
        best_params, best_loss: the point with the lowest cross-validated loss, and that loss.
        losses: the loss at the start and after each step.
        model, info: the fit on all rows at `best_params`; None without `refit`.
    """

    best_params: dict[str, Any]
    best_loss: float
    losses: np.ndarray = dataclasses.field(repr=False)
    model: Model | None = dataclasses.field(default=None, repr=False)
    info: Info | None = dataclasses.field(default=None, repr=False)


@lenient()
def tune(
    fit: FitFunction,
    X: Matrix,
    y: Labels,
    params: Mapping[str, Any],
    *,
    fixed: str | Sequence[str] = (),
    steps: int = 50,
    optimizer: Optimizer | None = None,
    objective: Metric | str | None = None,
    folds: FoldsLike = 5,
    fold_key: Key | None = None,
    sample_weight: Vector | None = None,
    refit: bool = True,
    progress: bool = False,
    **options: Any,
) -> Tuning:
    """Minimise the mean held-out loss over `params`, by differentiating through `fit`.

    Args:
        fit, X, y: a differentiable fit, (n, d) rows, and their (n,) labels or targets.
        params: first values of some of `fit`'s keywords, each any pytree of numbers, such as a
            kernel. A leaf with a positive entry and no negative one is tuned by its logarithm.
        fixed: paths in `params` that keep their first values, such as "kernel.coef0".
        steps, optimizer: an optax transformation, by default `optax.adam(0.1)`, and its updates.
        objective: `objective(y, scores, weight)`, in JAX, or a metric's name. By default
            `log_loss`, of each pair for one-vs-one, or `squared_error` for targets. Where more is
            better, the loss is the negative. Metrics that count rows, such as `accuracy` and
            `roc_auc`, have no gradient, so they pick among the default's steps.
        folds, fold_key, sample_weight, **options: as in `cross_validate`.
        refit: whether to fit all rows at the best point.
        progress: whether to report on standard error.

    Returns:
        A `Tuning`.

    >>> import jaxclf as jc
    >>> X, y = [[float(x)] for x in range(8)], [0, 0, 0, 0, 1, 1, 1, 1]
    >>> result = tune(jc.svm.fit, X, y, {"C": 0.1, "gamma": 0.1}, folds=2, steps=5)
    >>> bool(result.best_loss < result.losses[0])
    True
    """
    if not isinstance(steps, int) or steps < 0:
        raise ValueError(f"steps must be a non-negative integer, but is {steps!r}.")
    if twice := params.keys() & options.keys():
        raise ValueError(f"{min(twice)} is given both in params and as a keyword.")
    fit, options = resolve(fit, options)
    X, options = admitted(X, options)
    study = Study.of(X, y, sample_weight, folds, fold_key, fit.takes_labels(y, options))
    if is_staged(study, params, options):
        raise ValueError("tune needs concrete input; under a transformation, use cross_validate.")
    dtype = working_dtype(study.X)
    # A list is one array, as it is for a kernel's gamma.
    first = jax.tree.map(
        lambda leaf: as_real("params", leaf).astype(dtype), dict(params), is_leaf=_is_numbers
    )
    free = _free_leaves(first, [fixed] if isinstance(fixed, str) else fixed)
    if not any(jax.tree.leaves(free)):
        raise ValueError("params holds no number to tune.")
    # With its options concrete, the fit itself names a bad one.
    jax.eval_shape(lambda: fit(study.X, study.y, **fit_options(fit, options | first)))
    judge = _judge(study, None if objective is None else metric_named(objective))

    def fold_loss(moves: Any, fold: tuple[Array, ...]) -> tuple[Array, Any]:
        wide = np.promote_types(study.X.dtype, jax.tree.leaves(moves)[0].dtype)
        (smooth, loss), info = study._replace(X=study.X.astype(wide, copy=False)).run_traced(
            fit, fit_options(fit, options | _moved(first, free, moves)), judge, fold
        )
        return smooth, (loss, info.status)

    folds = study.stacked()
    descent = _descend(fold_loss, jax.tree.map(np.zeros_like, first), folds, optimizer, dtype)
    losses: list[float] = []
    for loss, status, moves in itertools.islice(descent, steps + 1):
        if status >= Status.OVERFLOW or not np.isfinite(loss):
            cause = f"A fit {max(status, Status.OVERFLOW).message}"
            advice = "Lower the optimizer's rate." if losses else "Start from other params."
            raise FitError(f"{cause} (at step {len(losses)} of tune). {advice}")
        if loss < min(losses, default=np.inf):
            best, ending = _moved(first, free, moves), status
        losses.append(loss)
        if progress:
            report(f"step {len(losses) - 1}, loss {loss:.4g}", len(losses) > steps)
    if ending != Status.CONVERGED:
        message = f"At the best point, a fold's fit did not converge: it {ending.message}."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    best = jax.tree.map(lambda leaf: leaf if leaf.ndim else float(leaf), best)
    fitted = (
        fit(X, y, sample_weight=sample_weight, **fit_options(fit, options | best)) if refit else ()
    )
    return Tuning(best, min(losses), np.array(losses), *fitted)


def _descend(
    fold_loss: Callable[..., Any], point: Any, folds: Any, optimizer: Any, dtype: Any
) -> Iterator[tuple[float, Status, Any]]:
    """The mean loss, the worst status and the point at each step; in float64 once a fit needs it.

    The folds' gradients are taken side by side.
    """
    import optax

    from jaxclf.solvers.descent.optimizers import as_builder, propose, start

    builder = as_builder(optax.adam(_RATE) if optimizer is None else optimizer, point)
    each = list(zip(*folds, strict=True))
    with precision(dtype):
        point = jax.tree.map(lambda leaf: np.asarray(leaf, dtype), point)
        evaluate = jax.jit(jax.value_and_grad(fold_loss, has_aux=True))
        with stopped_by(stop := threading.Event()):
            evaluate = evaluate.lower(point, each[0]).compile()  # type: ignore[assignment]
        state = jax.tree.map(np.asarray, start(builder, point))

    def mean_loss(point: Any) -> Array:  # For line searches.
        losses, (_, status) = jax.lax.map(functools.partial(fold_loss, point), folds)
        return jnp.where(status.max() < Status.OVERFLOW.value, losses.mean(), jnp.nan)

    @jax.jit
    def update(point: Any, state: Any, loss: Array, gradient: Any) -> Any:
        change, state = propose(builder(), gradient, state, point, loss, mean_loss)
        return optax.apply_updates(point, change), state

    def on_fold(point: Any, fold: Any) -> Any:
        return jax.device_get(evaluate(point, fold))

    while True:
        with precision(dtype):
            results = in_parallel(functools.partial(on_fold, point), each, cancelled=stop)
        (smooth, (loss, status)), gradient = jax.tree.map(lambda *v: np.stack(v), *results)
        if dtype != np.float64 and may_be_rounding(status).any():
            yield from _descend(fold_loss, point, folds, optimizer, np.float64)
        yield float(loss.mean()), Status(int(status.max())), point
        gradient = jax.tree.map(lambda leaf: leaf.mean(0), gradient)
        with precision(dtype):
            point, state = jax.device_get(update(point, state, smooth.mean(), gradient))


def _is_numbers(node: Any) -> bool:
    return isinstance(node, list) and all(isinstance(item, int | float) for item in node)


def _free_leaves(params: Any, fixed: Sequence[str]) -> Any:
    """For each leaf, whether it lies under none of the `fixed` paths."""
    leaves, structure = jax.tree.flatten_with_path(params)
    names = [jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in leaves]
    held = {own: [f"{name}.".startswith(f"{own}.") for name in names] for own in fixed}
    if unknown := [own for own in fixed if not any(held[own])]:
        raise ValueError(f"fixed names {unknown[0]!r}, but params has {', '.join(names)}.")
    free = [not any(each[i] for each in held.values()) for i in range(len(names))]
    return jax.tree.unflatten(structure, free)


def _moved(first: Any, free: Any, moves: Any) -> Any:
    def move(start: np.ndarray, is_free: bool, by: Array) -> Array:
        by = by * is_free
        return start * namespace(by).exp(by) if (start >= 0).all() and start.any() else start + by

    return jax.tree.map(move, first, free, moves)


def _judge(study: Study, objective: Metric | None) -> Judge:
    """The loss to descend, and the loss that picks the best point."""
    whole, sign = judge_by(study, objective, log_loss, squared_error), -sense(objective, -1)
    default = judge_by(study, None, log_loss, squared_error)

    def smooth(model: Model, X: Array, rows: Array, weight: Array) -> Array:
        if isinstance(model, Transformed):
            return smooth(model.model, model.transform(X), rows, weight)
        if not isinstance(model, OneVsOne):
            return default(model, X, rows, weight)
        # Votes have no gradient; the pairs' own scores do.
        codes = jnp.asarray(encode(study.y, model.classes)[0])[rows]
        signs = model.plan(len(model.classes)).signs(codes)
        shares = (weight[:, None] * (signs != 0)).ravel()
        return log_loss(signs.ravel(), decision_function(model.members, X).ravel(), shares)

    def judge(*fold: Any) -> tuple[Array, Array]:
        loss = smooth(*fold) if objective in (None, log_loss) else sign * whole(*fold)
        return smooth(*fold) if objective in _COUNTING else loss, loss

    return judge
