"""Video files as sources."""

import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest

from dualview import SAMPLE_PHOTO, SourceError
from dualview_testing import tiny
from dualview_testing.support import require_programs, write_video
from dualview_testing.video import read_all_frames


def test_video_yields_every_frame_with_its_timestamp():
    frames = read_all_frames(write_video("a:b.mp4", ["red"] * 12, rate=4))
    assert [(frame.frame_index, frame.time) for frame in frames] == [(n, n / 4) for n in range(12)]
    assert np.abs(frames[3].image - tiny.draw_shape("red", 3).astype(int)).mean() < 15


def test_video_rotation_metadata_is_applied():
    require_programs("ffmpeg")
    write_video("plain.mp4", ["red"])
    rotate = "ffmpeg -v error -i plain.mp4 -c copy -metadata:s:v rotate=90 rotated.mp4"
    subprocess.run(rotate.split(), check=True)
    subprocess.run(["ffmpeg", "-v", "error", "-i", "rotated.mp4", "upright.png"], check=True)
    assert (
        np.abs(
            read_all_frames("rotated.mp4")[0].image - cv2.imread("upright.png").astype(int)
        ).mean()
        < 3
    )


def test_video_with_non_utf8_metadata_and_motion_jpeg_are_read():
    data = write_video("a.avi", ["red"] * 3).read_bytes()
    Path("a.avi").write_bytes(data.replace(b"Lavf", b"caf\xe9"))
    Path("a.mjpeg").write_bytes(SAMPLE_PHOTO.read_bytes() * 3)
    assert len(read_all_frames("a.avi")) == len(read_all_frames("*.mjpeg")) == 3


def test_video_errors_name_damaged_and_unsupported_files():
    data = write_video("a.mp4", ["red"] * 30, movflags="faststart").read_bytes()
    for name, content in {
        "cut.mp4": data[: len(data) // 2],
        "cut.mkv": write_video("a.mkv", ["red"] * 60).read_bytes()[: len(data) // 2],
        "b.mp4": b"",
        "c.txt": b"notes\n" * 999,
    }.items():
        Path(name).write_bytes(content)
        with pytest.raises(SourceError, match=name):
            read_all_frames(name)
