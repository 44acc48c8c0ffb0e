"""NVDEC. On the fake driver, a software decoder writes NV12 surfaces into GPU memory instead."""

import os
from types import SimpleNamespace

import av
import numpy as np
import pytest

import dualview
from dualview.decoding import gpu_image, nvdec, planes
from dualview.streaming.sources import SourceOptions, open_frames, parse_sources
from dualview.streaming.sources.decoders import select_hardware_decoding
from dualview_plugins.device import CudaStream
from dualview_testing.support import write_video

SIZE = 160, 120  # the coded height is 128
PITCH = 256


class FakeNvdecContext:
    """Like FFmpeg, it needs a current context, and copies each frame on the legacy stream."""

    is_hwaccel = True

    def __init__(self, codec_name, device):
        vars(self).update(codec=av.CodecContext.create(codec_name, "r"), device=device)

    def __setattr__(self, name, value):
        setattr(self.codec, name, value)

    def decode(self, packet):
        return [self.upload_frame(frame) for frame in self.codec.decode(packet)]

    def upload_frame(self, frame):
        width, height = SIZE
        nv12 = frame.to_ndarray(format="nv12")
        surface = np.full((192, PITCH), 255, np.uint8)
        surface[:height, :width] = nv12[:height]
        surface[128 : 128 + height // 2, :width] = nv12[height:]
        address = self.device.empty(surface.shape, np.uint8).address
        CudaStream(self.device, 1).upload(address, surface)
        surface_planes = [
            SimpleNamespace(
                line_size=PITCH,
                __cuda_array_interface__={"data": (address + row * PITCH, False), "typestr": "u1"},
            )
            for row in (0, 128)
        ]
        attributes = {
            name: getattr(frame, name) for name in ("width", "height", "pts", "is_corrupt")
        }
        return SimpleNamespace(
            format=SimpleNamespace(name="cuda"), planes=surface_planes, source=frame, **attributes
        )


@pytest.fixture
def video(monkeypatch, device):
    if os.environ.get("DUALVIEW_FAKE_CUDA"):
        monkeypatch.setattr(nvdec, "find_missing_requirement", lambda: None)
        monkeypatch.setattr(
            nvdec, "create_codec_context", lambda name, _: FakeNvdecContext(name, device)
        )
        monkeypatch.setattr(nvdec, "CudaDLPackArray", lambda plane: plane)
        monkeypatch.setattr(
            nvdec, "get_yuv_encoding", lambda frame: planes.get_yuv_encoding(frame.source)
        )
    elif reason := nvdec.find_missing_requirement():
        pytest.skip(reason)
    return str(write_video("a.mp4", ["red"] * 3, SIZE))


def read_images(video, decoder, device="cuda:0 (GPU)"):
    hardware = select_hardware_decoding(decoder, device, parse_sources([video]))
    options = SourceOptions(defer_conversion=True, hardware=hardware)
    return [frame.lazy_image for frame in open_frames(video, options)]


def test_gpu_frame_has_the_pixels_and_thumbnail_of_the_software_decoder(video):
    actual, expected = (read_images(video, decoder)[-1] for decoder in ("nvdec", "cpu"))
    thumbnails = [image.get_thumbnail((10, 20, 150, 100), 70, 40) for image in (actual, expected)]
    assert np.abs(thumbnails[0].astype(int) - thumbnails[1]).mean() < 3
    assert isinstance(actual, gpu_image.GpuImage) and actual.host_image is None
    assert np.array_equal(actual.get_pixels(), expected.get_pixels())


def test_frames_are_classified_without_a_download(video, model):
    with dualview.load(**model, max_batch=1) as classifier:
        actual, expected = (
            list(classifier.stream(video, decoder=decoder, every_frame=True))
            for decoder in ("auto", "cpu")
        )
    assert [result.top for result in actual] == [result.top for result in expected]
    # The first frame is compared with the software decoder's.
    assert [result.picture.host_image for result in actual[1:]] == [None, None]


def test_cpu_backend_gets_host_images(video):
    assert not any(
        isinstance(image, gpu_image.GpuImage) for image in read_images(video, "nvdec", "cpu")
    )


def test_refused_session_falls_back_to_software(video, fake_driver, monkeypatch, caplog):
    monkeypatch.setattr(FakeNvdecContext, "upload_frame", lambda _, frame: frame)
    assert len(read_images(video, "auto")) == 3
    (message,) = caplog.messages
    assert "decoding in software: NVDEC refused" in message
