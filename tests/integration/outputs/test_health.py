"""Source health: slow cameras, stalled inference, and servers that hang or fail."""

import signal
import threading
import time
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest
from PIL import Image

from dualview import SourceError, SourceStatus
from dualview.server import live_state
from dualview.server.live_state import LiveState
from dualview.streaming import state as state_module
from dualview.streaming.sinks.context import SinkContext
from dualview.streaming.sources import SourceOptions, open_frames
from dualview_testing.servers import (
    read_first_frames,
    start_http_server,
    start_rtsp_camera,
)
from dualview_testing.support import (
    find_free_port,
    wait_until,
    write_video,
)


def create_context(stream):
    return SinkContext(stream.stats, stream.source_registry)


@contextmanager
def collect_results(stream):
    """Iterate over `stream` on a thread, and yield the list to which results are appended."""
    results = []
    thread = threading.Thread(target=lambda: [results.append(result) for result in stream])
    thread.start()
    try:
        yield results
    finally:
        stream.stop()
        thread.join()


def test_slowly_polled_camera_is_healthy_until_a_result_is_overdue(classifier, monkeypatch):
    def get_status_after(seconds):
        clock = SimpleNamespace(**vars(time) | {"monotonic": lambda: time.monotonic() + seconds})
        monkeypatch.setattr(state_module, "time", clock)
        monkeypatch.setattr(live_state, "time", clock)
        return state.describe_health()["ok"], state.poll_state()["panes"][0]["status"]

    Image.new("RGB", (64, 48), "red").save("snap.jpg")
    with (
        start_http_server() as web,
        classifier.stream(f"{web.url}/snap.jpg", fps=0.01) as stream,
    ):
        state = LiveState(create_context(stream))
        state.send(next(stream))
        assert get_status_after(99) == (True, "online")
        assert get_status_after(300) == (False, "stale")


def test_outage_of_hung_rtsp_server_starts_at_its_last_frame(classifier):
    port = find_free_port()
    url = f"rtsp://127.0.0.1:{port}/cam"
    reason = "not answering (timeout 2 s)"
    with start_rtsp_camera(port, "64x48") as server:
        read_first_frames(url)
        with classifier.stream(f"door={url}", timeout=2) as stream:
            state = LiveState(create_context(stream))
            next(stream)
            server.send_signal(signal.SIGSTOP)
            hang_time = time.time()
            statuses = (event for event in stream.events() if isinstance(event, SourceStatus))
            status = next(status for status in statuses if status.status == "offline")
            assert status.reason == reason
            # A frame flushed at the timeout would put the start 2 s later.
            assert status.since == pytest.approx(hang_time, abs=1.5)
            with pytest.raises(SourceError) as caught:
                next(open_frames(url, SourceOptions(timeout=2)))
            assert caught.value.reason == reason
            health = state.describe_health()
            assert health["outages"] == {"door": {"reason": reason, "since": status.since}}
            start = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(status.since))
            assert state.poll_state()["panes"][0]["reason"] == f"{reason}, since {start}"


def test_hung_http_stream_yields_no_frame_at_the_timeout():
    video = write_video("a.ts", ["red"] * 30).read_bytes()

    def send_and_hang(handler):
        handler.respond(video, send_length=False)
        handler.rfile.read(1)  # until the client disconnects

    with start_http_server() as web:
        web.routes["/live"] = send_and_hang
        frames = []
        with pytest.raises(SourceError, match="not answering"):
            frames.extend(open_frames(f"{web.url}/live", SourceOptions(timeout=1)))
    assert frames and time.time() - frames[-1].time > 0.9


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_rtsp_source_fails_and_recovers_while_another_continues(classifier, fault):
    ports = find_free_port(), find_free_port()
    steady, flaky = urls = [f"rtsp://127.0.0.1:{port}/cam" for port in ports]
    with ExitStack() as stack:
        stack.enter_context(start_rtsp_camera(ports[0]))
        server = stack.enter_context(start_rtsp_camera(ports[1]))
        stream = classifier.stream(urls, timeout=1.5)
        results = stack.enter_context(collect_results(stream))
        wait_until(lambda: {r.source for r in results} == set(urls))
        server.send_signal(signal.SIGKILL if fault == "kill" else signal.SIGSTOP)
        wait_until(lambda: not stream.source_registry.get_snapshot(flaky).is_online)
        wait_until(lambda: [r.source for r in results[-5:]] == [steady] * 5)
        outage_index = len(results)
        wait_until(lambda: len(results) > outage_index + 30)
        assert {r.source for r in results[outage_index:]} == {steady}
        if fault == "kill":
            stack.enter_context(start_rtsp_camera(ports[1], size="320x240"))
        else:
            server.send_signal(signal.SIGCONT)
        recovered_results = wait_until(
            lambda: [r for r in results[outage_index:] if r.source == flaky]
        )
        assert recovered_results[0].image.shape[1] == (320 if fault == "kill" else 160)
        assert stream.source_registry.get_snapshot(flaky).reconnect_count >= 1
