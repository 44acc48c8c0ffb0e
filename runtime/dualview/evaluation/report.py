"""The self-contained HTML evaluation report."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, StrictUndefined
from jinja2.utils import htmlsafe_json_dumps

from dualview.classifier import Classifier
from dualview.datasets import get_dataset_root
from dualview.evaluation import gallery
from dualview.evaluation.class_metrics import build_confusion_matrix, sort_classes_by_recall
from dualview.evaluation.defects import build_inspection_table, format_advice
from dualview.evaluation.metrics import SUMMARY_FOOTNOTE, format_settings, format_summary
from dualview.evaluation.sample_results import SampleResult
from dualview.evaluation.thresholds import (
    TABLE_THRESHOLDS,
    suggest_operating_point,
    sweep_labeled_rates,
    sweep_thresholds,
)
from dualview.formats.artifact import replace_atomically

TEMPLATE = Path(__file__).with_name("report.html")
SCRIPT = Path(__file__).with_name("report.js")
MAX_REPORT_BYTES = 19_000_000  # thumbnails are omitted to meet it, but list entries never are
MAX_MATRIX_CLASSES = 60  # a larger confusion matrix is illegible
CHART_THRESHOLDS = np.linspace(0, 1, 101)


def write_report(
    path: Path,
    classifier: Classifier,
    data: Path,
    results: Sequence[SampleResult],
    metrics: dict[str, Any],
    warnings: Sequence[str],
    others: Path | None = None,
    ood_results: Sequence[SampleResult] = (),
) -> None:
    """Write the HTML report atomically.

    Args:
        path: The output file.
        classifier: The evaluated classifier.
        data: The data set's path.
        results: The per-sample results.
        metrics: The fields of `dv-eval --json`.
        warnings: The messages to show at the top of the page.
        others: The directory of out-of-distribution images, if any.
        ood_results: The results for those images.
    """
    spec = classifier.spec
    predictions, counts = build_confusion_matrix(metrics)
    inspection = metrics.get("inspection")
    min_confidence = metrics["min_confidence"]
    matrix = threshold_section = None
    if len(predictions) <= MAX_MATRIX_CLASSES:
        matrix = {"predictions": predictions, "counts": counts}
    if spec.dual_view:
        threshold_section = build_threshold_section(
            results, ood_results, spec.threshold, min_confidence
        )
    labels = sorted({*spec.labels, *metrics["per_class"]})
    label_ids = {label: index for index, label in enumerate(labels)}
    entries = gallery.select_entries(results, ood_results, min_confidence)
    data_root = get_dataset_root(data)
    environment = Environment(autoescape=True, undefined=StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    page = environment.from_string(TEMPLATE.read_text("utf-8")).render(
        model=str(classifier),
        data=data.resolve().name,
        date=datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z"),
        threshold=spec.threshold,
        metrics=metrics,
        summary=format_summary(metrics),
        summary_footnote=SUMMARY_FOOTNOTE,
        settings=format_settings(metrics),
        warnings=warnings,
        classes=sort_classes_by_recall(metrics),
        matrix=matrix,
        inspection=inspection
        and {"table": build_inspection_table(inspection), "advice": format_advice(inspection)},
        threshold_section=threshold_section,
        label_ids=label_ids,
        kind_counts=Counter(entry.kind for entry in entries),
        script_data={
            "labels": labels,
            "entries": gallery.build_entry_rows(entries, label_ids, data_root, others),
            "dataUrl": gallery.build_directory_url(data_root, path),
            "othersUrl": others and gallery.build_directory_url(others, path),
            "isCropped": bool(metrics["detections"]),
        },
    )
    head = page.encode(errors="replace") + b'\n<script type="application/json" id="thumbnails">'
    tail = b"</script>\n<script>\n" + SCRIPT.read_bytes() + b"</script>\n"
    thumbnails = gallery.build_thumbnails(entries, MAX_REPORT_BYTES - len(head) - len(tail))
    thumbnail_json = htmlsafe_json_dumps(thumbnails, json.dumps, separators=(",", ":"))
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(head + thumbnail_json.encode() + tail)


def build_threshold_section(
    results: Sequence[SampleResult],
    ood_results: Sequence[SampleResult],
    threshold: float,
    min_confidence: float,
) -> dict[str, Any]:
    thresholds = sorted({*TABLE_THRESHOLDS, threshold})
    rows = sweep_thresholds(results, thresholds, min_confidence)
    curve = sweep_thresholds(results, CHART_THRESHOLDS.tolist(), min_confidence)
    percents = [100 * point.top1 for point in curve]
    step = next(s for s in (1, 2, 5, 10, 25, 50) if max(percents) - min(percents) <= 3 * s)
    low = max(0, step * math.ceil(min(percents) / step - 1))
    high = min(100, step * math.floor(max(percents) / step + 1))
    views_per_image = [1 + point.escalation_rate for point in curve]
    return {
        "rows": rows,
        "other_rates": ood_results and sweep_labeled_rates(ood_results, thresholds, min_confidence),
        "suggested": suggest_operating_point(rows),
        "search_count": sum(result.forward_pass_count > 2 for result in [*results, *ood_results]),
        "charts": [
            build_chart("Top-1", percents, range(low, high + 1, step), "%"),
            build_chart("Views per image", views_per_image, (1, 1.5, 2), ""),
        ],
    }


def build_chart(
    title: str, values: list[float], ticks: Sequence[float], unit: str
) -> dict[str, Any]:
    """Return a line chart's ticks and points, as percentages from its top left corner."""

    def compute_y(value: float) -> float:
        return round(100 * (ticks[-1] - value) / (ticks[-1] - ticks[0]), 1)

    return {
        "title": title,
        "ticks": [(f"{tick:g}{unit}", compute_y(tick)) for tick in ticks],
        "points": zip((100 * CHART_THRESHOLDS).round(), map(compute_y, values), strict=True),
    }
