"""Draws the large batches of a sweep."""

from pathlib import Path
from typing import Any


def save(report: dict[str, Any], path: Path) -> None:
    """In the format that the file's name asks for."""
    from matplotlib.figure import Figure

    largest: dict[str, dict[int, Any]] = {}
    for row in sorted(report["cells"], key=lambda row: row["batch"]):
        largest.setdefault(row["dtype"], {})[row["n"]] = row
    figure = Figure(figsize=(2.6 * len(largest) + 1.4, 3.6), layout="constrained")
    (panels,) = figure.subplots(1, len(largest), sharey=True, squeeze=False)
    names = dict.fromkeys(name for row in report["cells"] for name in row["peers"])
    for panel, (dtype, by_size) in zip(panels, largest.items(), strict=True):
        rows = [
            row for _, row in sorted(by_size.items()) if _is_whole(row["routes"], row["chosen"])
        ]
        panel.axhline(1, color="black", linewidth=1, label="cuinv")
        for name in names:
            whole = [row for row in rows if _is_whole(row["peers"], name)]
            ratios = [_ratio(row, row["peers"][name]) for row in whole]
            panel.plot([row["n"] for row in whole], ratios, "o-", markersize=3, label=name)
        copies = [_ratio(row, row["copy"]) for row in rows]
        panel.plot([row["n"] for row in rows], copies, ":", color="grey", label="a copy")
        panel.set(title=dtype, xlabel="n", yscale="log")
        panel.set_xscale("log", base=2)
        for axis in panel.xaxis, panel.yaxis:
            axis.set_major_formatter("{x:g}")
        panel.grid(alpha=0.3)
    device = "GPU" if report["device"] == "cuda" else "CPU"
    panels[0].set_ylabel(f"time over cuinv's, measured on the {device}")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    figure.savefig(path, dpi=90)


def _is_whole(timings: dict[str, Any], name: str) -> bool:
    return name in timings and not timings[name].get("is_bound")


def _ratio(row: dict[str, Any], timing: dict[str, float]) -> Any:
    return timing["seconds"] / row["routes"][row["chosen"]]["seconds"]
