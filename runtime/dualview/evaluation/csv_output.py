"""CSV output of an evaluation, with one row per image or per class."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from dualview.evaluation.class_metrics import build_confusion_matrix
from dualview.evaluation.sample_results import SampleResult
from dualview.formats.artifact import replace_atomically
from dualview.system.spreadsheets import ENCODING, escape_formula

IMAGE_HEADINGS = "path", "label", "answer", "right", "best_guess", "confidence", "views", "looks"
CLASS_HEADINGS = "label", "images", "precision", "recall"


def write_sample_csv(path: Path, results: Sequence[SampleResult]) -> None:
    rows = (
        [
            str(result.sample.path),
            result.sample.label,
            result.predicted_label,
            result.is_correct(),
            result.predictions["gated"],
            result.confidence,
            2 if result.escalated else 1,
            result.forward_pass_count,
        ]
        for result in results
    )
    write_csv(path, IMAGE_HEADINGS, rows)


def write_class_csv(path: Path, metrics: dict[str, Any]) -> None:
    predictions, counts = build_confusion_matrix(metrics)
    headings = [
        "unknown" if prediction is None else f"as {prediction}" for prediction in predictions
    ]
    rows = (
        [label, row["images"], row["precision"], row["recall"], *counts[label]]
        for label, row in metrics["per_class"].items()
    )
    write_csv(path, [*CLASS_HEADINGS, *headings], rows)


def write_csv(path: Path, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with (
        replace_atomically(path) as temporary_path,
        temporary_path.open("w", encoding=ENCODING, errors="replace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(headings)
        writer.writerows(map(escape_formula, row) for row in rows)
