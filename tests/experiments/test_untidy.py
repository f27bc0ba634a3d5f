"""A slice of the campaign: the first problems of some fits' smallest shapes."""

import json

import numpy as np
import pytest

pytest.importorskip("cvxpy")

from experiments.untidy import campaign, problems
from experiments.untidy.__main__ import main
from experiments.untidy.trial import Finding, gradient_error

CASES = campaign.all_cases()
SLICE = ["linear: logistic, L1, small", "kernel: C-SVC, rbf, 60 x 6"] + [
    pytest.param(name, marks=pytest.mark.slow)
    for name in (
        *(f"linear: {fit}, small" for fit in ("least squares", "Crammer-Singer")),
        *(f"kernel: {fit}, rbf, 60 x 6" for fit in ("nu-SVC", "SVR")),
    )
]


@pytest.mark.parametrize("name", SLICE)
def test_converged_fits_are_right_and_concrete_ones_do_not_fail(name):
    findings = campaign.run(name, seed=0, share=20 / CASES[name].draws)
    assert any(finding.converged for finding in findings)
    assert not [finding for finding in findings if finding.is_wrong or finding.is_failure]


def test_the_generator_is_seeded_and_has_every_flaw():
    tables = [problems.table(np.random.default_rng(seed % 60), 40, 8) for seed in range(61)]
    np.testing.assert_array_equal(tables[0].X, tables[60].X)
    assert {flaw for table in tables for flaw in table.flaws} == set(problems.FLAWS)
    assert all(np.isfinite(table.X).all() for table in tables)


def test_faults_are_counted():
    name = next(iter(CASES))
    found = [
        Finding("concrete", True, 2.5),
        Finding("jitted", True, np.nan),  # No reference could judge it.
        Finding("jitted", False, 100.0),
        Finding("concrete", False, 100.0, peer_succeeded=True),
        Finding("gradient", True, gradient_error(1.03, np.exp)),
        Finding("gradient", True, gradient_error(0.0, abs)),
        Finding("gradient", True, gradient_error(0.0, lambda t: t - np.clip(t, -1e-3, 1e-3))),
    ]
    (tally,) = campaign.count({name: found}).values()
    assert (tally["wrong"], tally["failed"], tally["gradient"]) == (3, 1, 1)


def test_the_command_prints_and_stores_its_counts(tmp_path, capsys):
    path = tmp_path / "counts.json"
    assert main(["linear: ridge, many rows", "--share", "0.5", "--json", str(path)]) == 0
    assert json.loads(path.read_text())["linear: ridge"]["concrete converged"] == 1
    assert "| linear: ridge | 1 | 1 |" in capsys.readouterr().out


@pytest.mark.optimised
@pytest.mark.slow
def test_a_small_weight_is_not_taken_for_one_that_l1_holds_at_zero():
    name = "linear: logistic, L1, tall"
    *_, gradient = found = CASES[name].run(campaign.generator(name, 20270117, 1))
    assert not any(finding.is_wrong for finding in found)
    assert gradient.converged and gradient.error < 0.02


@pytest.mark.optimised
@pytest.mark.parametrize(
    ("name", "draw"),
    [
        pytest.param("ridge, fewer rows than features", 17, id="sentinels that hide a column"),
        pytest.param("lasso, small", 64, id="a gap that rounds below zero"),
    ],
)
@pytest.mark.slow
def test_wild_columns_neither_fool_a_certificate_nor_use_up_the_steps(name, draw):
    name = f"linear: {name}"
    found = CASES[name].run(campaign.generator(name, 20270118, draw))
    assert found[0].converged and not any(finding.is_wrong for finding in found)
