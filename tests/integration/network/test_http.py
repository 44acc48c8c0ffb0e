"""HTTP and HLS sources, encoded by ffmpeg and served on loopback."""

import logging
import subprocess
import sys
import threading
import time
from contextlib import closing
from itertools import islice
from pathlib import Path

import cv2
import pytest

import dualview
from dualview import SourceError
from dualview.streaming.sources import SourceOptions, open_frames
from dualview.streaming.sources.network.http_client import HttpClient, iter_chunks
from dualview.system.urls import split_url
from dualview_testing import tiny
from dualview_testing.servers import H264, run_ffmpeg, start_http_server
from dualview_testing.support import find_free_port, wait_until, write_video
from dualview_testing.video import read_all_frames

LABELS = ["red"] * 10 + ["blue"] * 10
JPEG = cv2.imencode(".jpg", tiny.draw_shape("green", 0))[1].tobytes()


@pytest.fixture(scope="module")
def media(tmp_path_factory):
    directory = tmp_path_factory.mktemp("media")
    write_video(directory / "clip.mp4", LABELS)
    (directory / "photo.jpg").write_bytes(JPEG)
    (directory / "aes.key").write_bytes(bytes(range(16)))
    (directory / "key-info").write_text("aes.key\naes.key\n")
    hls = "-hls_time 1 -hls_list_size 0"
    outputs = [
        "clip.ts",
        "clip.mkv",
        "-movflags frag_keyframe+empty_moov fragments.mp4",
        f"{hls} -master_pl_name master.m3u8 -b:v 100k clip.m3u8",
        f"{hls} -hls_segment_type fmp4 fmp4.m3u8",
        f"{hls} -hls_key_info_file key-info aes.m3u8",
        f"{hls} -hls_flags single_file ranges.m3u8",
    ]
    run_ffmpeg("-i clip.mp4 " + " ".join(f"-c copy {output}" for output in outputs), directory)
    return directory


@pytest.fixture(scope="module")
def classifier():
    with dualview.load(tiny.BUNDLE, backend="onnxruntime") as opened:
        yield opened


@pytest.fixture
def server(media):
    with start_http_server(media) as server:
        yield server


def read_labels(classifier, url, **options):
    """Return the labels of a finite source. The limit ends a source that wrongly repeats."""
    with classifier.stream(url, **options) as stream:
        return [result.label for result in islice(stream, 3 * len(LABELS))]


def create_range_route(data):
    def route(handler):
        first, _, last = handler.headers.get("Range", "bytes=0-")[6:].partition("-")
        status = 206 if "Range" in handler.headers else 200
        part = data[int(first) : int(last or len(data)) + 1]
        handler.respond(part, status, {"Accept-Ranges": "bytes"})

    return route


@pytest.mark.parametrize("path", ["/photo.jpg", "/image"])
def test_image_is_fetched_once(classifier, server, path):
    server.routes["/image"] = lambda handler: handler.respond(JPEG, send_length=False)
    assert read_labels(classifier, server.url + path) == ["green"] and server.requests == [path]


@pytest.mark.parametrize(
    "name",
    [
        "clip.mp4",
        "clip.mkv",
        "clip.ts",
        "fragments.mp4",
        "clip.m3u8",
        "master.m3u8",
        "fmp4.m3u8",
        "aes.m3u8",
    ],
)
def test_complete_video_yields_every_frame_and_ends(classifier, server, name):
    assert read_labels(classifier, f"{server.url}/{name}") == LABELS
    assert server.requests.count(f"/{name}") == 1


@pytest.mark.parametrize("name", ["clip.mp4", "clip.mkv"])
def test_complete_video_without_content_length_ends(classifier, server, media, name):
    server.routes["/get"] = lambda handler: handler.respond(
        (media / name).read_bytes(), send_length=False
    )
    assert read_labels(classifier, f"{server.url}/get") == LABELS


def test_range_requests_read_trailing_mp4_index_and_hls_segments(classifier, server, media):
    data = (media / "clip.mp4").read_bytes()
    index = data.rindex(b"moov") - 4
    padding = (2**22).to_bytes(4, "big") + b"free" + bytes(2**22 - 8)
    server.routes["/long.mp4"] = create_range_route(data[:index] + padding + data[index:])
    server.routes["/ranges.ts"] = create_range_route((media / "ranges.ts").read_bytes())
    assert read_labels(classifier, f"{server.url}/long.mp4") == LABELS and len(server.requests) > 1
    assert read_labels(classifier, f"{server.url}/ranges.m3u8") == LABELS


def test_live_mp4_is_reopened(classifier, server, media):
    data = (media / "fragments.mp4").read_bytes()
    server.routes["/live.mp4"] = lambda handler: handler.respond(data, send_length=False)
    with classifier.stream(f"door={server.url}/live.mp4") as stream:
        assert next(stream).time == pytest.approx(time.time(), abs=60)
        wait_until(lambda: stream.source_registry.get_snapshot("door").reconnect_count >= 2)


@pytest.mark.parametrize("path", ["/photo.jpg", "/snapshot"])
def test_snapshot_camera_is_polled_at_fps(classifier, server, path):
    server.routes["/snapshot"] = lambda handler: handler.respond(JPEG)
    start_time = time.monotonic()
    with classifier.stream(f"door={server.url}{path}", fps=8) as stream:
        assert [result.label for result in islice(stream, 4)] == ["green"] * 4
        assert stream.source_registry.get_snapshot("door").reconnect_count == 0
    assert 4 <= len(server.requests) <= 1 + 8 * (time.monotonic() - start_time)


@pytest.mark.parametrize("part_header", [b"\r\n--f\r\nContent-Type: image/jpeg\r\n\r\n", b""])
def test_fps_limits_motion_jpeg_frame_rate(server, part_header):
    def send_stream(handler):
        content_type = "multipart/x-mixed-replace; boundary=f" if part_header else "image/jpeg"
        handler.respond(headers={"Content-Type": content_type}, send_length=False)
        while True:
            handler.wfile.write(part_header + JPEG)
            time.sleep(0.01)

    server.routes["/video"] = send_stream
    start_time = time.perf_counter()
    with closing(open_frames(f"{server.url}/video", SourceOptions(fps=5))) as frame_iterator:
        frames = list(islice(frame_iterator, 3))
    assert all(frame.is_live for frame in frames) and frames[2].received_at - start_time >= 0.4


def test_live_hls_waits_for_6_s_segments_and_paces_frames():
    run_ffmpeg(f"-f lavfi -i testsrc=64x48:5:d=12 {H264} -hls_time 6 all.m3u8")
    lines = Path("all.m3u8").read_text().splitlines()[:-1]  # without EXT-X-ENDLIST
    assert "#EXT-X-TARGETDURATION:6" in lines
    request_times = []

    def send_playlist(handler):
        request_times.append(time.perf_counter())
        published_lines = lines if request_times[-1] - request_times[0] > 6 else lines[:-2]
        handler.respond("\n".join(published_lines).encode())

    with start_http_server() as server:
        server.routes["/live.m3u8"] = send_playlist
        with closing(open_frames(f"{server.url}/live.m3u8", SourceOptions())) as frame_iterator:
            frames = list(islice(frame_iterator, 31))
    assert len(frames) == 31 and frames[0].is_live and server.requests.count("/all1.ts") == 1
    assert frames[25].received_at - request_times[0] > 4.9


def test_video_timeout_expires_while_audio_continues():
    run_ffmpeg(
        f"-f lavfi -i testsrc=64x48:10:d=1 -f lavfi -i sine=d=120 {H264} -c:a mp2 -b:a 32k a.ts"
    )

    def send_stream(handler):
        handler.respond(send_length=False)
        with open(path, "rb") as file:
            while data := file.read(940):
                handler.wfile.write(data)
                time.sleep(0.01)

    path = Path("a.ts").resolve()
    with start_http_server() as server, pytest.raises(SourceError, match=r"no video for 1\.5 s"):
        server.routes["/live"] = send_stream
        list(open_frames(f"{server.url}/live", SourceOptions(timeout=1.5)))


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("/missing.jpg", "status 404"),
        ("/page.mp4", "a web page"),
        ("/noise", "not an image or a video"),
        ("/cut.mp4", "closed the connection early"),
        ("/local.m3u8", "not http or https"),
    ],
)
def test_unreadable_response_raises_source_error(server, media, path, reason):
    clip = (media / "clip.mp4").read_bytes()
    local = f"#EXTM3U\n#EXTINF:1,\n{(media / 'clip.ts').as_uri()}\n#EXT-X-ENDLIST\n"
    server.routes = {
        "/page.mp4": lambda handler: handler.respond(
            b"<html>", headers={"Content-Type": "text/html"}
        ),
        "/noise": lambda handler: handler.respond(b"noise" * 99),
        "/cut.mp4": lambda handler: handler.respond(
            clip[:999], 200, {"Content-Length": len(clip)}, False
        ),
        "/local.m3u8": lambda handler: handler.respond(local.encode()),
    }
    with pytest.raises(SourceError, match=reason):
        list(open_frames(server.url + path, SourceOptions()))


def test_hls_gap_advances_implicit_byte_offset(server, media):
    data = (media / "clip.ts").read_bytes()
    server.routes["/all.ts"] = create_range_route(bytes(200) + data)
    playlist = (
        "#EXTM3U\n#EXTINF:1,\n#EXT-X-GAP\n#EXT-X-BYTERANGE:200@0\nall.ts\n"
        f"#EXTINF:2,\n#EXT-X-BYTERANGE:{len(data)}\nall.ts\n#EXT-X-ENDLIST\n"
    )
    server.routes["/gap.m3u8"] = lambda handler: handler.respond(playlist.encode())
    assert len(read_all_frames(f"{server.url}/gap.m3u8")) == len(LABELS)
    assert server.requests == ["/gap.m3u8", "/all.ts"]


@pytest.mark.parametrize(
    ("key", "reason"),
    [(bytes(16), "key is wrong"), (bytes(5), "key of 5 bytes"), (bytes(17), "limit of 16 bytes")],
)
def test_wrong_hls_key_raises_source_error(server, key, reason):
    server.routes["/aes.key"] = lambda handler: handler.respond(key)
    with pytest.raises(SourceError, match=reason):
        read_all_frames(f"{server.url}/aes.m3u8")


def test_body_is_read_without_waiting_for_a_full_chunk(server):
    def send_and_wait(handler):
        handler.respond(b"first", send_length=False)
        is_received.wait(30)

    is_received = threading.Event()
    server.routes["/video"] = send_and_wait
    url = f"{server.url}/video"
    with HttpClient(split_url(url), 5) as client, client.fetch_response(url) as response:
        assert b"first".startswith(next(iter_chunks(response)))
        is_received.set()


@pytest.mark.parametrize("headers", [{}, {"Transfer-Encoding": "chunked"}])
def test_redirect_body_is_not_read(server, headers):
    def redirect_and_wait(handler):
        handler.respond(b"", 302, {"Location": "/photo.jpg", **headers}, send_length=False)
        is_finished.wait(30)

    is_finished = threading.Event()
    server.routes["/redirect"] = redirect_and_wait
    assert len(read_all_frames(f"{server.url}/redirect")) == 1
    is_finished.set()


def test_errors_and_library_logs_contain_no_secrets(server, caplog):
    caplog.set_level(logging.DEBUG)
    loop = {"Location": "/loop?token=hunter2"}
    server.routes = {
        "/loop": lambda handler: handler.respond(status=302, headers=loop),
        "/bad-header": lambda handler: handler.wfile.write(b"HTTP/1.0 500 X\r\nbad\r\n\r\n"),
        "/bad-status": lambda handler: handler.wfile.write(handler.path.encode() + b"\r\n"),
        "/slow": lambda handler: time.sleep(2),
    }
    expected_reasons = {
        f"{server.url}/loop": "the HTTP exchange failed (TooManyRedirects)",
        f"{server.url}/bad-header": "the server responded with status 500",
        f"{server.url}/bad-status": "the HTTP exchange failed (BadStatusLine)",
        f"{server.url}/slow": "not answering (timeout 1 s)",
        f"http://127.0.0.1:{find_free_port()}/": "Connection refused",
    }
    for url, expected in expected_reasons.items():
        with pytest.raises(SourceError) as caught:
            read_all_frames(f"{url}?token=hunter2", timeout=1)
        assert caught.value.reason == expected
    assert "hunter2" not in caplog.text
    logging.getLogger("urllib3.connectionpool").debug("the application's own request")
    assert "the application's own request" in caplog.text


def test_proxy_variables_are_applied(server, monkeypatch):
    url = f"{server.url}/photo.jpg"
    with start_http_server() as proxy:
        proxy.routes[url] = lambda handler: handler.respond(JPEG)
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.delenv("NO_PROXY", raising=False)
        monkeypatch.delenv("no_proxy", raising=False)
        read_all_frames(url)
        assert (proxy.requests, server.requests) == ([url], [])
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        read_all_frames(url)
        assert (proxy.requests, server.requests) == ([url], ["/photo.jpg"])


def test_local_video_imports_no_network_library(media):
    program = (
        "import sys, dualview.cli.run; from dualview.streaming import sources; "
        "next(sources.open_frames(sys.argv[1], sources.SourceOptions())); "
        "print(*{'requests', 'urllib3', 'm3u8', 'cryptography'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", program, media / "clip.mp4"], text=True)
    assert not output.strip()
