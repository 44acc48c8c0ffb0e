"""Decoded frames that stay in GPU memory."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import cast

import cv2
import numpy as np

from dualview.arrays import Box, Pixels
from dualview.errors import BackendError
from dualview.imaging.frames import DeviceImage, Frame, GpuPixels, build_table_row, wrap_nv12
from dualview.imaging.resample import resize
from dualview.imaging.yuv import YuvImage
from dualview.system.cache import load_or_build_kernels
from dualview_plugins.device import Device, DeviceArray
from dualview_plugins.errors import CudaError
from dualview_plugins.launcher import Kernels
from dualview_plugins.layout import ROW_FIELDS, CropFields

THUMBNAIL_SIZE = 240  # the kernel's output is square; this is the motion detector's width at 16:9
# With this mean and standard deviation, the kernel outputs 8-bit levels.
THUMBNAIL_FIELDS = CropFields(THUMBNAIL_SIZE, (0, 0, 0), (1 / 255, 1 / 255, 1 / 255), 0, 0, 1000, 1)


class ReadBuffers:
    """The CUDA stream and the buffers of one concurrent read."""

    def __init__(self, device: Device) -> None:
        self.stream = device.create_stream()
        self.decoded_event = device.create_event()
        self.rows = device.empty((1, len(ROW_FIELDS)), np.int32)
        self.thumbnail = device.empty((3, THUMBNAIL_SIZE, THUMBNAIL_SIZE), np.float32)


class GpuFrameReader:
    """Copies thumbnails and frames from one GPU to the host. Thread-safe."""

    def __init__(self, device_index: int) -> None:
        self.device = Device(device_index)
        self.free_buffers: deque[ReadBuffers] = deque()
        with self.device.activate():
            self.kernels = Kernels(self.device, load_or_build_kernels)

    def read_thumbnail(self, frame: Frame, box: Box) -> Pixels:
        """Return `box` of `frame`, resampled to `THUMBNAIL_SIZE` square, in BGR."""
        with self.acquire_buffers(frame) as (buffers, memory):
            stream = buffers.stream
            stream.upload(
                buffers.rows.address, np.array(build_table_row(frame, 0, box, 0), np.int32)
            )
            self.kernels.resample(
                memory, buffers.rows, None, THUMBNAIL_FIELDS, buffers.thumbnail, stream.handle
            )
            red, green, blue = stream.read(buffers.thumbnail)
        return cast(Pixels, cv2.convertScaleAbs(cv2.merge([blue, green, red])))

    def read_frame(self, frame: Frame) -> YuvImage:
        with self.acquire_buffers(frame) as (buffers, memory):
            return wrap_nv12(frame, buffers.stream.read(memory)[:, : frame.width])

    @contextmanager
    def acquire_buffers(self, frame: Frame) -> Iterator[tuple[ReadBuffers, DeviceArray]]:
        """Yield buffers whose stream waits for the decoder, and the memory of `frame`.

        Raises:
            BackendError: The GPU failed.
        """
        pixels = cast(GpuPixels, frame.pixels)
        memory = DeviceArray(pixels.address, (frame.row_count, frame.pitch), np.dtype(np.uint8))
        try:
            with self.device.activate():
                try:
                    buffers = self.free_buffers.pop()
                except IndexError:
                    buffers = ReadBuffers(self.device)
                # FFmpeg writes on the legacy default stream, which non-blocking streams ignore.
                buffers.decoded_event.record(pixels.stream)
                buffers.stream.wait_for_event(buffers.decoded_event)
                yield buffers, memory
                self.free_buffers.append(buffers)
        except CudaError as error:
            raise BackendError(str(error)) from error


@cache
def get_frame_reader(device_index: int) -> GpuFrameReader:
    """Return the reader of a GPU. It is never closed, because a result may outlive its stream."""
    return GpuFrameReader(device_index)


class GpuImage(DeviceImage):
    """An NV12 frame in GPU memory, which is downloaded only if its pixels are read."""

    def __init__(self, frame: Frame, reader: GpuFrameReader) -> None:
        self.frame = frame
        self.reader = reader
        self.width = frame.width
        self.height = frame.height
        self.lock = threading.Lock()
        self.host_image: YuvImage | None = None
        self.thumbnails: dict[Box, Pixels] = {}

    @property
    def nbytes(self) -> int:
        return self.frame.nbytes

    def download(self) -> YuvImage:
        with self.lock:
            self.host_image = self.host_image or self.reader.read_frame(self.frame)
            return self.host_image

    def get_pixels(self) -> Pixels:
        return self.download().get_pixels()

    def get_region_pixels(self, box: Box, size: int) -> tuple[Pixels, Box]:
        return self.download().get_region_pixels(box, size)

    def get_planes(self) -> list[np.ndarray]:
        """Return a thumbnail, which suffices to tell two frames apart."""
        return [self.get_square_thumbnail((0, 0, self.width, self.height))]

    def get_thumbnail(self, box: Box, width: int, height: int) -> Pixels:
        return resize(self.get_square_thumbnail(box), width, height)

    def get_square_thumbnail(self, box: Box) -> Pixels:
        with self.lock:
            if box not in self.thumbnails:
                self.thumbnails[box] = self.reader.read_thumbnail(self.frame, box)
            return self.thumbnails[box]
