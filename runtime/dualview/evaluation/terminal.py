"""Plain-text formatting of an evaluation."""

from collections.abc import Sequence
from typing import Any

from dualview.evaluation.class_metrics import build_confusion_matrix, sort_classes_by_recall
from dualview.evaluation.defects import build_inspection_table, format_advice
from dualview.evaluation.metrics import SUMMARY_FOOTNOTE, format_summary

MAX_LISTED_ROWS = 5
MAX_MATRIX_CLASSES = 12


def format_evaluation(metrics: dict[str, Any]) -> list[str]:
    """Return the lines of the summary, the per-class results and any inspection table."""
    lines = [f"{title:<20}{value:>11}" for title, value in format_summary(metrics).items()]
    lines.append(SUMMARY_FOOTNOTE)
    predictions, _ = build_confusion_matrix(metrics)
    if len(predictions) <= MAX_MATRIX_CLASSES:
        lines += ["", *format_confusion_matrix(metrics)]
    else:
        lines += ["", *format_lowest_recall(metrics)]
    if inspection := metrics.get("inspection"):
        lines += ["", *align_columns(build_inspection_table(inspection)), format_advice(inspection)]
    return lines


def format_confusion_matrix(metrics: dict[str, Any]) -> list[str]:
    predictions, counts = build_confusion_matrix(metrics)
    numbers = {
        prediction: str(number) for number, prediction in enumerate(predictions, 1) if prediction
    }
    headings = [numbers.get(prediction or "", "unknown") for prediction in predictions]
    table = [["Recall", "Precision", *headings]]
    names = ["Class"]
    for label, number in numbers.items():
        row = metrics["per_class"].get(label)
        table.append(
            [*format_rates(row), *map(str, counts[label])] if row else [""] * len(table[0])
        )
        names.append(f"{number} {label}")
    lines = [f"{line}  {name}" for line, name in zip(align_columns(table), names, strict=True)]
    return ["Confusion matrix: rows are true classes, columns are predicted class numbers", *lines]


def format_lowest_recall(metrics: dict[str, Any]) -> list[str]:
    lines = ["Lowest recall (--json, --confusion and --report list all)", " Recall  Precision"]
    for label, row in sort_classes_by_recall(metrics)[:MAX_LISTED_ROWS]:
        recall, precision = format_rates(row)
        lines.append(f"{recall:>7}{precision:>11}  {label} ({row['images']} images)")
    lines += ["", "Most confused"] if metrics["confused"] else []
    for pair in metrics["confused"][:MAX_LISTED_ROWS]:
        lines.append(f"{pair['images']:7}  {pair['label']} predicted as {pair['answer']}")
    return lines


def format_rates(row: dict[str, Any]) -> list[str]:
    return ["-" if row[name] is None else f"{row[name]:.1%}" for name in ("recall", "precision")]


def align_columns(table: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.rjust, row, widths)) for row in table]
