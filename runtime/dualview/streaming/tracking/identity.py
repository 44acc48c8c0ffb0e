"""Whether two observations are the same object, judged by the network's predictions."""

from collections.abc import Iterable

from dualview.imaging.boxes import compute_gap, compute_overlap
from dualview.inference.prediction import Prediction
from dualview.streaming.tracking.appearance import compute_class_overlap
from dualview.streaming.tracking.config import TrackingConfig
from dualview.streaming.tracking.tracked_object import TrackedObject


def has_same_class(obj: TrackedObject, prediction: Prediction) -> bool:
    return (
        obj.mean_prediction is not None
        and compute_class_overlap(obj.mean_prediction, prediction) >= obj.config.min_class_overlap
    )


def is_confidently_different(obj: TrackedObject, prediction: Prediction) -> bool:
    assert obj.mean_prediction is not None
    confidence = min(obj.mean_prediction.probabilities[0], prediction.probabilities[0])
    is_confident = confidence >= obj.config.mean_prediction_confidence
    return is_confident and not has_same_class(obj, prediction)


def is_replaced(obj: TrackedObject, prediction: Prediction, is_label_reliable: bool) -> bool:
    """Return whether `prediction` shows that another object has taken over the track of `obj`.

    Args:
        obj: An object that is visible in the current frame.
        prediction: For its box in that frame.
        is_label_reliable: False in infrared and for a closed-set model, whose predictions for one
            object may vary widely.
    """
    if not (obj.track.is_discontinuous and obj.is_reported):
        return False
    if not (obj.state.is_confirmed and prediction.in_distribution):
        has_flipped = obj.state.is_confirmed != prediction.in_distribution
        return has_flipped and is_label_reliable and not (obj.track.anchor or obj.has_faded)
    if is_label_reliable and not obj.track.anchor:
        return not has_same_class(obj, prediction)
    return is_confidently_different(obj, prediction)


def find_missing_object(
    missing_objects: Iterable[TrackedObject],
    prediction: Prediction,
    time: float,
    config: TrackingConfig,
) -> TrackedObject | None:
    """Return the missing object that an in-distribution `prediction` for a new track continues.

    An object that was seen a moment ago needs less agreement, since a bird in flight is often
    misclassified.
    """
    scores = {}
    for obj in missing_objects:
        assert obj.mean_prediction is not None
        is_recent = time - obj.last_observed_at <= config.max_jump_seconds
        is_plausible = is_recent and not is_confidently_different(obj, prediction)
        if is_plausible or has_same_class(obj, prediction):
            scores[obj] = compute_class_overlap(obj.mean_prediction, prediction)
    return max(scores, key=scores.__getitem__, default=None)


def is_part_of(part: TrackedObject, prediction: Prediction, obj: TrackedObject) -> bool:
    """Return whether the new track `part`, with its `prediction`, shows the visible `obj`.

    A search finds objects that are already tracked, and its box may cover only part of one.
    """
    if not (part.track.anchor or obj.track.anchor):
        return False
    boxes = part.track.box, obj.track.box
    max_gap = obj.config.fragment_gap_ratio * max(part.track.box_length, obj.track.box_length)
    is_adjacent = compute_gap(*boxes) <= max_gap and has_same_class(obj, prediction)
    return is_adjacent or compute_overlap(*boxes) > 0.5
