"""Validation and layout description of input arrays, in host or GPU memory."""

import sys
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from dualview.arrays import Box, Pixels
from dualview.errors import FrameError
from dualview.imaging.dlpack import CudaDLPackArray, is_host_array
from dualview.imaging.images import MAX_PIXELS
from dualview.imaging.lazy_image import LazyImage
from dualview.imaging.yuv import YuvEncoding, YuvImage
from dualview_plugins.layout import ColorMatrix, PixelFormat

LEGACY_STREAM = 1  # CUDA's handle for the default stream
PIXEL_FORMATS = {  # keyed by the `color` argument, then by channel count
    "bgr": {1: PixelFormat.GRAY, 3: PixelFormat.BGR, 4: PixelFormat.BGRA},
    "rgb": {1: PixelFormat.GRAY, 3: PixelFormat.RGB, 4: PixelFormat.RGBA},
    "bgra": {4: PixelFormat.BGRA},
    "rgba": {4: PixelFormat.RGBA},
    "gray": {1: PixelFormat.GRAY},
    "nv12": {1: PixelFormat.NV12},
}
COLOR_MATRICES = {matrix.name.lower(): matrix for matrix in ColorMatrix}


@dataclass(frozen=True)
class Nv12:
    """Describes NV12 frames, as the `color` argument. `Nv12()` is the same as `"nv12"`.

    Attributes:
        matrix: The YUV to RGB matrix, `"bt601"` or `"bt709"`.
        full_range: Whether samples span 0 to 255, and not the limited range of video.
        height: The image's height in pixels. By default every row above `chroma_row`.
        chroma_row: The index of the array's first row of chroma. By default two thirds of its rows.

    Raises:
        FrameError: `matrix` is not one of those names.
    """

    matrix: Literal["bt601", "bt709"] = "bt601"
    full_range: bool = False
    height: int | None = None
    chroma_row: int | None = None

    def __post_init__(self) -> None:
        if self.matrix not in COLOR_MATRICES:
            raise FrameError(
                f"matrix is {self.matrix!r}; it must be one of {', '.join(COLOR_MATRICES)}"
            )


Color: TypeAlias = Literal["bgr", "rgb", "bgra", "rgba", "gray", "nv12"] | Nv12


@dataclass(frozen=True, slots=True)
class GpuPixels:
    """A reference to a frame in GPU memory."""

    address: int
    pitch: int  # bytes per row, including padding
    stream: int  # the CUDA stream that writes the pixels
    owner: object  # keeps the memory allocated


@dataclass(frozen=True, slots=True)
class Frame:
    """A validated input frame: its pixels, size and memory layout."""

    pixels: Pixels | GpuPixels | LazyImage
    width: int
    height: int
    format: PixelFormat
    encoding: YuvEncoding = YuvEncoding()  # noqa: RUF009 (it is frozen)
    chroma_row: int = 0  # NV12 only

    @property
    def row_bytes(self) -> int:
        return self.width * self.format.channels

    @property
    def pitch(self) -> int:
        """The row stride in bytes on the GPU. A host frame is packed during upload."""
        return self.pixels.pitch if isinstance(self.pixels, GpuPixels) else self.row_bytes

    @property
    def row_count(self) -> int:
        return self.chroma_row + self.height // 2 if self.chroma_row else self.height

    @property
    def nbytes(self) -> int:
        if isinstance(self.pixels, YuvImage):
            return sum(plane.size for plane in self.pixels.get_planes())
        return self.pitch * self.row_count


class DeviceImage(LazyImage):
    """An image in GPU memory, which a GPU backend reads without a copy to the host."""

    frame: Frame


def build_table_row(frame: Frame, offset: int, roi: Box, map_index: int) -> tuple[int, ...]:
    """Return the frame table row for an ROI, in the order of `layout.ROW_FIELDS`."""
    geometry = offset, frame.width, frame.height, frame.pitch, frame.format
    yuv = frame.encoding.matrix, frame.encoding.full_range, frame.chroma_row * frame.pitch
    return *geometry, *roi, map_index, *yuv


def describe_frame(array: Any, color: Color = "bgr", cuda_stream: int | None = None) -> Frame:
    """Validate a caller's array, and describe it without copying it.

    Raises:
        FrameError: The type, dtype, shape or strides are not those of a `color` frame.
    """
    if not isinstance(array, np.ndarray) and not hasattr(array, "__cuda_array_interface__"):
        array = import_dlpack(array)
    if isinstance(array, np.ndarray):
        frame = describe_array(array, array.shape, array.dtype, color)
        return (
            frame
            if frame.row_count == len(array)
            else replace(frame, pixels=array[: frame.row_count])
        )
    interface = array.__cuda_array_interface__
    shape = tuple(interface["shape"])
    frame = describe_array(array, shape, np.dtype(interface["typestr"]), color)
    packed_strides = (frame.row_bytes, frame.format.channels, 1)
    # The stride of an axis of length 1 is arbitrary.
    axes = zip(shape, interface.get("strides") or packed_strides, packed_strides, strict=False)
    pitch, *inner_strides = (
        stride if extent > 1 else packed_stride for extent, stride, packed_stride in axes
    )
    if pitch < packed_strides[0] or tuple(inner_strides) != packed_strides[1 : len(shape)]:
        raise FrameError(
            f"a GPU frame's rows must be contiguous, but its strides are {interface['strides']}"
        )
    stream = get_producer_stream(array, interface) if cuda_stream is None else cuda_stream
    pixels = GpuPixels(int(interface["data"][0]), pitch, stream or LEGACY_STREAM, array)
    return replace(frame, pixels=pixels)


def import_dlpack(array: Any) -> np.ndarray | CudaDLPackArray:
    if not hasattr(array, "__dlpack__"):
        raise FrameError(
            f"a frame must be a NumPy array or have __cuda_array_interface__ or __dlpack__, "
            f"not {type(array).__name__}"
        )
    try:
        return np.from_dlpack(array) if is_host_array(array) else CudaDLPackArray(array)
    except (BufferError, RuntimeError) as error:
        raise FrameError(f"the frame cannot be read through DLPack: {error}") from error


def wrap_lazy_image(image: LazyImage) -> Frame:
    if isinstance(image, DeviceImage):
        return image.frame
    size = image.width, image.height
    if isinstance(image, YuvImage):
        return Frame(image, *size, image.pixel_format, image.encoding)
    return Frame(image, *size, PixelFormat.BGR)


def wrap_nv12(frame: Frame, array: Pixels) -> YuvImage:
    """Return views of the planes of an NV12 frame in host memory."""
    rows = array.reshape(array.shape[:2])
    chroma = rows[frame.chroma_row :]
    planes = rows[: frame.height], chroma[:, 0::2], chroma[:, 1::2]
    return YuvImage(planes, PixelFormat.I420, frame.encoding)


def get_producer_stream(array: Any, interface: dict[str, Any]) -> int | None:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):  # its interface omits the stream
        return int(torch.cuda.current_stream(array.device).cuda_stream)
    return interface.get("stream")


def describe_array(array: Any, shape: tuple[int, ...], dtype: Any, color: Color) -> Frame:
    name = "nv12" if isinstance(color, Nv12) else color
    if name not in PIXEL_FORMATS:
        raise FrameError(f"color is {color!r}; it must be one of {', '.join(PIXEL_FORMATS)}")
    if dtype != np.uint8:
        raise FrameError(f"a frame must be uint8, from 0 to 255, not {dtype}")
    channels = 1 if len(shape) == 2 else shape[2] if len(shape) == 3 else 0
    if channels not in PIXEL_FORMATS[name] or 0 in shape:
        expected = " or ".join("(H, W)" if n == 1 else f"(H, W, {n})" for n in PIXEL_FORMATS[name])
        raise FrameError(f"a {name} frame must have the shape {expected}, not {shape}")
    if name == "nv12":
        frame = describe_nv12(array, shape, color if isinstance(color, Nv12) else Nv12())
    else:
        frame = Frame(array, shape[1], shape[0], PIXEL_FORMATS[name][channels])
    if frame.width * frame.height > MAX_PIXELS:
        raise FrameError(
            f"{frame.width} x {frame.height} is more than the limit of {MAX_PIXELS:,} pixels"
        )
    return frame


def describe_nv12(array: Any, shape: tuple[int, ...], layout: Nv12) -> Frame:
    row_count, width = shape[:2]
    if width % 2 or (layout.chroma_row is None and row_count % 3):
        raise FrameError(f"an nv12 frame must be (H * 3 / 2, W), H and W even, not {shape}")
    chroma_row = row_count * 2 // 3 if layout.chroma_row is None else layout.chroma_row
    height = chroma_row if layout.height is None else layout.height
    if height % 2 or not 0 < height <= chroma_row <= row_count - height // 2:
        raise FrameError(
            f"an nv12 frame of shape {shape} cannot have height={height} and "
            f"chroma_row={chroma_row}: height must be even and at most chroma_row, "
            "and height / 2 rows must follow chroma_row"
        )
    encoding = YuvEncoding(COLOR_MATRICES[layout.matrix], bool(layout.full_range))
    return Frame(array, width, height, PixelFormat.NV12, encoding, chroma_row)
