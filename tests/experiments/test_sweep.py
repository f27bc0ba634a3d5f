import json

import pytest

from experiments import sweep
from jaxclf.cli.recipes import RECIPES


def test_every_model_of_the_command_line_is_swept():
    assert sweep.CASES.keys() == RECIPES.keys()


@pytest.mark.slow
def test_quick_mode_times_each_interface_at_the_peers_accuracy(tmp_path, capsys):
    path = tmp_path / "sweep.json"
    sweep.main(["--quick", "--json", str(path)])
    printed = capsys.readouterr().out
    fit, predict = json.loads(path.read_text())
    ways = {"function", "jit", "estimator", "command", "scikit-learn"}
    assert fit["seconds"].keys() == predict["seconds"].keys() == ways
    assert list(fit["quality"].values()) == pytest.approx(4 * [fit["quality"]["scikit-learn"]])
    sweep.main(["--table", str(path)])
    assert capsys.readouterr().out == printed
