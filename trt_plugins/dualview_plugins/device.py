"""Wrappers for a GPU's primary context, memory, streams and events."""

import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from cuda.bindings import driver
from numpy.typing import DTypeLike, NDArray

from dualview_plugins.errors import call_cuda

Work = Callable[[], None]  # enqueues work on a stream without waiting for it
# Serialises graph captures with frees, which synchronise the device and invalidate a capture.
CAPTURE_LOCK = threading.RLock()


@dataclass(frozen=True)
class GpuIdentity:
    """The GPU properties that an engine depends on.

    A Jetson's power mode changes `multiprocessor_count`.
    """

    name: str
    capability: tuple[int, int]
    multiprocessor_count: int
    memory_gib: int  # rounded, because a Jetson's total varies a little between boots


@dataclass(frozen=True)
class DeviceArray:
    """A non-owning view of a contiguous array in device memory."""

    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    def slice_first(self, count: int) -> "DeviceArray":
        return self.slice(0, count)

    def slice(self, start: int, count: int) -> "DeviceArray":
        """Return a view of `count` entries along the first axis, starting at `start`."""
        entry_bytes = prod(self.shape[1:]) * self.dtype.itemsize
        return DeviceArray(self.address + start * entry_bytes, (count, *self.shape[1:]), self.dtype)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        data = (self.address, False)
        return {"shape": self.shape, "typestr": self.dtype.str, "data": data, "version": 3}


class Device:
    """A GPU's primary context. It owns the resources that it creates until `close`.

    Create and use those resources inside `with device.activate():`.
    """

    def __init__(self, index: int = 0) -> None:
        call_cuda(driver.cuInit, 0)
        self.index = index
        self.driver_major: int = call_cuda(driver.cuDriverGetVersion) // 1000
        self.handle = call_cuda(driver.cuDeviceGet, index)
        self.name: str = (
            call_cuda(driver.cuDeviceGetName, 128, self.handle).split(b"\0")[0].decode()
        )
        attribute = driver.CUdevice_attribute
        self.capability: tuple[int, int] = (
            self.get_attribute(attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
            self.get_attribute(attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
        )
        self.context = call_cuda(driver.cuDevicePrimaryCtxRetain, self.handle)
        self.resources: list[tuple[Any, Any]] = []  # (destructor, handle)

    def query_identity(self) -> GpuIdentity:
        count = self.get_attribute(
            driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
        )
        memory_bytes = int(call_cuda(driver.cuDeviceTotalMem, self.handle))
        return GpuIdentity(self.name, self.capability, count, round(memory_bytes / 2**30))

    def get_attribute(self, attribute: Any) -> int:
        return int(call_cuda(driver.cuDeviceGetAttribute, attribute, self.handle))

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Make the context current on this thread, and restore the previous one on exit."""
        call_cuda(driver.cuCtxPushCurrent, self.context)
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()

    def register_resource(self, destroy: Any, handle: Any) -> Any:
        """Call `destroy(handle)` on `close`. Return `handle`."""
        self.resources.append((destroy, handle))
        return handle

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> DeviceArray:
        """Allocate an uninitialised array in device memory."""
        size = max(prod(shape) * np.dtype(dtype).itemsize, 1)
        address = self.register_resource(driver.cuMemFree, int(call_cuda(driver.cuMemAlloc, size)))
        return DeviceArray(address, shape, np.dtype(dtype))

    def allocate_pinned(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """Allocate an uninitialised array in page-locked host memory."""
        size = prod(shape) * np.dtype(dtype).itemsize
        address = self.register_resource(
            driver.cuMemFreeHost, int(call_cuda(driver.cuMemAllocHost, size))
        )
        memory = memoryview((ctypes.c_byte * size).from_address(address))
        return np.frombuffer(memory, dtype).reshape(shape)

    def free_pinned(self, array: NDArray[Any]) -> None:
        self.resources.remove((driver.cuMemFreeHost, array.ctypes.data))
        with CAPTURE_LOCK:
            call_cuda(driver.cuMemFreeHost, array.ctypes.data)

    def create_stream(self) -> "CudaStream":
        handle = call_cuda(
            driver.cuStreamCreate, driver.CUstream_flags.CU_STREAM_NON_BLOCKING.value
        )
        return CudaStream(self, int(self.register_resource(driver.cuStreamDestroy, handle)))

    def create_event(self, timed: bool = False) -> "Event":
        flags = driver.CUevent_flags
        flag = flags.CU_EVENT_DEFAULT if timed else flags.CU_EVENT_DISABLE_TIMING
        handle = call_cuda(driver.cuEventCreate, flag.value)
        return Event(self.register_resource(driver.cuEventDestroy, handle))

    def close(self) -> None:
        if self.context is None:
            return
        # Statuses are ignored: after a fault every call fails, and no recovery is possible.
        driver.cuCtxPushCurrent(self.context)
        # Synchronise only owned streams: a device-wide wait would invalidate other captures.
        for destroy, handle in self.resources:
            if destroy is driver.cuStreamDestroy:
                driver.cuStreamSynchronize(handle)
        with CAPTURE_LOCK:
            while self.resources:
                destroy, handle = self.resources.pop()
                destroy(handle)
        driver.cuCtxPopCurrent()
        driver.cuDevicePrimaryCtxRelease(self.handle)
        self.context = None


@dataclass(frozen=True)
class Event:
    handle: Any

    def record(self, stream: int) -> None:
        call_cuda(driver.cuEventRecord, self.handle, stream)

    def wait(self) -> None:
        call_cuda(driver.cuEventSynchronize, self.handle)

    def get_elapsed_ms(self, start: "Event") -> float:
        """Wait for this event and return the GPU time since `start`. Both must be `timed`."""
        self.wait()
        return float(call_cuda(driver.cuEventElapsedTime, start.handle, self.handle))


@dataclass(frozen=True)
class CudaStream:
    device: Device
    handle: int

    def upload(self, target: int, source: NDArray[Any]) -> None:
        call_cuda(driver.cuMemcpyHtoDAsync, target, source.ctypes.data, source.nbytes, self.handle)

    def download(self, target: NDArray[Any], source: int) -> None:
        call_cuda(driver.cuMemcpyDtoHAsync, target.ctypes.data, source, target.nbytes, self.handle)

    def copy(self, target: int, source: int, size: int) -> None:
        """Enqueue a device-to-device copy of `size` bytes."""
        call_cuda(driver.cuMemcpyAsync, target, source, size, self.handle)

    def to_device(self, source: NDArray[Any]) -> DeviceArray:
        """Return a new device copy of `source`. It blocks, so do not call it per frame."""
        array = self.device.empty(source.shape, source.dtype)
        self.write(array, source)
        return array

    def write(self, target: DeviceArray, source: NDArray[Any]) -> None:
        packed = np.ascontiguousarray(source, target.dtype)
        self.upload(target.address, packed)
        self.wait()

    def read(self, source: DeviceArray) -> NDArray[Any]:
        target = np.empty(source.shape, source.dtype)
        self.download(target, source.address)
        self.wait()
        return target

    def wait_for_event(self, event: Event) -> None:
        call_cuda(driver.cuStreamWaitEvent, self.handle, event.handle, 0)

    def wait(self) -> None:
        call_cuda(driver.cuStreamSynchronize, self.handle)


def is_pinned(array: NDArray[Any]) -> bool:
    memory_type = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
    ends = (array.ctypes.data, array.ctypes.data + array.nbytes - 1)
    # The query succeeds only for memory that the driver allocated or registered.
    return not any(driver.cuPointerGetAttribute(memory_type, end)[0] for end in ends)


def get_device_index(address: int) -> int | None:
    """Return the index of the GPU that owns `address`, or None if it is not CUDA memory."""
    ordinal = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    status, index = driver.cuPointerGetAttribute(ordinal, address)
    return None if status else int(index)


def get_used_memory() -> int:
    """Return the bytes in use on the current device, by all processes."""
    free, total = call_cuda(driver.cuMemGetInfo)
    return int(total - free)


def get_current_device_index() -> int:
    return int(call_cuda(driver.cuCtxGetDevice))
