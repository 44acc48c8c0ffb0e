"""Redaction of the secrets in source URLs, across all outputs of `dv-run`."""

import os
from contextlib import ExitStack
from pathlib import Path

from PIL import Image

from dualview.streaming.sources import parse_sources
from dualview_testing import tiny
from dualview_testing.servers import start_http_server, start_mqtt_broker, start_rtsp_camera
from dualview_testing.sinks import fetch_page
from dualview_testing.support import (
    build_command_line,
    find_free_port,
    require_programs,
    start_process,
    wait_until,
)


def test_secrets_are_used_but_appear_in_no_output():
    require_programs("gst-launch-1.0")
    camera_port, broker_port, preview_port, closed_port = (find_free_port() for _ in range(4))
    Path("hunter5").mkdir()
    for name in ("snap.jpg", "hunter5/snap.jpg"):
        Image.new("RGB", (64, 48), "red").save(name)
    with ExitStack() as stack:
        stack.enter_context(start_rtsp_camera(camera_port, password="hunter2"))
        stack.enter_context(start_mqtt_broker(broker_port))
        web = stack.enter_context(start_http_server())
        host = web.url.removeprefix("http://")
        valid_sources = [
            f"rtsp://viewer:hunter2@127.0.0.1:{camera_port}/cam",
            f"door=rtsp://viewer:hunter2@127.0.0.1:{camera_port}/cam",
            f"http://{host}/snap.jpg?pw=hunter3&sig=hunter3&jwt=hunter3&unheard_of=hunter3",
            f"http://hunter4@{host}/snap.jpg",
            f"http://{host}/hunter5/snap.jpg",
            f"souphttpsrc location=http://{host}/snap.jpg?t=hunter6 user-pw=hunter6 ! jpegdec",
        ]
        failing_sources = [
            f"rtsp://viewer:hunter2@127.0.0.1:{closed_port}/hunter7",
            f"http://{host}/hunter7.mp4?sig=hunter7",
            f"souphttpsrc location=http://{host}/hunter8 ! jpegdec",
            "videotestsrc key=hunter9 ! queue",
        ]
        outputs = ["--mqtt", f"mqtt://me:hunter2@127.0.0.1:{broker_port}", "--serve", preview_port]
        outputs += ["--json", "--save", "out", "--fps", 2]
        command = build_command_line(
            "run", *valid_sources, *failing_sources, "--model", tiny.BUNDLE, *outputs
        )
        stdout, stderr, topics = (stack.enter_context(open(n, "w")) for n in ("1", "2", "topics"))
        subscribe_command = [
            "mosquitto_sub",
            "-h",
            "127.0.0.1",
            "-p",
            broker_port,
            "-t",
            "#",
            "-T",
            "+/+/picture",
            "-v",
        ]
        stack.enter_context(start_process(subscribe_command, stdout=topics))
        process = stack.enter_context(start_process(command, stdout=stdout, stderr=stderr))

        def get_published_topics():
            lines = Path("topics").read_text().splitlines()
            return {line.split()[0] for line in lines if '"top": [{' in line and "latency" in line}

        wait_until(lambda: len(get_published_topics()) == len(valid_sources), 60)
        wait_until(
            lambda: all(s.name in Path("2").read_text() for s in parse_sources(failing_sources))
        )
        pages = [fetch_page(preview_port, path) for path in ("/state", "/metrics", "/healthz")]
        process.terminate()
        assert process.wait(30) == 1  # some sources never delivered a frame
    assert [status for status, _ in pages] == [200, 200, 503]
    for text in (*(Path(n).read_text() for n in ("1", "2", "topics")), *(b for _, b in pages)):
        assert "viewer:***@127.0.0.1" in text and "hunter" not in text
    assert "dualview/door" in get_published_topics()
    assert len(os.listdir("out")) >= len(valid_sources) and "hunter" not in str(os.listdir("out"))
    assert "/snap.jpg?t=hunter6" in web.requests
