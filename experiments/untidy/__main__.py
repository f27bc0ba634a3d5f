"""Fit untidy problems and check each: python -m experiments.untidy --seed N [FILTER ...]"""

import argparse
import functools
import json
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from experiments.benchmark.report import environment
from experiments.untidy import campaign


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m experiments.untidy", description=__doc__)
    parser.add_argument("filters", nargs="*", help="run the cases whose names contain any of these")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--share", type=float, default=1.0, help="of each case's problems to run")
    parser.add_argument("--jobs", type=int, default=2, help="processes")
    parser.add_argument("--json", type=Path, help="merge the counts into this file")
    options = parser.parse_args(arguments)
    names = [n for n in campaign.all_cases() if any(f in n for f in options.filters or [""])]
    if not names:
        parser.error(f"no case matches {options.filters}")

    # Processes are renewed, since compiled code is never wholly released.
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(options.jobs, context, max_tasks_per_child=1) as pool:
        run = functools.partial(campaign.run, seed=options.seed, share=options.share)
        counts = campaign.count(dict(zip(names, pool.map(run, names, chunksize=7), strict=True)))
    print(campaign.markdown(counts))
    if options.json:
        stored = json.loads(options.json.read_text()) if options.json.exists() else {}
        stored |= {
            name: {"seed": options.seed, **tally, "environment": environment()}
            for name, tally in counts.items()
        }
        options.json.write_text(json.dumps(stored, indent=1) + "\n")
    return int(any(tally["wrong"] or tally["failed"] for tally in counts.values()))


if __name__ == "__main__":
    sys.exit(main())
