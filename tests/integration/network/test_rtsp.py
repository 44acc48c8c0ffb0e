"""RTSP and other live protocols, from mediamtx and ffmpeg."""

import socket
from contextlib import closing
from pathlib import Path

import pytest

from dualview import SourceError
from dualview.streaming.sources import SourceOptions, open_frames
from dualview_testing.servers import H264, QUIET, read_first_frames, start_rtsp_camera
from dualview_testing.support import find_free_port, require_programs, start_process, wait_until

PASSWORD = "a#b/c?d"
IMAGE_SHAPE = (48, 64, 3)


@pytest.fixture(scope="module")
def ports():
    ports = {scheme: find_free_port() for scheme in ("rtsp", "rtmp", "hls")}
    other_protocols = {
        "rtmp": True,
        "rtmpAddress": f"127.0.0.1:{ports['rtmp']}",
        "hls": True,
        "hlsAddress": f"127.0.0.1:{ports['hls']}",
        "hlsAlwaysRemux": True,
    }
    with start_rtsp_camera(ports["rtsp"], "64x48", PASSWORD, **other_protocols):
        yield ports


def find_free_udp_port_pair():
    """Return an even port for RTP whose successor is free for RTCP."""
    while True:
        port = find_free_port() & ~1
        with socket.socket(type=socket.SOCK_DGRAM) as a, socket.socket(type=socket.SOCK_DGRAM) as b:
            try:
                a.bind(("127.0.0.1", port))
                b.bind(("127.0.0.1", port + 1))
            except OSError:
                continue
        return port


def test_raw_password_authenticates_and_fps_limits_frame_rate(ports):
    url = f"rtsp://viewer:{PASSWORD}@127.0.0.1:{ports['rtsp']}/cam"
    frames = read_first_frames(url, 3, fps=2)
    assert (
        frames[0].image.shape == IMAGE_SHAPE and frames[2].received_at - frames[0].received_at > 0.4
    )


@pytest.mark.parametrize(
    "url",
    [
        "http://viewer:{password}@127.0.0.1:{hls}/cam/index.m3u8",
        "rtmp://127.0.0.1:{rtmp}/cam?user=viewer&pass=a%23b%2Fc%3Fd",
    ],
)
def test_hls_and_rtmp_streams_are_live(ports, url):
    (frame,) = read_first_frames(url.format(password=PASSWORD, **ports))
    assert frame.image.shape == IMAGE_SHAPE and frame.is_live


def test_wrong_password_uses_long_backoff(classifier, ports, caplog):
    require_programs("gst-launch-1.0")
    login = f"viewer:wrong@127.0.0.1:{ports['rtsp']}"
    sources = [f"url=rtsp://{login}/cam", f"gst=rtspsrc location=rtsp://{login}/cam ! decodebin"]
    with classifier.stream(sources, timeout=20):
        wait_until(lambda: caplog.text.count("trying again in 30 s") == 2)
    assert "reconnecting" not in caplog.text


def test_video_timeout_expires_while_audio_continues(ports):
    address = f"127.0.0.1:{ports['rtsp']}/audio"
    publish_command = (
        f"ffmpeg -re -f lavfi -i testsrc=64x48:10:d=0.1 -re -f lavfi -i sine=r=8000 {H264} "
        f"-c:a pcm_alaw -max_interleave_delta 1 -f rtsp -rtsp_transport tcp rtsp://{address}"
    )

    def get_failure_reason():
        with pytest.raises(SourceError) as caught:
            list(open_frames(f"rtsp://viewer:{PASSWORD}@{address}", SourceOptions(timeout=1.5)))
        return caught.value.reason

    with start_process(publish_command.split(), **QUIET):
        assert wait_until(lambda: get_failure_reason() == "no video for 1.5 s")


def test_udp_only_rtsp_server_is_supported():
    port = find_free_port()
    rtp = find_free_udp_port_pair()
    udp = {"rtpAddress": f"127.0.0.1:{rtp}", "rtcpAddress": f"127.0.0.1:{rtp + 1}"}
    with start_rtsp_camera(port, "64x48", rtspTransports=["udp"], **udp):
        assert read_first_frames(f"rtsp://127.0.0.1:{port}/cam")[0].image.shape == IMAGE_SHAPE


def test_loopback_udp_source_binds_only_loopback():
    port = find_free_udp_port_pair()
    url = f"udp://127.0.0.1:{port}"
    publish_command = (
        f"ffmpeg -re -f lavfi -i testsrc=64x48:20 {H264} -f mpegts {url}?localaddr=127.0.0.1"
    )
    with (
        start_process(publish_command.split(), **QUIET),
        closing(open_frames(url, SourceOptions(timeout=30))) as frames,
    ):
        assert next(frames).image.shape == IMAGE_SHAPE
        assert f": 0100007F:{port:04X} " in Path("/proc/net/udp").read_text()
