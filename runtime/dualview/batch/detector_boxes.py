"""Conversion of a detector's boxes to ROIs, and of their predictions to detections."""

from collections.abc import Iterable, Sequence

from dualview.batch.records import Detection, Scores
from dualview.datasets.detections import DetectorBox, DetectorInfo
from dualview.imaging.boxes import compute_detection_roi
from dualview.imaging.lazy_image import LazyImage
from dualview.inference.prediction import Prediction, RoiRequest


def build_box_requests(
    detector: DetectorInfo, boxes: Sequence[DetectorBox], image: LazyImage
) -> list[RoiRequest]:
    """Return one request for each animal among `boxes`."""
    return [
        RoiRequest(compute_detection_roi(box.bbox, image.width, image.height))
        for box in filter(detector.is_animal, boxes)
    ]


def build_detector_detections(
    detector: DetectorInfo, boxes: Sequence[DetectorBox], predictions: Iterable[Prediction]
) -> list[Detection]:
    """Return a detection for each box of a listed category. `predictions` are for the animals."""
    scores = map(Scores.from_prediction, predictions)
    return [
        Detection(
            bbox=box.bbox,
            scores=next(scores) if detector.is_animal(box) else None,
            category=box.category,
            detector_confidence=box.conf,
            is_object=detector.is_object(box),
            frame_number=box.frame_number,
        )
        for box in boxes
        if box.category in detector.categories
    ]
