"""Decoding on a Jetson's NVDEC, which only GStreamer's `nvv4l2decoder` reaches.

PyAV still demuxes, so certificates, timeouts and timestamps work as on any other machine. A child
process receives the elementary stream through one pipe, and returns raw frames through another.
"""

import heapq
import os
import queue
import select
import threading
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
from av.bitstream import BitStreamFilterContext

from dualview.decoding.hardware import compute_error
from dualview.decoding.interface import DecodedImage, HardwareDecoderError
from dualview.imaging.yuv import YuvEncoding, YuvImage
from dualview.streaming.sources.gstreamer import ROW_ALIGNMENT, ChildPipeline
from dualview.streaming.sources.gstreamer_child import JETSON_DECODER_ELEMENTS
from dualview_plugins.layout import PixelFormat

GSTREAMER_CODECS = {"h264": "h264", "hevc": "h265"}  # by FFmpeg's name
START_CODES = b"\0\0\1", b"\0\0\0\1"
MAX_PENDING_FRAMES = 24  # exceeds the 16 frames that a decoder may hold for reordering
TIMEOUT_SECONDS = 10.0


class JetsonDecoder:
    """A `FrameDecoder` for H.264 and H.265. Every image has the size of `first_image`.

    Args:
        stream: A PyAV video stream.
        first_image: Its first image, decoded in software.

    Raises:
        HardwareDecoderError: The codec or the frame size is unsupported.
    """

    is_asynchronous = True

    def __init__(self, stream: Any, first_image: YuvImage) -> None:
        self.stream = stream
        self.codec_name = stream.codec_context.name
        self.width, self.height = first_image.width, first_image.height
        if self.codec_name not in GSTREAMER_CODECS:
            raise HardwareDecoderError(f"nvv4l2decoder is not used for the codec {self.codec_name}")
        if self.width % (2 * ROW_ALIGNMENT) or self.height % 2:  # GStreamer would pad the planes
            raise HardwareDecoderError(
                f"nvv4l2decoder is not used for the frame size {self.width}x{self.height}"
            )
        self.first_image = first_image
        self.encoding: YuvEncoding | None = None
        self.resources = ExitStack()
        self.start_child()

    def decode(self, packet: Any) -> Iterable[DecodedImage]:
        if packet is None:
            self.input.close()
        else:
            self.pending_count += 1
            if packet.pts is not None:
                heapq.heappush(self.pending_pts, packet.pts)
            self.write_packet(packet)
        images = []
        while (
            packet is None or self.pending_count > MAX_PENDING_FRAMES or not self.frames.empty()
        ) and (data := self.read_frame(is_draining=packet is None)):
            self.pending_count -= 1
            pts = heapq.heappop(self.pending_pts) if self.pending_pts else None
            images.append(DecodedImage(self.wrap_planes(data), pts))
        return images

    def reset(self) -> None:
        self.close()
        self.start_child()

    def close(self) -> None:
        self.resources.close()

    def start_child(self) -> None:
        self.pending_count = 0  # packets whose frames are still due
        self.pending_pts: list[int] = []  # a heap: frames return in presentation order
        self.frames: queue.SimpleQueue[bytes] = queue.SimpleQueue()  # ends with b""
        self.filter = BitStreamFilterContext(f"{self.codec_name}_mp4toannexb", self.stream)
        input_descriptor, write_descriptor = os.pipe()
        read_descriptor, output_descriptor = os.pipe()
        os.set_blocking(write_descriptor, False)
        self.input = self.resources.enter_context(open(write_descriptor, "wb", 0))  # noqa: SIM115
        output = self.resources.enter_context(open(read_descriptor, "rb"))  # noqa: SIM115
        codec = GSTREAMER_CODECS[self.codec_name]
        pipeline = (
            f"fdsrc fd={input_descriptor} ! {codec}parse ! {' ! '.join(JETSON_DECODER_ELEMENTS)} "
            f"! video/x-raw,format=I420,width={self.width},height={self.height} "
            f"! fdsink fd={output_descriptor} sync=false"
        )
        self.child = ChildPipeline(pipeline.split(), [input_descriptor, output_descriptor])
        reader = threading.Thread(
            target=self.read_output, args=(output,), name="dualview-decoder", daemon=True
        )
        reader.start()
        self.resources.callback(reader.join)
        self.resources.callback(self.child.close)

    def read_output(self, output: Any) -> None:
        frame_bytes = self.width * self.height * 3 // 2
        while len(data := output.read(frame_bytes)) == frame_bytes:
            self.frames.put(data)
        self.frames.put(b"")

    def write_packet(self, packet: Any) -> None:
        # The filter consumes its input, which a fallback to software may still need.
        copy = type(packet)(bytes(packet))
        copy.is_keyframe = packet.is_keyframe
        data = b"".join(map(bytes, self.filter.filter(copy)))
        extradata = self.stream.codec_context.extradata or b""
        if packet.is_keyframe and extradata.startswith(START_CODES):
            data = extradata + data  # RTSP may send the parameter sets only out of band
        poller = select.poll()
        poller.register(self.input, select.POLLOUT)
        with suppress(BrokenPipeError):
            while data and poller.poll(1000 * TIMEOUT_SECONDS):
                data = data[self.input.write(data) or 0 :]
        if data:
            raise self.build_error()

    def read_frame(self, is_draining: bool) -> bytes:
        """Return the next frame, or b"" once a drained child has exited normally."""
        with suppress(queue.Empty):
            data = self.frames.get(timeout=TIMEOUT_SECONDS)
            if data or (is_draining and self.child.has_succeeded(TIMEOUT_SECONDS)):
                return data
        raise self.build_error()

    def build_error(self) -> HardwareDecoderError:
        self.child.close()
        return HardwareDecoderError(f"nvv4l2decoder failed: {self.child.get_error()}")

    def wrap_planes(self, data: bytes) -> YuvImage:
        luma, chroma = np.split(np.frombuffer(data, np.uint8), [self.width * self.height])
        planes = [luma.reshape(self.height, -1), *chroma.reshape(2, self.height // 2, -1)]
        if self.encoding is None:  # nvvidconv may convert to BT.601, and raw frames have no tags
            self.encoding = min(
                (self.first_image.encoding, YuvEncoding()),
                key=lambda encoding: compute_error(
                    YuvImage(planes, PixelFormat.I420, encoding), self.first_image
                ),
            )
        return YuvImage(planes, PixelFormat.I420, self.encoding)
