"""Validation of a hardware decoder, and the fallback to software."""

from contextlib import closing

import av
import numpy as np
import pytest

from dualview.decoding.container import decode_container
from dualview.decoding.hardware import HardwareDecoding
from dualview.decoding.interface import HardwareDecoderError
from dualview.decoding.software import SoftwareDecoder
from dualview.errors import UnusableSourceError
from dualview.imaging.lazy_image import LazyImage
from dualview_testing.servers import run_ffmpeg


class FakeDecoder(SoftwareDecoder):
    """Decodes `packet_limit` packets, adds `error_levels` to each image, and then fails."""

    def __init__(self, packet_limit, error_levels=0):
        self.container = av.open("a.mp4")
        super().__init__(self.container.streams.video[0], "fake", is_live=True)
        self.packet_limit = packet_limit
        self.error_levels = error_levels

    def decode(self, packet):
        self.packet_limit -= 1
        if self.packet_limit < 0:
            raise HardwareDecoderError("too many sessions")
        return [
            each._replace(image=LazyImage(each.image.get_pixels() + np.uint8(self.error_levels)))
            for each in super().decode(packet)
        ]

    def close(self):
        self.container.close()


def write_clip(options="-pix_fmt yuv420p"):
    run_ffmpeg(f"-f lavfi -i testsrc=64x48:10:d=3 -c:v libx264 -g 10 {options} a.mp4")


def decode_clip(hardware=None):
    with closing(av.open("a.mp4")) as container:
        frames = list(decode_container(container, "door", is_live=False, hardware=hardware))
    return [(image.get_pixels().tobytes(), time) for image, time in frames], frames


def test_failure_at_any_packet_loses_and_repeats_no_frame(caplog):
    write_clip()
    expected, _ = decode_clip()
    packet_limits = iter(range(32))
    hardware = HardwareDecoding(lambda *_: FakeDecoder(next(packet_limits)))
    for _ in range(32):
        actual, frames = decode_clip(hardware)
        assert actual == expected
    assert all(type(image) is LazyImage for image, _ in frames)  # the last run had no failure
    assert caplog.messages == ["door: decoding in software: too many sessions"]


@pytest.mark.parametrize(
    ("options", "error_levels", "reason"),
    [
        ("-pix_fmt yuv420p", 9, "first frame differs"),
        ("-pix_fmt yuv420p10le", 0, "needs upright 8-bit"),
        ("-pix_fmt yuv420p -vf setsar=2", 0, "square pixels"),
    ],
)
def test_unsuitable_hardware_is_replaced_unless_it_is_required(
    options, error_levels, reason, caplog
):
    write_clip(options)

    def create_decoder(*_):
        return FakeDecoder(100, error_levels)

    assert decode_clip(HardwareDecoding(create_decoder))[0] == decode_clip()[0]
    assert reason in caplog.text
    with pytest.raises(UnusableSourceError, match=reason):
        decode_clip(HardwareDecoding(create_decoder, is_required=True))
