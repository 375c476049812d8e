"""The results as bars."""

from pathlib import Path

from matplotlib.figure import Figure

from scripts.benchmarks.measure import Measurement


def draw(results: dict[str, dict[str, Measurement]], path: Path) -> None:
    figure = Figure(figsize=(9, 2.4 * ((len(results) + 1) // 2)), layout="constrained")
    for number, (workload, measured) in enumerate(results.items(), 1):
        measured = {name: each for name, each in measured.items() if name != "floor"}
        axes = figure.add_subplot((len(results) + 1) // 2, 2, number)
        colours = ["#1f6feb" if name.startswith("peermr") else "#9aa4b1" for name in measured]
        bars = axes.barh(list(measured), [m.seconds for m in measured.values()], color=colours)
        axes.bar_label(bars, fmt="%.1f s", padding=3)
        axes.set_title(workload, loc="left", fontweight="bold")
        axes.invert_yaxis()
        axes.margins(x=0.18)
        axes.set_xticks([])
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=100)
