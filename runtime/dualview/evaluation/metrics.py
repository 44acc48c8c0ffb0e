"""The aggregate metrics that `dv-eval` reports."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np

from dualview.evaluation.class_metrics import compute_class_metrics
from dualview.evaluation.intervals import compute_wilson_interval
from dualview.evaluation.sample_results import SampleResult

CALIBRATION_BINS = 15
MAX_CONFUSED_PAIRS = 10
SUMMARY_FOOTNOTE = "* Ignores unknown: the top class counts as the prediction."


def compute_metrics(results: Sequence[SampleResult]) -> dict[str, Any]:
    """Return the accuracy and cost fields of `dv-eval --json`. `results` must not be empty."""

    def compute_top1(mode: str) -> float | None:
        return (
            fmean(result.is_correct(mode) for result in results)
            if mode in results[0].predictions
            else None
        )

    class_metrics = compute_class_metrics(
        [result.sample.label for result in results], [result.predicted_label for result in results]
    )
    errors = [
        pair for pair in class_metrics["confusion"] if pair["answer"] not in (pair["label"], None)
    ]
    box_ious = [result.box_iou for result in results if result.box_iou is not None]
    correct_count = sum(result.is_correct() for result in results)
    return {
        "images": len(results),
        "top1": compute_top1("gated"),
        "top1_interval": compute_wilson_interval(correct_count, len(results)),
        **{f"top1_{mode}": compute_top1(mode) for mode in ("global", "local", "fused")},
        "escalation_rate": fmean(result.escalated for result in results),
        "unknown_rate": fmean(result.unknown for result in results),
        "looks": fmean(result.forward_pass_count for result in results),
        "box_iou": fmean(box_ious) if box_ious else None,
        "calibration_error": compute_calibration_error(
            [result.confidence for result in results], [result.is_correct() for result in results]
        ),
        **class_metrics,
        "confused": errors[:MAX_CONFUSED_PAIRS],
    }


def compute_ood_metrics(results: Sequence[SampleResult]) -> dict[str, float]:
    """Return the count of out-of-distribution images, and the fraction that were labelled."""
    labeled_fraction = fmean(not result.unknown for result in results)
    return {"others": len(results), "others_labelled": labeled_fraction}


def compute_calibration_error(confidences: Sequence[float], is_correct: Sequence[bool]) -> float:
    """Return the expected calibration error (ECE), over equal-width confidence bins."""
    confidence = np.array(confidences)
    bins = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    return float(np.abs(np.bincount(bins, confidence - np.array(is_correct))).sum() / len(bins))


def format_summary(metrics: dict[str, Any]) -> dict[str, str]:
    """Return the formatted summary metrics, keyed by display title."""
    titles = {
        "top1": "Top-1, as deployed",
        "mean_recall": "Mean recall",
        "majority_baseline": "Majority baseline",
        "top1_global": "Global view alone*",
        "top1_local": "Local view alone*",
        "top1_fused": "Always both views*",
        "escalation_rate": "Escalated",
        "unknown_rate": "Unknown",
        "others_labelled": "Others labelled",
        "calibration_error": "Calibration error",
    }
    rates = {
        title: f"{metrics[key]:.1%}"
        for key, title in titles.items()
        if metrics.get(key) is not None
    }
    box_metrics = {} if metrics["box_iou"] is None else {"Box IoU": f"{metrics['box_iou']:.3f}"}
    min_confidence = metrics.get("min_confidence")
    settings = {"Min. confidence": f"{min_confidence:g}"} if min_confidence else {}
    low, high = metrics["top1_interval"]
    top1 = {
        titles["top1"]: rates.pop(titles["top1"]),
        "95% interval": f"{100 * low:.1f}-{high:.1%}",
    }
    return {"Images": str(metrics["images"]), **settings, **top1, **rates, **box_metrics}


def format_settings(metrics: dict[str, Any]) -> list[str]:
    """Return a phrase for each setting that affects the metrics."""
    settings = [
        "OOD detection off (closed set)" if metrics["closed_set"] else "OOD detection on",
        f"minimum confidence {metrics['min_confidence']:g}",
        "single view" if metrics["threshold"] is None else f"threshold {metrics['threshold']:g}",
        f"framing {metrics['framing']}",
    ]
    if metrics["detections"]:
        settings.append(f"cropped to the boxes in {metrics['detections']}")
    return settings


def describe_data_leakage(metrics: dict[str, Any]) -> list[str]:
    """Return messages on the overlap of the evaluated images with training and validation data."""
    messages = []
    image_count = metrics["images"]
    if metrics["trained_on"] is None and metrics["split"] in ("train", "all"):
        messages.append(
            "The model does not record its training images, so these may be among them."
        )
    if count := metrics["trained_on"]:
        messages.append(
            f"{count} of the {image_count} images were trained on, "
            "so the metrics overstate accuracy."
        )
    if count := metrics["left_out_as_trained_on"]:
        messages.append(f"{count} images that were trained on are excluded.")
    if count := metrics["validated_on"]:
        messages.append(
            f"{count} of the {image_count} images were used to calibrate the model's thresholds."
        )
    return messages
