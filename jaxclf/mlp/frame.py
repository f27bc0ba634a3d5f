"""The centred and scaled coordinates in which a network is trained."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from jaxclf.core.arrays import (
    Array,
    as_leaf,
    bucket,
    certainly,
    is_traced,
    namespace,
    on_host,
    pad_rows,
    working_dtype,
)
from jaxclf.core.data import Data
from jaxclf.core.digits import map_arrays
from jaxclf.core.moments import bulk, weighted_mean
from jaxclf.core.origin import shifted_bias, unshifted
from jaxclf.core.pytree import declared_fields
from jaxclf.core.sparse import dense, is_sparse
from jaxclf.core.sparse_rows import SparseRows, as_bcoo
from jaxclf.mlp.losses import Terms, rescaled, resolve_loss
from jaxclf.mlp.network import Network

_MEAN_SAMPLE = 1024
_EXTREME = 256  # A feature whose spread is this far from 1 gets a unit of its own.
_DISTANT_LEVEL = 1e3  # Targets this many deviations from zero need a float64 bias.
_L2 = 1e-4
_MULTILABEL_L2 = 3e-3  # That loss is a sum over labels, and so outweighs a small penalty.


class Resumption(NamedTuple):
    """An optimizer's state, with the coordinates that it belongs to."""

    optimizer: Any
    origin: Array
    unit: Array | None


class Frame(NamedTuple):
    """The coordinates of training: rows less `origin`, and regression targets less `level`.

    The optimizer sees the first weights times their feature's `unit`; None stands for ones.
    """

    origin: Array
    unit: Array | None
    level: Array
    variance: Any
    dtype: np.dtype
    sparse: bool

    @classmethod
    def around(
        cls, data: Data, model: Network, centre: Any, state: Any, *, l2: Any, l1: Any
    ) -> Frame:
        """The coordinates for `centre`, or those in which an optimizer's `state` was made."""
        origin, unit, level, variance = np.zeros(model.n_features), None, np.zeros(()), 1.0
        if centre is not True:
            origin = origin + centre
        elif isinstance(state, Resumption):
            # Around its own mean, a small batch would hide most of what it has to teach.
            origin, unit = on_host(state.origin), state.unit
        elif len(data.weight) > 1:
            penalised = l1 is not None or not certainly(l2 == 0)
            origin, unit = _origin_and_unit(data, penalised)
        if not isinstance(state, Resumption):
            origin = origin.astype(data.X.dtype)  # Subtracting within one type is quicker.
        if model.head == "regression":
            mean = weighted_mean(data.y, data.weight)
            variance = weighted_mean((data.y - mean) ** 2, data.weight).mean()
            level, variance = mean * (centre is not False), variance + (variance == 0)
        dtype = working_dtype(data.X)
        unit = None if unit is None else on_host(unit).astype(dtype)
        return cls(origin, unit, level, variance, dtype, is_sparse(data.X))

    def ordinary_loss(self, model: Network) -> Any:
        """About that of a network that has learned nothing."""
        return 1 + self.variance * len(model.biases[-1]) * (model.head == "regression")

    def strengths(self, l1: Any, model: Network) -> Any:
        """`l1` for each weight matrix and 0 for each bias, in the order of the leaves."""
        if l1 is None:
            return None
        first = l1 if self.unit is None else l1 / self.unit[:, None]
        layers = len(model.weights)
        return [first] + [l1] * (layers - 1) + [0.0] * layers

    def rows(self, data: Data, batch_size: int | None) -> tuple[tuple[Any, Array], Array]:
        """Rows and weights for the solver."""
        if data.X.shape[1] != len(self.origin):
            raise ValueError(f"X has {data.X.shape[1]} features, not {len(self.origin)}.")
        n = len(data.weight)
        size = n if batch_size is None else bucket(n)
        if self.sparse and is_sparse(data.X):
            X = (as_bcoo if batch_size is None else SparseRows.of)(data.X, self.dtype)
        else:
            X = pad_rows(dense(data.X), size, self.dtype, None if self.sparse else self.origin)
        y = pad_rows(data.y, size, self.dtype, self.level)
        return (X, y), (data.weight / data.weight.sum()).astype(self.dtype)

    def terms(self, model: Network, l2: Any, dropout: Any, loss: str | None) -> Terms:
        if l2 is None:
            l2 = _MULTILABEL_L2 if model.head == "multilabel" else _L2 * self.variance
        origin = self.origin.astype(self.dtype) if self.sparse else None
        return Terms(l2, dropout, origin, self.unit, resolve_loss(loss, model.head))

    def enter(self, model: Network, fresh: bool) -> Network:
        """The network in these coordinates, where a fresh one is taken to be already."""
        if fresh:
            return model
        xp = namespace(model, self.origin, self.level)
        biases = [shifted_bias(model.weights[0], model.biases[0], self.origin), *model.biases[1:]]
        biases[-1] = xp.asarray(biases[-1]) - self.level
        # A new network, since `replace` would pass on a traced one's float64 remainders as leaves.
        fields = {field.name: getattr(model, field.name) for field in declared_fields(model)}
        fields["biases"] = tuple(biases)
        model = type(model)(**fields)
        model = model if self.unit is None else rescaled(model, 1 / self.unit)
        return map_arrays(lambda leaf: xp.asarray(leaf, self.dtype), model)

    def leave(self, model: Network, start: Network) -> Network:
        """The inverse of `enter`, in the structure of the `start` that entered."""
        model = rescaled(model, self.unit)
        weights, biases = list(model.weights), list(model.biases)
        weights[0], biases[0] = unshifted(weights[0], biases[0], self.origin, self.dtype)
        if model.head == "regression":
            last = namespace(biases, self.level).asarray(biases[-1]) + self.level
            distant = certainly(abs(last).max() >= _DISTANT_LEVEL * self.variance**0.5)
            biases[-1] = last if distant else last.astype(biases[-1].dtype)
        return dataclasses.replace(
            start, weights=tuple(map(as_leaf, weights)), biases=tuple(map(as_leaf, biases))
        )


def _origin_and_unit(data: Data, penalised: bool) -> tuple[Array, Array | None]:
    """Each feature's mean, unless wild cells drag it from the bulk; and a power of two, or 1."""
    sampled = certainly(data.weight == data.weight[0]) and not is_sparse(data.X)
    stride = -(-len(data.weight) // _MEAN_SAMPLE) if sampled else 1
    mean = weighted_mean(data.X if stride == 1 else data.X[::stride], data.weight[::stride])
    if is_sparse(data.X) and is_traced(data.X):  # Its bulk could be found only in a dense copy.
        return mean, None
    middle, spread = bulk(data)
    xp = namespace(mean, middle)
    origin = xp.where(abs(mean - middle) <= xp.maximum(2 * spread, 1), mean, middle)
    # Under a penalty, a tiny feature cannot afford the weight that it would need.
    tiny = (spread < 1 / _EXTREME) & (spread > 1e-6 * abs(middle)) & (not penalised)
    extreme = (spread > _EXTREME) | tiny
    if certainly(~extreme):
        return origin, None
    xp = namespace(spread)
    return origin, xp.ldexp(xp.ones_like(spread), xp.frexp(spread)[1] * extreme)
