"""USB camera configuration and reading, with a fake `cv2.VideoCapture`."""

from contextlib import closing
from itertools import count, islice
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from dualview import SourceError
from dualview.streaming.sources import SourceOptions, camera, open_frames, pacing

VGA, HD, FULL_HD, UHD = (640, 480), (1280, 720), (1920, 1080), (3840, 2160)


class FakeCapture:
    """Like V4L2, it selects the nearest supported size, and then that size's nearest frame rate."""

    def __init__(self, modes, corrupt_buffers=()):
        self.modes, self.corrupt_buffers = modes, list(corrupt_buffers)
        self.size, self.fps = VGA, 30

    def set(self, property_id, value):
        if property_id == cv2.CAP_PROP_FRAME_WIDTH:
            self.width = value
        elif property_id == cv2.CAP_PROP_FRAME_HEIGHT:
            self.size = min(self.modes, key=lambda s: abs(s[0] - self.width) + abs(s[1] - value))
        elif property_id == cv2.CAP_PROP_FPS:
            self.fps = value
        self.fps = min(self.modes.get(self.size, [30]), key=lambda rate: abs(rate - self.fps))

    def get(self, property_id):
        dimensions = {
            cv2.CAP_PROP_FRAME_WIDTH: self.size[0],
            cv2.CAP_PROP_FRAME_HEIGHT: self.size[1],
        }
        return dimensions.get(property_id, self.fps)

    def read(self):
        if self.corrupt_buffers:
            image = cv2.imdecode(
                np.frombuffer(self.corrupt_buffers.pop(), np.uint8), cv2.IMREAD_COLOR
            )
            return image is not None, image
        return True, np.zeros((self.size[1], self.size[0], 3), np.uint8)

    def release(self):
        pass


def read_first_image(monkeypatch, capture, **options):
    monkeypatch.setattr(camera, "open_capture", lambda *_: capture)
    with closing(open_frames(0, SourceOptions(**options))) as frames:
        (frame,) = islice(frames, 1)
    return frame.image


@pytest.mark.parametrize(
    ("modes", "options", "size", "fps"),
    [
        ({VGA: [30], HD: [30, 60], FULL_HD: [5, 30], UHD: [30]}, {}, FULL_HD, 30),
        ({VGA: [30], FULL_HD: [25]}, {}, FULL_HD, 25),
        ({VGA: [30], HD: [5, 30], FULL_HD: [5]}, {}, HD, 30),
        ({VGA: [30], HD: [10], FULL_HD: [5]}, {}, VGA, 30),
        ({VGA: [15], FULL_HD: [15]}, {}, FULL_HD, 15),
        ({VGA: [-1], FULL_HD: [-1]}, {}, FULL_HD, -1),  # a driver that reports no frame rate
        ({VGA: [60], HD: [30, 59.94], FULL_HD: [30]}, {"fps": 60}, HD, 59.94),
        ({VGA: [30], FULL_HD: [5]}, {"fps": 5}, FULL_HD, 5),
        ({VGA: [30], FULL_HD: [30]}, {"resolution": VGA}, VGA, 30),
        ({VGA: [30], UHD: [5]}, {"resolution": UHD}, UHD, 5),
    ],
)
def test_largest_mode_that_reaches_frame_rate_is_selected(
    modes, options, size, fps, monkeypatch, caplog
):
    capture = FakeCapture(modes)
    assert read_first_image(monkeypatch, capture, **options).shape[1::-1] == size
    assert capture.fps == fps and not caplog.messages


def test_camera_runs_at_supported_rate_and_is_limited_to_fps(monkeypatch, caplog):
    clock = count(0, 0.2)  # advances by one frame at 5 fps
    monkeypatch.setattr(pacing, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    capture = FakeCapture({VGA: [1, 5, 30]})
    monkeypatch.setattr(camera, "open_capture", lambda *_: capture)
    with closing(open_frames(0, SourceOptions(fps=0.5))) as frames:
        assert len(list(islice(frames, 4))) == 4
    assert capture.fps == 5 and next(clock) == pytest.approx(6.2) and not caplog.messages


def test_corrupt_frames_are_skipped_up_to_a_limit(monkeypatch):
    assert read_first_image(monkeypatch, FakeCapture({VGA: [30]}, [b"", bytes(99)])).shape == (
        480,
        640,
        3,
    )
    with pytest.raises(SourceError, match="delivers no frames"):
        read_first_image(monkeypatch, FakeCapture({VGA: [30]}, [bytes(99)] * 100))


def test_camera_is_configured_and_released(monkeypatch, caplog):
    class RecordingCapture(dict):
        set = dict.__setitem__

        def get(self, property_id):
            return 30 if property_id == cv2.CAP_PROP_FPS else self[property_id]

        def read(self):
            return True, np.zeros(
                (self[cv2.CAP_PROP_FRAME_HEIGHT], self[cv2.CAP_PROP_FRAME_WIDTH], 3)
            )

        def release(self):
            self.clear()

    capture = RecordingCapture()
    monkeypatch.setattr(camera, "open_capture", lambda *_: capture)
    with closing(open_frames(0, SourceOptions((64, 48), 60))) as frames:
        assert [frame.image.shape for frame in islice(frames, 2)] == [(48, 64, 3)] * 2
    assert not capture and caplog.messages == ["the camera's frame rate is 30, not 60"]
