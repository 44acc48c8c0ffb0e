"""Writer for MegaDetector's JSON format, version 1.6."""

import json
from pathlib import Path
from typing import Any

from dualview.batch.labeling import FileRecord, Labeler, Verdict, select_primary_detection
from dualview.batch.records import DEFAULT_DETECTOR_INFO, Detection, JobConfig
from dualview.system.version import VERSION

FORMAT_VERSION = "1.6"
# Background subtraction gives no probability. Both values pass the threshold in `info`.
LABELED_CONFIDENCE, UNKNOWN_CONFIDENCE = 1.0, 0.5
FAILED_FRAME_RATE = -1.0  # as MegaDetector writes for a video that it cannot read


def build_detection(detection: Detection, verdict: Verdict) -> dict[str, Any]:
    is_labeled = verdict.status == "labeled"
    confidence = detection.detector_confidence
    if confidence is None:
        confidence = LABELED_CONFIDENCE if is_labeled else UNKNOWN_CONFIDENCE
    entry: dict[str, Any] = {
        "category": detection.category,
        "conf": confidence,
        "bbox": [round(value, 6) for value in detection.bbox],
    }
    if is_labeled:
        entry["classifications"] = [
            [str(candidate.class_id), round(candidate.confidence, 4)] for candidate in verdict.top
        ]
    if detection.frame_number is not None:
        entry["frame_number"] = detection.frame_number
    return entry


def build_image_entry(record: FileRecord, labeler: Labeler) -> dict[str, Any]:
    """Return an element of `images`. A still's primary box has the label of its sequence."""
    observation = record.observation
    entry: dict[str, Any] = {"file": record.name}
    if record.is_clip:
        marked_frames = sorted({each.frame_number or 0 for each in observation.detections})
        entry["frame_rate"] = observation.frame_rate or FAILED_FRAME_RATE
        entry["frames_processed"] = list(range(observation.frame_count)) or marked_frames
    if observation.error is not None:
        return entry | {"failure": observation.error, "detections": None}
    primary = None if record.is_clip else select_primary_detection(observation.detections)
    entry["detections"] = [
        build_detection(
            each,
            record.verdict if each is primary and each.scores else labeler.classify_object([each]),
        )
        for each in observation.detections
    ]
    return entry


def write_megadetector_json(path: Path, labeler: Labeler, config: JobConfig) -> None:
    detector = config.detector or DEFAULT_DETECTOR_INFO
    header = {
        "info": {
            "format_version": FORMAT_VERSION,
            "classifier": f"dualview {VERSION}, model {config.model_digest}",
            "detector_metadata": {"typical_detection_threshold": detector.threshold},
        },
        "detection_categories": detector.categories,
        "classification_categories": dict(enumerate(labeler.labels)),
    }
    with path.open("w", encoding="ascii") as file:
        # The images are written one at a time, so that memory use does not depend on their count.
        file.write(json.dumps(header, indent=1).removesuffix("\n}") + ',\n "images": [')
        for index, record in enumerate(labeler.read_records()):
            file.write(
                f"{',' if index else ''}\n  {json.dumps(build_image_entry(record, labeler))}"
            )
        file.write("\n ]\n}\n")
