"""The command line and the result file that the seeded experiments share."""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from experiments.benchmark.report import environment
from experiments.datasets import Datasets, Split, StandIns, add_data_options

__all__ = ["run", "subsample"]

#: `(datasets, seed, quick)` to figures by name.
Trial = Callable[[Datasets, int, bool], dict[str, float]]


def run(trial: Trial, description: str, seeds: int, arguments: list[str] | None) -> dict[str, Any]:
    """Run `trial` for each seed, print each figure's mean and range, and write all as JSON."""
    parser = argparse.ArgumentParser(description=description)
    add_data_options(parser)
    parser.add_argument("--seeds", type=int, default=seeds, help="how many seeds to run")
    parser.add_argument("--quick", action="store_true", help="one short run on generated data")
    parser.add_argument("--json", type=Path, help="write the results to this file")
    options = parser.parse_args(arguments)
    datasets = StandIns() if options.quick else Datasets(options.data, options.fashion)
    started = time.process_time()
    trials = [
        trial(datasets, seed, options.quick)
        for seed in range(1 if options.quick else options.seeds)
    ]
    figures = {name: [float(each[name]) for each in trials] for name in trials[0]}
    results = {
        "experiment": description.splitlines()[0],
        "environment": environment(),
        "quick": options.quick,
        "seeds": list(range(len(trials))),
        "cpu_seconds": round(time.process_time() - started, 1),
        "figures": figures,
    }
    print("| Figure | Mean | Lowest | Highest |\n|---|---|---|---|")
    for name, values in figures.items():
        print(f"| {name} | {np.mean(values):.3f} | {min(values):.3f} | {max(values):.3f} |")
    if options.json:
        options.json.write_text(json.dumps(results, indent=1) + "\n")
    return results


def subsample(split: Split, rows: int, rng: np.random.Generator) -> Split:
    """At most `rows` random training rows, standardised, and all the test rows."""
    chosen = rng.permutation(len(split.y))[:rows]
    return split._replace(X=split.X[chosen], y=split.y[chosen]).standardised()
