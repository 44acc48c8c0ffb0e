"""Loads a version of NVRTC whose output the installed driver accepts.

cuda-bindings loads the newest NVRTC that it finds, regardless of its own version, and PyTorch
installs NVRTC 13. A CUDA 12 driver rejects that version's cubins, so this module selects and calls
the library itself.
"""

import ctypes
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from dualview_plugins.errors import CudaError

WHEEL_DIRECTORIES = {13: "nvidia/cu13/lib", 12: "nvidia/cuda_nvrtc/lib"}  # newest first
TOOLKIT_DIRECTORY = Path("/usr/local/cuda/lib64")


class Nvrtc:
    def __init__(self, library: ctypes.CDLL) -> None:
        self.library = library
        major = ctypes.c_int()
        minor = ctypes.c_int()
        library.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
        self.version = major.value, minor.value

    def compile(self, source: str, options: Sequence[str]) -> bytes:
        """Compile CUDA C++ to a cubin. Raise `CudaError` with the compiler's log on failure."""
        program = ctypes.c_void_p()
        create = self.library.nvrtcCreateProgram
        if status := create(ctypes.byref(program), source.encode(), b"dualview.cu", 0, None, None):
            raise CudaError(f"nvrtcCreateProgram failed with status {status}")
        try:
            arguments = (ctypes.c_char_p * len(options))(*map(str.encode, options))
            if self.library.nvrtcCompileProgram(program, len(options), arguments):
                log = self.get_output(program, "ProgramLog").decode().strip("\0")
                raise CudaError(f"the kernels do not compile: {log}")
            return self.get_output(program, "CUBIN")
        finally:
            self.library.nvrtcDestroyProgram(ctypes.byref(program))

    def get_output(self, program: ctypes.c_void_p, name: str) -> bytes:
        size = ctypes.c_size_t()
        self.library[f"nvrtcGet{name}Size"](program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        self.library[f"nvrtcGet{name}"](program, buffer)
        return buffer.raw


@cache
def load_nvrtc(driver_major: int) -> Nvrtc:
    """Return the newest installed NVRTC that a driver of this CUDA major version supports."""
    for major in WHEEL_DIRECTORIES:
        if major <= driver_major:
            for library_path in list_library_paths(major):
                with suppress(OSError):
                    return Nvrtc(load_library(library_path))
    raise CudaError(f"no NVRTC for a CUDA {driver_major} driver is installed; run dv-doctor")


def load_library(library_path: str) -> ctypes.CDLL:
    # NVRTC loads its builtins by name, and the CUDA 13 wheel does not search its own directory.
    if Path(library_path).is_absolute():
        for builtins in Path(library_path).parent.glob("libnvrtc-builtins.so.*"):
            ctypes.CDLL(str(builtins))
    return ctypes.CDLL(library_path)


def list_library_paths(major: int) -> Iterator[str]:
    name = f"libnvrtc.so.{major}"
    yield from (
        str(Path(directory, WHEEL_DIRECTORIES[major], name).absolute())
        for directory in sys.path
        if directory
    )
    yield name  # on the dynamic loader's search path, as on a Jetson
    yield str(TOOLKIT_DIRECTORY / name)
