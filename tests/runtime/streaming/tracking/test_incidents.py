"""Tracking through global changes, weather and low frame rates, with the fake classifier."""

import math
from functools import partial
from itertools import compress

import cv2
import numpy as np
import pytest

from dualview.streaming.processors import ProcessorConfig
from dualview.streaming.tracking.config import TrackingConfig
from dualview_testing.fake_backend import (
    DISC_COLORS,
    create_fake_classifier,
    draw_background,
    draw_discs,
)
from dualview_testing.fake_scenes import BACKGROUND, build_scene, summarize_visits

pytestmark = pytest.mark.slow

RED, BLUE = ("red", 120, 90, 18), ("blue", 360, 190, 18)


def convert_to_infrared(frame):
    """Return a grey frame, in which the fake classifier recognises nothing."""
    return frame[..., [1, 1, 1]] * np.linspace(0.6, 1.2, frame.shape[1])[:, None]


def override_tracking(monkeypatch, **fields):
    config = partial(ProcessorConfig, tracking=TrackingConfig(**fields))
    monkeypatch.setattr("dualview.classifier.ProcessorConfig", config)


@pytest.mark.parametrize("arrival", [0, 0.5])
def test_visit_keeps_its_label_through_a_switch_to_infrared(run_video, arrival):
    scene = build_scene((arrival, 3, RED), (4.2, 5.5, BLUE))
    _, visits = run_video(lambda t: convert_to_infrared(scene(t)) if t >= 1.5 else scene(t), 6)
    assert summarize_visits(visits) == [("red", arrival, 2.9), (None, 4.2, 5.4)]


@pytest.mark.parametrize("change", ["shake", "resolution", "blackout", "pan"])
def test_visit_continues_through_a_change_of_view(run_video, change):
    rng = np.random.default_rng(0)
    scene = build_scene((0.5, 3.5, RED))
    changes = {
        "shake": lambda frame, _: np.roll(frame, rng.integers(-8, 9, 2), (0, 1)),
        "resolution": lambda frame, _: cv2.resize(frame, (360, 210)),
        "blackout": lambda frame, time: frame * (time > 1.75),
        "pan": lambda frame, _: np.roll(frame, 150, 1),
    }
    _, visits = run_video(lambda t: changes[change](scene(t), t) if t >= 1.5 else scene(t), 5)
    assert summarize_visits(visits) == [("red", 0.5, 3.4)]


def draw_rain(frame, _, rng):
    for x, y in rng.integers((480, 280), size=(15, 2)).tolist():
        cv2.line(frame, (x, y - 30), (x + 6, y + 30), (250, 250, 250), 5)


def draw_snow(frame, time, _):
    for index in range(12):
        center = 20 + 40 * index, round(97 * index + (150 + 10 * index) * time) % 280
        cv2.circle(frame, center, 7, (250, 250, 250), -1)


def draw_moth(frame, time, _):
    center = round(240 + 200 * math.sin(2.5 * time)), round(140 + 110 * math.sin(3.3 * time))
    cv2.circle(frame, center, 9, (250, 250, 250), -1)


@pytest.mark.parametrize("draw_clutter", [draw_rain, draw_snow, draw_moth])
def test_clutter_is_no_visit_and_hides_none(run_video, draw_clutter):
    rng = np.random.default_rng(0)

    def draw_frame(time):
        frame = build_scene((2.5, 4, RED))(time)
        draw_clutter(frame, time, rng)
        return frame

    results, (visit,) = run_video(draw_frame, 5.5)
    assert visit.label == "red" and (visit.start, visit.end) == pytest.approx((2.5, 3.9), abs=0.35)
    assert sum(result.looks for result in results[1:]) < 0.5 * len(results)


def test_clipped_beam_of_light_is_no_visit(run_video):
    rows, columns = np.indices(BACKGROUND.shape[:2], np.float32)

    def draw_frame(time):
        beam = np.exp(-((columns + 150 - 150 * time) ** 2 + (rows - 170) ** 2) / 55**2)
        return 0.4 * BACKGROUND * (1 + 8 * beam[..., None])

    assert run_video(draw_frame, 4)[1] == []


def test_each_object_in_the_first_frame_is_one_visit(run_video):
    _, visits = run_video(build_scene((0, 1, RED), (0, 2.5, BLUE)), 4)
    assert summarize_visits(visits) == [("red", 0, 0.9), ("blue", 0, 2.4)]


def test_object_in_the_first_frame_is_followed_to_another_position(run_video):
    _, visits = run_video(build_scene((0, 1, RED), (1, 2, ("red", 400, 60, 18))), 3.5)
    assert summarize_visits(visits) == [("red", 0, 1.9)]


def test_object_in_a_single_frame_is_a_visit(run_video):
    _, visits = run_video(build_scene((1, 1.05, RED), (1.5, 1.55, BLUE)), 3)
    assert summarize_visits(visits) == [("red", 1, 1), ("blue", 1.5, 1.5)]


@pytest.mark.parametrize("x", [120, 300])
def test_objects_that_swap_between_two_frames_keep_their_own_snapshots(run_video, x):
    _, visits = run_video(build_scene((2, 8, RED), (8, 14, ("blue", x, 90, 22))), 18, fps=0.5)
    assert summarize_visits(visits) == [("red", 2, 6), ("blue", 8, 12)]
    centers = [visit.image[tuple(np.array(visit.image.shape[:2]) // 2)] for visit in visits]
    assert [center.argmax() for center in centers] == [2, 0]


def test_unrecognized_object_loses_its_label(run_video, monkeypatch):
    override_tracking(monkeypatch, lost_timeout_seconds=1)

    def draw_frame(time):
        frame = build_scene((0.5, 9, RED))(time)
        if time >= 1.5:  # as red as before, but no longer a class
            frame[70:110, 100:140] = np.repeat([[[0, 0, 110]], [[150, 150, 255]]], 20, 0)
        return frame

    results, visits = run_video(draw_frame, 4)
    assert summarize_visits(visits)[0] == ("red", 0.5, 1.4) and results[-1].label is None


def test_larger_object_evicts_an_unreported_track(run_video, monkeypatch):
    override_tracking(monkeypatch, max_object_count=1)
    _, visits = run_video(build_scene((0.5, 2, ("unknown", 300, 60, 6)), (0.8, 1.2, RED)), 2)
    assert summarize_visits(visits) == [("red", 0.8, 1.1)]


def test_masked_objects_are_ignored(run_video):
    mask = np.repeat([[0, 255]], 24, 1).repeat(28, 0)
    intervals = (0, 1, RED), (1.5, 3, ("unknown", 90, 200, 20)), (1.5, 2.5, BLUE)
    results, visits = run_video(build_scene(*intervals), 3, mask=mask)
    assert summarize_visits(visits) == [("blue", 1.5, 2.4)]
    assert not any(result.looks for result in results[1:15])


def test_scenery_is_no_visit_for_a_closed_set_model_with_many_classes(run_video, monkeypatch):
    override_tracking(monkeypatch, max_scene_class_count=2)
    scenery = draw_discs(draw_background(480, 280), ("green", 240, 140, 50))
    scene = build_scene((1, 2.5, RED), background=scenery)
    results, visits = run_video(scene, 4, create_fake_classifier(closed_set=True))
    assert summarize_visits(visits) == [("red", 1, 2.4)] and results[0].label == "green"


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        ("auto", [("green", 0, 0.9), ("red", 2, 2.9), ("green", 4.5, 5.4)]),
        ("objects", [("green", 0, 0.9), ("red", 2, 2.9), ("green", 4.5, 5.4)]),
        ("scene", [("green", 0, 0.9), ("green", 4.5, 5.4)]),
    ],
)
def test_task_decides_between_objects_and_whole_frames(run_video, task, expected):
    large = "green", 240, 140, 75
    scene = build_scene((0, 1, large), (2, 3, ("red", 60, 60, 12)), (4.5, 6, large))
    _, visits = run_video(scene, 5.5, task=task)
    assert summarize_visits(visits) == expected
    assert (visits[-1].box == (0, 0, 480, 280)) == (task == "scene")


@pytest.mark.parametrize("seed", range(12))
def test_random_events_give_well_formed_visits(run_video, seed):
    rng = np.random.default_rng(seed)
    width, height = [(1, 1), (3, 40), (17, 9), (160, 120)][min(seed, 3)]
    discs = [(name, *rng.integers((160, 120)), rng.integers(4, 40)) for name in DISC_COLORS]
    changes = [
        lambda frame: frame,
        convert_to_infrared,
        lambda frame: frame * rng.uniform(0, 3),
        lambda frame: np.roll(frame, rng.integers(-15, 16, 2), (0, 1)),
        lambda frame: frame[: height // 2 + 1],
    ]
    schedule = [(changes[rng.integers(5)], rng.random(4) < 0.4) for _ in range(6)]
    fps = rng.choice([0.5, 10])

    def draw_frame(time):
        change, is_present = schedule[round(time * fps) // 7]
        return change(draw_discs(BACKGROUND[:height, :width], *compress(discs, is_present)))

    classifier = create_fake_classifier(closed_set=seed % 4 == 3)
    results, visits = run_video(draw_frame, 42 / fps, classifier, fps)
    assert sorted(visit.id for visit in visits) == list(range(1, len(visits) + 1))
    assert {sighting.id for result in results for sighting in result.subjects} <= {
        visit.id for visit in visits
    }
    for visit in visits:
        x0, y0, x1, y1 = visit.box
        assert 0 <= visit.start <= visit.end <= results[-1].time and visit.image.size
        assert 0 <= x0 < x1 <= width and 0 <= y0 < y1 <= height
