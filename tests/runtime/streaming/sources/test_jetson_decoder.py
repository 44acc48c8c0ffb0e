"""Decoding on a Jetson, with ffmpeg in place of the GStreamer child and its nvv4l2decoder."""

import sys
from pathlib import Path

import numpy as np
import pytest

from dualview import SourceError
from dualview.streaming.sources import decoders, gstreamer_child
from dualview_testing.fake_backend import create_fake_classifier
from dualview_testing.servers import run_ffmpeg

FAKE_CHILD = r"""
import json, os, re, sys
pipeline = " ".join(json.loads(sys.stdin.readline()))
open("pipeline.txt", "w").write(pipeline)
source, sink = re.findall(r"fd=(\d+)", pipeline)
codec = "h264" if "h264parse" in pipeline else "hevc"
command = f"ffmpeg -v error -probesize 32 -f {codec} -i pipe:{source} -fps_mode passthrough"
os.execvp("ffmpeg", f"{command} -f rawvideo pipe:{sink}".split())
"""


@pytest.fixture
def read_video(monkeypatch):
    monkeypatch.setattr(decoders, "is_jetson", lambda: True)

    def read_video(path, decoder, child=FAKE_CHILD):
        monkeypatch.setattr(gstreamer_child, "COMMAND", (sys.executable, "-S", "-c", child))
        stream = create_fake_classifier().stream(path, decoder=decoder, every_frame=True)
        return [(result.time, result.image) for result in stream]

    return read_video


def assert_same_frames(actual, expected):
    assert [time for time, _ in actual] == [time for time, _ in expected]
    assert all(np.array_equal(a[1], b[1]) for a, b in zip(actual, expected, strict=True))


@pytest.mark.parametrize(
    ("path", "encoder", "parser"),
    [("a.mp4", "libx264", "h264parse"), ("a.ts", "libx265", "h265parse")],
)
def test_plain_file_goes_through_nvv4l2decoder(read_video, path, encoder, parser):
    options = f"-pix_fmt yuv420p -colorspace bt709 -c:v {encoder} -g 10"
    run_ffmpeg(f"-f lavfi -i testsrc=64x48:10:d=4 {options} {path}")
    assert_same_frames(read_video(path, "nvdec"), read_video(path, "cpu"))
    assert f"{parser} ! nvv4l2decoder ! nvvidconv" in Path("pipeline.txt").read_text()


def test_missing_element_falls_back_to_software(read_video, caplog):
    run_ffmpeg("-f lavfi -i testsrc=64x48:10:d=1 -pix_fmt yuv420p -c:v libx264 a.mp4")
    child = "import sys; sys.exit('ERROR: no element \"nvv4l2decoder\"')"
    assert_same_frames(read_video("a.mp4", "auto", child), read_video("a.mp4", "cpu"))
    (message,) = caplog.messages
    assert message.endswith('in software: nvv4l2decoder failed: no element "nvv4l2decoder"')
    with pytest.raises(SourceError, match="no element"):
        read_video("a.mp4", "nvdec", child)


def test_invalid_decoder_is_rejected():
    with pytest.raises(ValueError, match="auto, cpu, nvdec"):
        create_fake_classifier().stream("a.mp4", decoder="vaapi")
