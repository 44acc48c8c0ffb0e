"""Uploads a batch's frames to the GPU arena, once each and as uint8."""

from collections.abc import Sequence
from concurrent.futures import Executor
from itertools import accumulate

import numpy as np

from dualview.arrays import Pixels
from dualview.errors import FrameError
from dualview.imaging.frames import Frame, GpuPixels
from dualview.imaging.lazy_image import LazyImage
from dualview.imaging.yuv import YuvImage
from dualview.inference.backends.base import ARENA_BYTES, SLOT_BYTES
from dualview.inference.backends.cuda.workspace import Workspace
from dualview_plugins.device import DeviceArray, get_device_index, is_pinned

CHUNK_BYTES = 2**21  # a smaller copy is not worth dispatching to another thread


def get_host_planes(pixels: Pixels | LazyImage) -> list[Pixels]:
    """Return the arrays that make up a frame, in the order that they are stored in the arena."""
    if isinstance(pixels, YuvImage):
        return pixels.get_planes()
    return [pixels.get_pixels() if isinstance(pixels, LazyImage) else pixels]


class Uploader:
    """Uploads frames to one slot's part of the arena.

    A frame larger than a slot uses the whole arena, and the cascade runs it alone.
    """

    def __init__(self, workspace: Workspace, slot_index: int, copy_pool: Executor) -> None:
        self.workspace = workspace
        self.device = workspace.device
        self.stream = workspace.transfer
        self.copy_pool = copy_pool
        self.start_offset = slot_index * SLOT_BYTES
        self.staging: Pixels = np.empty(0, np.uint8)  # pinned; grows on demand
        self.uploaded_event = self.device.create_event()
        self.produced_event = self.device.create_event()

    def upload(self, frames: Sequence[Frame]) -> list[int]:
        """Start the copies, make the compute stream wait for them, and return arena offsets."""
        *offsets, size = accumulate((frame.nbytes for frame in frames), initial=0)
        if size > ARENA_BYTES:
            raise FrameError(
                f"the frame spans {size:,} bytes with its padding; "
                f"a GPU frame may span {ARENA_BYTES:,} bytes"
            )
        fits_slot = size <= SLOT_BYTES
        start_offset = self.start_offset if fits_slot else 0
        address = self.workspace.arena.address + start_offset
        pageable = []
        for frame, offset in zip(frames, offsets, strict=True):
            if isinstance(frame.pixels, GpuPixels):
                self.copy_from_gpu(frame, frame.pixels, address + offset)
                continue
            for plane in get_host_planes(frame.pixels):
                if plane.flags.c_contiguous and is_pinned(plane):
                    self.stream.upload(address + offset, plane)
                elif fits_slot:
                    pageable.append((offset, plane))
                else:  # too rare to justify a pinned staging buffer of this size
                    target = DeviceArray(address + offset, plane.shape, plane.dtype)
                    self.stream.write(target, plane)
                offset += plane.size
        if pageable:
            self.reserve_staging(size)
            chunks = group_contiguous_planes(pageable)
            map_chunks = self.copy_pool.map if len(chunks) > 1 else map
            for begin, end in map_chunks(self.stage_chunk, chunks):
                self.stream.upload(address + begin, self.staging[begin:end])
        self.uploaded_event.record(self.stream.handle)
        self.workspace.compute.wait_for_event(self.uploaded_event)
        return [start_offset + offset for offset in offsets]

    def copy_from_gpu(self, frame: Frame, pixels: GpuPixels, target: int) -> None:
        # An event on this device cannot synchronise with another device's default stream.
        if get_device_index(pixels.address) != self.device.index:
            raise FrameError(f"a GPU frame must be in the memory of cuda:{self.device.index}")
        self.produced_event.record(pixels.stream)
        self.stream.wait_for_event(self.produced_event)
        # Copy the padding too: the driver may reject a 2D copy whose pitch it did not choose.
        last_padding = frame.pitch - frame.row_bytes
        self.stream.copy(target, pixels.address, frame.nbytes - last_padding)

    def reserve_staging(self, size: int) -> None:
        if size <= len(self.staging):
            return
        old_staging = self.staging
        self.staging = np.empty(0, np.uint8)
        if len(old_staging):
            self.device.free_pinned(old_staging)
        capacity = max(CHUNK_BYTES, 1 << (size - 1).bit_length())
        self.staging = self.device.allocate_pinned((min(capacity, SLOT_BYTES),), np.uint8)

    def stage_chunk(self, chunk: list[tuple[int, Pixels]]) -> tuple[int, int]:
        """Copy a chunk to the staging buffer, and return its start and end offsets."""
        for offset, pixels in chunk:
            np.copyto(self.staging[offset : offset + pixels.size].reshape(pixels.shape), pixels)
        return chunk[0][0], offset + pixels.size


def group_contiguous_planes(planes: list[tuple[int, Pixels]]) -> list[list[tuple[int, Pixels]]]:
    """Group contiguous (offset, plane) pairs into chunks that are each uploaded in one copy."""
    chunks: list[list[tuple[int, Pixels]]] = []
    end = -1
    for offset, pixels in planes:
        if offset != end or offset - chunks[-1][0][0] >= CHUNK_BYTES:
            chunks.append([])
        chunks[-1].append((offset, pixels))
        end = offset + pixels.size
    return chunks
