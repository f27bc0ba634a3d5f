"""Running the cases, and counting what they find."""

import collections
import importlib
import math
import sys
import warnings
import zlib

import numpy as np

from experiments.untidy.trial import Case, Finding

__all__ = ["all_cases", "count", "generator", "markdown", "run"]

_COLUMNS = {
    "concrete": "Concrete fits",
    "concrete converged": "converged",
    "jitted": "Jitted fits",
    "jitted converged": "converged",
    "gradient": "Gradients",
    "gradient converged": "converged",
    "wrong": "Converged but wrong",
    "failed": "Failed where a peer did not",
}


def all_cases() -> dict[str, Case]:
    """Every case, by name."""
    modules = (
        importlib.import_module(f"{__package__}.{name}") for name in ("linear", "kernel", "smooth")
    )
    return {case.name: case for module in modules for case in module.CASES}


def generator(name: str, seed: int, draw: int) -> np.random.Generator:
    """The source of one problem, by which it can be run again alone."""
    return np.random.default_rng([seed, zlib.crc32(name.encode()), draw])


def run(name: str, seed: int, share: float = 1.0) -> list[Finding]:
    """The findings of one case. Faults, and concrete fits that did not converge, are printed."""
    case, findings = all_cases()[name], []
    for draw in range(math.ceil(share * case.draws)):
        with warnings.catch_warnings(action="ignore"):
            found = case.run(generator(name, seed, draw))
        for finding in found:
            if finding.is_wrong or (finding.way == "concrete" and not finding.converged):
                print(f"{name}, draw {draw}: {finding}", file=sys.stderr, flush=True)
        findings += found
    return findings


def count(findings: dict[str, list[Finding]]) -> dict[str, dict[str, int]]:
    """For each fit, over all its shapes, the numbers of `markdown`. Kinks are left out."""
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    cases = all_cases()
    for name, found in findings.items():
        tally = counts[f"{cases[name].family}: {cases[name].fit}"]
        for finding in found:
            if finding.way == "gradient" and finding.converged and np.isnan(finding.error):
                continue
            tally[finding.way] += 1
            tally[f"{finding.way} converged"] += bool(finding.converged)
            tally["wrong"] += finding.is_wrong
            tally["failed"] += finding.is_failure
    return {name: {key: tally[key] for key in _COLUMNS} for name, tally in counts.items()}


def markdown(counts: dict[str, dict[str, int]]) -> str:
    """A table of the counts, with their totals."""
    totals = {key: sum(tally[key] for tally in counts.values()) for key in _COLUMNS}
    rows = [["Fit", *_COLUMNS.values()], ["---"] * (1 + len(_COLUMNS))]
    for name, tally in (counts | {"All": totals}).items():
        rows.append([name, *(f"{tally[key]:,}" for key in _COLUMNS)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
