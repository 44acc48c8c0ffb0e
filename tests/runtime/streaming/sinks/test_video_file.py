"""`VideoFile`: timestamps, crash safety and colour tags."""

import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import av
import numpy as np
import pytest

from dualview.streaming.sinks.video_file import VideoFile
from dualview_testing.support import require_programs


def read_frame_times(path):
    with av.open(str(path)) as container:
        return [frame.time for frame in container.decode(video=0)]


@pytest.mark.parametrize("suffix", [".mp4", ".MKV", ".mov"])
@pytest.mark.parametrize("rate", [0.2, 2, 30])
def test_killed_process_loses_only_the_last_fragment(suffix, rate):
    image = np.zeros((48, 64, 3), np.uint8)
    times = [n / rate + 0.01 * (n % 3) for n in range(25)]  # a camera's timestamps have jitter
    with closing(VideoFile(Path(f"a{suffix}"), image, 0)) as video:
        for time in times:
            video.write(image, time)
        shutil.copy(f"a{suffix}", f"killed{suffix}")  # what a killed process would leave on disk
    recovered_times = read_frame_times(f"killed{suffix}")
    assert times[-1] - recovered_times[-1] < 0.6 + 1 / rate
    assert recovered_times == pytest.approx(times[: len(recovered_times)], abs=0.001)
    assert read_frame_times(f"a{suffix}") == pytest.approx(times, abs=0.001)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_color_tags_match_the_encoded_pixels(name):
    require_programs("ffprobe")
    image = np.full((720, 1280, 3), (40, 200, 30), np.uint8)
    with closing(VideoFile(Path(name), image, 0)) as video:
        video.write(image, 0)
    ffprobe_output = subprocess.check_output(
        ["ffprobe", "-v", "error", "-show_streams", name], text=True
    )
    tags = "space=smpte170m", "range=tv", "primaries=bt709", "transfer=iec61966-2-1"
    assert {f"color_{tag}" for tag in tags} <= set(ffprobe_output.split())
    with av.open(name) as container:
        decoded_image = next(container.decode(video=0)).to_ndarray(format="bgr24")
    assert np.abs(decoded_image - image.astype(int)).max() < 5
