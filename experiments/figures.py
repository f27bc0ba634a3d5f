"""Draw the README's pictures: python -m experiments.figures [--benchmark RESULTS.json]"""

import argparse
import json
from functools import partial
from pathlib import Path

import numpy as np
import optax
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from sklearn.datasets import make_moons

import jaxclf as jc
from experiments.benchmark.report import Result, fastest_peer, misses, speedup, wanted
from experiments.sweep import CASES, speedups

_IMAGES = Path(__file__).parents[1] / "docs" / "images"
_MET, _MISSED = "C0", "C3"


def boundaries() -> Figure:
    """Models of the three families on the same rows."""
    X, y = make_moons(120, noise=0.17, random_state=1)
    fits = {
        "Linear: logistic regression": jc.linear.fit_logistic,
        "Kernel: RBF SVM": partial(jc.svm.fit, kernel=jc.kernels.RBF(1.0), C=10.0),
        "Non-linear: network": partial(jc.mlp.fit, hidden=16, optimizer=optax.adam(0.03)),
        "Non-linear: tree": jc.tree.fit,
    }
    figure = Figure((12, 2.9), layout="constrained")
    for ax, (title, fit) in zip(figure.subplots(1, len(fits)), fits.items(), strict=True):
        jc.plot.decision_regions(fit(X, y)[0], X, y, ax=ax).get_legend().remove()
        ax.set(title=title, xticks=[], yticks=[])
    return figure


def speed(results: list[Result]) -> Figure:
    """A bar for each fit that has a peer, red if it misses its target of speed or quality."""
    shown = [result for result in results if result["call"] == "fit" and speedup(result)]
    missed_by = {r["row"]: [miss for miss in misses(r) if miss != "first call"] for r in shown}
    if not shown:
        raise ValueError("The results hold no row that was timed against a peer.")
    shown.sort(key=lambda result: result["row"].partition(": ")[0])
    ratios, places = np.array([speedup(result) for result in shown]), np.arange(len(shown))
    figure = Figure((10, 1.2 + 0.19 * len(shown)), layout="constrained")
    ax = figure.subplots()
    ax.set_xscale("log", base=2)
    ax.barh(
        places, ratios - 1, left=1, color=[_MISSED if missed_by[r["row"]] else _MET for r in shown]
    )
    ax.axvline(1, color="black", linewidth=0.8)
    goals = list(map(wanted, shown))
    (goal,) = ax.plot(goals, places, "k|", markersize=9, label="target")
    for place, result, ratio in zip(places, shown, ratios, strict=True):
        text = f"{ratio:.2f}x {fastest_peer(result)}"
        text += f"; missed: {', '.join(missed)}" if (missed := missed_by[result["row"]]) else ""
        colour = _MISSED if missed else "black"
        ax.text(
            1.01, place, text, transform=ax.get_yaxis_transform(), va="center", size=8, color=colour
        )
    names = [result["row"] for result in shown]
    ax.set_yticks(places, names, size=8, parse_math=False)
    ax.set(
        xlim=(min(ratios.min(), 1) / 1.2, max(*ratios, *goals) * 1.2),
        ylim=(len(shown) - 0.4, -0.6),
        xlabel="time of the fastest peer / time of jaxclf",
    )
    ax.xaxis.set_major_formatter("{x:g}x")
    keys = [Patch(color=_MET, label="met"), Patch(color=_MISSED, label="a miss"), goal]
    figure.legend(handles=keys, loc="outside upper center", ncols=3, frameon=False)
    return figure


def interfaces(results: list[Result]) -> Figure:
    """A dot for each model, size and interface of the sweep."""
    figure = Figure((10, 4), layout="constrained")
    models = list(CASES)
    for ax, call in zip(figure.subplots(1, 2, sharey=True), ("fit", "predict"), strict=True):
        for shift, way in enumerate(("function", "jit", "estimator")):
            found = speedups(results, call, way).items()
            dots = [
                (r, models.index(model) + shift / 4 - 0.25) for model, each in found for r in each
            ]
            ax.plot(*zip(*dots, strict=True), "o", markersize=3.5, label=way)
        ax.axvline(1, color="black", linewidth=0.8)
        ax.set_xscale("log", base=2)
        ax.xaxis.set_major_formatter("{x:g}x")
        ax.set_yticks(range(len(models)), models)
        ax.set(
            title=call, xlabel="time of the fastest peer / time of jaxclf", ylim=(len(models), -1)
        )
        ax.grid(axis="y", alpha=0.3)
    ax.legend(frameon=False)
    return figure


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.figures", description=__doc__)
    parser.add_argument("--benchmark", type=Path, help="also draw speed.png from this JSON file")
    parser.add_argument("--sweep", type=Path, help="also draw interfaces.png from this JSON file")
    parser.add_argument("--out", type=Path, default=_IMAGES, help="the folder for the pictures")
    options = parser.parse_args(arguments)
    options.out.mkdir(parents=True, exist_ok=True)
    if options.benchmark:
        speed(json.loads(options.benchmark.read_text())).savefig(options.out / "speed.png", dpi=90)
    if options.sweep:
        figure = interfaces(json.loads(options.sweep.read_text()))
        figure.savefig(options.out / "interfaces.png", dpi=90)
    boundaries().savefig(options.out / "boundaries.png", dpi=80)


if __name__ == "__main__":
    main()
