import json

import pytest
from matplotlib.colors import to_rgba
from matplotlib.image import imread

from experiments import figures
from experiments.benchmark import OURS

TARGET = {"speedup": 2, "allowance": 0, "objective_slack": 1e-4, "accuracy_slack": 0.002}
RESULTS = [
    {"row": row, "call": "fit", "seconds": seconds, "target": TARGET}
    for row, seconds in {
        "a: fast": {OURS: 1.0, "slow": 9.0, "quick": 4.0},
        "a: slow": {OURS: 2.0, "quick": 1.0},
        "a: alone": {OURS: 1.0},
    }.items()
]


def test_bars_end_at_the_ratio_to_the_fastest_peer_and_misses_are_marked():
    (ax,) = figures.speed(RESULTS).axes
    assert [bar.get_x() + bar.get_width() for bar in ax.patches] == [4, 0.5]
    assert [bar.get_facecolor() for bar in ax.patches] == [to_rgba("C0"), to_rgba("C3")]
    assert [text.get_text() for text in ax.texts] == ["4.00x quick", "0.50x quick; missed: speed"]
    with pytest.raises(ValueError, match="peer"):
        figures.speed(RESULTS[2:])


def test_the_command_writes_two_small_pictures(tmp_path):
    (tmp_path / "results.json").write_text(json.dumps(RESULTS))
    figures.main(["--benchmark", str(tmp_path / "results.json"), "--out", str(tmp_path)])
    for path in (tmp_path / "boundaries.png", tmp_path / "speed.png"):
        assert imread(path).std() > 0 and path.stat().st_size < 150_000


def test_dots_are_each_interfaces_ratio_to_the_fastest_peer():
    seconds = {"function": 1.0, "jit": 0.5, "estimator": 4.0, "command": 0.1, "peer": 2.0}
    results = [{"row": "svm, 200", "call": call, "seconds": seconds} for call in ("fit", "predict")]
    lines = figures.interfaces(results).axes[0].lines
    assert [list(line.get_xdata()) for line in lines[:3]] == [[2], [4], [0.5]]
