import json
from pathlib import Path

import pytest

from experiments.published import ROWS, main, markdown

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_every_row_runs_without_data_and_single_rows_merge(tmp_path, capsys):
    path = tmp_path / "results.json"
    assert main(["--quick", "--json", str(path)]) == 0
    assert "generated data" in capsys.readouterr().out
    first = json.loads(path.read_text())
    assert [result["row"] for result in first] == [row.name for row in ROWS]
    assert all(result["quick"] and "jax" in result["environment"] for result in first)

    path.write_text(json.dumps([result | {"score": [0, 0]} for result in first]))
    assert main(["network", "--quick", "--json", str(path)]) == 0
    for before, after in zip(first, json.loads(path.read_text()), strict=True):
        assert after["score"] == (before["score"] if "network" in before["row"] else [0, 0])


def test_heart_scale_gives_libsvms_figures(data_folder, tmp_path):
    assert main(["heart", "--data", str(data_folder), "--json", str(tmp_path / "heart.json")]) == 0
    (result,) = json.loads((tmp_path / "heart.json").read_text())
    for published, ours in [result["score"], *result["details"].values()]:
        assert ours == pytest.approx(published, abs=1e-3)


def test_missing_data_and_unknown_rows_are_named(tmp_path, capsys):
    assert main(["LIBSVM", "--data", str(tmp_path)]) == 1
    assert "libsvmtools/datasets" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        main(["no such row"])
    assert ROWS[0].name in capsys.readouterr().err


def test_the_page_shows_the_stored_results():
    results = json.loads((ROOT / "experiments/results/published.json").read_text())
    assert not any(result["quick"] for result in results)
    page = (ROOT / "docs/published.md").read_text(encoding="utf-8").splitlines()
    assert [line for line in markdown(results).splitlines() if line not in page] == []
