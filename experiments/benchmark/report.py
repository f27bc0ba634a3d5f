"""Results as JSON, and as Markdown tables with a verdict for each row."""

import importlib.metadata
import json
import os
import platform
import re
import statistics
from pathlib import Path
from typing import Any

import jax

from experiments.benchmark.row import OURS

type Result = dict[str, Any]

_FIRST_CALL_SECONDS = 1.5  # What compilation may add to a fit.
_PRODUCT_MARGIN = 1.25  # A prediction this close to its matrix product alone meets the target.
_PACKAGES = ("jaxclf", "jax", "numpy", "scikit-learn", "scikit-learn-intelex", "torch", "cuml")


def environment() -> str:
    """The hardware and the versions, in one sentence."""
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    installed = {
        re.sub(r"-cu\d+$", "", package.name.replace("_", "-")): package.version
        for package in importlib.metadata.distributions()
    }
    versions = ", ".join(f"{name} {installed[name]}" for name in _PACKAGES if name in installed)
    return (
        f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}, "
        f"JAX on {jax.devices()[0].device_kind}; Python {platform.python_version()}, {versions}."
    )


def record(path: Path | None, results: Any) -> None:
    """Write results to a JSON file with the `environment`, if there is a path."""
    if path:
        content = {"environment": environment(), "results": results}
        path.write_text(json.dumps(content, indent=1) + "\n")


def merge_into(path: Path, results: list[Result]) -> None:
    """Add results to a JSON file, in place of earlier ones for the same rows."""
    earlier = json.loads(path.read_text()) if path.exists() else []
    merged = {(result["row"], result["call"]): result for result in earlier + results}
    path.write_text(json.dumps(list(merged.values()), indent=1) + "\n")


def fastest_peer(result: Result) -> str | None:
    return min(result["seconds"].keys() - {OURS}, key=result["seconds"].get, default=None)


def speedup(result: Result) -> float | None:
    peer = fastest_peer(result)
    return result["seconds"][peer] / result["seconds"][OURS] if peer else None


def is_quick(result: Result) -> bool:
    """Whether the fastest peer's fit is so quick that being no slower is enough."""
    peer, limit = fastest_peer(result), result["target"].get("quick", 0)
    return result["call"] == "fit" and peer is not None and result["seconds"][peer] < limit


def wanted(result: Result) -> float:
    """The speed-up that meets the target."""
    return 1 if result["call"] == "predict one" or is_quick(result) else result["target"]["speedup"]


def misses(result: Result) -> list[str]:
    """The targets that a result does not meet."""
    ours, target, found = result["seconds"][OURS], result["target"], []
    if peer := fastest_peer(result):
        allowed = result["seconds"][peer] / wanted(result) + target["allowance"]
        if ours > max(allowed, _PRODUCT_MARGIN * result.get("product_seconds", 0)):
            found.append("speed")
    accuracy, objective = result.get("accuracy", {}), result.get("objective", {})
    if peer in accuracy and accuracy[OURS] < accuracy[peer] - target["accuracy_slack"]:
        found.append("accuracy")
    if objective:
        best = min(objective.values())
        if not objective[OURS] <= best + target["objective_slack"] * abs(best):
            found.append("objective")
    if result.get("first_seconds", 0) > ours + _FIRST_CALL_SECONDS:
        found.append("first call")
    return found


def summary(results: list[Result]) -> str:
    """One table, with a line for each family of rows and each call that has a peer."""
    lines = []
    for (family, call), group in _grouped(results).items():
        if timed := [result for result in group if speedup(result)]:
            ratios = [speedup(result) for result in timed]
            counted = [speedup(result) for result in timed if not is_quick(result)] or ratios
            worst = min(timed, key=lambda result: speedup(result) / wanted(result))
            lines.append(
                {
                    "Rows": family,
                    "Call": call,
                    "On target": f"{sum('speed' not in misses(r) for r in timed)} of {len(timed)}",
                    "Mean": f"{statistics.geometric_mean(counted):.1f}x",
                    "Worst against its target": f"{speedup(worst):.2f}x, {_details(worst)}",
                }
            )
    return markdown_table(lines)


def _grouped(results: list[Result]) -> dict[tuple[str, str], list[Result]]:
    groups: dict[tuple[str, str], list[Result]] = {}
    for result in results:
        groups.setdefault((result["row"].partition(": ")[0], result["call"]), []).append(result)
    return groups


def _details(result: Result) -> str:
    return result["row"].partition(": ")[2] or result["row"]


def markdown(results: list[Result]) -> str:
    """A table for each family of rows and each call, and then the summary."""
    groups = _grouped(results)
    parts = [f"### {family}: {call}\n\n{_table(group)}" for (family, call), group in groups.items()]
    machines = dict.fromkeys(f"Measured on {result['environment']}" for result in results)
    overall = [summary(results)] if any(map(speedup, results)) else []
    return "\n\n".join([*parts, *overall, *machines])


def markdown_table(rows: list[dict[str, str]]) -> str:
    """Rows of cells by column, without the columns that are empty."""
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    lines = [columns, ["---"] * len(columns), *([row[c] for c in columns] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _table(results: list[Result]) -> str:
    names = dict.fromkeys(name for result in results for name in result["seconds"])
    return markdown_table([_cells(result, list(names)) for result in results])


def _cells(result: Result, names: list[str]) -> dict[str, str]:
    def quality(measure: str, digits: str) -> str:
        values = result.get(measure, {})
        shown = (format(values[name], digits) if name in values else "-" for name in names)
        return " / ".join(shown) if values else ""

    ratio, missed = speedup(result), misses(result)
    return {
        "Row": _details(result),
        **{name: duration(result["seconds"].get(name)) for name in names},
        "Speed-up": f"{ratio:.2f}x" if ratio else "",
        "Product alone": duration(result.get("product_seconds")),
        "First call": duration(result.get("first_seconds")),
        "Peak memory": f"{result['peak_bytes'] / 1e6:,.0f} MB" if "peak_bytes" in result else "",
        "Accuracy": quality("accuracy", ".4f"),
        "Objective": quality("objective", ".7g"),
        "Target": f"**miss**: {', '.join(missed)}" if missed else "met" if ratio else "no peer",
    }


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds:.3g} s" if seconds >= 0.1 else f"{1e3 * seconds:.3g} ms"
