"""The final validation metrics, logged with the baseline and warnings that expose a weak model."""

import logging
from typing import Any

from dualview.evaluation.class_metrics import (
    compute_class_metrics,
    describe_weaknesses,
    format_name_list,
)
from dualview.models.network import DualViewNet
from dualview_training.data.calibration_record import CalibrationRecord
from dualview_training.engine.validation import ViewOutputs, decide_labels

log = logging.getLogger(__name__)
MIN_RELIABLE_IMAGE_COUNT = 50


def compute_validation_metrics(network: DualViewNet, validation: ViewOutputs) -> dict[str, Any]:
    """Return the metrics of the unaugmented validation images under the deployed decision rule."""
    image_count = validation.image_count
    predicted_labels, decisions = decide_labels(
        network, [rows[:image_count] for rows in validation.embeddings]
    )
    expected_labels = [network.spec.labels[i] for i in validation.labels[:image_count].tolist()]
    return compute_class_metrics(expected_labels, predicted_labels) | {
        "escalation_rate": float(decisions.escalated.mean()),
        "validation_images": float(image_count),
    }


def log_recorded_metrics(record: CalibrationRecord) -> None:
    """Log the parent's metrics, for a run with too few validation images to compute its own."""
    log.info("most earlier validation images are not available; evaluate the model with dv-eval")
    if {"top1", "validation_images"} <= record.values.keys():
        log.info(
            "last measured: top-1 %.1f%% on %d images",
            *(100 * record.values["top1"], record.values["validation_images"]),
        )


def log_validation_metrics(metrics: dict[str, Any], network: DualViewNet) -> None:
    if network.spec.dual_view:
        escalated_percent = 100 * metrics["escalation_rate"]
        log.info("threshold %.2f, %.0f%% escalated", network.spec.threshold, escalated_percent)
    image_count = metrics["validation_images"]
    log.info(
        "on %d validation images%s: mean recall %.1f%%, top-1 %.1f%%, "
        "majority-class baseline %.1f%%",
        image_count,
        " (too few for a reliable estimate)" if image_count < MIN_RELIABLE_IMAGE_COUNT else "",
        *(100 * metrics[name] for name in ("mean_recall", "top1", "majority_baseline")),
    )
    if unvalidated := [label for label in network.spec.labels if label not in metrics["per_class"]]:
        log.warning(
            "These metrics exclude classes with no validation images: %s.",
            format_name_list(unvalidated),
        )
    for weakness in describe_weaknesses(metrics):
        log.warning("%s", weakness)
