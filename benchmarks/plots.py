"""Plot top-1 accuracy against time per frame."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

from benchmarks import tables
from benchmarks.measurement import Measurement


def compute_pareto_front(measurements: Sequence[Measurement]) -> list[Measurement]:
    """Return the measurements that are more accurate than every faster one, fastest first."""
    front: list[Measurement] = []
    for item in sorted(measurements, key=lambda item: item.ms_per_frame):
        if not front or item.top1 > front[-1].top1:
            front.append(item)
    return front


def draw_panel(axes: Any, measurements: Sequence[Measurement], markers: Mapping[str, str]) -> None:
    """Draw the dual-view and the single-view models, each with their Pareto front.

    A point's marker gives its family and its label the size, because full names would overlap.
    """
    for is_dual, color in ((False, "tab:gray"), (True, "tab:orange")):
        group = [item for item in measurements if item.is_dual == is_dual]
        front = compute_pareto_front(group)
        axes.plot([item.ms_per_frame for item in front], [item.top1 for item in front], color=color)
        for item in group:
            point = item.ms_per_frame, item.top1
            marker = "o" if is_dual else markers[item.family]
            axes.scatter(*point, 22, color, marker, label=item.family, zorder=2)
            offset = (-8, 6) if is_dual else (4, -8)
            axes.annotate(item.model.split()[-1], point, offset, textcoords="offset points", size=8)
    axes.margins(0.12)
    axes.set_xlim(0)


def save_accuracy_plot(measurements: Sequence[Measurement], file_name: str) -> None:
    """Save a plot with one panel per precision in the docs directory."""
    from matplotlib.figure import Figure  # not installed for `make gpu-report`

    precisions = list(dict.fromkeys(item.precision for item in measurements))
    families = dict.fromkeys(item.family for item in measurements if not item.is_dual)
    markers = dict(zip(families, cycle("^sDvP")))
    figure = Figure((3.2 + 2.6 * len(precisions), 3.8), layout="constrained")
    panels = figure.subplots(1, len(precisions), sharey=True, squeeze=False)[0]
    for axes, precision in zip(panels, precisions, strict=True):
        draw_panel(axes, [item for item in measurements if item.precision == precision], markers)
        axes.set(title=precision, xlabel="ms per frame")
    panels[0].set_ylabel("top-1 (%)")
    handles, labels = panels[0].get_legend_handles_labels()
    handles_by_label = dict(zip(labels, handles, strict=True))
    panels[-1].legend(handles_by_label.values(), handles_by_label, loc="lower right")
    figure.savefig(tables.DOCS_DIRECTORY / file_name, metadata={"Date": None})
