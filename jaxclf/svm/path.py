"""The kernel SVM's way through a grid: one Gram matrix for all folds and C, ascending in C."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxclf.core.arrays import Array, bucket, gather_rows, pad_rows
from jaxclf.core.data import Data, positive
from jaxclf.core.fit import Options
from jaxclf.core.loop import solve
from jaxclf.core.members import Members
from jaxclf.core.model import decision_function
from jaxclf.solvers.qp import path as qp_path
from jaxclf.svm.dual import DualSettings, state_job
from jaxclf.svm.model import KernelModel
from jaxclf.svm.soft_margin import SoftMargin
from jaxclf.svm.sparse import is_wide_and_sparse

__all__ = ["CostPath"]

_SETTINGS = "kernel", "tol", "cache_mb"
_VARIABLES_AT_ONCE = 2**21


class CostPath:
    """The `Path` of `jc.svm.fit`. It takes finite C, if a Gram matrix fits in `cache_mb`."""

    setting = "C"

    def value(self, options: Options) -> float | None:
        C = options.get("C", 1.0)
        positive("C", C, infinite=True)
        return float(C) if np.inf > C and options.keys() <= {"C", "classes", *_SETTINGS} else None

    def room(self, data: Data, members: Members, options: Options) -> int:
        if is_wide_and_sparse(data.X):  # A path would make the rows dense.
            return 0
        return int(_settings(options).budget_mb() * 2**20 // (8 * _size(data, members) ** 2))

    def folds_at_once(self, data: Data, members: Members, options: Options, stages: int) -> int:
        if options.get("kernel") is None:  # The default gamma depends on the training rows.
            return 1
        return max(_VARIABLES_AT_ONCE // (stages * _size(data, members)), 1)

    def rehearsal(self, options: Options) -> Options:
        return {**options, "C": 1e-6, "tol": 1e30}

    @jax.enable_x64(True)
    def held_out(
        self,
        data: Data,
        members: Members,
        options: Options,
        values: np.ndarray,
        folds: Sequence[tuple[np.ndarray, np.ndarray]],
        capacity: int,
    ) -> list[np.ndarray]:
        train, tested = np.stack([weight for weight, _ in folds]), [rows for _, rows in folds]
        job, _ = state_job(
            replace(data, weight=train[0]), members, SoftMargin(1.0), _settings(options)
        )
        points, origin, kernel = job.points(), job.origin(), job.solver_kernel(np.float64)
        size, count = _size(data, members), len(members.positive)
        scores = [np.empty((len(values), len(rows), count), np.float32) for rows in tested]
        growth = pad_rows(np.tile(np.r_[0, values[1:] / values[:-1]], len(train)), capacity)
        stages = np.int32(len(train) * len(values))
        for member, own in enumerate(members.rows(data)):
            # Padding repeats a real row, so its kernel values are as finite as the others.
            vectors = gather_rows(points, np.resize(own, size), size, np.float64, origin)
            sign = pad_rows(members.sign(member, data.y[own]), size, np.float64)
            cost = pad_rows(train.T[own], size).T[:, None] * values[:, None]
            box = job.formulation.box(sign, pad_rows(cost.reshape(-1, size), capacity))
            path = qp_path.Path(
                kernel, vectors, sign, box.lower, box.upper, growth, stages, np.float64(job.tol)
            )
            state = solve(qp_path.init, qp_path.step, path)
            beta, residuals, solved = jax.device_get(state.outcomes)
            with np.errstate(all="ignore"):
                bias = np.where(solved, box.bias(beta, residuals)[0], np.nan)
            for fold, rows in enumerate(tested):
                stage = slice(fold * len(values), (fold + 1) * len(values))
                if len(own) == len(data.y):  # Held-out rows have residuals like any other.
                    place = np.argsort(own)[rows]
                    expansion = sign[place] - residuals[stage, place]
                else:
                    coef = np.where(solved[stage], beta[stage].T, 0)
                    expansion = _expand(kernel, vectors, coef, origin, points[rows]).T
                scores[fold][..., member] = expansion + bias[stage, None]
        return scores


def _settings(options: Options) -> DualSettings:
    return DualSettings(**{name: options[name] for name in options.keys() & _SETTINGS})


def _size(data: Data, members: Members) -> int:
    return bucket(max(map(len, members.rows(data))))


def _expand(kernel: Any, vectors: Array, coef: Array, origin: Array, X: Array) -> np.ndarray:
    """K(X, vectors) @ coef, over about as few vectors as have a coefficient."""
    unused = ~coef.any(1)
    kept = np.argsort(unused, kind="stable")[: bucket((~unused).sum(), 256)]
    model = KernelModel(kernel, vectors[kept], coef[kept], 0.0, origin, kept, X.shape[1], None)
    return decision_function(model, X)
