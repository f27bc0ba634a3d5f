"""LIBSVM's model files, as `svm-train` writes them and `svm-predict` reads them."""

import dataclasses
from typing import Any

import numpy as np

from jaxclf.calibration.model import Calibrated, WithProbabilities
from jaxclf.core.files import PathLike, write_atomically
from jaxclf.core.labels import Classes
from jaxclf.core.model import Model
from jaxclf.core.sparse import dense
from jaxclf.core.types import Labels
from jaxclf.io.data_files import FileModel
from jaxclf.io.files import MOST_ENTRIES, read_text
from jaxclf.io.libsvm_data import Indices, parse_rows
from jaxclf.io.libsvm_layout import pack, reorder, reorder_pairs, unpack
from jaxclf.io.libsvm_votes import LibsvmVotes
from jaxclf.kernels import RBF, Linear, Polynomial, Sigmoid
from jaxclf.multiclass import OneVsOne
from jaxclf.svm.model import KernelModel
from jaxclf.svm.sparse import is_mostly_empty

__all__ = ["load_libsvm", "parse_libsvm", "save_libsvm"]

_KERNELS: dict[str, Any] = {
    "linear": Linear,
    "polynomial": Polynomial,
    "rbf": RBF,
    "sigmoid": Sigmoid,
}
_CLASSIFIERS = ("c_svc", "nu_svc")
_ONE_SCORE = {"one_class": Classes([-1, 1]), "epsilon_svr": None, "nu_svr": None}


def load_libsvm(path: PathLike, *, n_features: int | None = None) -> FileModel:
    """Read a model of `svm-train`'s. It computes in float64, and predicts as `svm-predict` does.

    Args:
        path: The file.
        n_features: The width of `X`, which the file does not say; by default, as far as its
            support vectors reach.

    Returns:
        The model, which scores arrays and files.

    >>> import pathlib, tempfile, jaxclf as jc
    >>> folder = tempfile.TemporaryDirectory()
    >>> path = pathlib.Path(folder.name, "model")
    >>> save_libsvm(path, jc.svm.fit([[0.0], [1.0]], [3, 7])[0])
    >>> jc.predict(load_libsvm(path), [[0.9]]).tolist()
    [7]
    >>> folder.cleanup()
    """
    return parse_libsvm(read_text(path), path, n_features)


def parse_libsvm(text: str, path: PathLike, n_features: int | None = None) -> FileModel:
    """`load_libsvm` of a file that has been read."""
    if text.startswith("solver_type"):
        raise ValueError(
            f"{path} is a LIBLINEAR model, which jaxclf does not read. Apply it with "
            "liblinear-predict, or train again with --model linear-svm or logistic."
        )
    head, found, body = text.partition("\nSV")
    try:
        if not found or not body.endswith("\n"):
            raise ValueError("it is truncated, or lacks its last line end")
        header = {words[0]: words[1:] for words in map(str.split, head.splitlines()) if words}
        return _assemble(header, [line for line in body.splitlines() if line.strip()], n_features)
    except ValueError as error:
        raise ValueError(
            f"{path} is not a usable LIBSVM model: {str(error).rstrip('.')}."
        ) from error


def _assemble(header: dict[str, list[str]], lines: list[str], width: int | None) -> FileModel:
    def numbers(name: str, count: int = 1, dtype: type = float) -> np.ndarray:
        values: np.ndarray = np.array(header.get(name, []), float)
        valid = np.isfinite(values).all() and (dtype is float or not (values % 1).any())
        if len(values) != count or not valid:
            raise ValueError(f"its {name} line must hold {count} {dtype.__name__}(s)")
        return values.astype(dtype)

    def choice(name: str, known: Any) -> str:
        if (value := " ".join(header.get(name, []))) not in known:
            raise ValueError(f"its {name} is {value!r}, and not one of {', '.join(known)}")
        return value

    kind = choice("svm_type", (*_CLASSIFIERS, *_ONE_SCORE))
    family = _KERNELS[choice("kernel_type", _KERNELS)]
    names = _parameters(family)
    values = {name: numbers(name, 1, int if name == "degree" else float).item() for name in names}
    for name in ("gamma", "degree"):
        if values.get(name, 0) < 0:
            raise ValueError(f"its {name} is {values[name]:g}, but must not be negative")
    kernel = family(**values)
    counts = numbers("total_sv", 1, int)
    if counts[0] != len(lines):
        raise ValueError(f"it is truncated or altered: {len(lines)} of {counts[0]} vectors follow")
    if kind in _CLASSIFIERS:
        labels = numbers("label", numbers("nr_class", 1, int).item(), int)
        if len(set(labels)) < max(len(labels), 2):
            raise ValueError("its label line must hold two or more distinct labels")
        counts = numbers("nr_sv", len(labels), int)
        if counts.sum() != len(lines) or (counts < 0).any():
            raise ValueError("its nr_sv line does not add up to total_sv")
    rho = numbers("rho", max(len(counts) * (len(counts) - 1) // 2, 1))
    coef, vectors, indices = _read_vectors(lines, max(len(counts) - 1, 1), width)
    model = unpack(kernel, vectors, counts, coef, rho)
    if kind in _ONE_SCORE:
        return FileModel(dataclasses.replace(model, classes=_ONE_SCORE[kind]), indices)
    sigmoids = (
        [-numbers("probA", len(rho)), numbers("probB", len(rho))] if "probA" in header else []
    )
    votes = LibsvmVotes(model, tuple(labels.tolist()), Classes(np.sort(labels)), *sigmoids)
    return FileModel(votes, indices)


def _read_vectors(lines: list[str], columns: int, width: int | None) -> tuple[Any, Any, Indices]:
    parts = [line.split(None, columns) for line in lines]
    try:
        coef = np.array([part[:columns] for part in parts], float).reshape(len(lines), columns)
        np.asarray_chkfinite(coef)
    except ValueError as error:
        raise ValueError(f"each vector must begin with {columns} coefficient(s)") from error
    rows = parse_rows("\n".join(["0 " + "".join(p[columns:]) for p in parts] or ["0"]), "after SV")
    indices = Indices.learn(rows)
    if width is not None and width < indices.width:
        raise ValueError(f"it has {indices.width} features, but n_features is {width}")
    indices = Indices(indices.base, width or max(indices.width, 1))
    vectors = indices.encode(rows)[: len(lines)]
    if is_mostly_empty(vectors):
        return coef, vectors, indices
    if len(lines) * indices.width > MOST_ENTRIES:
        raise ValueError(f"its vectors have more than the limit of {MOST_ENTRIES:,} entries")
    return coef, vectors.toarray(), indices


def save_libsvm(path: PathLike, model: Model, *, order: Labels | None = None) -> None:
    """Write a kernel SVM for `svm-predict`.

    Args:
        path: The file.
        model: A single kernel SVM, or a one-vs-one ensemble, with one of LIBSVM's kernels. If
            it is calibrated, `svm-predict -b 1` gives its probabilities.
        order: (n,) the training labels, to list the classes by their first appearance, as
            `svm-train` does; otherwise they are sorted. LIBSVM gives tied votes to the first.

    >>> import pathlib, tempfile, jaxclf as jc
    >>> folder = tempfile.TemporaryDirectory()
    >>> path = pathlib.Path(folder.name, "model")
    >>> save_libsvm(path, jc.svm.fit([[0.0], [1.0]], [3, 7])[0])
    >>> path.read_text().splitlines()[0]
    'svm_type c_svc'
    >>> folder.cleanup()
    """
    base = 1
    if isinstance(model, FileModel):
        if not isinstance(model.layout, Indices):
            raise ValueError("LIBSVM's format cannot hold the columns of a model trained on CSV.")
        model, base = model.model, model.layout.base
    model = model.calibrated if isinstance(model, WithProbabilities) else model
    slope, offset = (getattr(model, name, None) for name in ("slope", "offset"))
    model = model.model if isinstance(model, Calibrated) else model
    inner = model.members if isinstance(model, OneVsOne | LibsvmVotes) else model
    if not isinstance(inner, KernelModel) or (inner is model and inner.coef.ndim > 1):
        raise ValueError(
            f"LIBSVM's format holds a kernel SVM, alone or one-vs-one, and not this "
            f"{type(model).__name__}. Use jc.save."
        )
    # A classifier has coefficients of both signs.
    one_class = inner is model and model.classes == (-1, 1) and model.coef.min() >= 0
    kind = "epsilon_svr" if model.classes is None else "one_class" if one_class else "c_svc"
    packed = pack(inner, pairs=kind == "c_svc")
    header = {"svm_type": [kind], **_kernel_lines(inner.kernel)}
    header |= {"nr_class": [max(len(packed.counts), 2)], "total_sv": [len(packed.places)]}
    if kind == "c_svc":
        labels = _whole_labels(model)
        listed = [
            int(label)
            for label in dict.fromkeys([*(() if order is None else np.asarray(order)), *labels])
        ]
        places = np.array([labels.index(label) for label in listed])
        packed = reorder(packed, places)
        header["label"] = listed
        if slope is not None:
            header["probA"] = reorder_pairs(-np.asarray(slope), places, turned=1).tolist()
            header["probB"] = reorder_pairs(np.asarray(offset), places, turned=-1).tolist()
        header["nr_sv"] = packed.counts.tolist()
    header["rho"] = packed.rho.tolist()
    lines = [" ".join(map(str, [name, *values])) for name, values in header.items()]
    lines += ["SV", *_vector_lines(inner, packed.places, packed.coef, base), ""]
    write_atomically(path, "\n".join(lines).encode())


def _kernel_lines(kernel: Any) -> dict[str, list[Any]]:
    names = [name for name, family in _KERNELS.items() if type(kernel) is family]
    values = {name: getattr(kernel, name) for name in _parameters(kernel)}
    if not names or any(map(np.ndim, values.values())):
        raise ValueError(f"LIBSVM has no kernel like {kernel}. Use jc.save.")
    numbers = {name: [np.asarray(value).item()] for name, value in values.items()}
    return {"kernel_type": names, **numbers}


def _parameters(kernel: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(kernel) if not field.kw_only]


def _whole_labels(model: Any) -> list[int]:
    labels = getattr(model, "labels", model.classes)
    if not all(isinstance(n, int | float) and n % 1 == 0 and abs(n) < 2**31 for n in labels):
        raise ValueError(f"LIBSVM's labels are 32-bit integers, and {labels} are not.")
    return list(map(int, labels))


def _vector_lines(model: KernelModel, places: np.ndarray, coef: np.ndarray, base: int) -> list[str]:
    vectors = model.stored_vectors()[places]
    origin = 0.0 if model.origin is None else np.asarray(model.origin, np.float64)
    lines: list[str] = []
    for place, weights in enumerate(coef.tolist()):
        vector = dense(vectors[place]) + origin
        # What was 0 before it was centred comes back as a rounding error.
        shown = abs(vector) > np.finfo(vectors.dtype).eps * abs(origin)
        vector = np.where(shown, vector, 0)
        shown[[0, -1]] |= not lines  # So that a reader finds the first and the last index.
        entries = zip(np.flatnonzero(shown) + base, vector[shown].tolist(), strict=True)
        lines.append(" ".join([*map(repr, weights), *(f"{i}:{value!r}" for i, value in entries)]))
    return lines
