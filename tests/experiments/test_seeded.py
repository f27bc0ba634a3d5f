import json

import numpy as np
import pytest

from experiments import few_shot, label_errors, learned_features, noise_columns, scaling


@pytest.mark.parametrize("experiment", [few_shot, label_errors, learned_features, noise_columns])
@pytest.mark.slow
def test_quick_mode_writes_its_figures(experiment, tmp_path):
    experiment.main(["--quick", "--json", str(tmp_path / "results.json")])
    results = json.loads((tmp_path / "results.json").read_text())
    values = np.array(list(results["figures"].values()))
    assert values.shape[0] >= 4
    assert ((values > 0) & (values <= 1)).all()
    assert "jax" in results["environment"]


def test_scaling_measures_a_fit_and_gives_up_at_its_limit():
    (done,) = scaling.main(["--quick", "--methods", "exact", "--limit", "600"])
    assert done["accuracy"] > 0.7
    assert 0 < done["gigabytes"] < 2
    (late,) = scaling.main(["--quick", "--methods", "nystrom", "--limit", "0"])
    assert "seconds" not in late
