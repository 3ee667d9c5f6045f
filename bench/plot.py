"""A race's results as a picture: a panel for each checkpoint and workload."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from .peers import OURS
from .tables import label


def plot(report: dict[str, Any], file: Path) -> None:
    panels: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for checkpoint, race in report["checkpoints"].items():
        for timing in race["timings"]:
            panels.setdefault((checkpoint, timing["workload"]), []).append(timing)
    heights = [len(timings) + 0.5 for timings in panels.values()]
    figure = Figure(figsize=(9, 0.8 + 0.22 * sum(heights) + 0.3 * len(panels)), layout="constrained")
    facts = report["machine"]
    figure.suptitle(
        f"Median time a call, with P95 (shorter is better)\n{facts['chip']}, {facts['precision']}"
    )
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
    for [axes], ((checkpoint, workload), timings) in zip(grid, panels.items(), strict=True):
        medians = [t["p50_ms"] for t in timings]
        bars = axes.barh(
            [label(t) for t in timings],
            medians,
            xerr=[[0] * len(timings), [t["p95_ms"] - t["p50_ms"] for t in timings]],
            color=["#1f6feb" if t["contender"] == OURS else "#adb5bd" for t in timings],
        )
        axes.bar_label(bars, [f"{ms:,.1f} ms" for ms in medians], padding=4, fontsize=9)
        axes.set_title(f"{checkpoint}: {workload}", loc="left", fontsize=10, fontweight="bold")
        axes.set(xticks=[], xlim=(0, 1.2 * max(t["p95_ms"] for t in timings)))
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(file, dpi=130)
