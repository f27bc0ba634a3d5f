"""Memory and memory maps of one process that fits and predicts many shapes of data. Linux only."""

import argparse
import resource
from pathlib import Path

import numpy as np

import jaxclf as jc
from experiments.benchmark.report import record

_FITS = (
    jc.multiclass.one_vs_one(jc.svm.fit),
    jc.linear.fit_logistic,
    jc.tree.fit,
    jc.perceptron.fit,
    jc.naive_bayes.fit,
)


def main(arguments: list[str] | None = None) -> list[dict[str, float]]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", type=int, default=1000)
    parser.add_argument("--json", type=Path, help="write the results to this file")
    options, rng, results = parser.parse_args(arguments), np.random.default_rng(0), []
    print("| Shapes | Maps | Peak GB |\n|---|---|---|")
    for shape in range(1, options.shapes + 1):
        rows, width, classes = rng.integers(50, 500), rng.integers(2, 200), rng.integers(2, 5)
        codes = np.arange(rows) % classes
        X = rng.normal(size=(rows, width)) + 4 * codes[:, None] * (np.arange(width) % 2 - 0.5)
        jc.predict(_FITS[shape % len(_FITS)](X, shape + codes)[0], X)
        if shape % max(options.shapes // 10, 1) == 0:
            maps = Path("/proc/self/maps").read_bytes().count(b"\n")
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
            results.append({"shapes": shape, "maps": maps, "gigabytes": peak})
            print(f"| {shape:,} | {maps:,} | {peak:.2f} |")
    record(options.json, results)
    return results


if __name__ == "__main__":
    main()
