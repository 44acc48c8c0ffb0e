"""Compute and publish the speed-up of dual-view models over baselines of equal accuracy."""

from collections.abc import Mapping, Sequence

from benchmarks.measurement import Measurement
from benchmarks.plots import save_accuracy_plot
from benchmarks.tables import format_paired_difference, format_status, publish_table


def select_baseline(dual: Measurement, measurements: Sequence[Measurement]) -> Measurement:
    """Return the fastest single-view model that is as accurate as `dual`, at the same precision.

    If none is as accurate, return the most accurate.
    """
    baselines = [
        item for item in measurements if not item.is_dual and item.precision == dual.precision
    ]
    if as_accurate := [item for item in baselines if item.is_as_accurate_as(dual)]:
        return min(as_accurate, key=lambda item: item.ms_per_frame)
    return max(baselines, key=lambda item: item.top1)


def format_speedup(dual: Measurement, baseline: Measurement) -> str:
    """Format the speed-up, marked as a lower bound if `baseline` is less accurate."""
    prefix = "" if baseline.is_as_accurate_as(dual) else "over "
    return f"{prefix}{baseline.ms_per_frame / dual.ms_per_frame:.1f}x"


def build_speedup_rows(
    measurements: Sequence[Measurement], targets: Mapping[str, float]
) -> list[list[str]]:
    """Return one row per dual-view measurement. `targets` maps a model to its target speed-up."""
    rows = []
    vits = [item for item in measurements if not item.model.startswith("ConvNeXt")]
    for dual in (item for item in measurements if item.is_dual):
        baseline = select_baseline(dual, measurements)
        vit_baseline = select_baseline(dual, vits)
        target = targets[dual.model]
        rows.append(
            [
                f"{dual.model}, {dual.precision}",
                baseline.model,
                format_paired_difference(dual.is_correct, baseline.is_correct),
                format_speedup(dual, baseline),
                f"{target:g}x {format_status(baseline.ms_per_frame / dual.ms_per_frame >= target)}",
                f"{format_speedup(dual, vit_baseline)}, {vit_baseline.model}",
            ]
        )
    return rows


def publish_speedups(
    name: str, measurements: Sequence[Measurement], targets: Mapping[str, float], note: str
) -> None:
    """Publish the tables `<name>-ratios` and `<name>`, and the plot `<name>.svg`."""
    header = [
        "Dual-view model",
        "Baseline",
        "Top-1 difference, points",
        "Speed-up",
        "Target",
        "Speed-up over ViTs only",
    ]
    plot_link = f"![Top-1 accuracy against time per frame]({name}.svg)"
    publish_table(f"{name}-ratios", header, build_speedup_rows(measurements, targets), plot_link)
    precisions = dict.fromkeys(item.precision for item in measurements)
    rows = [
        [model, *(item for item in measurements if item.model == model)]
        for model in dict.fromkeys(item.model for item in measurements)
    ]
    publish_table(name, ["Model", *precisions], rows, note)
    save_accuracy_plot(measurements, f"{name}.svg")
