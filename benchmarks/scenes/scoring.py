"""Score the visits that tracking reports against a scene's ground truth."""

import json
from collections import Counter
from pathlib import Path

import dualview
from benchmarks.scenes.videos import TRANSIT_SECONDS, GroundTruthVisit
from dualview.imaging.boxes import compute_area, compute_intersection

Counts = Counter[str]
MAX_LABEL_DELAY_SECONDS = 0.5


def read_ground_truth(video: Path) -> list[GroundTruthVisit]:
    ground_truth: list[GroundTruthVisit] = json.loads(video.with_suffix(".json").read_text())
    return ground_truth


def score_video(classifier: dualview.Classifier, video: Path) -> Counts:
    """Track objects in `video`, and return the counts of `score_visits` and of frames and passes.

    "correct_from_box" counts the birds that `predict_boxes` classifies correctly from the
    ground-truth box, halfway through the visit.
    """
    ground_truth = read_ground_truth(video)
    counts: Counts = Counter()
    visits = []
    label_times: dict[int, float] = {}
    classified_indices = set()
    time = 0.0
    for event in classifier.stream(video).events():
        if isinstance(event, dualview.Visit) and event.finished:
            visits.append(event)
        elif isinstance(event, dualview.Visit):
            label_times.setdefault(event.id, time)
        elif isinstance(event, dualview.Result):
            time = event.time or 0
            counts.update(frames=1, passes=event.looks)
            if not event.frame:
                counts.update(scenes=1, first_frame_passes=event.looks)
            if not any(is_visible(expected, time, time) for expected in ground_truth):
                counts.update(empty_frames=1, labeled_empty_frames=int(bool(event.label)))
                counts.update(empty_frame_passes=event.looks if event.frame else 0)
            for index, expected in enumerate(ground_truth):
                is_past_midpoint = time >= (expected["start"] + expected["end"]) / 2
                if expected["label"] and is_past_midpoint and index not in classified_indices:
                    classified_indices.add(index)
                    (result,) = classifier.predict_boxes(event.image, [expected["box"]])
                    counts.update(correct_from_box=int(result.label == expected["label"]))
    return counts + score_visits(ground_truth, visits, label_times)


def score_visits(
    ground_truth: list[GroundTruthVisit],
    visits: list[dualview.Visit],
    label_times: dict[int, float],
) -> Counts:
    """Match `visits` to `ground_truth`, and count the unmatched ones as "false_visits".

    `label_times` maps a visit's ID to the time in seconds at which its label was first reported.
    """
    counts: Counts = Counter()
    unmatched = list(visits)
    for expected in ground_truth:
        matched = [visit for visit in unmatched if is_match(visit, expected)]
        unmatched = [visit for visit in unmatched if visit not in matched]
        counts += score_object(expected, matched, label_times)
    counts.update(visits=len(visits), false_visits=len(unmatched))
    return counts


def is_visible(expected: GroundTruthVisit, start: float, end: float) -> bool:
    """Return whether the object is in view at any time from `start` to `end` seconds."""
    return expected["start"] - TRANSIT_SECONDS <= end and start <= expected["end"] + TRANSIT_SECONDS


def is_match(visit: dualview.Visit, expected: GroundTruthVisit) -> bool:
    """Return whether the two overlap in time, and in over half of the smaller box."""
    intersection_area = compute_area(compute_intersection(visit.box, expected["box"]))
    min_area = min(compute_area(visit.box), compute_area(expected["box"]))
    return intersection_area > min_area / 2 and is_visible(
        expected, visit.start or 0, visit.end or 0
    )


def score_object(
    expected: GroundTruthVisit, matched: list[dualview.Visit], label_times: dict[int, float]
) -> Counts:
    """Score one ground-truth object. A bird's label is that of its longest matched visit."""
    if expected["label"] is None:
        is_labeled = any(visit.label for visit in matched)
        return Counter(ood_objects=1, labeled_ood_objects=int(is_labeled))
    counts = Counter(birds=1, detected=int(bool(matched)), detected_once=int(len(matched) == 1))
    if matched:
        longest = max(matched, key=lambda visit: (visit.end or 0) - (visit.start or 0))
        counts.update(correct=int(longest.label == expected["label"]))
        if longest.id in label_times:
            delay = label_times[longest.id] - expected["start"]
            counts.update(labeled=1, labeled_in_time=int(delay <= MAX_LABEL_DELAY_SECONDS + 1e-6))
    return counts
