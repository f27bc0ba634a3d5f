"""Rosenblatt's perceptron, for two classes or many."""

from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arguments import (
    check_count,
    check_init,
    continuing,
    non_negative,
    one_of,
    optional,
)
from jaxclf.core.arrays import (
    Array,
    as_leaf,
    bucket,
    certainly,
    lenient,
    matmul,
    namespace,
    on_host,
    pad_rows,
    working_dtype,
)
from jaxclf.core.data import Data, require
from jaxclf.core.discrete import on_cpu, refuse_derivatives, sequential_precision
from jaxclf.core.driver import driven
from jaxclf.core.info import Info
from jaxclf.core.loop import solve
from jaxclf.core.origin import shifted_bias, unshifted
from jaxclf.core.pytree import pytree
from jaxclf.core.sparse import is_sparse
from jaxclf.core.sparse_rows import SparseRows
from jaxclf.core.types import Key, Matrix, Scalar, Vector
from jaxclf.core.unrolled import filled
from jaxclf.linear.model import LinearModel
from jaxclf.perceptron import mistakes
from jaxclf.perceptron.rates import Rate, as_schedule, check_rate
from jaxclf.solvers.remedies import descent_remedies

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
_CHECKS = {
    "rate": check_rate,
    "epochs": check_count,
    "keep": one_of("last", "average", "best"),
    "l1": optional(non_negative),
    "l2": optional(non_negative),
    "patience": optional(check_count),
    "tol": non_negative,
    "time": non_negative,
}


@pytree
class PerceptronModel(LinearModel):
    """A `LinearModel` with sgn(0) = +1: a score of zero becomes the smallest positive number.

    Attributes:
        w, b: (d,) and () for two classes; (d, k) and (k,) for more.
        classes: the sorted labels.

    >>> import jaxclf as jc
    >>> model, _ = jc.perceptron.fit([[0.0], [-1.0]], ["yes", "no"], bias=False)
    >>> jc.predict(model, [[0.0]]).tolist()
    ['yes']
    """

    def scores(self, X: Array) -> Array:
        scores = super().scores(X)
        return scores + (scores == 0) * np.finfo(np.float32).tiny if scores.ndim == 1 else scores


@lenient()
def update(w: Matrix, x: Vector, y: Scalar, rate: Scalar = 1.0) -> jax.Array:
    """One step of the rule: w + rate·(y - sgn(w·x))·x, with y in {-1, +1} and sgn(0) = +1.

    With k classes, a mistake adds rate·x to the true class's column and subtracts it from the one
    that scored highest.

    Args:
        w: (d,) weights for two classes, or (d, k).
        x: (d,) one row. Append a 1 for a bias.
        y: -1 or +1; or the index of a column of `w`.
        rate: the size of the step.

    Returns:
        The new weights, in the shape of `w`.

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


@driven(
    "labels",
    checks=_CHECKS,
    reader=continuing("labels"),
    stacks=True,
    shards=False,
    remedies=descent_remedies,
)
def fit(
    data: Data,
    *,
    rate: Rate = 1.0,
    epochs: int = 1000,
    keep: Literal["last", "average", "best"] = "last",
    bias: bool = True,
    l1: Scalar | None = None,
    l2: Scalar | None = None,
    key: Key | None = None,
    patience: int | None = None,
    tol: Scalar = 0.0,
    history: bool | int = False,
    time: Scalar = 0,
    init: LinearModel | None = None,
    progress: bool = False,
) -> tuple[PerceptronModel, Info]:
    """Apply `update` to row after row, until an epoch has no mistake.

        w ← w + rate·(yᵢ - sgn(w·xᵢ + b))·xᵢ,  and b likewise with xᵢ = 1

    Args:
        X, y: (n, d) rows, dense or sparse, and their (n,) labels, of two classes or many.
        rate: a number; "1/t" for the t-th row presented; or an optax schedule of the rows seen.
        epochs: the most passes over the rows.
        keep: the "last" weights, their "average" over all rows presented (under a penalty, over
            the ends of the epochs), or the "best": those that ended an epoch with fewest errors.
        bias: False keeps `b` as it starts.
        l1, l2: after each row, w ← shrink(w, rate·l1) / (1 + rate·l2). The bias is not penalised.
        key: shuffles the rows in each epoch. Without one they are taken in order.
        patience, tol: give up, as `STALLED`, after `patience` epochs that did not lower the share
            of mistakes by more than `tol`.
        history: record the weights after this many updates; True for 1,000.
        time: the rows seen by the fit that gave `init`, so that a schedule goes on from there.
        sample_weight: a row of weight 3 is presented three times over; of ½, at half the rate.
        init: a linear model to continue.
        progress: report on standard error.

    Returns:
        The model and its `Info`. The residual is the last epoch's (weighted) count of mistakes,
        and the objective their share. The history has the "mistakes" of each epoch, the numbers
        of "updates" and rows seen ("time"), and if asked "w" and "b", from the start on.

    References:
        Rosenblatt, The perceptron: a probabilistic model for information storage and organization
        in the brain, 1958.

    >>> import jaxclf as jc
    >>> model, info = jc.perceptron.fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 1])
    >>> model.w.tolist(), float(model.b), bool(info.converged)
    ([4.0, 2.0], -6.0, True)
    """
    recorded = _RECORDED_UPDATES if history is True else int(history)
    require(recorded >= 0, f"history must be True, False or a count, but is {history}.")
    penalty = None
    if l1 is not None or l2 is not None:
        penalty = (0.0 if l1 is None else l1, 0.0 if l2 is None else l2)
    inputs = refuse_derivatives(_NO_DERIVATIVE, (data, as_schedule(rate), penalty, init))
    data, schedule, penalty, init = inputs

    (n, d), sparse, dtype = data.X.shape, is_sparse(data.X), working_dtype(data.X)
    origin, rows = _distant_origin(data) if bias and not sparse else np.zeros(d), bucket(n)
    w, b = _start(data, init)
    weight = namespace(data.weight).minimum(data.weight, _MOST_REPEATS)
    if sparse:
        X = SparseRows.of(data.X, dtype, spare=mistakes.BLOCK)
    else:
        X = pad_rows(data.X, rows, dtype, None if certainly(origin == 0) else origin)
    with sequential_precision(dtype, inputs, key, tol, time) as exact:
        start = mistakes.Linear(w if sparse else w.T, shifted_bias(w, b, origin))
        problem = mistakes.Presentation(
            X=X,
            target=pad_rows(data.y, rows),
            weight=pad_rows(weight, rows, exact),
            n_rows=n,
            start=mistakes.Linear(*(part.astype(exact) for part in start)),
            rate=schedule,
            bias=float(bias),
            penalty=penalty,
            time=time * 1.0,
            key=key,
            epochs=epochs,
            patience=float(patience or np.inf),
            tol=tol * weight.sum(),
            keep=keep,
            recorded=recorded,
            history_size=bucket(epochs, 1024),
        )
        state = solve(mistakes.init, mistakes.step, on_cpu(problem), progress=progress)
        state = jax.tree.map(on_host, state)

    if certainly(_beyond_float32(state.result.w, data.X)):
        dtype = np.dtype(np.float64)

    def for_callers_rows(w: Array, b: Array) -> tuple[Array, Array]:
        w, b = unshifted(w if sparse else w.swapaxes(-1, -2), b, origin, dtype)
        if b.shape[-1] == 1:
            w, b = w[..., 0], b[..., 0]
        return as_leaf(w), as_leaf(b)

    updates, path = state.learner.updates, state.learner.path
    curves = {
        "mistakes": filled(state.history[:epochs], state.steps),
        "updates": updates,
        "time": time + state.place.time,
    }
    if path is not None:
        curves["w"], curves["b"] = for_callers_rows(*(filled(part, updates + 1) for part in path))
    info = Info(state.status, state.steps, state.residual, state.residual / weight.sum(), curves)
    return PerceptronModel(*for_callers_rows(*state.result), data.classes), info


def _start(data: Data, init: LinearModel | None) -> tuple[Array, Array]:
    """(d, m) weights and (m,) biases, with m = 1 for two classes."""
    d, k = data.X.shape[1], len(data.classes or ())
    m = 1 if k == 2 else k
    if init is None:
        return np.zeros((d, m)), np.zeros(m)
    check_init(init, LinearModel, data)
    w, b = on_host(init.w), on_host(init.b)
    require(w.size == d * m and b.size == m, f"init has w of {w.shape}, but y has {k} classes.")
    return w.reshape(d, m), b.reshape(m)


def _beyond_float32(w: Array, X: Array) -> Array:
    """The weights are sums of rows, so scores go as the square of the rows' unit."""
    sample = X.data if is_sparse(X) else X[:: -(-len(X) // _OFFSET_SAMPLE)]

    def extreme(array: Array) -> Array:
        size = abs(array).max(initial=0)
        return (size >= _FLOAT32_RANGE) | ((size > 0) & (size <= 1 / _FLOAT32_RANGE))

    return extreme(w) | extreme(sample)


def _distant_origin(data: Data) -> Array:
    """The middle of each feature whose offset the rule could never overcome; otherwise zero."""
    xp = namespace(data.X)
    sample = data.X[:: -(-len(data.X) // _OFFSET_SAMPLE)]
    low, high = sample.min(0) / 2, sample.max(0) / 2
    distant = (low < high) & (abs(low + high) / _HOPELESS_OFFSET > high - low)
    return xp.where(distant, low + high, 0)
