"""Stream selection, and decoding of corrupt and truncated videos."""

from pathlib import Path

import av
import pytest

from dualview import SourceError
from dualview.decoding.container import decode_container
from dualview.decoding.decoder import MAX_BAD_PACKETS
from dualview.streaming.sources import Source, SourceKind, SourceOptions, open_frames
from dualview.streaming.sources.video import count_frames
from dualview_testing.servers import run_ffmpeg
from dualview_testing.support import write_video
from dualview_testing.video import read_images, write_test_image

H264 = "-c:v libx264 -preset ultrafast -crf 10"


def zero_packets(path, indices):
    data = bytearray(Path(path).read_bytes())
    with av.open(str(path)) as container:
        packets = [bytes(packet) for packet in container.demux(video=0)]
    for index in indices:
        start = data.index(packets[index])
        data[start : start + len(packets[index])] = bytes(len(packets[index]))
    Path(path).write_bytes(data)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.avi", "-c:v mjpeg"), ("a.mp4", H264), ("a.mkv", "-c:v mpeg4")]
)
def test_corrupt_packet_drops_only_its_frame(name, codec, caplog):
    run_ffmpeg(f"-f lavfi -i testsrc=size=64x48:rate=10:duration=6 {codec} -g 5 {name}")
    assert len(read_images(name)) == 60 and not caplog.messages
    zero_packets(name, [4, 19])
    times = [frame.time for frame in open_frames(name, SourceOptions())]
    assert times == pytest.approx([n / 10 for n in range(60) if n not in (4, 19)])
    (message,) = caplog.messages
    assert message.startswith(f"{name}: damaged near frame")


@pytest.mark.parametrize("is_live", [False, True])
def test_lost_packet_does_not_end_transport_stream(is_live, caplog):
    data = write_video("a.ts", ["red"] * 30).read_bytes()
    lost_offset = len(data) // 188 // 3 * 188
    Path("a.ts").write_bytes(data[:lost_offset] + data[lost_offset + 188 :])
    with av.open("a.ts") as container:
        frames = list(decode_container(container, "door", is_live=is_live))
    assert len(frames) >= 29 and frames[-1][1] == pytest.approx(2.9)
    assert len(caplog.messages) == 1 and "door: damaged" in caplog.text


def test_undecodable_live_stream_raises():
    with av.open(str(write_video("a.mp4", ["red"]))) as container:
        invalid_packet = av.Packet(b"\xff" * 64)
        invalid_packet.stream = container.streams.video[0]
        packets = iter([invalid_packet] * (MAX_BAD_PACKETS + 1))
        with pytest.raises(SourceError, match="cannot be decoded"):
            list(decode_container(container, "door", is_live=True, packets=packets))


def test_truncated_file_raises_after_complete_frames():
    path = write_video("a.mp4", ["red"] * 30, movflags="faststart")
    with av.open("a.mp4") as container:
        packet = list(container.demux())[20]
    data = path.read_bytes()
    for end in (packet.pos, packet.pos + packet.size // 2):
        path.write_bytes(data[:end])
        frames = []
        with pytest.raises(SourceError, match="truncated"):
            frames.extend(open_frames(path, SourceOptions()))
        assert len(frames) == 20


def test_truncated_avi_raises_but_unknown_length_does_not():
    run_ffmpeg(f"-f lavfi -i testsrc=size=64x48:rate=10:duration=6 {H264} a.avi")
    run_ffmpeg("-i a.avi -c copy -seekable 0 piped.avi")
    assert len(read_images("piped.avi")) == 60
    data = Path("a.avi").read_bytes()
    Path("a.avi").write_bytes(data[: len(data) * 2 // 3])
    with pytest.raises(SourceError, match="truncated"):
        read_images("a.avi")


def test_stream_added_mid_file_is_ignored():
    run_ffmpeg(f"-f lavfi -i testsrc=size=64x48:rate=10:duration=20 {H264} a.ts")
    run_ffmpeg("-f lavfi -i sine=duration=1 -streamid 0:999 sound.ts")
    Path("a.ts").write_bytes(Path("a.ts").read_bytes() + Path("sound.ts").read_bytes())
    with av.open("a.ts", container_options={"skip_estimate_duration_from_pts": "1"}) as container:
        assert len(container.streams) == 1
        assert len(list(decode_container(container, "a.ts", is_live=False))) == 200


def test_reported_cover_art_is_skipped(real_data):
    frames = read_images(real_data / "incidents/cover-art/thumbnail-first.mp4")
    assert [image.shape for image in frames] == [(540, 960, 3)] * 80


@pytest.mark.parametrize(
    ("name", "first_stream"),
    [
        ("a.mp4", "size=192x128:duration=0.1"),  # a larger poster frame, as a normal track
        ("a.mkv", "size=32x24:duration=1"),  # a preview that has the default flag
    ],
)
def test_main_video_stream_is_selected(name, first_stream):
    inputs = f"-f lavfi -i testsrc=rate=10:{first_stream} -i {write_video('b.mp4', ['red'] * 5)}"
    run_ffmpeg(f"{inputs} -map 0 -map 1 -disposition:0 default -disposition:1 0 {H264} {name}")
    assert [image.shape for image in read_images(name)] == [(96, 128, 3)] * 5
    assert count_frames(Source(SourceKind.VIDEO, name, name)) == (5 if name == "a.mp4" else None)


def test_audio_file_with_cover_art_is_rejected():
    write_test_image()
    run_ffmpeg("-f lavfi -i sine=d=0.2 -i photo.png -c:v copy -disposition:v attached_pic a.mp4")
    with pytest.raises(SourceError, match="not an image or a video"):
        read_images("a.mp4")
