"""Inspection metrics: the trade-off between defects passed and good parts rejected.

A part passes if it is labelled as the good class. `dv-run --min-confidence` turns low-confidence
predictions into unknown, which is rejected. Out-of-distribution (OOD) objects (`--others`) must be
rejected too. They are counted separately from defects, so neither set dilutes the other.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dualview.datasets import Sample
from dualview.errors import DataError
from dualview.evaluation.class_metrics import format_name_list
from dualview.evaluation.intervals import Z_95_ONE_SIDED, compute_wilson_interval
from dualview.evaluation.sample_results import SampleResult
from dualview.inference.decision import DecisionRule

TABLE_CONFIDENCES = 0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99
CONFIDENCE_STEPS = 10_000  # resolution of the suggested confidence, between 0 and 1
REJECTED_SCORE = -1.0


class InspectionColumn(NamedTuple):
    """One column of the inspection table."""

    heading: str
    row_key: str
    total_key: str


DEFECTS = InspectionColumn("Defects passed", "defects_passed", "defect_images")
OTHERS = InspectionColumn("Others passed", "others_passed", "other_images")
GOOD = InspectionColumn("Good rejected", "good_rejected", "good_images")


def check_good_class(
    good_label: str, labels: Sequence[str], samples: Sequence[Sample], *, has_others: bool
) -> None:
    """Raise `DataError` unless `good_label` is in `labels`, with samples to pass and to reject."""
    if good_label not in labels:
        raise DataError(
            f"--good {good_label!r} is not a class of the model, "
            f"which has {format_name_list(labels)}"
        )
    good_count = sum(sample.label == good_label for sample in samples)
    if not good_count or (good_count == len(samples) and not has_others):
        raise DataError(f"--good needs images of {good_label!r}, and images of defects or --others")


def compute_inspection_metrics(
    results: Sequence[SampleResult],
    good_label: str,
    max_passed: float,
    ood_results: Sequence[SampleResult] = (),
    min_confidence: float = 0.0,
) -> dict[str, Any]:
    """Count the passed defects and the rejected good parts at several confidence thresholds.

    Args:
        results: The results for the labelled samples.
        good_label: The class that passes. Every other class is a defect.
        max_passed: The fraction of the defects, and of `ood_results`, that may pass.
        ood_results: The results for the images in `--others`.
        min_confidence: The threshold that the model was run with, and so the lowest in the table.

    Returns:
        The `inspection` field of `dv-eval --json`. Its `suggested` row has the lowest threshold
            that satisfies `max_passed`, or is None if no good part would pass there.

    Raises:
        DataError: There are no good parts, or there is nothing to reject.
    """
    samples = [result.sample for result in results]  # without the unreadable ones
    check_good_class(good_label, [good_label], samples, has_others=bool(ood_results))
    is_good = np.array([sample.label == good_label for sample in samples])
    scores = compute_pass_scores(
        ((result.predicted_label, result.confidence) for result in results), good_label
    )
    good_scores, defect_scores = scores[is_good], scores[~is_good]
    ood_scores = compute_pass_scores(
        ((result.predicted_label, result.confidence) for result in ood_results), good_label
    )

    def compute_row(confidence: float) -> dict[str, float]:
        return {
            "min_confidence": confidence,
            DEFECTS.row_key: count_passed(defect_scores, confidence),
            OTHERS.row_key: count_passed(ood_scores, confidence),
            GOOD.row_key: len(good_scores) - count_passed(good_scores, confidence),
        }

    required_confidence = max(
        min_confidence,
        find_min_confidence(defect_scores, max_passed),
        find_min_confidence(ood_scores, max_passed),
    )
    suggested = (
        compute_row(required_confidence) if count_passed(good_scores, required_confidence) else None
    )
    confidences = {max(confidence, min_confidence) for confidence in TABLE_CONFIDENCES}
    confidences |= {required_confidence} if suggested else set()
    return {
        "good": good_label,
        GOOD.total_key: len(good_scores),
        DEFECTS.total_key: len(defect_scores),
        OTHERS.total_key: len(ood_scores),
        "max_passed": max_passed,
        "rows": [compute_row(confidence) for confidence in sorted(confidences)],
        "suggested": suggested,
    }


def compute_pass_scores(
    predictions: Iterable[tuple[str | None, float]], good_label: str
) -> NDArray[np.float64]:
    """Return the highest `--min-confidence` at which each (label, confidence) still passes."""
    return np.array(
        [confidence if label == good_label else REJECTED_SCORE for label, confidence in predictions]
    )


def count_passed(scores: NDArray[np.float64], min_confidence: float) -> int:
    return int(DecisionRule(min_confidence=min_confidence).is_accepted(scores, 0).sum())


def find_min_confidence(scores: NDArray[np.float64], max_passed: float) -> float:
    """Return the lowest threshold on the grid that at most `max_passed` of `scores` reach."""
    allowed_count = math.floor(max_passed * len(scores) + 1e-9)
    if allowed_count >= len(scores):
        return 0.0
    highest_rejected = float(np.sort(scores)[-allowed_count - 1])
    return max(0, math.floor(highest_rejected * CONFIDENCE_STEPS + 1e-9) + 1) / CONFIDENCE_STEPS


def format_advice(inspection: dict[str, Any]) -> str:
    columns = {"defects": DEFECTS, "other objects": OTHERS}
    columns = {name: column for name, column in columns.items() if inspection[column.total_key]}
    target = f"at most {100 * inspection['max_passed']:g}% of {' and of '.join(columns)}"
    row = inspection["suggested"]
    if row is None:
        return f"No confidence passes {target} and still passes a good part."
    sentences = [
        f"To pass {target}, run with --min-confidence {row['min_confidence']:g}, which rejects "
        f"{row['good_rejected'] / inspection['good_images']:.1%} of good parts."
    ]
    for name, column in columns.items():
        total = inspection[column.total_key]
        _, upper_bound = compute_wilson_interval(row[column.row_key], total, Z_95_ONE_SIDED)
        sentences.append(
            f"With {total} {name} evaluated, the 95% upper bound on their pass rate is "
            f"{upper_bound:.1%}."
        )
    return " ".join(sentences)


def build_inspection_table(inspection: dict[str, Any]) -> list[list[str]]:
    def format_cell(row: dict[str, Any], column: InspectionColumn) -> str:
        count, total = row[column.row_key], inspection[column.total_key]
        return f"{count} of {total} ({count / total:.1%})"

    columns = [column for column in (DEFECTS, OTHERS, GOOD) if inspection[column.total_key]]
    rows = [
        [f"{row['min_confidence']:g}", *(format_cell(row, column) for column in columns)]
        for row in inspection["rows"]
    ]
    return [["Min. confidence", *(column.heading for column in columns)], *rows]
