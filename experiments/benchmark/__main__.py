"""Time jaxclf against its peers: python -m experiments.benchmark --data FOLDER [FILTER ...]"""

import argparse
import json
import sys
from pathlib import Path

from experiments.benchmark import report
from experiments.benchmark.measure import measure
from experiments.benchmark.row import all_rows
from experiments.datasets import Datasets, MissingData, StandIns, add_data_options


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m experiments.benchmark", description=__doc__)
    parser.add_argument("filters", nargs="*", help="run the rows whose names contain any of these")
    add_data_options(parser)
    parser.add_argument("--seed", type=int, default=0, help="draws all generated data")
    parser.add_argument("--peers", nargs="*", help="time only these peers (default: all installed)")
    parser.add_argument("--warm-only", action="store_true", help="skip first call and peak memory")
    parser.add_argument("--quick", action="store_true", help="run on small generated data")
    parser.add_argument("--json", type=Path, help="merge the results into this file")
    parser.add_argument("--table", type=Path, help="print this JSON file as Markdown; run nothing")
    parser.add_argument("--list", action="store_true", help="print the rows' names; run nothing")
    options = parser.parse_args(arguments)
    if options.table:
        print(report.markdown(json.loads(options.table.read_text())))
        return 0

    filters = [text.lower() for text in options.filters or [""]]
    rows = [
        row
        for name, row in all_rows(options.seed).items()
        if any(f in name.lower() for f in filters)
    ]
    if not rows:
        parser.error(f"no row matches {options.filters}; --list prints their names")
    if options.list:
        print(*(row.name for row in rows), sep="\n")
        return 0

    datasets = (
        StandIns() if options.quick else Datasets(options.data, options.fashion, options.seed)
    )
    environment, results, complete = report.environment(), [], True
    for row in rows:
        print(row.name, file=sys.stderr)
        try:
            split = row.load(datasets)
        except MissingData as error:
            print(f"  skipped: {error}", file=sys.stderr)
            complete = False
            continue
        measured = measure(row, split, options.peers, not options.warm_only, options.seed)
        results += [
            {**result, "seed": options.seed, "environment": environment} for result in measured
        ]
        if options.json:
            report.merge_into(options.json, results)
    print(report.markdown(results))
    return 0 if complete else 1


if __name__ == "__main__":
    sys.exit(main())
