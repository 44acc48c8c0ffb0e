"""Classification of clips: by object tracking, or in the frames that a detector marked."""

from collections import defaultdict
from contextlib import closing
from typing import NamedTuple

from dualview.arrays import Box
from dualview.batch.detector_boxes import build_box_requests, build_detector_detections
from dualview.batch.metadata import create_clip_source, read_clip_header
from dualview.batch.records import Detection, Observation, Scores
from dualview.classifier import Classifier
from dualview.datasets.detections import DetectorBox, DetectorInfo
from dualview.errors import SourceError
from dualview.imaging.boxes import normalize_box
from dualview.imaging.frames import wrap_lazy_image
from dualview.inference.decision import OOD_THRESHOLD
from dualview.inference.prediction import FrameRequest
from dualview.results import Result, Visit
from dualview.streaming.sources import SourceOptions
from dualview.streaming.sources.readers import read_frames

# A visit has the tracker's decision instead of an out-of-distribution distance.
LABELED_DISTANCE, UNKNOWN_DISTANCE = 0.0, 2 * OOD_THRESHOLD


class KeyFrame(NamedTuple):
    confidence: float
    frame_number: int
    box: Box


def track_clip(classifier: Classifier, path: str) -> Observation:
    """Return a clip's visits. If it is damaged, return the visits before that, and the error."""
    observation = Observation(frame_rate=read_clip_header(path)[1])
    key_frames: dict[int, KeyFrame] = {}  # by visit ID
    size = 1, 1
    with classifier.stream([create_clip_source(path)]) as stream:
        for event in stream.events():
            if isinstance(event, Result) and event.picture:
                observation.frame_count += 1
                size = event.picture.width, event.picture.height
                for sighting in event.subjects:
                    key_frame = KeyFrame(sighting.confidence, event.frame, sighting.box)
                    key_frames[sighting.id] = max(key_frames.get(sighting.id, key_frame), key_frame)
            elif isinstance(event, Visit) and event.finished:
                first_frame = round((event.start or 0) * observation.frame_rate)
                default = KeyFrame(0, min(first_frame, observation.frame_count - 1), event.box)
                key_frame = key_frames.pop(event.id, default)
                observation.detections.append(build_visit_detection(event, key_frame, size))
            elif isinstance(event, SourceError):
                observation.error = event.reason
    observation.detections.sort(key=lambda detection: detection.interval_seconds or (0, 0))
    return observation


def build_visit_detection(visit: Visit, key_frame: KeyFrame, size: tuple[int, int]) -> Detection:
    return Detection(
        bbox=normalize_box(key_frame.box, *size),
        scores=Scores(
            class_ids=[candidate.class_id for candidate in visit.top],
            probabilities=[round(candidate.confidence, 6) for candidate in visit.top],
            distance=UNKNOWN_DISTANCE if visit.label is None else LABELED_DISTANCE,
        ),
        frame_number=key_frame.frame_number,
        interval_seconds=(round(visit.start or 0, 3), round(visit.end or 0, 3)),
    )


def classify_clip_boxes(
    classifier: Classifier, path: str, detector: DetectorInfo, boxes: list[DetectorBox]
) -> Observation:
    """Classify each of a detector's `boxes` in the frame that it names."""
    observation = Observation(frame_rate=read_clip_header(path)[1])
    boxes_by_frame = defaultdict(list)
    for box in boxes:
        if box.frame_number is None:
            observation.error = "a box in --detections has no frame_number"
            return observation
        boxes_by_frame[box.frame_number].append(box)
    frames = read_frames(create_clip_source(path), SourceOptions(defer_conversion=True))
    try:
        with closing(frames):
            for frame in frames:
                if frame_boxes := boxes_by_frame.pop(frame.frame_index, None):
                    rois = build_box_requests(detector, frame_boxes, frame.lazy_image)
                    request = FrameRequest(wrap_lazy_image(frame.lazy_image), rois)
                    observation.detections += build_detector_detections(
                        detector, frame_boxes, classifier.classify_rois([request])
                    )
                if not boxes_by_frame:
                    return observation
        observation.error = (
            f"--detections has boxes beyond its last frame: {sorted(boxes_by_frame)}"
        )
    except SourceError as error:
        observation.error = error.reason
    return observation
