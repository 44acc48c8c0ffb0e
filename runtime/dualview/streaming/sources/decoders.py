"""Selection of the hardware decoder for this machine."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from dualview.decoding.interface import DecoderName, FrameDecoder
from dualview.errors import SourceError
from dualview.imaging.yuv import YuvImage
from dualview.streaming.sources.multiplexer import exclude_stills
from dualview.streaming.sources.parse import Source
from dualview.system.hardware import is_jetson, parse_gpu_index

if TYPE_CHECKING:
    from dualview.decoding.hardware import HardwareDecoding


def select_hardware_decoding(
    decoder: DecoderName, device: str, sources: Sequence[Source | SourceError]
) -> "HardwareDecoding | None":
    """Return the hardware decoder to try, or None to decode in software.

    Args:
        decoder: The user's choice. "auto" uses a discrete GPU only if inference runs on it too.
        device: The backend's device, such as "cpu" or "cuda:0 (NVIDIA H100)".
        sources: The stream's sources.
    """
    is_on_gpu = device != "cpu"
    is_selected = decoder == "nvdec" or (decoder == "auto" and (is_on_gpu or is_jetson()))
    if not (is_selected and exclude_stills(sources)):
        return None
    # Lazy imports: FFmpeg's libraries dominate start-up time, and still images do not need them.
    from dualview.decoding.hardware import HardwareDecoding
    from dualview.decoding.nvdec import NvdecDecoder
    from dualview.streaming.sources.jetson_decoder import JetsonDecoder

    def create_nvdec_decoder(stream: Any, _first_image: YuvImage) -> FrameDecoder:
        return NvdecDecoder(
            stream, parse_gpu_index(device.split()[0]) if is_on_gpu else 0, is_on_gpu
        )

    return HardwareDecoding(
        JetsonDecoder if is_jetson() else create_nvdec_decoder, decoder == "nvdec"
    )
