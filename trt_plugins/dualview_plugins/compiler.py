"""Compiles the kernels with NVRTC, once for each GPU architecture."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from dualview_plugins import layout
from dualview_plugins.nvrtc import Nvrtc, load_nvrtc

KERNELS = ("resample", "locate", "rank_classes")
KERNEL_DIRECTORY = Path(__file__).parent / "kernels"
COMPILED_CUBINS: dict[object, bytes] = {}
CubinCache = Callable[[object, Callable[[], bytes]], bytes]  # (key, build) -> cached or built cubin


def get_kernel_source() -> str:
    """Return the CUDA source of all kernels, preceded by the constants from `layout`."""
    constants = {
        **{f"ROW_{name.upper()}": index for index, name in enumerate(layout.ROW_FIELDS)},
        **{f"FORMAT_{color.name}": color.value for color in layout.PixelFormat},
        **{name: getattr(layout, name) for name in ("TILE", "BLOCK", "MAX_GRID", "MAP_LEVELS")},
        "MATRIX_COUNT": len(layout.ColorMatrix),
        "ROW_LENGTH": len(layout.ROW_FIELDS),
    }
    parts = [f"constexpr int {name} = {value};" for name, value in constants.items()]
    gains = (
        ", ".join(f"{float(gain)}f" for gain in layout.compute_yuv_gains(matrix, full_range))
        for matrix in layout.ColorMatrix
        for full_range in (False, True)
    )
    parts.append("#define YUV_GAINS_TABLE " + ", ".join(f"{{{row}}}" for row in gains))
    for name in ("frames.cuh", *(f"{kernel}.cu" for kernel in KERNELS)):
        parts += [f'#line 1 "{name}"', (KERNEL_DIRECTORY / name).read_text()]
    return "\n".join(parts)


def compile_cubin(nvrtc: Nvrtc, source: str, capability: tuple[int, int]) -> bytes:
    # No fast math: the division in `locate` must round as it does on the host.
    architecture = f"--gpu-architecture=sm_{capability[0]}{capability[1]}"
    return nvrtc.compile(source, ["--std=c++17", "-lineinfo", architecture])


def get_cubin(
    capability: tuple[int, int], driver_major: int, cache: CubinCache | None = None
) -> bytes:
    """Return the kernels' cubin, compiled once per process or, with `cache`, once per machine."""
    nvrtc = load_nvrtc(driver_major)
    source = get_kernel_source()
    key = source, capability, nvrtc.version
    if key not in COMPILED_CUBINS:
        build = partial(compile_cubin, nvrtc, source, capability)
        COMPILED_CUBINS[key] = cache(key, build) if cache else build()
    return COMPILED_CUBINS[key]
