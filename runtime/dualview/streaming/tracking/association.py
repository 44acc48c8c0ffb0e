"""Association of motion regions with tracks. Boxes are in downscaled pixels."""

import math
from collections.abc import Sequence

import numpy as np

from dualview.arrays import Floats
from dualview.imaging.boxes import (
    compute_area,
    compute_center,
    compute_enclosing_box,
    compute_gap,
    compute_intersection,
    compute_iou,
    get_box_size,
)
from dualview.streaming.motion.regions import MotionRegion
from dualview.streaming.tracking.clutter import ClutterModel
from dualview.streaming.tracking.config import TrackingConfig
from dualview.streaming.tracking.track import Track


def associate_regions(
    tracks: Sequence[Track],
    regions: Sequence[MotionRegion],
    image: Floats,
    time: float,
    frame_interval_seconds: float,
    clutter: ClutterModel,
    config: TrackingConfig,
) -> list[MotionRegion]:
    """Update the matched `tracks` in place, and return the unmatched regions.

    Pairs are first matched greedily by IoU. A remaining track then stays at its anchor, takes its
    part of a region that another track matched, or jumps to a region of similar size and colour.

    Args:
        tracks: The existing tracks.
        regions: The frame's motion regions.
        image: The downscaled frame.
        time: The frame's timestamp, in seconds.
        frame_interval_seconds: Time since the previous frame.
        clutter: Restricts the matches that would chain unrelated raindrops.
        config: Tuning parameters.
    """
    unmatched_regions = merge_fragments(regions, tracks, config)
    unmatched_tracks = list(tracks)
    matches: dict[Track, MotionRegion] = {}
    while unmatched_tracks and unmatched_regions:
        candidates = (
            (
                track.compute_match_score(region) * clutter.allows_overlap(track, region),
                track,
                index,
            )
            for track in unmatched_tracks
            for index, region in enumerate(unmatched_regions)
        )
        score, track, index = max(candidates, key=lambda candidate: candidate[0])
        if not score:
            break
        matches[track] = unmatched_regions.pop(index)
        unmatched_tracks.remove(track)
    for track in sorted(unmatched_tracks, key=lambda track: -track.steady_seconds):
        if track.anchor:
            matches[track] = track.region._replace(box=track.anchor.box)
        elif (
            not split_shared_region(track, matches, config)
            and unmatched_regions
            and can_jump(track, time, frame_interval_seconds, config)
        ):
            costs = [
                compute_association_cost(track, region, time, config)
                if clutter.allows_jump(track, region)
                else math.inf
                for region in unmatched_regions
            ]
            if min(costs) < math.inf:
                matches[track] = unmatched_regions.pop(costs.index(min(costs)))
    for track, region in matches.items():
        track.update_region(region, image, time)
    return unmatched_regions


def can_jump(
    track: Track, time: float, frame_interval_seconds: float, config: TrackingConfig
) -> bool:
    """Return whether `track` was matched recently enough for a jump.

    At a low frame rate, a track that has never been steady could jump to any other object.
    """
    max_seconds = max(config.max_jump_seconds, frame_interval_seconds if track.steady_count else 0)
    return time - track.last_seen_at <= max_seconds


def merge_fragments(
    regions: Sequence[MotionRegion], tracks: Sequence[Track], config: TrackingConfig
) -> list[MotionRegion]:
    """Merge nearby regions: an object's mask fragments where it has the background's colour."""
    merged: list[MotionRegion] = []
    for region in regions:
        while indices := [
            index
            for index, other in enumerate(merged)
            if is_same_object(region, other, tracks, config)
        ]:
            region = merge_regions(region, merged.pop(indices[0]))
        merged.append(region)
    return merged


def merge_regions(first: MotionRegion, second: MotionRegion) -> MotionRegion:
    pixel_count = first.pixel_count + second.pixel_count
    color_sum = first.pixel_count * first.mean_color + second.pixel_count * second.mean_color
    return MotionRegion(
        compute_enclosing_box(first.box, second.box),
        pixel_count,
        color_sum / pixel_count,
        first.energy + second.energy,
    )


def is_same_object(
    first: MotionRegion, second: MotionRegion, tracks: Sequence[Track], config: TrackingConfig
) -> bool:
    """Return whether two regions are near each other and not on independent tracks."""
    first_track, second_track = (find_best_track(region, tracks) for region in (first, second))
    gap_ratio = config.fragment_gap_ratio
    if first_track and second_track:
        if is_independent_pair(first_track, second_track, config):
            return False
        gap_ratio = config.tracked_fragment_gap_ratio
    box_length = max(*get_box_size(first.box), *get_box_size(second.box))
    return compute_gap(first.box, second.box) <= gap_ratio * box_length


def find_best_track(region: MotionRegion, tracks: Sequence[Track]) -> Track | None:
    """Return the overlapping track with the highest match score, or None if none overlaps."""
    overlapping = [
        track
        for track in tracks
        if compute_iou(track.box, region.box) or track.compute_match_score(region)
    ]
    return max(overlapping, key=lambda track: track.compute_match_score(region), default=None)


def is_independent_pair(first: Track, second: Track, config: TrackingConfig) -> bool:
    """Return whether two tracks are separate objects. Fragments of one start at the same time."""
    if first.anchor and second.anchor:
        return first is not second
    return (
        min(first.frame_count, second.frame_count) >= config.independent_min_frame_count
        and abs(first.first_seen_at - second.first_seen_at) > config.independent_start_gap_seconds
    )


def split_shared_region(
    track: Track, matches: dict[Track, MotionRegion], config: TrackingConfig
) -> bool:
    """Give `track` its part of a region that another track matched; return True on success.

    Two objects that touch form one region. On success, `matches` maps each of the two tracks to
    the intersection of that region with its predicted box.
    """
    for other, region in matches.items():
        part = compute_intersection(track.predict_box(), region.box)
        other_part = compute_intersection(other.predict_box(), region.box)
        part_area = compute_area(part)
        overlap_area = compute_area(compute_intersection(part, other_part))
        if (
            part_area > compute_area(track.box) / 2
            and compute_area(other_part)
            and overlap_area < config.max_split_overlap_fraction * part_area
            and is_independent_pair(track, other, config)
        ):
            matches[track] = track.region._replace(box=part)
            matches[other] = other.region._replace(box=other_part)
            return True
    return False


def compute_association_cost(
    track: Track, region: MotionRegion, time: float, config: TrackingConfig
) -> float:
    """Return the cost of a jump: matching a fast object to a `region` that it does not overlap.

    The cost is the sum of the changes in position, colour and area, each as a fraction of its
    limit. It is infinite if any change exceeds its limit.
    """
    distance = math.dist(compute_center(track.predict_box()), compute_center(region.box))
    color_change = float(np.abs(region.mean_color - track.region.mean_color).max())
    max_distance = config.max_jump_pixels_per_second * (time - track.last_seen_at)
    costs = (
        distance / min(max_distance, config.max_jump_pixels),
        color_change / config.max_jump_color_levels,
        abs(math.log(region.pixel_count / track.region.pixel_count, config.max_jump_area_ratio)),
    )
    return sum(costs) if max(costs) <= 1 else math.inf
