"""Reliability diagrams: stated confidence against how often the answer is right."""

import math
from pathlib import Path
from typing import Any

from ..errors import InputError, needs_extra
from ..files import atomic_write, reserved
from .metrics import wilson
from .report import Report

with needs_extra("plot"):
    import matplotlib
    from matplotlib.figure import Figure

MOST_PANELS = 16
SUFFIXES = (".png", ".svg", ".pdf")


def check_name(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"a plot's name must end in {', '.join(SUFFIXES)}, which {path} does not")
    with reserved(path):  # fails now if it cannot be written
        pass


@matplotlib.rc_context({"text.parse_math": False})  # a question's id may hold dollar signs
def plot_reliability(report: Report, path: str | Path) -> None:
    """One panel for each question. Of very many, the worst calibrated are drawn."""
    check_name(path := Path(path))
    shown = list(report["questions"].items())
    title = "Reliability: points below the diagonal are overconfident"
    if len(shown) > MOST_PANELS:
        title += f"\nThe {MOST_PANELS} worst calibrated of {len(shown)} questions"
        shown = sorted(shown, key=lambda item: -item[1]["calibration_error"])[:MOST_PANELS]
    columns = len(shown) if len(shown) <= 3 else math.ceil(math.sqrt(len(shown)))
    rows = math.ceil(len(shown) / columns)
    figure = Figure(figsize=(max(5, 3.4 * columns), 3.6 * rows + 0.8), layout="constrained")
    for place, (key, found) in enumerate(shown, 1):
        _panel(figure.add_subplot(rows, columns, place), key, found)
    figure.suptitle(title, fontsize=11)
    figure.supxlabel("Bars are 95% intervals; numbers count the rows.", fontsize=9, color="dimgray")
    with atomic_write(path) as draft:
        figure.savefig(draft, dpi=130)


def _panel(axes: Any, key: Any, found: dict[str, Any]) -> None:
    axes.plot([0, 1], [0, 1], "--", color="gray", linewidth=1)
    for point in found["reliability"]:
        x, y, rows = point["confidence"], point["accuracy"], point["rows"]
        low, high = wilson(round(y * rows), rows)
        axes.vlines(x, low, high, color="C0", alpha=0.4)
        axes.plot(x, y, "o", color="C0")
        axes.text(x, high + 0.03, rows, ha="center", fontsize=7, color="dimgray")
    axes.set_title(f"{str(key)[:36]}\ncalibration error {found['calibration_error']:.3f}", fontsize=10)
    axes.set(xlabel="confidence", ylabel="accuracy", xlim=(0, 1.05), ylim=(-0.03, 1.08), aspect="equal")
    axes.spines[["top", "right"]].set_visible(False)
