"""The gradient of 8 few-shot episodes in their rows, by each head and by general QP layers.

An episode has 5 classes, 5 rows of each to fit and 5 to score, and 640 features. qpax and qpth
solve each head's own dual. Crammer-Singer has no biases, as in MetaOptNet (Lee et al., 2019).
"""

import argparse
import functools
import importlib.util
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxclf as jc
from experiments.benchmark.measure import race
from experiments.benchmark.report import record
from experiments.benchmark.row import OURS

_EPISODES, _WAYS, _SHOTS, _WIDTH, _C = 8, 5, 5, 640, 0.1
_Y = np.repeat(np.arange(_WAYS), _SHOTS)
_ONE_HOT = np.eye(_WAYS)[_Y]
_PAIRS = np.array(
    [_ONE_HOT[:, b] - _ONE_HOT[:, a] for a, b in itertools.combinations(range(_WAYS), 2)]
)
_SVM = functools.partial(jc.svm.fit, kernel=jc.kernels.Linear(), C=_C)
_JOINT = functools.partial(jc.svm.fit_crammer_singer, C=_C, bias=False)
HEADS = {
    "Crammer-Singer, Linear()": functools.partial(_JOINT, kernel=jc.kernels.Linear()),
    "Crammer-Singer": _JOINT,
    "one-vs-rest": jc.multiclass.one_vs_rest(_SVM),
    "one-vs-one": jc.multiclass.one_vs_one(_SVM),
    "logistic": jc.linear.fit_logistic,
    "least squares": functools.partial(jc.linear.fit_least_squares, classes=_Y, ridge=1.0),
}


def _ours(name: str, X: Any, queries: Any) -> Callable[[], Any]:
    def episode(X: Any, queries: Any) -> Any:
        model, _ = HEADS[name](X, _Y)
        return (jc.decision_function(getattr(model, "members", model), queries) ** 2).sum()

    gradient = jax.jit(jax.grad(lambda X, queries: jax.vmap(episode)(X, queries).sum()))
    return functools.partial(gradient, X, queries)


def _dual_loss(name: str, xp: Any, solve: Any, X: Any, queries: Any) -> Any:
    """The same loss from `solve(Q, q, A, b, G, h)`, which takes a batch of programs."""

    def batch(array: np.ndarray, count: int) -> Any:
        tiled = np.resize(array, (count, *array.shape[1:]))
        return xp.asarray(tiled.astype(np.float32), dtype=X.dtype)

    K, across, n = X @ X.mT, queries @ X.mT, len(_Y)
    if name.startswith("Crammer"):
        Q = (K[:, :, None, :, None] * batch(np.eye(_WAYS)[None], 1)[:, None, :, None]).reshape(
            _EPISODES, n * _WAYS, -1
        )
        sums, own = np.kron(np.eye(n), np.ones(_WAYS)), _ONE_HOT.ravel()
        rest = -own, sums, np.zeros(n), np.eye(n * _WAYS), _C * own
        coef = solve(Q, *(batch(each[None], _EPISODES) for each in rest))
        return ((across @ coef.reshape(_EPISODES, n, _WAYS)) ** 2).sum()
    signs = _PAIRS if name == "one-vs-one" else 2 * _ONE_HOT.T - 1
    rows = np.array([np.flatnonzero(each) for each in signs])
    y, size, count = np.take_along_axis(signs, rows, 1), rows.shape[1], _EPISODES * len(rows)
    is_ridge, eye = name == "least squares", np.eye(size)[None]
    Q = K[:, rows[:, :, None], rows[:, None]].reshape(count, size, size) + batch(is_ridge * eye, 1)
    # A QP layer needs an inequality; those of least squares never bind.
    bounds = np.full((1, 2 * size), 1e2) if is_ridge else _C * np.hstack([y > 0, y < 0])
    rest = -y, np.ones((1, 1, size)), np.zeros((1, 1)), np.hstack([eye, -eye]), bounds
    coef = solve(Q, *(batch(each, count) for each in rest))
    free = 1 + 0 * coef if is_ridge else abs(coef) * (_C - abs(coef))
    bias = (free * (batch(y, count) - (Q @ coef[..., None])[..., 0])).sum(1) / free.sum(1)
    picked = across.mT[:, rows].reshape(count, size, -1)
    return (((coef[:, None] @ picked)[:, 0] + bias[:, None]) ** 2).sum()


def _qpax(name: str, X: Any, queries: Any) -> Callable[[], Any]:
    import qpax

    solve = jax.vmap(functools.partial(qpax.solve_qp_primal, target_kappa=1e-5))
    gradient = jax.jit(jax.grad(functools.partial(_dual_loss, name, jnp, solve)))
    return functools.partial(gradient, X, queries)


def _qpth(name: str, X: Any, queries: Any) -> Callable[[], Any]:
    import torch
    from qpth.qp import QPFunction

    def solve(Q: Any, q: Any, A: Any, b: Any, G: Any, h: Any) -> Any:
        return QPFunction(verbose=-1, check_Q_spd=False)(Q, q, G, h, A, b)

    def gradient() -> np.ndarray:
        rows = torch.tensor(X, requires_grad=True)
        _dual_loss(name, torch, solve, rows, torch.tensor(queries)).backward()
        return rows.grad.numpy()

    return gradient


def main(arguments: list[str] | None = None) -> list[dict[str, Any]]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", type=Path, help="write the results to this file")
    options, results = parser.parse_args(arguments), []
    rng = np.random.default_rng(options.seed)
    centres = 0.3 * rng.normal(size=(_EPISODES, _WAYS, _WIDTH))[:, _Y]
    X, queries = np.float32((centres + rng.normal(size=(2, *centres.shape))) / 8)
    peers = {"qpax": _qpax, "qpth": _qpth}
    peers = {peer: make for peer, make in peers.items() if importlib.util.find_spec(peer)}
    for name in HEADS:
        makers = {OURS: _ours} | ({} if name == "logistic" else peers)  # That is no QP.
        seconds, found = race({who: make(name, X, queries) for who, make in makers.items()})
        size = np.linalg.norm(found[OURS])
        apart = {
            who: float(np.linalg.norm(each - found[OURS]) / size) for who, each in found.items()
        }
        results.append({"head": name, "seed": options.seed, "seconds": seconds, "apart": apart})
        print(
            name,
            *(f"{who} {1e3 * seconds[who]:.1f} ms ({apart[who]:.1%} apart)" for who in seconds),
        )
    record(options.json, results)
    return results


if __name__ == "__main__":
    main()
