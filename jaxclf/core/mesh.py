"""`mesh=`: a fit's rows sharded over devices and hosts, through the same traced solver."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from jaxclf.core.arrays import Array, as_leaf, bucket, is_staged, pad_rows
from jaxclf.core.class_weight import class_factors
from jaxclf.core.data import Data
from jaxclf.core.digits import map_arrays
from jaxclf.core.fit import Fit
from jaxclf.core.info import Info, conclude
from jaxclf.core.labels import Classes
from jaxclf.core.model import Model
from jaxclf.core.sparse import is_sparse
from jaxclf.core.staged import run_staged, safe_dtype
from jaxclf.core.tasks import checked

#: The one axis of the mesh that is current while a sharded fit is traced.
ROWS = "jaxclf_rows"


def row_shards() -> int:
    """Over how many devices the fit that is being traced has its rows; 0 without a mesh."""
    return jax.sharding.get_abstract_mesh().shape.get(ROWS, 0)


def shard_rows(tree: Any) -> Any:
    """Have work on these arrays divided by rows, if the fit that is being traced has a mesh."""
    return jax.lax.with_sharding_constraint(tree, PartitionSpec(ROWS)) if row_shards() else tree


def fit_sharded(
    fit: Fit, mesh: Mesh, X: Any, y: Any = None, *, sample_weight: Any = None, **options: Any
) -> tuple[Any, Info]:
    """`fit` under `jit` on all hosts' rows. Every host gets the whole model."""
    if is_staged(X, y, sample_weight, options) or is_sparse(X):
        raise ValueError("mesh= needs concrete, dense rows, outside jit, vmap and grad.")
    mesh = Mesh(mesh.devices.ravel(), (ROWS,), axis_types=(AxisType.Auto,))
    data = _checked(fit, mesh, X, y, sample_weight, options)
    n, local = len(data.X), len(mesh.local_devices)
    hosts = _from_all_hosts(
        mesh, (n, -(-n // local), safe_dtype(data) == np.float64, data.X.shape[1])
    )
    if len(set(hosts[:, 3])) > 1:
        raise ValueError(f"X has different numbers of features on the hosts: {hosts[:, 3]}.")
    rows = local * bucket(hosts[:, 1].max())

    def distribute(array: np.ndarray, dtype: Any, repeat: bool = False) -> Array:
        padded = pad_rows(array, rows, dtype if array.dtype.kind == "f" else None, repeat=repeat)
        return jax.make_array_from_process_local_data(
            NamedSharding(mesh, PartitionSpec(ROWS)), padded
        )

    def arrays(dtype: Any) -> Any:
        X, y = jax.tree.map(lambda array: distribute(array, dtype, True), (data.X, data.y))
        return X, y, distribute(data.weight, dtype)

    first = hosts[: jax.process_index(), 0].sum()
    numbers = distribute(np.arange(first, first + n, dtype=np.int32), None)
    with jax.set_mesh(mesh):
        dtype = np.float64 if hosts[:, 2].any() else np.float32
        result = run_staged(_weighted, fit, arrays, dtype, options)
        with jax.enable_x64(True):
            model, info = jax.tree.map(
                lambda node: node.without_idle_rows(numbers) if _keeps_rows(node) else node,
                result,
                is_leaf=_keeps_rows,
            )
            whole = jax.jit(_same, out_shardings=PartitionSpec())((model, info))
    model, info = map_arrays(lambda leaf: np.asarray(leaf.addressable_data(0)), whole)
    model = map_arrays(as_leaf, model)
    info = conclude(info, ends_at_limit=fit.abilities.ends_at_limit(options))
    return _relabelled(model, data.classes), info


def _checked(fit: Fit, mesh: Mesh, X: Any, y: Any, weight: Any, options: dict[str, Any]) -> Data:
    """This host's rows. For a classifier, `options["classes"]` becomes the labels' codes."""
    classes = options.get("classes")
    if fit.takes_labels(y, options) and classes is None and mesh.is_multi_process:
        raise ValueError("A host may not hold every label: with several hosts, pass classes=.")
    data = checked(fit.abilities.task(y, options), X, y, weight, classes)
    if data.classes is not None:
        if isinstance(options.get("class_weight"), Mapping):
            options["class_weight"] = class_factors(data, options["class_weight"])
        options["classes"] = tuple(range(len(data.classes)))
    return data


def _relabelled(model: Model, classes: Classes | None) -> Model:
    return model if classes is None else replace(model, classes=classes)  # type: ignore[call-arg]


def _from_all_hosts(mesh: Mesh, numbers: tuple[Any, ...]) -> np.ndarray:
    from jax.experimental.multihost_utils import process_allgather

    own = np.array(numbers, np.int32)
    return np.asarray(process_allgather(own)) if mesh.is_multi_process else own[None]


def _weighted(fit: Callable[..., Any], X: Array, y: Array, weight: Array, **options: Any) -> Any:
    return fit(X, y, sample_weight=weight, **options)


def _keeps_rows(node: Any) -> bool:
    return hasattr(node, "without_idle_rows")


def _same(tree: Any) -> Any:
    return tree
