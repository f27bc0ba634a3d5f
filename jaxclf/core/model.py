"""What a model is, and the three calls that evaluate any model."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arrays import (
    Array,
    bucket,
    even_share,
    is_staged,
    is_traced,
    pad_rows,
    precision,
)
from jaxclf.core.data import features
from jaxclf.core.labels import Classes
from jaxclf.core.sparse import dense, is_sparse

_LARGEST_BATCH, _BATCH_ENTRIES = 8192, 2**21


class Model:
    """Base of all models. A subclass is a `@pytree` that has `classes` and defines `scores`."""

    #: The sorted labels, as a static field; None for a regression.
    classes: Classes | None
    #: Whether `scores` takes a sparse matrix. Otherwise it gets dense batches of one.
    takes_sparse: ClassVar[bool] = False

    @property
    def n_features(self) -> int | None:
        """The width that `X` must have, if the model knows it."""
        return None

    def scores(self, X: Array) -> Array:
        """(n,) scores for two classes or one target, and (n, k) otherwise; a pure function.

        `X` keeps its float64 if the model has a float64 leaf, so centre first and cast after.
        """
        raise NotImplementedError

    def probabilities(self, scores: Array) -> Array:
        """(n, k) class probabilities, from the result of `scores`."""
        raise TypeError(f"{type(self).__name__} gives no probabilities; fit it with jc.calibrate.")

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


def decision_function(model: Model, X: Any) -> Array:
    """Scores of the rows of `X`: positive for `classes[1]` of two, or else a column per class."""
    return _like(X, _evaluate(model, X, False))


def predict_proba(model: Model, X: Any) -> Array:
    """(n, k) probabilities, a column for each of `model.classes`."""
    return _like(X, _evaluate(model, X, True))


def predict(model: Model, X: Any) -> Array:
    """A label, as it was given to the fit, or a target for each row of `X`."""
    return model.decide(_evaluate(model, X, False))


def _evaluate(model: Model, X: Any, probabilities: bool) -> Array:
    X, _ = features(X)
    n, width = X.shape
    if model.n_features not in (None, width):
        raise ValueError(f"X has {width} features, but the model expects {model.n_features}.")
    if is_sparse(X) and model.takes_sparse:
        scores = model.scores(X)
        return model.probabilities(scores) if probabilities else scores
    leaves = jax.tree.leaves(model)
    if is_staged(*leaves, X):
        return _apply(model, dense(X), probabilities)

    wide = any(getattr(leaf, "dtype", None) == np.float64 for leaf in leaves)
    dtype = X.dtype if wide else np.float32
    size = _batch_size(n, width)

    def batch(start: int) -> Array:
        rows = dense(X[start : start + size])
        return rows if (len(rows), rows.dtype) == (size, dtype) else pad_rows(rows, size, dtype)

    with precision(np.float64 if wide else dtype):
        if n > size:
            model = jax.device_put(model)
        batches = [_apply(model, batch(start), probabilities) for start in range(0, n or 1, size)]
    result = np.concatenate([np.asarray(batch) for batch in batches])[:n]
    if _overflowed(result):
        raise ValueError(
            "The scores overflow: X is too large for this model. Scale it as in training."
        )
    return result


def _overflowed(scores: np.ndarray) -> bool:
    """An infinite sum may have either sign in truth. Only a losing class may score -inf."""
    if np.isfinite(scores).all():
        return False
    return not np.isfinite(scores.reshape(len(scores), -1).max(1)).all()


def _batch_size(rows: int, width: int) -> int:
    """One of a few sizes, which bounds both the compilations and the memory."""
    most = min(max(_BATCH_ENTRIES // width, 1), _LARGEST_BATCH)
    share = even_share(rows, most, 1)
    # Batches of 16 round as a single row does, which scikit-learn checks on 20 rows.
    return 1 if share <= 1 else 16 if share <= 32 else bucket(share)


@jax.jit(static_argnums=2)
def _apply(model: Model, X: Array, probabilities: bool) -> Array:
    scores = model.scores(X)
    return model.probabilities(scores) if probabilities else scores


def _like(X: Any, result: Array) -> Array:
    """JAX arrays in, a JAX array out; NumPy otherwise."""
    return jax.device_put(result) if isinstance(X, jax.Array) and not is_traced(result) else result
