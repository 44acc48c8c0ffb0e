"""Decoded video frames must match the image that was encoded."""

import gc
import struct
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from dualview import SourceError
from dualview.decoding.converter import FrameConverter
from dualview.imaging import transfer
from dualview_testing.servers import run_ffmpeg
from dualview_testing.support import write_video
from dualview_testing.video import compute_mean_error, read_images, write_test_image

H264 = "-c:v libx264 -preset ultrafast -crf 10"


@pytest.mark.parametrize(
    ("name", "frame_count"),
    [
        ("anamorphic.mp4", 20),
        ("mirrored.mp4", 20),
        ("hlg.mov", 20),
        ("one-packet-lost.ts", 20),
        ("blank-first-frame.AVI", 19),
    ],
)
def test_reported_videos_match_reference_image(real_data, name, frame_count):
    directory = real_data / "formats/reported"
    expected = cv2.imread(str(directory / "plain.jpg"))
    errors = [compute_mean_error(image, expected) for image in read_images(directory / name)]
    assert len(errors) == frame_count and max(errors) < 4


@pytest.mark.parametrize("color_range", ["tv", "pc"])
@pytest.mark.parametrize("matrix", ["bt709", "smpte170m", "bt2020nc"])
def test_color_matrix_and_range_are_applied(matrix, color_range):
    expected = write_test_image()
    scale = (
        f"scale=out_color_matrix={matrix.removesuffix('nc')}:out_range={color_range},format=yuv420p"
    )
    # VP9 has no pixel format for full range, so only the tag signals it.
    tags = f"-colorspace {matrix} -color_range {color_range}"
    run_ffmpeg(f"-i photo.png -vf {scale} {tags} -lossless 1 a.webm")
    assert compute_mean_error(read_images("a.webm")[0], expected) < 2.5


@pytest.mark.parametrize(
    ("trc", "primaries"),
    [
        ("arib-std-b67", "bt2020"),
        ("smpte2084", "bt2020"),
        ("smpte2084", "smpte432"),
        ("iec61966-2-1", "bt2020"),
        ("iec61966-2-1", "smpte432"),
        ("linear", "bt709"),
    ],
)
def test_hdr_and_wide_gamut_are_converted_to_srgb(trc, primaries):
    expected = write_test_image()
    convert = f"zscale=tin=iec61966-2-1:pin=bt709:t={trc}:p={primaries}:m=bt2020nc:r=tv:npl=203"
    tags = f"-color_trc {trc} -color_primaries {primaries} -colorspace bt2020nc"
    run_ffmpeg(
        f"-i photo.png -vf format=gbrpf32le,{convert},format=yuv420p10le {tags} {H264} a.mov"
    )
    assert compute_mean_error(read_images("a.mov")[0], expected) < 2.5


@pytest.mark.parametrize(("trc", "white"), [(transfer.PQ, 0.58), (transfer.HLG, 0.75)])
def test_hdr_tone_mapping_is_monotonic(trc, white):
    signal = np.array([0, white, white + 0.05, 1])
    grays = np.repeat((signal * 65535).astype(np.uint16), 3).reshape(1, 4, 3)
    black, reference_white, brighter, peak = transfer.convert_to_srgb(grays, trc, transfer.BT2020)[
        0, :, 1
    ]
    assert black == 0 and 240 < reference_white < brighter < peak


@pytest.mark.parametrize("tag", ["colorspace", "color_trc", "color_primaries"])
def test_reserved_color_tags_are_ignored(tag):
    expected = write_test_image()
    frame = av.VideoFrame.from_ndarray(expected, "bgr24").reformat(format="yuv420p")
    setattr(frame, tag, 3)
    assert compute_mean_error(FrameConverter().to_bgr(frame, Fraction(1)), expected) < 3


def set_display_matrix(data, a, b, c, d):
    start = data.index(b"tkhd") + 44
    matrix = struct.pack(">9i", a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30)
    return data[:start] + matrix + data[start + len(matrix) :]


def test_all_eight_orientations_match_ffmpeg():
    write_test_image()
    run_ffmpeg(f"-i photo.png -pix_fmt yuv420p {H264} plain.mp4")
    signs = [(x, y) for x in (1, -1) for y in (1, -1)]
    distinct_images = set()
    for matrix in [(x, 0, 0, y) for x, y in signs] + [(0, x, y, 0) for x, y in signs]:
        Path("a.mp4").write_bytes(set_display_matrix(Path("plain.mp4").read_bytes(), *matrix))
        run_ffmpeg("-i a.mp4 expected.png")
        (image,) = read_images("a.mp4")
        assert compute_mean_error(image, cv2.imread("expected.png")) < 2, matrix
        distinct_images.add(image.tobytes())
    assert len(distinct_images) == 8


def test_motion_jpeg_exif_orientation_is_applied():
    expected = write_test_image()
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(expected[..., ::-1])).save("a.jpg", exif=exif, quality=95)
    Path("a.mjpeg").write_bytes(Path("a.jpg").read_bytes() * 2)
    assert compute_mean_error(read_images("a.mjpeg")[1], expected) < 3


def test_frames_are_freed_without_garbage_collection():
    write_video("a.mp4", ["red"] * 5)
    gc.collect()
    gc.disable()
    try:
        read_images("a.mp4")
        assert sum(type(item) is av.VideoFrame for item in gc.get_objects()) < 3
    finally:
        gc.enable()


@pytest.mark.parametrize(("stored", "name"), [("96:128", "a.mp4"), ("192:64", "a.ts")])
def test_anamorphic_video_is_stretched_to_square_pixels(stored, name):
    expected = write_test_image()
    scale = f"setsar=1,scale={stored},format=yuv420p"
    run_ffmpeg(f"-loop 1 -i photo.png -frames:v 3 -vf {scale} {H264} {name}")
    assert compute_mean_error(read_images(name)[-1], expected) < 3


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4"])
def test_container_aspect_ratio_overrides_codec(name):
    run_ffmpeg(f"-f lavfi -i testsrc=size=64x48:duration=0.2 {H264} square.mp4")
    run_ffmpeg(f"-i square.mp4 -c copy -aspect 8:3 {name}")
    assert {image.shape for image in read_images(name)} == {(48, 128, 3)}


def test_aspect_ratio_that_exceeds_pixel_limit_is_rejected():
    run_ffmpeg(f"-f lavfi -i color=size=640x480 -frames:v 1 -vf setsar=r=250:max=999 {H264} a.mp4")
    with pytest.raises(SourceError, match="over the limit"):
        read_images("a.mp4")
