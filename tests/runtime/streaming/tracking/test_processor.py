"""Motion detection and tracking end to end, with the fake classifier on synthetic videos."""

import math
from functools import partial

import cv2
import numpy as np
import pytest

from dualview import Visit
from dualview.imaging.overlay import BOX_COLOR, UNKNOWN_COLOR, draw_result
from dualview.streaming.motion.config import MotionConfig
from dualview.streaming.motion.detector import MotionDetector
from dualview.streaming.processors import ProcessorConfig
from dualview.streaming.tracking.config import TrackingConfig
from dualview_testing.fake_backend import create_fake_classifier, draw_background, draw_discs
from dualview_testing.fake_scenes import BACKGROUND, build_scene, summarize_visits

pytestmark = pytest.mark.slow


def test_each_object_is_one_visit_and_an_empty_scene_needs_few_inferences(run_video):
    red, blue = ("red", 100, 80, 14), ("blue", 380, 200, 18)
    intervals = (1, 3, red), (2, 5, blue), (7, 9, ("unknown", 240, 140, 16)), (11, 12, red)
    results, visits = run_video(build_scene(*intervals), 14)
    assert summarize_visits(visits) == [
        ("red", 1, 2.9),
        ("blue", 2, 4.9),
        (None, 7, 8.9),
        ("red", 11, 11.9),
    ]
    assert len({visit.id for visit in visits}) == 4 and len(results) == 140
    assert visits[0].box == pytest.approx((86, 66, 114, 94), abs=6)
    assert visits[0].image[len(visits[0].image) // 2, 20, 2] > 240
    assert [sighting.label for sighting in results[25].subjects] == ["blue", "red"]
    assert (results[25].label, results[25].looks, results[12].label) == ("blue", 0, "red")
    assert all(r.label is None and not r.subjects for r in results[50:70] + results[120:])
    assert sum(result.looks for result in results[1:]) <= 18
    events = run_video.events
    visit_index = next(index for index, event in enumerate(events) if isinstance(event, Visit))
    assert not events[visit_index].finished and events[visit_index - 1].time <= 1.2


def draw_wind(time):
    rows, columns = np.indices(BACKGROUND.shape[:2], np.float32)
    displacement = 1.5 * math.sin(4 * time) * np.sin(rows / 30 + columns / 50)
    return cv2.remap(
        BACKGROUND, columns + displacement, rows, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT
    )


def draw_cloud_shadow(time):
    shadow = np.exp(-(((np.arange(480) - 80 * time) / 70) ** 2))
    return BACKGROUND * (1 - 0.35 * shadow)[:, None]


DISTURBANCES = {
    "wind": draw_wind,
    "illumination drift": lambda time: BACKGROUND * (1 - time / 12),
    "exposure steps": lambda time: BACKGROUND * (1, 1.7, 0.6)[int(time / 2)],
    "gamma steps": lambda time: 255 * (BACKGROUND / 255) ** (1, 0.6, 1.4)[int(time / 2)],
    "cloud shadow": draw_cloud_shadow,
}


@pytest.mark.parametrize("disturbance", DISTURBANCES)
def test_background_disturbance_causes_no_false_positive_or_negative(run_video, disturbance):
    def draw_frame(time):
        background = DISTURBANCES[disturbance](time)
        return build_scene((4.5, 6, ("red", 200, 100, 14)), background=background)(time)

    results, visits = run_video(draw_frame, 6)
    assert summarize_visits(visits) == [("red", 4.5, 5.9)]
    assert sum(result.looks for result in results[1:45]) == 0


@pytest.mark.parametrize("seed", range(4))
def test_motion_cache_skips_most_frames_without_delaying_detection(run_video, monkeypatch, seed):
    calls = []
    detect_regions = MotionDetector.detect_regions
    monkeypatch.setattr(
        MotionDetector, "detect_regions", lambda *args: calls.append(1) or detect_regions(*args)
    )
    rng = np.random.default_rng(seed)
    start_index = int(rng.integers(40, 60))
    disc = "red", *rng.integers(30, 250, 2), 6
    results, (visit,) = run_video(
        build_scene((start_index / 30, (start_index + 9) / 30, disc)), 4, fps=30
    )
    assert (visit.start, visit.end) == (start_index / 30, (start_index + 8) / 30)
    assert len(calls) < len(results) / 5


def test_object_stationary_for_minutes_keeps_its_track(run_video):
    intervals = (2, 200, ("green", 100, 100, 14)), (4, 200, ("unknown", 300, 100, 16))
    results, visits = run_video(build_scene(*intervals), 204, fps=0.5)
    assert sorted(summarize_visits(visits), key=str) == [("green", 2, 198), (None, 4, 198)]
    assert sum(result.looks for result in results[1:]) < 70


def test_fast_and_crossing_objects_keep_their_tracks(run_video):
    def draw_fast_object(time):
        return draw_discs(BACKGROUND, ("red", 600 * (time - 1), 100, 12))

    assert [visit.label for visit in run_video(draw_fast_object, 3)[1]] == ["red"]

    def draw_crossing_objects(time):
        return draw_discs(
            BACKGROUND,
            ("red", 100 * (time - 0.6), 120, 16),
            ("blue", 480 - 100 * (time - 1.2), 146, 16),
        )

    assert [visit.label for visit in run_video(draw_crossing_objects, 7)[1]] == ["red", "blue"]


@pytest.mark.parametrize("name", ["green", "unknown"])
def test_object_in_the_first_frame_leaves_no_ghost(run_video, name):
    results, visits = run_video(build_scene((0, 2, (name, 300, 90, 12))), 6)
    assert [visit.label for visit in visits] == (["green"] if name == "green" else [])
    assert results[0].label == (name if name == "green" else None)
    assert not any(result.subjects or result.label for result in results[24:])


@pytest.mark.parametrize("closed_set", [False, True])
def test_full_frame_labels_match_every_frame_mode(run_video, closed_set):
    def draw_frame(time):
        return draw_discs(BACKGROUND, (("red", "green", "red")[int(time / 2)], 240, 140, 70))

    results, visits = run_video(draw_frame, 6, create_fake_classifier(closed_set))
    expected = [
        result.label
        for result in run_video(
            draw_frame, 6, create_fake_classifier(closed_set), every_frame=True
        )[0]
    ]
    assert [result.label for result in results] == expected
    assert [visit.label for visit in visits] == ["red", "green", "red"]
    assert sum(result.looks for result in results) < 15


def test_closed_set_model_reports_objects_but_not_ghosts(run_video):
    intervals = (0, 2, ("unknown", 300, 90, 14)), (3, 5, ("green", 100, 100, 9))
    results, visits = run_video(build_scene(*intervals), 7, create_fake_classifier(closed_set=True))
    assert summarize_visits(visits) == [("green", 3, 4.9)] and results[40].label == "green"


def test_residual_region_does_not_keep_the_departed_objects_label(run_video):
    def draw_frame(time):
        frame = build_scene((1, 3, ("red", 100, 100, 20)))(time)
        if time >= 3:
            frame[90:110, 90:110] += 40
        return frame

    results, visits = run_video(draw_frame, 6)
    assert results[25].label == "red" and not any(result.label for result in results[35:])
    assert len(visits) == 1


@pytest.mark.parametrize(("speed", "labels"), [(0, []), (60, [None])])
def test_low_contrast_region_is_reported_as_ood_only_if_it_moves(run_video, speed, labels):
    def draw_frame(time):
        frame = np.full_like(BACKGROUND, 120)
        if time >= 1:
            left = round(40 + speed * time)
            frame[100:150, left : left + 50] = 104, 120, 136
        return frame

    assert [visit.label for visit in run_video(draw_frame, 4)[1]] == labels


def test_smoothing_recovers_after_full_frame_suppression(run_video):
    intervals = (0, 1, ("red", 300, 90, 12)), (4, 9, ("green", 240, 140, 100))
    assert run_video(build_scene(*intervals), 9, smooth=0.5)[0][-1].label == "green"


def test_every_frame_is_classified_while_the_camera_moves(run_video):
    panorama = draw_discs(draw_background(900, 280), ("blue", 450, 140, 70))

    def draw_panning_frame(time):
        return panorama[:, round(100 + 60 * time) :][:, :480]

    results, visits = run_video(draw_panning_frame, 3)
    assert all(result.label == "blue" and result.looks for result in results)
    assert [visit.label for visit in visits] == ["blue"]


def test_object_and_inference_counts_are_bounded(run_video):
    rng = np.random.default_rng(0)

    def draw_random_discs(time):
        centers = rng.integers((480, 280), size=(60 if time else 0, 2))
        return draw_discs(BACKGROUND, *(("unknown", x, y, 6) for x, y in centers))

    results, _ = run_video(draw_random_discs, 4)
    assert max(len(result.subjects) for result in results) <= TrackingConfig().max_object_count
    assert max(result.looks for result in results[1:]) <= 10


def test_boxes_are_in_source_pixels_with_an_roi_or_a_resolution_change(run_video):
    intervals = (1, 2, ("red", 60, 60, 14)), (1, 9, ("blue", 380, 200, 14))
    (visit,) = run_video(build_scene(*intervals), 3, roi=(240, 0, 480, 280))[1]
    assert visit.label == "blue" and visit.box == pytest.approx((366, 186, 394, 214), abs=5)
    resized_output = run_video(
        lambda time: build_scene(*intervals)(time)[:, : 480 if time < 2 else 300], 3
    )
    assert sorted(summarize_visits(resized_output[1])) == [("blue", 1, 1.9), ("red", 1, 1.9)]


def test_max_escalation_and_min_confidence_apply_to_tracked_objects(run_video):
    intervals = [(start, start + 1, ("red", 100, 80, 14)) for start in (1, 4, 7)]
    results, _ = run_video(
        build_scene(*intervals), 9, create_fake_classifier(threshold=1), max_escalation=0
    )
    assert sum(result.looks for result in results) == sum(min(r.looks, 2) for r in results) < 10
    assert {v.label for v in run_video(build_scene(*intervals), 9, min_confidence=1)[1]} == {None}


def test_overlay_draws_every_object(run_video):
    intervals = (1, 4, ("red", 100, 120, 14)), (1, 4, ("unknown", 300, 120, 16))
    result = run_video(build_scene(*intervals), 3)[0][-1]
    overlay = draw_result(result)
    edges = {s.label: tuple(overlay[120, s.box[0]]) for s in result.subjects}
    assert edges == {"red": BOX_COLOR, None: UNKNOWN_COLOR}


@pytest.mark.parametrize(
    ("overrides", "expected_labels"),
    [
        ({}, ["blue", "red"]),
        ({"motion": MotionConfig(min_region_pixels=350)}, ["blue"]),
        ({"tracking": TrackingConfig(max_object_count=1)}, ["blue"]),
    ],
)
def test_processor_config_overrides_the_defaults(
    run_video, monkeypatch, overrides, expected_labels
):
    monkeypatch.setattr(
        "dualview.classifier.ProcessorConfig", partial(ProcessorConfig, **overrides)
    )
    intervals = (1, 3, ("blue", 380, 200, 26)), (2, 3, ("red", 100, 80, 14))
    _, visits = run_video(build_scene(*intervals), 3)
    assert [visit.label for visit in visits] == expected_labels
