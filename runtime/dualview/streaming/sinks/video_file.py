"""H.264 encoding to a video file."""

import os
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import av
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc, VideoReformatter

from dualview.arrays import Pixels

FRAGMENT_MS = 500  # killing the process loses about this much video, plus one frame
FRAGMENTED_MP4 = {"movflags": "frag_keyframe+empty_moov", "frag_duration": f"{FRAGMENT_MS}000"}
FRAGMENTED_MKV = {"cluster_time_limit": str(FRAGMENT_MS)}
BT601_MATRIX = 6  # readers that ignore the tag, such as OpenCV, assume this matrix


class VideoFile:
    """A variable-frame-rate video, fragmented so that it is playable if the process is killed.

    Args:
        path: The output file. Its extension selects the container format.
        first_image: Sets the frame size; later frames are scaled to it. It is not written.
        start_time: The timestamp in seconds that becomes time 0 of the video.

    Raises:
        OSError: If `path` is not writable.
    """

    def __init__(self, path: Path, first_image: Pixels, start_time: float) -> None:
        fragment_options = FRAGMENTED_MKV if path.suffix.lower() == ".mkv" else FRAGMENTED_MP4
        options = {**fragment_options, "flush_packets": "1"}
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"")  # fails here, and not on the first frame, if `path` is not writable
        self.file_status = path.stat()
        self.container = av.open(f"file:{path}", "w", container_options=options)
        self.stream = self.container.add_stream(
            "libx264", 30, {"preset": "ultrafast", "tune": "zerolatency", "g": "60"}
        )
        codec = self.stream.codec_context
        codec.height, codec.width = (max(2, side // 2 * 2) for side in first_image.shape[:2])
        codec.pix_fmt = "yuv420p"
        codec.time_base = Fraction(1, 1000)
        codec.colorspace = BT601_MATRIX
        codec.color_range = ColorRange.MPEG
        codec.color_primaries = ColorPrimaries.BT709
        codec.color_trc = ColorTrc.IEC61966_2_1  # sRGB
        self.reformatter = VideoReformatter()
        self.path = path
        self.bytes_written = 0
        self.start_time = start_time
        self.last_pts = -1
        self.frame_count = 0

    def write(self, image: Pixels, timestamp: float) -> None:
        """Encode a BGR `image` at `timestamp`, in seconds on the clock of `start_time`."""
        codec = self.stream.codec_context
        frame = self.reformatter.reformat(
            av.VideoFrame.from_ndarray(image, format="bgr24"),
            codec.width,
            codec.height,
            codec.pix_fmt,
            dst_colorspace=Colorspace.ITU601,
            dst_color_range=ColorRange.MPEG,
        )
        self.last_pts = max(self.last_pts + 1, round((timestamp - self.start_time) * 1000))
        frame.pts = self.last_pts
        frame.time_base = Fraction(1, 1000)
        packets = self.stream.encode(frame)
        self.bytes_written += sum(packet.size for packet in packets)
        self.container.mux(packets)
        self.frame_count += 1

    def is_detached(self) -> bool:
        """Return whether the open file has been deleted or moved away from `path`."""
        try:
            return not os.path.samestat(self.file_status, self.path.stat())
        except FileNotFoundError:
            return True

    def abort(self) -> None:
        """Release the file after a write error, and delete it if it holds no frame."""
        with suppress(OSError, av.FFmpegError):
            self.container.close()
        if self.frame_count == 0 and self.path.is_file():
            self.path.unlink()

    def close(self) -> None:
        with self.container:
            self.container.mux(self.stream.encode(None))
