"""`jaxclf predict`."""

from pathlib import Path
from typing import Any

import numpy as np

from jaxclf.cli.terminal import inert, say
from jaxclf.core.model import Model
from jaxclf.io.data_files import FileModel
from jaxclf.io.files import listing
from jaxclf.io.libsvm_data import Indices
from jaxclf.io.libsvm_model import load_libsvm
from jaxclf.io.saving import load

__all__ = ["predict_file"]


def predict_file(model_path: Path, path: Path, dialect: dict[str, Any]) -> None:
    model = _open_model(model_path)
    data = model.read(path, **dialect)
    predictions = model.predict_rows(data)
    truth, known = model.layout.targets(data, numeric=model.classes is None)
    print("\n".join(inert(str(value)) for value in predictions), flush=True)
    if known.any():
        _report(model, predictions[known], truth[known])


def _open_model(path: Path) -> FileModel:
    model = load_libsvm(path) if _is_libsvm(path) else load(path)
    if isinstance(model, FileModel):
        return model
    if not isinstance(model, Model) or model.n_features is None:
        raise ValueError(
            f"{path} holds a {type(model).__name__}, which cannot be applied to a file."
        )
    return FileModel(model, Indices(1, model.n_features))


def _is_libsvm(path: Path) -> bool:
    with path.open("rb") as file:
        return b"svm_type" in file.read(16)


def _report(model: FileModel, predictions: np.ndarray, truth: np.ndarray) -> None:
    if model.classes is None:
        error = np.sqrt(np.mean((predictions - truth) ** 2))
        say(f"Root mean squared error: {error:.6g} ({len(truth)} rows)")
        return
    known = np.asarray(model.classes)
    if truth.dtype.kind == "U":  # A CSV file's labels are text, and a one-class SVM's are not.
        predictions, known = predictions.astype(str), known.astype(str)
    if strangers := np.setdiff1d(truth, known).tolist():
        say(f"warning: The model does not know the label(s) {listing(map(repr, strangers))}.")
    right = int((predictions == truth).sum())
    say(f"Accuracy: {right / len(truth):.2%} ({right}/{len(truth)})")
