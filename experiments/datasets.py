"""The public data sets, as float32 NumPy arrays or CSR matrices."""

import argparse
import bz2
import dataclasses
import gzip
import io
import lzma
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

__all__ = ["Datasets", "MissingData", "Split", "StandIns", "add_data_options", "generated"]

_LIBSVM_PAGE = "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/"
_FASHION_PAGE = (
    "https://github.com/zalandoresearch/fashion-mnist and in Debian's dataset-fashion-mnist"
)
_DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")
_UNPACK = {"": bytes, ".xz": lzma.decompress, ".bz2": bz2.decompress, ".gz": gzip.decompress}

#: The training file, the test file and the number of classes.
_FILES = {
    "a9a": ("a9a", "a9a.t", 2),
    "dna": ("dna.scale", "dna.scale.t", 3),
    "ijcnn1": ("ijcnn1", "ijcnn1.val", 2),  # The test rows are the last of the training rows.
    "letter": ("letter.scale", "letter.scale.t", 26),
    "pendigits": ("pendigits", "pendigits.t", 10),
    "satimage": ("satimage.scale", "satimage.scale.t", 6),
    "sector": ("sector.scale", "sector.t.scale", 105),
    "svmguide1": ("svmguide1", "svmguide1.t", 2),
    "svmguide3": ("svmguide3", "svmguide3.t", 2),
    "w8a": ("w8a", "w8a.t", 2),
}


class MissingData(FileNotFoundError):
    """A file is not in its folder. The message says where it is published."""


class Split(NamedTuple):
    X: Any
    y: np.ndarray
    X_test: Any
    y_test: np.ndarray

    def scaled(self) -> Split:
        """Each dense feature mapped to [-1, 1] by the training rows."""
        low, high = self.X.min(0), self.X.max(0)
        return self._mapped((high + low) / 2, (high - low) / 2)

    def standardised(self) -> Split:
        """Each dense feature at mean 0 and variance 1 over the training rows."""
        return self._mapped(self.X.mean(0, np.float64), self.X.std(0, np.float64))

    def _mapped(self, centre: np.ndarray, unit: np.ndarray) -> Split:
        centre, unit = centre.astype(np.float32), np.where(unit, unit, 1).astype(np.float32)
        return self._replace(X=(self.X - centre) / unit, X_test=(self.X_test - centre) / unit)


def generated(rows: int, features: int, classes: int = 2, seed: int = 0) -> Split:
    """Overlapping Gaussian clusters, three to a class, and a quarter as many test rows."""
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(3 * classes, features)) * 3 / np.sqrt(features)
    cluster = rng.integers(len(centres), size=rows + rows // 4)
    X = (centres[cluster] + rng.normal(size=(len(cluster), features))).astype(np.float32)
    y = cluster % classes
    return Split(X[:rows], y[:rows], X[rows:], y[rows:])


@dataclasses.dataclass(frozen=True)
class Datasets:
    """Reads data sets from their folders. A file may be plain, `.xz`, `.bz2` or `.gz`."""

    folder: Path = Path("data")
    fashion_folder: Path = _DEBIAN_FASHION
    seed: int = 0

    def libsvm(self, name: str, *, sparse: bool = False) -> Split:
        """A data set of the LIBSVM page, with its published split."""
        from sklearn.datasets import load_svmlight_files

        files = [io.BytesIO(_read(self.folder / file, _LIBSVM_PAGE)) for file in _FILES[name][:2]]
        X, y, X_test, y_test = load_svmlight_files(files, dtype=np.float32)
        layout = _narrow_indices if sparse else lambda matrix: matrix.toarray()
        return Split(layout(X), y.astype(int), layout(X_test), y_test.astype(int))

    def fashion(self, rows: int = 60_000, *, odd_even: bool = False) -> Split:
        """The first `rows` training images of Fashion-MNIST and all test images, divided by 255."""

        def part(prefix: str, rows: int | None) -> tuple[np.ndarray, np.ndarray]:
            images = _read(self.fashion_folder / f"{prefix}-images-idx3-ubyte", _FASHION_PAGE)
            labels = _read(self.fashion_folder / f"{prefix}-labels-idx1-ubyte", _FASHION_PAGE)
            X = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 784)[:rows]
            y = np.frombuffer(labels, np.uint8, offset=8)[:rows].astype(int)
            return X / np.float32(255), y % 2 if odd_even else y

        return Split(*part("train", rows), *part("t10k", None))

    def generated(self, rows: int, features: int, classes: int = 2) -> Split:
        return generated(rows, features, classes, self.seed)

    def drawn(self, problem: Any) -> Split:
        """The rows of a regime's problem."""
        return problem.split()


class StandIns(Datasets):
    """Small generated data in place of every data set, to check that an experiment runs."""

    def libsvm(self, name: str, *, sparse: bool = False) -> Split:
        from scipy.sparse import csr_array

        split = self.generated(0, 0, _FILES[name][2])
        if sparse:
            return split._replace(X=csr_array(split.X), X_test=csr_array(split.X_test))
        return split

    def fashion(self, rows: int = 60_000, *, odd_even: bool = False) -> Split:
        return self.generated(0, 0, 2 if odd_even else 10)

    def generated(self, rows: int, features: int, classes: int = 2) -> Split:
        return generated(240, 8, min(classes, 3)).scaled()

    def drawn(self, problem: Any) -> Split:
        return self.generated(0, 0, len(problem.shares))


def add_data_options(parser: argparse.ArgumentParser) -> None:
    """Add `--data` and `--fashion`, the two folders of `Datasets`."""
    parser.add_argument(
        "--data", type=Path, default=Datasets.folder, help="the folder of LIBSVM-format files"
    )
    parser.add_argument(
        "--fashion", type=Path, default=_DEBIAN_FASHION, help="the folder of Fashion-MNIST's files"
    )


def _read(path: Path, published: str) -> bytes:
    for suffix, unpack in _UNPACK.items():
        if (packed := path.with_name(path.name + suffix)).exists():
            return unpack(packed.read_bytes())
    raise MissingData(f"{path} is missing. It is published at {published}")


def _narrow_indices(X: Any) -> Any:
    # LIBSVM and LIBLINEAR refuse 64-bit indices.
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    return X
