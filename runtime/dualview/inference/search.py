"""Searches a large ROI for a small object. This module selects ROIs; the cascade runs them."""

import math
from collections.abc import Generator
from dataclasses import replace

import numpy as np

from dualview.arrays import Box
from dualview.imaging.boxes import center_box, compute_area, compute_intersection, get_box_size
from dualview.inference.decision import OOD_ESCALATION_THRESHOLD
from dualview.inference.prediction import Prediction, RoiRequest, SearchMode, average_predictions

# A search yields ROI requests, receives their predictions, and returns the final prediction.
SearchGenerator = Generator[list[RoiRequest], list[Prediction], Prediction]
WELL_FRAMED_DISTANCE = 0.75  # zooming stops at or below this global OOD distance
# Downscale factors, in source pixels per input pixel. Below the first, zooming adds no detail. From
# the second, downscaling can erase a small object.
MIN_ZOOM_DOWNSCALE = 1.25
LARGE_ROI_DOWNSCALE = 3
MAX_ZOOM_STEPS = 3
MAX_ZOOM_FRACTION = 0.6  # of the ROI's longer side
TILE_FRACTION = 0.5  # of the ROI's shorter side
TILE_STRIDE = 0.72  # approximate, in tile sides: a 1080p frame has 2 x 5 tiles
MAX_TILES_PER_AXIS = 8
MAX_TILE_ESCALATION_DISTANCE = 1.3  # a tile with a greater OOD distance is not escalated
# Multiplies the distances that a search finds, since each extra ROI risks a false positive.
SEARCH_PENALTY = 1.1
AVERAGING_TEMPERATURE = 0.5  # a prediction's weight is exp(-excess distance / this)


def needs_search(prediction: Prediction, input_size: int) -> bool:
    """Return whether to search. An in-distribution ROI is searched only if it is large."""
    may_miss_object = (
        not prediction.in_distribution
        or compute_downscale_factor(prediction, input_size) >= LARGE_ROI_DOWNSCALE
    )
    return may_miss_object and can_zoom(prediction, input_size)


def can_zoom(prediction: Prediction, input_size: int) -> bool:
    is_loosely_framed = (
        prediction.crop is not None and prediction.global_distance > WELL_FRAMED_DISTANCE
    )
    return (
        is_loosely_framed and compute_downscale_factor(prediction, input_size) >= MIN_ZOOM_DOWNSCALE
    )


def compute_downscale_factor(prediction: Prediction, input_size: int) -> float:
    return min(get_box_size(prediction.roi)) / input_size


def search_for_object(
    initial: Prediction, search_mode: SearchMode, input_size: int
) -> SearchGenerator:
    """Zoom into `initial` and, in `TILED` mode, classify tiles if zooming finds nothing."""
    predictions = yield from zoom_in(initial, initial.roi, input_size)
    is_found = any(
        prediction.distance <= OOD_ESCALATION_THRESHOLD for prediction in [initial, *predictions]
    )
    if (
        search_mode is SearchMode.TILED
        and compute_downscale_factor(initial, input_size) >= LARGE_ROI_DOWNSCALE
        and not is_found
    ):
        tile_predictions = yield [
            RoiRequest(tile, max_escalation_distance=MAX_TILE_ESCALATION_DISTANCE)
            for tile in build_tiles(initial.roi)
        ]
        best_tile = min(tile_predictions, key=lambda prediction: prediction.distance)
        predictions += tile_predictions
        predictions += yield from zoom_in(best_tile, initial.roi, input_size)
    penalized = [
        replace(
            prediction,
            distance=SEARCH_PENALTY * prediction.distance,
            crop=prediction.crop or prediction.roi,
        )
        for prediction in predictions
    ]
    return replace(
        merge_predictions([initial, *penalized]),
        forward_pass_count=sum(
            prediction.forward_pass_count for prediction in [initial, *predictions]
        ),
    )


def zoom_in(
    prediction: Prediction, bounds: Box, input_size: int
) -> Generator[list[RoiRequest], list[Prediction], list[Prediction]]:
    """Classify each local crop as a new ROI, until `can_zoom` fails or the result worsens."""
    predictions: list[Prediction] = []
    while (
        len(predictions) < MAX_ZOOM_STEPS and prediction.crop and can_zoom(prediction, input_size)
    ):
        side = min(
            max(get_box_size(prediction.crop)),
            MAX_ZOOM_FRACTION * max(get_box_size(prediction.roi)),
        )
        (zoomed,) = yield [RoiRequest(center_box(prediction.crop, side, side, bounds))]
        predictions.append(zoomed)
        if not zoomed.in_distribution and zoomed.distance > prediction.distance:
            break
        prediction = zoomed
    return predictions


def build_tiles(roi: Box) -> list[Box]:
    side = TILE_FRACTION * min(get_box_size(roi))
    columns = compute_tile_spans(roi[0], roi[2], side)
    return [
        (x0, y0, x1, y1)
        for y0, y1 in compute_tile_spans(roi[1], roi[3], side)
        for x0, x1 in columns
    ]


def compute_tile_spans(start: int, end: int, side: float) -> list[tuple[int, int]]:
    """Return overlapping (start, end) intervals of about `side` pixels that cover one axis."""
    extent = end - start
    length = round(max(side, extent / (MAX_TILES_PER_AXIS * TILE_STRIDE)))  # longer in a panorama
    count = max(math.ceil(extent / length), 1 + round((extent - length) / (TILE_STRIDE * length)))
    offsets = np.linspace(start, end - length, count, dtype=int).tolist()
    return [(offset, offset + length) for offset in offsets]


def sum_distances(prediction: Prediction) -> float:
    """Return a score that is lowest when both views frame the object well."""
    return prediction.global_distance + prediction.distance


def merge_predictions(predictions: list[Prediction]) -> Prediction:
    """Return the best prediction, averaged with the in-distribution ones that overlap it."""
    best, *others = sorted(
        predictions,
        key=lambda prediction: (not prediction.in_distribution, sum_distances(prediction)),
    )
    merged = best
    total_weight = 1.0
    for other in others:
        if other.in_distribution and compute_area(
            compute_intersection(other.crop or other.roi, best.crop or best.roi)
        ):
            weight = math.exp((sum_distances(best) - sum_distances(other)) / AVERAGING_TEMPERATURE)
            total_weight += weight
            merged = average_predictions(other, merged, weight / total_weight)
    return replace(merged, distance=best.distance)
