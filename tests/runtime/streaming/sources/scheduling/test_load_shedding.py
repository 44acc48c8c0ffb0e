"""Load shedding, with a real decoder and tracker on a simulated clock."""

import threading
import time
from contextlib import closing
from types import SimpleNamespace

import av
import numpy as np
import pytest

from dualview import Result, Visit
from dualview.decoding.decoder import VideoDecoder
from dualview.streaming.sources.scheduling import scheduled_decoder, scheduler
from dualview.streaming.sources.scheduling.channel import Work
from dualview.streaming.state import SourceRegistry
from dualview_testing.fake_backend import create_fake_classifier
from dualview_testing.fake_scenes import build_scene
from dualview_testing.rtsp_server import Playback, encode_h264, start_rtsp_server


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    clock.perf_counter = lambda: clock.now
    for module in (scheduler, scheduled_decoder):
        monkeypatch.setattr(module, "time", clock)
    return clock


def create_scheduler(*names):
    registry = SourceRegistry(names)
    for name in names:
        registry.record_liveness(name, is_live=True)
    return scheduler.DecodeScheduler(1, registry)


def decode_with_only_urgent_capacity(clock, levels, delay_seconds=0.0, **options):
    """Return the level and the time of each delivered frame, and the number of skipped frames.

    The video has 10 frames/s, and a keyframe each second. `Work.IDLE` is never granted, and each
    keyframe waits for `delay_seconds`. A level above 150 counts as a change and as activity.
    """
    images = (np.full((48, 64, 3), level, np.uint8) for level in levels)
    with open("a.h264", "wb") as file:
        file.writelines(encode_h264(images, 10, 10, crf="1", **options))
    decode_scheduler = create_scheduler("door")
    delivered = []
    with av.open("a.h264") as container:
        decoder = scheduled_decoder.ScheduledDecoder(
            VideoDecoder(container, "door", is_live=True), decode_scheduler, threading.Event()
        )
        for index, packet in enumerate(filter(lambda packet: packet.size, container.demux())):
            clock.now = index / 10
            decode_scheduler.add_packet(decoder.channel, packet)
            clock.now += delay_seconds * packet.is_keyframe
            while (
                request := decoder.channel.build_request(clock.now, True)
            ) and request.work < Work.IDLE:
                is_keyframe = request.work is Work.KEYFRAME
                for image, at in (
                    decoder.decode_keyframe() if is_keyframe else decoder.decode_next()
                ):
                    level = image.get_pixels().mean()
                    delivered.append((round(level / 5) * 5, round(at, 1)))
                    detector = (
                        None if level > 150 else lambda image: image.get_pixels().mean() > 150
                    )
                    decode_scheduler.record_analysis("door", detector)
    skipped_count = decode_scheduler.registry.get_snapshot("door").skipped_count
    return delivered, skipped_count + decoder.buffer.skipped_count


VISIT_LEVELS = [50] * 20 + [50, 55, 60, 65, 70, 75] + list(range(200, 240, 5)) + [50] * 17


def test_idle_camera_decodes_keyframes_and_replays_the_frames_before_a_change(clock):
    delivered, skipped_count = decode_with_only_urgent_capacity(clock, VISIT_LEVELS)
    indices = [0, 10, *range(20, 35), 40, 50]
    assert delivered == [(VISIT_LEVELS[index], index / 10) for index in indices]
    assert skipped_count == len(VISIT_LEVELS) - len(indices)


def test_replay_restores_the_references_of_reordered_frames(clock):
    delivered, _ = decode_with_only_urgent_capacity(clock, VISIT_LEVELS, bf="2", b_strategy="0")
    assert [level for level, _ in delivered if level > 50] == VISIT_LEVELS[21:34]
    assert [at for _, at in delivered] == sorted(at for _, at in delivered)


def test_late_keyframe_is_delivered_without_a_replay(clock):
    delivered, _ = decode_with_only_urgent_capacity(clock, VISIT_LEVELS, delay_seconds=0.8)
    assert delivered[:5] == [(50, 0), (50, 1), (50, 2), (220, 3), (225, 3.1)]


def test_slot_goes_to_keyframes_then_activity_then_the_longest_interval(clock):
    names = "short", "long", "active", "behind"
    decode_scheduler = create_scheduler(*names)
    channels = {name: decode_scheduler.open_channel(name) for name in names}
    for name, channel in channels.items():
        channel.change_detector = None if name == "active" else bool
        clock.now = 0 if name == "behind" else 1
        decode_scheduler.add_packet(channel, SimpleNamespace(is_keyframe=True, size=1))
        channel.buffer.keyframe_interval_seconds = 4 if name == "long" else 2
    order = sorted(names, key=lambda name: channels[name].build_request(1, False))
    assert order == ["behind", "active", "long", "short"]


def test_shedding_is_logged_once_with_its_cameras(clock, caplog):
    decode_scheduler = create_scheduler("door", "yard", "gate")
    channels = [decode_scheduler.open_channel(name) for name in ("door", "gate")]
    for clock.now in range(30):
        for channel in channels:
            decode_scheduler.add_packet(channel, SimpleNamespace(is_keyframe=True, size=1))
            channel.buffer.skip_to(channel.buffer.received_count)
    (message,) = caplog.messages
    assert "2 of 3 cameras" in message and message.endswith(": door, gate")


@pytest.mark.slow
@pytest.mark.parametrize("has_spare_capacity", [True, False])
def test_rtsp_visit_has_its_true_start(has_spare_capacity, monkeypatch):
    if not has_spare_capacity:
        build_request = scheduler.Channel.build_request

        def build_urgent_request(*arguments):
            request = build_request(*arguments)
            return request if request and request.work < Work.IDLE else None

        monkeypatch.setattr(scheduler.Channel, "build_request", build_urgent_request)
    draw_frame = build_scene((2.3, 3.3, ("red", 100, 80, 20)))
    frames = encode_h264((draw_frame(index / 10)[..., ::-1].copy() for index in range(36)), 10, 10)
    playback = Playback(frames, 10, 10, time.time() + 0.2)
    results = []
    with (
        start_rtsp_server({"door": playback}) as port,
        closing(create_fake_classifier().stream(f"door=rtsp://127.0.0.1:{port}/door")) as stream,
    ):
        for event in stream.events():
            if isinstance(event, Result):
                results.append(event)
            elif isinstance(event, Visit):
                break
        snapshot = stream.source_registry.get_snapshot("door")
    assert event.label == "red"
    assert event.start - playback.start_time == pytest.approx(2.3, abs=0.3)
    assert snapshot.is_shedding == (snapshot.skipped_count > 0) == (not has_spare_capacity)
