"""What a model is, and the three calls that evaluate any model."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import (
    Array,
    bucket,
    even_share,
    is_staged,
    is_traced,
    lenient,
    pad_rows,
    precision,
)
from jaxclf.core.compiled import compiled
from jaxclf.core.data import features
from jaxclf.core.digits import Precise, in_float64, is_split, split, uncaptured
from jaxclf.core.forms import as_fitted
from jaxclf.core.labels import Classes, without_labels
from jaxclf.core.sparse import dense, is_sparse, traceable
from jaxclf.core.types import Matrix

_LARGEST_BATCH, _BATCH_ENTRIES = 8192, 2**21
_EXPORTED_BATCH = 64


class Model(Precise):
    """Base of all models. A subclass is a `@pytree` that has `classes` and defines `scores`.

    A model is a plain JAX value: passed to `jit`, captured by it, exported or put on a device, it
    scores as it does outside. Its fields may be float64 NumPy arrays; its leaves never are, unless
    `jax_enable_x64` is on.

    Attributes:
        classes: The sorted labels, as a static field; None for a regression.
        takes_sparse: Whether `scores` takes a sparse matrix. Otherwise it gets dense batches.

    >>> import jaxclf as jc
    >>> @jc.pytree
    ... class Threshold(jc.Model):
    ...     level: float
    ...     classes = None
    ...
    ...     def scores(self, X):
    ...         return X[:, 0] - self.level
    >>> jc.decision_function(Threshold(1.0), [[3.0]]).tolist()
    [2.0]
    """

    classes: Classes | None
    takes_sparse: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        # What a parent knows of its own formula says nothing of a new one.
        if "scores" in vars(cls) and "needs_float64" not in vars(cls):
            cls.needs_float64 = Precise.needs_float64  # type: ignore[method-assign]
        if "scores" in vars(cls) and "is_quick_on_host" not in vars(cls):
            cls.is_quick_on_host = Model.is_quick_on_host  # type: ignore[method-assign]

    @property
    def n_features(self) -> int | None:
        """The width that `X` must have, if the model knows it."""
        return None

    def scores(self, X: Array) -> Array:
        """(n,) scores for two classes or one target, and (n, k) otherwise; a pure function.

        `X` may be float64 if a field is, so centre first and cast after.
        """
        raise NotImplementedError

    def is_quick_on_host(self, X: np.ndarray) -> bool:
        """Whether `scores` takes these dense rows in NumPy, faster than compiled code would."""
        return False

    def fitted_to(self, X: Array) -> Self:
        """The model, which may note from its checked training rows that it needs float64."""
        return self

    def probabilities(self, scores: Array) -> Array:
        """(n, k) class probabilities, from the result of `scores`."""
        raise TypeError(f"{type(self).__name__} gives no probabilities; fit it with jc.calibrate.")

    def probabilities_of(self, X: Array) -> Array:
        """The same from rows, for a model whose scores do not hold all that it takes."""
        return self.probabilities(_scores(self, X))

    def decide(self, scores: Array) -> Array:
        """Predictions, from the result of `scores`."""
        if self.classes is None:
            return scores
        codes = (scores > 0).astype(np.int32) if scores.ndim == 1 else scores.argmax(1)
        return self.classes.decode(codes)


def softmax_probabilities(scores: Array) -> jax.Array:
    """Probabilities from (n, k) logits, or from (n,) log-odds of the second class."""
    if scores.ndim == 1:
        return jax.nn.sigmoid(jnp.stack([-scores, scores], axis=1))
    return jax.nn.softmax(scores)


def decision_function(model: Model, X: Matrix) -> Array:
    """Score rows with any model.

    Args:
        model: What a fit returned.
        X: (n, d) rows, dense or sparse.

    Returns:
        (n,) scores for two classes, positive for `model.classes[1]`; (n, k) for k classes, whose
        argmax is the prediction; or a regression's targets. A JAX array if `X` is one or anything
        is traced, and otherwise a NumPy array.

    >>> import numpy as np, jaxclf as jc
    >>> model = jc.linear.LinearModel(np.array([2.0, -1.0]), 0.5)
    >>> jc.decision_function(model, [[1.0, 1.0]]).tolist()
    [1.5]
    """
    return _like(X, _evaluate(_scores, model, X))


def predict_proba(model: Model, X: Matrix) -> Array:
    """Class probabilities. A model that has none, such as an SVM, needs `jc.calibrate`.

    Args:
        model: What a fit returned.
        X: (n, d) rows, dense or sparse.

    Returns:
        (n, k) probabilities, a column for each of `model.classes`.

    >>> import jaxclf as jc
    >>> model, _ = jc.naive_bayes.fit([[0.0], [2.0], [4.0], [6.0]], ["a", "a", "b", "b"])
    >>> jc.predict_proba(model, [[3.0]]).round(3).tolist()
    [[0.5, 0.5]]
    """
    return _like(X, _evaluate(_probabilities, model, X))


def predict(model: Model, X: Matrix) -> Array:
    """Predict with any model.

    Args:
        model: What a fit returned.
        X: (n, d) rows, dense or sparse.

    Returns:
        (n,) labels as they were given to the fit, or a regression's (n,) or (n, m) targets. Under
        `jit` the labels must be numbers that a JAX array can hold.

    >>> import jaxclf as jc
    >>> model, _ = jc.naive_bayes.fit([[0.0], [2.0], [4.0], [6.0]], ["a", "a", "b", "b"])
    >>> jc.predict(model, [[1.0], [5.0]]).tolist()
    ['a', 'b']
    """
    return model.decide(_evaluate(_scores, model, X))


type _Output = Callable[[Model, Array], Array]


def _scores(model: Model, X: Array) -> Array:
    """`model.scores(X)`. If that goes wrong, a stack of models is named as the cause."""
    try:
        scores = model.scores(X)
    except Exception:
        _refuse_stack(model, X.shape[1])
        raise
    if not _fits_classes(model, scores):
        _refuse_stack(model, X.shape[1])
    return scores


def _probabilities(model: Model, X: Array) -> Array:
    probabilities = model.probabilities_of(X)
    if probabilities.ndim != 2:
        raise ValueError(
            f"{type(model).__name__}.probabilities must give a column for each class, but its "
            f"result has shape {probabilities.shape}."
        )
    return probabilities


def _checked(model: Model, X: Any) -> Array:
    X, _ = features(X)
    if model.n_features not in (None, width := X.shape[1]):
        _refuse_stack(model, width)
        raise ValueError(f"X has {width} features, but the model expects {model.n_features}.")
    return X


def _evaluate(output: _Output, model: Model, X: Any) -> Array:
    try:
        X = _checked(model, X)
    except ValueError:
        model, rows = as_fitted(model, X)  # Only now, since the search costs time.
        if rows is X:
            raise
        X = _checked(model, rows)
    if output is _scores and type(X) is np.ndarray and model.is_quick_on_host(X):
        return _refuse_overflow(output(model, X))
    n, width = X.shape
    with jax.enable_x64(True):  # The fields as they are, and not their float32 leaves.
        leaves, structure = jax.tree.flatten(model)
    if is_sparse(X) and model.takes_sparse:
        if is_traced(leaves, X):
            return _staged(output, model, traceable(X))
        with lenient():
            return _refuse_overflow(output(model, X))
    if is_staged(*leaves, X):
        return _staged(output, model, dense(X))

    wide = any(getattr(leaf, "dtype", None) == np.float64 for leaf in leaves)
    dtype = X.dtype if wide else np.float32
    size = _batch_size(n, width)

    def batch(start: int) -> Array:
        rows = dense(X[start : start + size])
        ready = (len(rows), rows.dtype) == (size, dtype)
        return rows if ready else pad_rows(rows, size, dtype, repeat=True)

    with precision(np.float64 if wide else dtype):
        leaves, structure = list(map(uncaptured, leaves)), without_labels(structure)
        if n > size:
            leaves = jax.device_put(leaves)
        batches = [
            _apply_to_leaves(output, structure, leaves, batch(start))
            for start in range(0, n or 1, size)
        ]
    return _refuse_overflow(np.concatenate([np.asarray(batch) for batch in batches])[:n])


def _staged(output: _Output, model: Model, X: Array) -> Array:
    exact = isinstance(X, np.ndarray) and is_split(model)
    return _apply(output, model, split(X) if exact else X)


@compiled(static=(0,))
@lenient()
def _apply(output: _Output, model: Model, X: Any) -> Array:
    if is_split(model):
        evaluate = functools.partial(in_float64, output, model)
    else:
        evaluate = functools.partial(output, model)
    if not isinstance(X, jax.Array) or not jax.export.is_symbolic_dim(n := X.shape[0]):
        return evaluate(X)
    # Models choose their tiles by the number of rows, so they get batches of a known size.
    rows = jnp.arange((n + _EXPORTED_BATCH - 1) // _EXPORTED_BATCH * _EXPORTED_BATCH)
    batches = X[jnp.minimum(rows, n - 1).reshape(-1, _EXPORTED_BATCH)]
    results = jax.lax.map(evaluate, batches)
    return results.reshape(-1, *results.shape[2:])[jnp.arange(n)]


@compiled(static=(0, 1))
@lenient()
def _apply_to_leaves(output: _Output, structure: Any, leaves: list[Array], X: Array) -> Array:
    return output(structure.unflatten(leaves), X)


def _fits_classes(model: Model, scores: Array) -> bool:
    if (classes := getattr(model, "classes", None)) is None:
        return scores.ndim <= 2
    return bool(scores.shape[1:] == (() if len(classes) == 2 else (len(classes),)))


def _refuse_stack(model: Model, width: int) -> None:
    """Raise if all leaves share a first axis, and one slice of them is a model for such rows."""
    sizes = {np.shape(leaf)[:1] for leaf in jax.tree.leaves(model)}
    if len(sizes) != 1 or sizes == {()}:
        return

    def slice_is_model(model: Model, X: Array) -> None:
        first = jax.tree.map(lambda leaf: leaf[0], model)
        if first.n_features not in (None, width) or not _fits_classes(first, first.scores(X)):
            raise TypeError

    try:
        jax.eval_shape(slice_is_model, model, np.zeros((1, width), np.float32))
    except Exception:
        return
    raise ValueError(
        f"This is a stack of {sizes.pop()[0]} models, such as vmap returns. Evaluate them with "
        "jax.vmap(jc.decision_function, in_axes=(0, None))(models, X), or take one with "
        "jax.tree.map(lambda leaf: leaf[0], models)."
    )


def _refuse_overflow(scores: Array) -> Array:
    """An infinite sum may have either sign in truth. Only a losing class may score -inf."""
    if is_traced(scores):
        return scores
    scores = np.asarray(scores)
    if np.isfinite(scores).all() or np.isfinite(scores.reshape(len(scores), -1).max(1)).all():
        return scores
    raise ValueError("The scores overflow: X is too large for this model. Scale it as in training.")


def _batch_size(rows: int, width: int) -> int:
    """One of a few sizes, which bounds both the compilations and the memory."""
    most = min(max(_BATCH_ENTRIES // width, 1), _LARGEST_BATCH)
    share = even_share(rows, most, 1)
    # Batches of 16 round as a single row does, which scikit-learn checks on 20 rows.
    return 1 if share <= 1 else 16 if share <= 32 else bucket(share)


def _like(X: Any, result: Array) -> Array:
    """JAX arrays in, a JAX array out; NumPy otherwise."""
    return jax.device_put(result) if isinstance(X, jax.Array) and not is_traced(result) else result
