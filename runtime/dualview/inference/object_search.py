"""Searches an ROI for all of its objects. This module selects ROIs; the cascade runs them."""

from collections.abc import Sequence
from dataclasses import replace

from dualview.arrays import Box
from dualview.imaging.boxes import (
    CONTEXT_SCALE,
    center_box,
    compute_area,
    compute_enclosing_box,
    compute_overlap,
    expand_box,
    get_box_size,
)
from dualview.inference.prediction import Prediction, RoiRequest
from dualview.inference.search import (
    MAX_TILE_ESCALATION_DISTANCE,
    SEARCH_PENALTY,
    WELL_FRAMED_DISTANCE,
    SearchGenerator,
    build_tiles,
    sum_distances,
)

SINGLE_SUBJECT_CONFIDENCE = 0.9  # two classes in one view would share the probability
MAX_CANDIDATE_DISTANCE = 1.15  # the crop of a view with a greater OOD distance is not classified
MAX_CANDIDATE_COUNT = 6  # per zoom step
MIN_ROI_SIDE_PIXELS = 64  # the tiles of a smaller ROI show no recognisable object
ZOOM_STEP_COUNT = 2
MAX_OBJECT_OVERLAP = 0.3  # fraction of the smaller box, above which two boxes show one object
MAX_CANDIDATE_OVERLAP = 0.8
MIN_CLOSE_VIEW_FRACTION = 0.15  # of the ROI that the crop covers; less is a small object in it


def search_for_all_objects(initial: Prediction) -> SearchGenerator:
    """Classify tiles, zoom into each promising one, and return `initial` with its `objects`.

    An ROI that one subject fills is not searched.
    """
    has_single_subject = (
        initial.global_distance <= WELL_FRAMED_DISTANCE
        and initial.probabilities[0] >= SINGLE_SUBJECT_CONFIDENCE
    )
    is_too_small = min(get_box_size(initial.roi)) < MIN_ROI_SIDE_PIXELS
    tiles = [] if has_single_subject or is_too_small else build_tiles(initial.roi)
    predictions = yield [build_request(tile) for tile in tiles]
    candidates = [initial, *predictions] if tiles else []
    zoomed: list[Prediction] = []
    for _ in range(ZOOM_STEP_COUNT):
        promising = [
            candidate
            for candidate in candidates
            if candidate.crop and candidate.distance <= MAX_CANDIDATE_DISTANCE
        ]
        selected = suppress_overlaps(promising, MAX_CANDIDATE_OVERLAP)[:MAX_CANDIDATE_COUNT]
        if not selected:
            break
        results = yield [
            build_request(expand_box(get_object_box(candidate), initial.roi, 1.1))
            for candidate in selected
        ]
        zoomed += results
        candidates = [result for result in results if result.global_distance > WELL_FRAMED_DISTANCE]
    # Without a local view there is no crop to zoom into, so a tile is the object's box.
    views = [*zoomed, *(tile for tile in predictions if tile.crop is None)]
    penalized = [
        replace(view, distance=SEARCH_PENALTY * view.distance, crop=get_object_box(view))
        for view in views
    ]
    objects = [view for view in penalized if view.in_distribution]
    return replace(
        initial,
        objects=tuple(map(widen_crop, suppress_overlaps(objects, MAX_OBJECT_OVERLAP))),
        forward_pass_count=sum(
            view.forward_pass_count for view in [initial, *predictions, *zoomed]
        ),
    )


def build_request(roi: Box) -> RoiRequest:
    return RoiRequest(roi, max_escalation_distance=MAX_TILE_ESCALATION_DISTANCE, needs_crop=True)


def get_object_box(prediction: Prediction) -> Box:
    return prediction.crop or prediction.roi


def widen_crop(prediction: Prediction) -> Prediction:
    """Extend the crop to the whole object: in a close view, attention selects only a part."""
    roi, crop = prediction.roi, get_object_box(prediction)
    if compute_area(crop) < MIN_CLOSE_VIEW_FRACTION * compute_area(roi):
        return prediction
    width, height = (side / CONTEXT_SCALE for side in get_box_size(roi))
    return replace(
        prediction, crop=compute_enclosing_box(crop, center_box(roi, width, height, roi))
    )


def suppress_overlaps(predictions: Sequence[Prediction], max_overlap: float) -> list[Prediction]:
    """Apply non-maximum suppression, and return the remaining predictions, best first."""
    kept: list[Prediction] = []
    for prediction in sorted(predictions, key=sum_distances):
        box = get_object_box(prediction)
        if all(compute_overlap(box, get_object_box(other)) <= max_overlap for other in kept):
            kept.append(prediction)
    return kept
