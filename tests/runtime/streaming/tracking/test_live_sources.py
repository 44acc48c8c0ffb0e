"""Tracking on a fake live camera that disconnects, stops or freezes."""

import queue
import time
from itertools import count, islice
from types import SimpleNamespace

import pytest

from dualview import SourceError, SourceStatus
from dualview.streaming.sources import freeze_detector
from dualview_testing.fake_backend import create_fake_classifier, draw_background, draw_discs
from dualview_testing.support import wait_until

BACKGROUND = draw_background(480, 280)


@pytest.fixture
def camera(monkeypatch):
    """Return a queue whose latest frame camera 0 repeats at 50 FPS. An exception is raised."""
    frame_queue = queue.Queue()

    def decode_frames(*_):
        frame = frame_queue.get(timeout=5)
        for index in count():
            try:
                frame = frame_queue.get(timeout=0.02)
            except queue.Empty:
                frame = frame.copy()
                frame[0, 0, 0] = index % 2 if frame_queue.is_noisy else 0
            if isinstance(frame, Exception):
                frame_queue.put(BACKGROUND)
                raise frame
            yield frame, None

    frame_queue.is_noisy = True
    monkeypatch.setattr("dualview.streaming.sources.readers.decode_frames", decode_frames)
    frame_queue.put(BACKGROUND)
    return frame_queue


@pytest.mark.parametrize("end_reason", ["disconnected", "stopped"])
def test_open_visit_finishes_when_its_source_disconnects_or_stops(camera, end_reason):
    with create_fake_classifier().stream(0) as stream:
        next(stream)
        camera.put(draw_discs(BACKGROUND, ("red", 100, 80, 14)))
        visits = stream.visits(early=True)
        started = next(visits)
        camera.put(SourceError("0", "unplugged")) if end_reason == "disconnected" else stream.stop()
        ended = next(visits)
    assert (started.finished, ended.finished, ended.id, ended.label) == (
        False,
        True,
        started.id,
        "red",
    )


def test_repeated_frame_is_reported_as_frozen(camera, monkeypatch, caplog):
    monkeypatch.setattr(freeze_detector, "FROZEN_SECONDS", 0.2)
    with create_fake_classifier().stream(0) as stream:
        statuses = (event.status for event in stream.events() if isinstance(event, SourceStatus))
        assert next(statuses) == "online"
        wait_until(lambda: stream.source_registry.get_snapshot("0").received_count > 20)
        assert "frozen" not in caplog.text
        camera.is_noisy = False
        assert next(statuses) == "frozen" and not stream.source_registry.get_snapshot("0").is_online
        camera.is_noisy = True
        assert list(islice(statuses, 1)) == ["online"]


@pytest.mark.parametrize("step_seconds", [-86_400, 86_400])
def test_visit_continues_when_the_system_clock_is_set(camera, monkeypatch, step_seconds):
    with create_fake_classifier().stream(0) as stream:
        next(stream)
        camera.put(draw_discs(BACKGROUND, ("red", 100, 80, 14)))
        visits = stream.visits(early=True)
        started = next(visits)
        clock = SimpleNamespace(time=lambda: time.time() + step_seconds)
        monkeypatch.setattr("dualview.streaming.sources.readers.time", clock)
        assert all(result.subjects[0].id == started.id for result in islice(stream, 5))
        stream.stop()
        ended = next(visits)
    assert ended.start == pytest.approx(started.start + step_seconds, abs=1)
    assert 0 < ended.end - ended.start < 30
