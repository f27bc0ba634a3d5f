import json

import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

from experiments.benchmark import OURS, Contender, Row, measure, regimes, report, svm_contenders
from experiments.benchmark.__main__ import main
from experiments.datasets import generated

TARGET = {"speedup": 2, "allowance": 0, "objective_slack": 1e-4, "accuracy_slack": 0.002}


def result(ours, **more):
    seconds = {OURS: ours, "slow": 9.0, "fast": 2.0}
    return {"row": "a: b", "call": "fit", "seconds": seconds, "target": TARGET, **more}


@pytest.mark.parametrize(
    ("measured", "expected"),
    [
        (result(1.0), []),
        (result(1.1), ["speed"]),
        (result(1.1, product_seconds=1.0), []),
        (result(1.0, first_seconds=2.6), ["first call"]),
        (result(1.0, accuracy={OURS: 0.9, "fast": 0.91}), ["accuracy"]),
        (result(1.0, objective={OURS: -99.9, "slow": -100.0}), ["objective"]),
        (result(1.0, objective={OURS: float("nan"), "slow": -100.0}), ["objective"]),
    ],
)
def test_misses_are_printed(measured, expected):
    assert report.misses(measured) == expected
    assert ("miss" in report.markdown([{**measured, "environment": ""}])) == bool(expected)


def test_runs_take_turns_and_a_slow_peer_runs_once(monkeypatch):
    order, cost = [], {OURS: 1.0, "fast": 3.0, "slow": 30.0}
    monkeypatch.setattr(measure, "timed", lambda call: (cost[order.append(call()) or call()], None))
    contenders = {name: lambda _, name=name: Contender(lambda: name) for name in cost}
    (fit,) = measure.measure(Row("a: b", None, contenders), generated(8, 2), None, fresh=False)
    assert fit["seconds"] == cost
    assert order == [OURS, "fast", "slow", OURS, "fast", OURS, "fast", OURS]


def test_the_tiled_objective_is_the_sum_over_the_pairs():
    split, total = generated(900, 3, 3), 0
    coef = np.random.default_rng(0).random((900, 3)) * (split.y[:, None] != np.arange(3))
    for a, b in [(0, 1), (0, 2), (1, 2)]:
        c = (split.y == a) * coef[:, b] - (split.y == b) * coef[:, a]
        total += c @ rbf_kernel(split.X.astype(float), gamma=0.3) @ c / 2 - abs(c).sum()
    found = svm_contenders._dual(regimes.Settings(1, 0.3), split, np.arange(900), coef)
    assert found == pytest.approx(total, rel=1e-10)


def test_a_seed_draws_other_problems_within_the_regimes():
    first, second = (list(regimes.problems(seed, regimes.KERNEL_REGIMES, 3)) for seed in (0, 1))
    assert len(first) == 27 and all(a.rows != b.rows for a, b in zip(first, second, strict=True))
    for problem in first + second:
        if problem.regime == "Lopsided":
            counts = np.bincount(problem.split().y)
            assert counts.min() < 20 and 0.69 < counts.max() / counts.sum() < 0.91


def test_a_missing_file_says_where_it_is_published(tmp_path, capsys):
    assert main(["--data", str(tmp_path), "kernel svm: a9a"]) == 1
    assert "libsvmtools/datasets" in capsys.readouterr().err


@pytest.mark.slow
def test_quick_runs_merge_into_one_table(tmp_path, capsys):
    path = tmp_path / "results.json"
    options = ["--quick", "--peers", "scikit-learn", "--json", str(path)]
    assert main(["kernel svm: satimage", *options, "--warm-only"]) == 0
    assert main(["kernel svm, small", *options]) == 0
    results = json.loads(path.read_text())
    assert [r["call"] for r in results] == ["fit", "predict", "predict one", "fit"]
    assert not {"accuracy", "objective"} & {miss for r in results for miss in report.misses(r)}
    assert results[-1]["first_seconds"] > 0 and results[-1]["peak_bytes"] > 1e7
    capsys.readouterr()
    main(["--table", str(path)])
    assert capsys.readouterr().out.count("###") == 4
