"""Decoding on a discrete GPU's NVDEC, through PyAV."""

import ctypes
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import av
from av.codec.hwaccel import HWAccel, hwdevices_available

from dualview.decoding.interface import DecodedImage, HardwareDecoderError
from dualview.decoding.planes import get_yuv_encoding
from dualview.errors import BackendError, FrameError, get_first_line
from dualview.imaging.dlpack import CudaDLPackArray
from dualview.imaging.frames import LEGACY_STREAM, Frame, GpuPixels
from dualview.imaging.images import MAX_PIXELS
from dualview.system.hardware import get_package_version
from dualview_plugins.errors import CudaError
from dualview_plugins.layout import PixelFormat

NVDEC_LIBRARY = "libnvcuvid.so.1"
# FFmpeg refuses a primary context that is already active with other scheduling flags.
CONTEXT_OPTIONS: dict[str, object] = {"primary_ctx": "0", "current_ctx": "1"}
# The bitstream may leave these to the container.
CONTAINER_PARAMETERS = "extradata", "width", "height", "colorspace", "color_range"


def find_missing_requirement() -> str | None:
    """Return why NVDEC cannot be used on this machine, or None if it may be."""
    if "cuda" not in hwdevices_available():
        return f"this build of PyAV {av.__version__} has no NVDEC"
    try:
        ctypes.CDLL(NVDEC_LIBRARY)
    except OSError:
        return f"the NVIDIA driver's {NVDEC_LIBRARY} is not installed"
    return None if get_package_version("cuda-bindings") else "cuda-bindings is not installed"


def create_codec_context(codec_name: str, device_index: int) -> Any:
    """Return a decoder whose frames stay on the GPU. The GPU's context must be current."""
    hwaccel = HWAccel("cuda", str(device_index), options=CONTEXT_OPTIONS, is_hw_owned=True)
    return av.CodecContext.create(codec_name, "r", hwaccel)


@contextmanager
def translate_gpu_errors(*other_types: type[Exception]) -> Iterator[None]:
    error_types: tuple[type[Exception], ...] = (CudaError, BackendError, FrameError, *other_types)
    try:
        yield
    except error_types as error:
        raise HardwareDecoderError(f"NVDEC failed: {get_first_line(error)}") from None


class NvdecDecoder:
    """A `FrameDecoder` for the NVDEC of `cuda:<device_index>`.

    Args:
        stream: A PyAV video stream.
        device_index: The index of the GPU.
        keep_on_device: Whether images stay in GPU memory, for a backend on the same GPU.

    Raises:
        HardwareDecoderError: NVDEC is unavailable, or lacks the codec.
    """

    is_asynchronous = False

    def __init__(self, stream: Any, device_index: int, keep_on_device: bool) -> None:
        if reason := find_missing_requirement():
            raise HardwareDecoderError(reason)
        from dualview.decoding.gpu_image import get_frame_reader  # needs the optional cuda-bindings

        self.keep_on_device = keep_on_device
        self.codec_name = stream.codec_context.name
        with translate_gpu_errors(av.error.FFmpegError, OSError):
            self.reader = get_frame_reader(device_index)
            with self.reader.device.activate():
                self.codec = create_codec_context(self.codec_name, device_index)
        if not self.codec.is_hwaccel:
            raise HardwareDecoderError(f"NVDEC does not support the codec {self.codec_name}")
        for name in CONTAINER_PARAMETERS:
            setattr(self.codec, name, getattr(stream.codec_context, name))
        self.codec.options = {"max_pixels": str(MAX_PIXELS)}
        self.codec.thread_count = 1  # each frame thread would allocate decoder surfaces

    def decode(self, packet: Any) -> Iterable[DecodedImage]:
        from dualview.decoding.gpu_image import GpuImage

        images = []
        with translate_gpu_errors(NotImplementedError), self.reader.device.activate():
            for frame in self.codec.decode(packet):
                image = GpuImage(self.describe_frame(frame), self.reader)
                pixels = image if self.keep_on_device else image.download()
                images.append(DecodedImage(pixels, frame.pts, frame.is_corrupt))
        return images

    def reset(self) -> None:
        self.codec.flush_buffers()

    def close(self) -> None:
        self.codec = None  # frees the decoding session

    def describe_frame(self, frame: Any) -> Frame:
        """Describe a decoded frame's memory, without copying it."""
        if frame.format.name != "cuda":  # FFmpeg could not open a session, and used the CPU
            raise HardwareDecoderError(
                f"NVDEC refused a {self.codec_name} session: the profile or frame size is "
                "unsupported, or too many sessions are open"
            )
        luma, *chroma = (CudaDLPackArray(plane).__cuda_array_interface__ for plane in frame.planes)
        address = luma["data"][0]
        pitch = frame.planes[0].line_size
        # The chroma follows the coded height, such as 1088 rows for 1080p H.264.
        chroma_row, remainder = divmod(chroma[0]["data"][0] - address, pitch)
        encoding = get_yuv_encoding(frame)
        is_nv12 = luma["typestr"] == "u1" and len(chroma) == 1
        is_contiguous = (
            frame.height <= chroma_row < 2 * frame.height + 64
            and not remainder
            and frame.planes[1].line_size == pitch
        )
        if not (encoding and is_nv12 and is_contiguous) or frame.width % 2 or frame.height % 2:
            raise HardwareDecoderError("NVDEC's output is not contiguous 8-bit SDR NV12")
        pixels = GpuPixels(address, pitch, LEGACY_STREAM, frame)
        return Frame(pixels, frame.width, frame.height, PixelFormat.NV12, encoding, chroma_row)
