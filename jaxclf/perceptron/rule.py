"""Rosenblatt's perceptron, for two classes or many."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.advice import caller_has
from jaxclf.core.arguments import check_choice, check_count, check_init, known_classes
from jaxclf.core.arrays import (
    Array,
    as_leaf,
    bucket,
    is_traced,
    matmul,
    namespace,
    pad_rows,
    working_dtype,
)
from jaxclf.core.data import Data, labelled, positive, require
from jaxclf.core.discrete import refuse_derivatives, sequential_precision
from jaxclf.core.info import Info, conclude
from jaxclf.core.loop import solve
from jaxclf.core.origin import shifted_bias, unshifted
from jaxclf.core.pytree import pytree
from jaxclf.core.sparse import is_sparse
from jaxclf.core.sparse_rows import SparseRows
from jaxclf.linear.model import LinearModel
from jaxclf.perceptron import mistakes
from jaxclf.perceptron.rates import as_schedule

__all__ = ["PerceptronModel", "fit", "update"]

_RECORDED_UPDATES = 1000
_MOST_REPEATS = 10_000  # A row that no update can correct would otherwise hold the fit up.
_OFFSET_SAMPLE = 256
_HOPELESS_OFFSET = 1000  # Times a feature's spread; the mistake bound grows with its 4th power.
_FLOAT32_RANGE = 1e15  # Sums of products of such numbers neither overflow nor vanish.
_NO_DERIVATIVE = (
    "The perceptron's fit has no useful derivative: its updates follow discrete mistakes. "
    "Differentiate jc.linear.fit_logistic or jc.svm.fit_linear instead."
)


@pytree
class PerceptronModel(LinearModel):
    """A `LinearModel` with sgn(0) = +1: a score of zero becomes the smallest positive number."""

    def scores(self, X: Any) -> Array:
        scores = super().scores(X)
        return scores + (scores == 0) * np.finfo(np.float32).tiny if scores.ndim == 1 else scores


def update(w: Any, x: Any, y: Any, rate: Any = 1.0) -> jax.Array:
    """One step of the rule: w + rate·(y - sgn(w·x))·x, with y in {-1, +1} and sgn(0) = +1.

    For `w` of shape (d, k), `y` is a column's index. On a mistake, rate·x is added to that column
    and subtracted from the one that scored highest. Append a 1 to `x` for a bias.

    >>> import jaxclf as jc
    >>> jc.perceptron.update([1, -1], [1, 2], 1, rate=1).tolist()
    [3.0, 3.0]
    """
    w, x = (jnp.asarray(vector) * 1.0 for vector in (w, x))
    require(x.shape == w.shape[:1], f"x has shape {x.shape}, which does not fit w of {w.shape}.")
    scores = matmul(x, w)
    if w.ndim == 1:
        require(abs(y) == 1, f"y must be -1 or +1, but is {y}.")
        return w + rate * (y - jnp.where(scores >= 0, 1, -1)) * x
    k = len(scores)
    require((y >= 0) & (y < k), f"y must be the index of one of w's {k} columns, but is {y}.")
    return w + rate * jnp.outer(x, jax.nn.one_hot(y, k) - jax.nn.one_hot(scores.argmax(), k))


def fit(
    X: Any,
    y: Any,
    *,
    rate: Any = 1.0,
    epochs: int = 1000,
    keep: str = "last",
    bias: bool = True,
    l1: Any = None,
    l2: Any = None,
    key: Array | None = None,
    patience: int | None = None,
    tol: Any = 0.0,
    history: bool | int = False,
    time: Any = 0,
    sample_weight: Any = None,
    classes: Any = None,
    init: LinearModel | None = None,
    progress: bool = False,
) -> tuple[PerceptronModel, Info]:
    """Apply `update` to row after row, until an epoch has no mistake.

    Args:
        X: (n, d), dense or sparse.
        rate: a number; "1/t" for the t-th row presented; or an optax schedule of the rows seen.
        keep: the "last" weights, their "average" over all rows presented (under a penalty, over
            the ends of the epochs), or the "best": those that ended an epoch with fewest errors.
        l1, l2: after each row, w ← shrink(w, rate·l1) / (1 + rate·l2). The bias is not penalised.
        key: shuffles the rows in each epoch. Without one they are taken in order.
        patience, tol: give up, as `STALLED`, after `patience` epochs that did not lower the share
            of mistakes by more than `tol`.
        history: record the weights after this many updates; True for 1,000.
        time: the rows seen by the fit that gave `init`, so that a schedule goes on from there.
        sample_weight: a row of weight 3 is presented three times over; of ½, at half the rate.
        init: a linear model to continue.

    Returns:
        The model and its `Info`. The residual is the last epoch's (weighted) count of mistakes,
        and the objective their share. The history has the "mistakes" of each epoch, the numbers
        of "updates" and rows seen ("time"), and if asked "w" and "b", from the start on.

    >>> import jaxclf as jc
    >>> model, info = jc.perceptron.fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 1])
    >>> model.w.tolist(), float(model.b), bool(info.converged)
    ([4.0, 2.0], -6.0, True)
    """
    check_count("epochs", epochs)
    check_choice("keep", keep, ("last", "average", "best"))
    data = labelled(X, y, sample_weight, known_classes(classes, init))
    penalty = (
        None if l1 is None and l2 is None else tuple(0.0 if p is None else p for p in (l1, l2))
    )
    rate, valid = as_schedule(rate)
    valid &= data.valid & _check_settings(penalty, patience, tol, time)
    recorded = _RECORDED_UPDATES if history is True else int(history)
    require(recorded >= 0, f"history must be True, False or a count, but is {history}.")
    inputs = refuse_derivatives(_NO_DERIVATIVE, (data, rate, penalty, init))
    data, rate, penalty, init = inputs

    (n, d), sparse, dtype = data.X.shape, is_sparse(data.X), working_dtype(data.X)
    origin, rows = _distant_origin(data) if bias and not sparse else np.zeros(d), bucket(n)
    w, b = _start(data, init)
    weight = namespace(data.weight).minimum(data.weight, _MOST_REPEATS)
    if sparse:
        X = SparseRows.of(data.X, dtype, spare=mistakes.BLOCK)
    else:
        X = pad_rows(data.X, rows, dtype, origin if is_traced(origin) or origin.any() else None)
    with sequential_precision(dtype, inputs, key, tol, time) as exact:
        start = (w if sparse else w.T).astype(exact), shifted_bias(w, b, origin).astype(exact)
        problem = mistakes.Presentation(
            X, pad_rows(data.y, rows), pad_rows(weight, rows, exact), n, mistakes.Linear(*start),
            rate, float(bias), penalty, time * 1.0, key, epochs, float(patience or np.inf),
            tol * weight.sum(), keep, recorded, bucket(epochs, 1024),
        )  # fmt: skip
        state = solve(mistakes.init, mistakes.step, problem, progress=progress)
        state = state if is_traced(state) else jax.device_get(state)

    if not is_traced(state) and not _scores_fit_float32(state.result.w, data.X):
        dtype = np.dtype(np.float64)

    def as_model(w: Array, b: Array) -> tuple[Array, Array]:
        w, b = unshifted(w if sparse else w.swapaxes(-1, -2), b, origin, dtype)
        return (
            (as_leaf(w[..., 0]), as_leaf(b[..., 0]))
            if b.shape[-1] == 1
            else (as_leaf(w), as_leaf(b))
        )

    curves = {
        "mistakes": state.history[: epochs if is_traced(state) else state.steps],
        "updates": state.learner.updates,
        "time": time + state.place.time,
    }
    if (path := state.learner.path) is not None:
        stop = None if is_traced(state) else state.learner.updates + 1
        curves["w"], curves["b"] = as_model(path.w[:stop], path.b[:stop])
    info = Info(state.status, state.steps, state.residual, state.residual / weight.sum(), curves)
    with caller_has(["epochs", "patience"]):
        return PerceptronModel(*as_model(*state.result), data.classes), conclude(info, valid)


def _check_settings(penalty: Any, patience: Any, tol: Any, time: Any) -> Any:
    valid = positive("tol", tol, zero=True) & positive("time", time, zero=True)
    if patience is not None:
        check_count("patience", patience)
    for name, strength in zip(("l1", "l2"), penalty or (), strict=False):
        valid &= positive(name, strength, zero=True)
    return valid


def _start(data: Data, init: LinearModel | None) -> tuple[Array, Array]:
    """(d, m) weights and (m,) biases, with m = 1 for two classes."""
    d, k = data.X.shape[1], len(data.classes or ())
    m = 1 if k == 2 else k
    if init is None:
        return np.zeros((d, m)), np.zeros(m)
    check_init(init, LinearModel, data)
    w, b = (namespace(init).asarray(leaf) for leaf in (init.w, init.b))
    require(w.size == d * m and b.size == m, f"init has w of {w.shape}, but y has {k} classes.")
    return w.reshape(d, m), b.reshape(m)


def _scores_fit_float32(w: np.ndarray, X: Any) -> bool:
    """The weights are sums of rows, so scores go as the square of the rows' unit."""
    sample = X.data if is_sparse(X) else X[:: -(-len(X) // _OFFSET_SAMPLE)]
    sizes = [float(abs(array).max(initial=0)) for array in (w, sample)]
    return all(size == 0 or 1 / _FLOAT32_RANGE < size < _FLOAT32_RANGE for size in sizes)


def _distant_origin(data: Data) -> Array:
    """The middle of each feature whose offset the rule could never overcome; otherwise zero."""
    xp = namespace(data.X)
    sample = data.X[:: -(-len(data.X) // _OFFSET_SAMPLE)]
    low, high = sample.min(0) / 2, sample.max(0) / 2
    distant = (low < high) & (abs(low + high) / _HOPELESS_OFFSET > high - low)
    return xp.where(distant, low + high, 0)
