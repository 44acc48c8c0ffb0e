"""`Stream`: frame order, live sources, errors and options."""

import queue
import shutil
import threading
from itertools import islice
from pathlib import Path

import pytest

import dualview
from dualview import SourceError
from dualview.inference.prediction import Prediction
from dualview.streaming.smoothing import Smoother
from dualview_testing import tiny
from dualview_testing.support import wait_until, write_video


@pytest.fixture
def cameras(monkeypatch):
    """Fake cameras 0 and 1, as queues of the frames to yield and the exceptions to raise."""
    frame_queues = {"0": queue.Queue(), "1": queue.Queue()}

    def decode_frames(source, options):
        while True:
            try:
                item = frame_queues[source.name].get(timeout=0.3)
            except queue.Empty:
                item = SourceError(source.name, "timed out")
            if isinstance(item, Exception):
                raise item
            yield item, None

    monkeypatch.setattr("dualview.streaming.sources.readers.decode_frames", decode_frames)
    return list(frame_queues.values())


def get_reader_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("dualview")]


def test_live_source_yields_newest_frame_and_counts_dropped_frames(classifier, cameras):
    for label in ["red"] * 9 + ["green"]:
        cameras[0].put(tiny.draw_shape(label, 0))
    with classifier.stream(0) as stream:
        wait_until(lambda: stream.source_registry.get_snapshot("0").received_count == 10)
        result = next(stream)
        assert (result.source, result.frame, result.label) == ("0", 9, "green")
        assert stream.stats.dropped == 9


def test_disconnected_source_reconnects_at_new_size_without_blocking_others(classifier, cameras):
    for camera in cameras:
        camera.put(tiny.draw_shape("red", 0))
    with classifier.stream([0, 1]) as stream:
        assert {next(stream).source, next(stream).source} == {"0", "1"}
        cameras[0].put(SourceError("0", "unplugged"))
        wait_until(lambda: not stream.source_registry.get_snapshot("0").is_online)
        for _ in range(3):
            cameras[1].put(tiny.draw_shape("blue", 0))
            assert next(stream).source == "1"
        cameras[0].put(tiny.draw_shape("green", 0, 320, 200))
        result = next(stream)
        assert (result.source, result.frame, result.label) == ("0", 1, "green")
        assert (
            result.image.shape == (200, 320, 3)
            and stream.source_registry.get_snapshot("0").reconnect_count == 1
        )


def test_unexpected_reader_exception_propagates_to_consumer(classifier, cameras):
    cameras[0].put(KeyError("bug"))
    with pytest.raises(KeyError):
        next(classifier.stream(0))


@pytest.mark.parametrize("still_first", [True, False])
def test_video_named_images_shares_no_state_with_stills(classifier, still_first):
    video = write_video("a.mp4", ["red"] * 20)
    sources = [dualview.SAMPLE_PHOTO, f"images={video}"][:: 1 if still_first else -1]
    (expected,) = classifier.stream(video).visits()
    stream = classifier.stream(sources)
    visits = {visit.source: (visit.label, visit.start, visit.end) for visit in stream.visits()}
    assert visits.keys() == {"images", str(dualview.SAMPLE_PHOTO)}
    assert visits["images"] == (expected.label, expected.start, expected.end)
    assert [snapshot.name for snapshot in stream.source_registry.get_snapshots()] == ["images/"]


def test_files_yield_every_frame_in_order(classifier, shapes):
    labels = {"a.mp4": ["red"] * 20 + ["blue"] * 20, "b.mkv": ["green"] * 30}
    results = list(classifier.stream([*(write_video(*item) for item in labels.items()), shapes]))
    for name, expected_labels in labels.items():
        assert [(r.frame, r.label) for r in results if r.source == name] == list(
            enumerate(expected_labels)
        )
    stills = [r.source for r in results if r.time is None]
    assert stills == sorted(map(str, shapes.glob("*/*")))


def test_directory_yields_both_videos_and_images(classifier, shapes):
    Path("card/DCIM").mkdir(parents=True)
    shutil.copy(shapes / "green/000.png", "card/DCIM/a.png")
    write_video("card/DCIM/b.MOV", ["red", "blue"])
    Path("card/notes.txt").write_text("not an image")
    assert sorted((r.source, r.frame, r.label) for r in classifier.stream("card")) == [
        ("card/DCIM/a.png", 0, "green"),
        ("card/DCIM/b.MOV", 0, "red"),
        ("card/DCIM/b.MOV", 1, "blue"),
    ]


@pytest.mark.parametrize("fps", [-1, 0, float("nan")])
def test_invalid_fps_is_rejected(classifier, fps):
    with pytest.raises(ValueError, match="fps"):
        classifier.stream(dualview.SAMPLE_PHOTO, fps=fps)


def test_prefetch_is_bounded_and_breaking_the_loop_stops_readers(classifier):
    video = write_video("a.mp4", ["red"] * 100)
    with classifier.stream(video) as stream:
        next(stream)
        wait_until(lambda: len(stream._multiplexer.queue) == stream._multiplexer.capacity)
        assert stream._multiplexer.capacity < 20 and get_reader_threads()
    for _ in classifier.stream(video):
        break
    assert not get_reader_threads()


def test_source_error_is_raised_after_other_inputs_finish(classifier):
    stream = classifier.stream(["missing.jpg", 99, dualview.SAMPLE_PHOTO])
    assert next(stream).source == str(dualview.SAMPLE_PHOTO)
    with pytest.raises(SourceError, match="no such"):
        next(stream)
    errors = []
    assert not list(classifier.stream(["missing.jpg", 99], on_error=errors.append))
    assert sorted(error.source for error in errors) == ["99", "missing.jpg"]


def test_smoothing_suppresses_flicker_per_source_and_follows_a_change(classifier, shapes):
    flicker = write_video("a.mp4", ["red"] * 5 + ["blue"] + ["red"] * 4 + ["green"] * 10)
    results = list(
        classifier.stream([flicker, write_video("b.mp4", ["blue"] * 20), shapes], smooth=0.5)
    )
    labels = [r.label for r in results if r.source == "a.mp4"]
    assert labels[:10] == ["red"] * 10 and labels[-5:] == ["green"] * 5
    assert {r.label for r in results if r.source == "b.mp4"} == {"blue"}
    assert all(f"/{r.label}/" in r.source for r in results if r.time is None)


def test_top_k_does_not_change_smoothed_prediction():
    video = write_video("a.mp4", ["red", "blue", "green", "blue", "red", "green"] * 3)
    predictions = {}
    for top_k in (1, 3):
        with dualview.load(tiny.BUNDLE, device="cpu", top_k=top_k) as classifier:
            results = list(classifier.stream(video, smooth=0.5))
        assert {len(r.top) for r in results} == {top_k}
        predictions[top_k] = [(r.label, round(r.confidence, 4)) for r in results]
    assert predictions[1] == predictions[3]


def test_smoothing_resets_after_a_time_gap():
    smoother = Smoother(0.5)
    first, second = (Prediction((0, 0, 1, 1), [n], [0.9 - n / 3], n, n) for n in (0, 1))
    assert smoother(first, 0) == first
    assert (
        smoother(second, 60).class_ids == [1]
        and smoother.average.probabilities == second.probabilities
    )


def test_result_below_min_confidence_has_no_label(classifier, shapes):
    result = next(classifier.stream(dualview.SAMPLE_PHOTO, min_confidence=1))
    assert (result.label, result.class_id, len(result.top)) == (None, None, 3)
    assert all(r.label for r in islice(classifier.stream(shapes, min_confidence=0.5), 5))


def test_max_escalation_limits_the_escalated_fraction(shapes):
    with dualview.load(tiny.BUNDLE, device="cpu", threshold=1) as classifier:
        assert sum(r.views == 2 for r in classifier.stream(shapes, max_escalation=0.25)) == 15


@pytest.mark.parametrize(
    ("element", "expected_count"), [("filesrc", 1), ("rtspsrc location=rtsp://127.0.0.1", 3)]
)
def test_only_remote_pipeline_is_reopened_at_end_of_stream(
    classifier, monkeypatch, element, expected_count
):
    one_frame = [(tiny.draw_shape("red", 0), None)]
    monkeypatch.setattr(
        "dualview.streaming.sources.readers.decode_frames", lambda *_: iter(one_frame)
    )
    assert len(list(islice(classifier.stream(f"{element} ! decodebin"), 3))) == expected_count


def test_source_state_is_updated_while_the_consumer_is_stalled(classifier, cameras):
    for _ in range(3):
        cameras[0].put(tiny.draw_shape("red", 0))
    cameras[0].put(SourceError("0", "unplugged"))
    cameras[0].put(tiny.draw_shape("red", 0))
    with classifier.stream(0) as stream:  # never iterated
        registry = stream.source_registry
        wait_until(lambda: registry.get_snapshot("0").reason == "timed out")
        snapshot = registry.get_snapshot("0")
        assert (snapshot.received_count, snapshot.reconnect_count) == (4, 1)
        assert not snapshot.is_healthy
        assert (stream.stats.frames, stream.stats.dropped) == (0, 3)
