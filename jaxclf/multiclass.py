"""Classifiers for many classes, made of any binary fit."""

import functools
import operator
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.advice import speaking_for
from jaxclf.core.arrays import (
    Array,
    as_leaf,
    is_staged,
    is_traced,
    lenient,
    map_tiles,
    namespace,
    on_host,
)
from jaxclf.core.class_weight import weighted_by_class
from jaxclf.core.data import Data, require, with_targets
from jaxclf.core.digits import map_arrays, split_like
from jaxclf.core.fit import Fit, FitFunction, always, resolve
from jaxclf.core.forms import admitted
from jaxclf.core.info import Info, conclude
from jaxclf.core.invalid import marks_invalid
from jaxclf.core.labels import Classes
from jaxclf.core.members import Members, stack_rows
from jaxclf.core.mesh import fit_sharded
from jaxclf.core.model import Model
from jaxclf.core.pytree import pytree, static
from jaxclf.core.sparse import dense, is_sparse
from jaxclf.core.staged import run_staged, safe_dtype
from jaxclf.core.tasks import checked
from jaxclf.core.threads import spread_over
from jaxclf.core.types import Labels, Matrix

__all__ = [
    "Multilabel",
    "OneVsOne",
    "OneVsRest",
    "Stack",
    "one_vs_one",
    "one_vs_rest",
]

_SIGNS = Classes(np.array([-1, 1]))
_ABSENT_SCORE = -1e30
_PAIR_SCORES_AT_ONCE = 2**23
_FEW_ROWS = 32  # The votes of more are counted faster by compiled code.


def one_vs_rest(fit: FitFunction) -> Fit:
    """Train a binary fit for each class against all others, and predict argmaxₖ scoreₖ(x).

    With an (n, k) `y` of 0 and 1, it trains one for each column, and its model is a `Multilabel`.

    Args:
        fit: any binary fit. A function of your own must be traceable, and take `sample_weight`
            and `classes`.

    Returns:
        A fit with the same options, whose model is a `OneVsRest`. Its `Info` has (k,) entries.

    >>> import jaxclf as jc
    >>> model, info = one_vs_rest(jc.svm.fit)([[0.0], [1.0], [2.0]], ["a", "b", "c"], C=10.0)
    >>> jc.predict(model, [[1.9]]).tolist(), info.converged.tolist()
    (['c'], [True, True, True])
    """
    return _ensemble_of(OneVsRest, fit)


def one_vs_one(fit: FitFunction) -> Fit:
    """Train a binary fit for each pair of classes, and let the pairs vote.

    A class scores votes + s / (3 (|s| + 1)), where s is its summed confidence, which breaks ties.

    Args:
        fit: any binary fit, as for `one_vs_rest`.

    Returns:
        A fit with the same options, whose model is a `OneVsOne`. Its `Info` has an entry for each
        of the k (k - 1) / 2 pairs.

    >>> import jaxclf as jc
    >>> model, info = one_vs_one(jc.svm.fit)([[0.0], [1.0], [2.0]], ["a", "b", "c"], C=10.0)
    >>> jc.predict(model, [[1.1]]).tolist()
    ['b']
    """
    return _ensemble_of(OneVsOne, fit)


@pytree
class _Ensemble(Model):
    """`members.scores` has a column for each member. `present` is 0 for a class with no weight."""

    members: Model
    present: Array
    classes: Classes = static()

    @staticmethod
    def plan(count: int) -> Members:
        raise NotImplementedError

    @classmethod
    def members_for(cls, data: Data) -> Members:
        count = len(data.classes or ())
        return Members.binary(data) if count == 2 else cls.plan(count)

    def combine(self, scores: Array) -> Array:
        """(n, k) class scores from the members' (n, m) scores."""
        raise NotImplementedError

    @property
    def n_features(self) -> int | None:
        return self.members.n_features

    @property
    def takes_sparse(self) -> bool:  # type: ignore[override]
        return self.members.takes_sparse

    def is_quick_on_host(self, X: np.ndarray) -> bool:
        return not is_traced(self.present) and self.members.is_quick_on_host(X)

    def scores(self, X: Array) -> Array:
        scores = self.members.scores(X)
        if len(self.classes) == 2:
            return scores[:, 0]
        return namespace(scores, self.present).where(
            self.present > 0, self.combine(scores), _ABSENT_SCORE
        )


@pytree
class OneVsRest(_Ensemble):
    """Member c tells `classes[c]` from the rest. Two classes need one member."""

    @staticmethod
    def plan(count: int) -> Members:
        return Members(np.arange(count), None)

    def combine(self, scores: Array) -> Array:
        return scores

    def probabilities(self, scores: Array) -> Array:
        """The members' probabilities, whose log-odds their scores are, normalised to sum to one."""
        binary = self.members.probabilities(scores.reshape(len(scores), -1)[:, 0])
        if scores.ndim == 1:
            return binary
        # Several members may round to certainty; the best score must still come first.
        best = scores == scores.max(1, keepdims=True)
        return jax.nn.softmax(jax.nn.log_sigmoid(scores) + 4 * jnp.finfo(scores.dtype).eps * best)


@pytree
class OneVsOne(_Ensemble):
    """Members are the pairs (0, 1), (0, 2), ..., (1, 2), ...; positive votes for the second."""

    plan = staticmethod(Members.pairs)

    def is_quick_on_host(self, X: np.ndarray) -> bool:
        return len(X) <= _FEW_ROWS and _Ensemble.is_quick_on_host(self, X)

    def scores(self, X: Array) -> Array:
        rows = max(_PAIR_SCORES_AT_ONCE // len(self.classes) ** 2, 1)
        score = functools.partial(_Ensemble.scores, self)
        if is_sparse(X) or len(X) <= rows:
            return score(X)
        return map_tiles(lambda _, tile: score(tile), X, rows)

    def combine(self, scores: Array) -> Array:
        (member, side), xp = _rivals(len(self.classes)), namespace(scores, self.present)
        confidence = scores.T[member] * (side * (self.present > 0))[:, :, None]
        wins = (confidence > 0) | (
            (confidence == 0) & ((side < 0) & (self.present > 0))[:, :, None]
        )
        total = confidence.sum(1).T
        return wins.sum(1, dtype=total.dtype).T + total / (3 * (xp.abs(total) + 1))

    def probabilities(self, scores: Array) -> Array:
        return (
            self.members.probabilities(scores)
            if scores.ndim == 1
            else Model.probabilities(self, scores)
        )


@pytree
class Multilabel(Model):
    """Member c says whether a row has label c. Predictions are (n, k) of 0 and 1."""

    members: Model
    classes = None

    n_features, takes_sparse = _Ensemble.n_features, _Ensemble.takes_sparse

    def is_quick_on_host(self, X: np.ndarray) -> bool:
        return self.members.is_quick_on_host(X)

    def scores(self, X: Array) -> Array:
        return self.members.scores(X)

    def probabilities(self, scores: Array) -> Array:
        """(n, k) each label's own probability."""
        return self.members.probabilities(scores.ravel())[:, 1].reshape(scores.shape)

    def decide(self, scores: Array) -> Array:
        return (scores > 0).astype(np.int32)


@functools.lru_cache(maxsize=16)
def _rivals(count: int) -> tuple[np.ndarray, np.ndarray]:
    """For each two classes, the number of their pair, and +1 if the first is its positive one."""
    (positive, negative), member = Members.pairs(count)[:2], np.zeros((count, count), np.int32)
    member[positive, negative] = member[negative, positive] = np.arange(len(positive))
    return member, np.sign(np.arange(count)[:, None] - np.arange(count)).astype(np.int8)


@pytree
class Stack(Model):
    """Binary models of one shape, their leaves stacked along a first axis."""

    models: Model
    width: int = static()
    classes = None

    @property
    def n_features(self) -> int:
        return self.width

    def scores(self, X: Array) -> Array:
        return jax.lax.map(lambda model: model.scores(X), self.models).T

    def probabilities(self, scores: Array) -> Array:
        return jax.tree.map(lambda leaf: leaf[0], self.models).probabilities(scores)


@functools.lru_cache(maxsize=64)
def _ensemble_of(kind: Any, fit: FitFunction) -> Fit:
    """The same fit for the same arguments, so that `jit` knows it again."""
    return _EnsembleFit(kind, fit)


class _EnsembleFit(Fit):
    def __init__(self, kind: Any, fit: FitFunction) -> None:
        self.kind, (self.member, self.preset) = kind, resolve(fit, {})
        inner = self.member.abilities
        path = None if inner.ensemble else inner.path
        self.abilities = replace(
            inner, task=always("labels"), members=None, member=None, path=path, ensemble=kind
        )

    def __call__(self, X: Matrix, y: Labels | None = None, **options: Any) -> tuple[Any, Info]:
        options, inner = {**self.preset, **options}, self.member.abilities
        X, options = admitted(X, options)
        mesh = options.pop("mesh", None)
        with speaking_for(inner.keywords, inner.remedies(options)), lenient():
            if mesh is not None and (mesh.is_multi_process or not inner.spreads_members):
                return fit_sharded(_ensemble_of(self.kind, self.member), mesh, X, y, **options)
            with spread_over(mesh):
                return self._fit(X, y, **options)

    @marks_invalid
    def _fit(
        self, X: Any, y: Any, *, sample_weight: Any = None, classes: Any = None, **options: Any
    ) -> tuple[Model, Info]:
        if isinstance(options.get("init"), _Ensemble | Multilabel):
            options["init"] = options["init"].members
        class_weight, y = options.pop("class_weight", None), dense(y)
        if is_multilabel := self.kind is OneVsRest and namespace(y).ndim(y) == 2:
            data, plan = _label_sets(X, y, sample_weight, class_weight)
        else:
            data = weighted_by_class(checked("labels", X, y, sample_weight, classes), class_weight)
            plan = self.kind.members_for(data)
        members, info = members_fit(self.member)(data, plan, **options)
        info = conclude(info, data.valid, self.member.abilities.ends_at_limit(options))
        members = split_like(members, options.get("init"))
        if is_multilabel:
            return Multilabel(members), info
        present = (data.class_weights() > 0).astype(np.float32)
        return self.kind(members, present, data.classes), info

    def __reduce__(self) -> tuple[Any, ...]:
        return _ensemble_of, (self.kind, functools.partial(self.member, **self.preset))


def members_fit(fit: Fit) -> FitFunction:
    """`fit.abilities.members`, or the general way to do the same."""
    return fit.abilities.members or functools.partial(_fit_each, fit)


def _label_sets(X: Any, y: Any, sample_weight: Any, class_weight: Any) -> tuple[Data, Members]:
    """Rows whose classes are their sets of labels, and a member for each label."""
    if class_weight is not None:
        raise ValueError("class_weight needs one label for each row, but y has several.")
    data = with_targets(X, y, sample_weight)
    y, columns = data.y, data.y.shape[1]
    message = f"y has shape {y.shape}: it must be (n,) labels, or several columns of 0 and 1."
    valid = require((y == 0) | (y == 1), message) & require(columns > 1, message)
    sets, codes = y, np.arange(len(y))
    if namespace(y) is np:  # Equal rows with equal labels can then be merged.
        sets, codes = np.unique(y, return_inverse=True, axis=0)
    data = replace(data, y=codes.astype(np.int32), classes=Classes(np.arange(len(sets))))
    return data.requiring(valid), Members(np.arange(columns), None, sets > 0)


def _fit_each(
    fit: Fit, data: Data, members: Members, *, init: Stack | None = None, **options: Any
) -> tuple[Stack, Info]:
    """Train the members in turn if `fit` can, which keeps Ctrl-C; or else by one `lax.map`."""
    rows = None if members.negative is None or is_traced(data.y) else stack_rows(members.rows(data))
    each = np.arange(len(members.positive)), rows, init and init.models

    def arrays(dtype: Any) -> tuple[Any, ...]:
        X, weight = (array.astype(dtype) for array in (dense(data.X), data.weight))
        return X, data.y, weight, members, each

    if fit.abilities.member and not is_staged(data, init, options):
        models, info = _in_turn(fit.abilities.member, data, members, each, options)
    else:
        models, info = run_staged(_map_members, fit, arrays, safe_dtype(data), options)
    return Stack(map_arrays(as_leaf, models), data.X.shape[1]), jax.tree.map(on_host, info)


def _in_turn(
    fit_member: FitFunction, data: Data, members: Members, each: Any, options: dict[str, Any]
) -> tuple[Model, Info]:
    results = []
    for member in range(len(members.positive)):
        own = map_arrays(operator.itemgetter(member), each)
        chosen, is_positive, weight, warm = _member_problem(data.y, data.weight, members, own)
        problem = replace(
            data,
            X=data.X[chosen],
            y=is_positive.astype(data.y.dtype),
            weight=weight,
            classes=_SIGNS,
            class_factors=None,
        )
        results.append(fit_member(problem, **warm, **options))
    with jax.enable_x64(True):  # With all their digits.
        return jax.tree.map(lambda *leaves: np.stack(leaves), *results)


def _map_members(
    fit: Fit, X: Array, y: Array, weight: Array, members: Members, each: Any, **options: Any
) -> tuple[Model, Info]:
    def fit_member(own: Any) -> tuple[Model, Info]:
        chosen, is_positive, share, warm = _member_problem(y, weight, members, own)
        labels = jnp.where(is_positive, 1, -1)
        return fit(X[chosen], labels, sample_weight=share, classes=(-1, 1), **warm, **options)

    return jax.lax.map(fit_member, each)


def _member_problem(
    y: Array, weight: Array, members: Members, own: Any
) -> tuple[Any, Array, Array, dict[str, Any]]:
    """One member's rows, which of them are positive, their weights, and its warm start."""
    xp, (member, rows, start) = namespace(y, weight, own), own
    chosen, real = (slice(None), 1) if rows is None else rows
    sign = members.sign(member, y[chosen])
    share, is_positive = weight[chosen] * real * (sign != 0), sign > 0
    # A pair of two absent classes never votes, but its fit must not fail.
    share = xp.where(share.any(), share, 1)
    # A fit needs both labels, so a row without weight stands in for an absent class.
    spare = (is_positive == is_positive[0]).all() & (xp.arange(len(sign)) == share.argmin())
    warm = {} if start is None else {"init": start}
    return chosen, is_positive ^ spare, xp.where(spare, 0, share), warm
