"""GStreamer pipelines, each run by a child process.

A separate process can be killed when it hangs, and needs no OpenCV build with GStreamer support.
"""

import json
import math
import os
import re
import select
import shlex
import subprocess
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from typing import Any

import av
import numpy as np

from dualview.decoding.container import decode_container
from dualview.decoding.converter import BT601_MATRIX
from dualview.errors import SourceError, UnusableSourceError
from dualview.imaging.transfer import UNSPECIFIED
from dualview.streaming.sources import gstreamer_child
from dualview.streaming.sources.pacing import select_capture_fps
from dualview.streaming.sources.parse import Source
from dualview.streaming.sources.source_frame import DecodedFrame, SourceOptions
from dualview.system.redaction import redact

STARTUP_TIMEOUT_FACTOR = 2  # a camera daemon is slow to deliver the first frame
ROW_ALIGNMENT = 4  # bytes
RAW_OUTPUT = (
    "! videoconvert ! video/x-raw,format={{I420,YUY2,UYVY,GRAY8,BGR}} "
    "! matroskamux streamable=true ! fdsink fd={}"
)


def build_csi_pipeline(sensor_id: str, options: SourceOptions) -> str:
    """Return the pipeline that captures I420 frames from a Jetson's Argus sensor."""
    width, height = options.resolution or (1920, 1080)
    return (
        f"nvarguscamerasrc sensor-id={int(sensor_id)} "
        f"! video/x-raw(memory:NVMM),width={width},height={height},"
        f"framerate={select_capture_fps(options.fps)}/1 ! nvvidconv ! video/x-raw,format=I420"
    )


class TimedPipe:
    """A pipe reader that reports end of file after `timeout_seconds` without data."""

    def __init__(self, descriptor: int, timeout_seconds: float) -> None:
        self.descriptor = descriptor
        self.timeout_seconds = timeout_seconds
        self.next_timeout_seconds = timeout_seconds * STARTUP_TIMEOUT_FACTOR
        self.poller = select.poll()
        self.poller.register(descriptor, select.POLLIN)

    @property
    def has_timed_out(self) -> bool:
        return self.next_timeout_seconds == 0

    def read(self, size: int) -> bytes:
        if not self.poller.poll(self.next_timeout_seconds * 1000):
            self.next_timeout_seconds = 0  # FFmpeg's further reads must not wait again
            return b""
        self.next_timeout_seconds = self.timeout_seconds
        return os.read(self.descriptor, size)


class ChildPipeline:
    """A running pipeline.

    Args:
        arguments: Its description, as the arguments of gst-launch-1.0.
        descriptors: The file descriptors that it uses. They are closed in this process.
    """

    def __init__(self, arguments: Sequence[str], descriptors: Sequence[int]) -> None:
        try:
            self.process = subprocess.Popen(
                gstreamer_child.COMMAND,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                env=os.environ | {"LANGUAGE": "en"},  # its error messages are parsed
                pass_fds=descriptors,
                start_new_session=True,  # only the parent receives SIGINT, and kills the child
            )
        finally:
            for descriptor in descriptors:
                os.close(descriptor)
        assert self.process.stdin
        with suppress(BrokenPipeError):  # the child has failed, and its stderr has the cause
            os.write(self.process.stdin.fileno(), f"{json.dumps(arguments)}\n".encode())
        self.stderr_lines: deque[bytes] = deque(maxlen=20)
        self.stderr_reader = threading.Thread(
            target=self.stderr_lines.extend, args=(self.process.stderr,), daemon=True
        )
        self.stderr_reader.start()

    def has_succeeded(self, timeout_seconds: float) -> bool:
        """Return whether the pipeline reaches end-of-stream within `timeout_seconds`."""
        with suppress(subprocess.TimeoutExpired):
            return self.process.wait(timeout_seconds) == 0
        return False

    def close(self) -> None:
        with self.process:
            self.process.kill()
            self.stderr_reader.join(1)

    def get_error(self) -> str:
        """Return the first error that the closed child printed, without secrets."""
        lines = [line.decode(errors="replace").strip() for line in self.stderr_lines]
        reason = next((line for line in lines if line.startswith("ERROR")), "no frames")
        return redact(reason.removeprefix("ERROR: "))


def read_pipeline(source: Source, pipeline: str, options: SourceOptions) -> Iterator[DecodedFrame]:
    """Run `pipeline` in a child process, and yield its frames until end-of-stream.

    Raises:
        UnusableSourceError: `pipeline` is invalid, or GStreamer is not installed.
        SourceError: The pipeline failed, or produced no data for `options.timeout` seconds.
    """
    try:
        # Pipelines written for OpenCV end in an appsink, which RAW_OUTPUT replaces.
        elements = shlex.split(re.sub(r"!\s*appsink\b[^!]*$", "", pipeline))
    except ValueError as error:
        raise UnusableSourceError(source.name, f"not a pipeline: {error}") from None
    read_descriptor, write_descriptor = os.pipe()
    with open(read_descriptor, "rb", 0):
        arguments = [*elements, *RAW_OUTPUT.format(write_descriptor).split()]
        pipe = TimedPipe(read_descriptor, options.timeout)
        with (
            closing(ChildPipeline(arguments, [write_descriptor])) as child,
            suppress(av.error.FFmpegError, SourceError),  # the child's stderr is more specific
        ):
            container_options = {"analyzeduration": "1", "probesize": "32"}
            with av.open(pipe, "r", "matroska", container_options=container_options) as container:
                yield from decode_raw_frames(container, source, pipeline)
            if not pipe.has_timed_out and child.has_succeeded(pipe.timeout_seconds):
                return
    if child.process.returncode == gstreamer_child.EXIT_UNUSABLE:
        raise UnusableSourceError(source.name, child.get_error())
    raise SourceError(
        source.name, "the pipeline stalled" if pipe.has_timed_out else child.get_error()
    )


def decode_raw_frames(container: Any, source: Source, pipeline: str) -> Iterator[DecodedFrame]:
    """Decode raw frames, and apply the colour matrix and padding that matroskamux does not tag."""
    codec = container.streams.video[0].codec_context
    if codec.colorspace == UNSPECIFIED and "nvvidconv" in pipeline:
        codec.colorspace = BT601_MATRIX  # a Jetson's converter outputs it at any frame size
    packets = container.demux()
    # FFmpeg detects the row padding of single-plane formats itself.
    if codec.pix_fmt == "yuv420p" and (codec.width % (2 * ROW_ALIGNMENT) or codec.height % 2):
        packets = (strip_padding(p, codec.width, codec.height) for p in packets if p.size)
    return decode_container(container, source.name, is_live=True, packets=packets)


def strip_padding(packet: Any, width: int, height: int) -> Any:
    """Repack an I420 frame, whose rows GStreamer pads to 4 bytes and to an even count."""
    chroma_width = math.ceil(width / 2)
    chroma_height = math.ceil(height / 2)
    luma = width, height, 2 * chroma_height
    chroma = chroma_width, chroma_height, chroma_height
    remainder = np.frombuffer(packet, np.uint8)
    planes = []
    for column_count, row_count, padded_row_count in (luma, chroma, chroma):
        stride = math.ceil(column_count / ROW_ALIGNMENT) * ROW_ALIGNMENT
        plane, remainder = np.split(remainder, [padded_row_count * stride])
        if len(plane) < padded_row_count * stride:
            return packet  # too short to be padded
        planes.append(plane.reshape(padded_row_count, stride)[:row_count, :column_count].tobytes())
    packed = av.Packet(b"".join(planes))
    packed.stream = packet.stream
    packed.pts = packet.pts
    return packed
