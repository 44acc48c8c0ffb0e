import subprocess
import sys

import pytest

from dualview_plugins.compiler import KERNELS, compile_cubin, get_kernel_source
from dualview_plugins.errors import CudaError
from dualview_plugins.nvrtc import load_nvrtc

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("capability", [(8, 7), (9, 0), (11, 0)])
def test_the_kernels_compile_for_orin_hopper_and_thor(capability):
    cubin = compile_cubin(load_nvrtc(13), get_kernel_source(), capability)
    assert cubin.startswith(b"\x7fELF")
    assert all(f".text.{name}".encode() in cubin for name in KERNELS)


def test_a_compile_error_includes_the_compiler_log():
    with pytest.raises(CudaError, match=r"do not compile.*nonsense"):
        compile_cubin(load_nvrtc(13), "nonsense x;", (8, 7))


def test_the_newest_nvrtc_that_the_driver_supports_is_selected():
    import torch  # noqa: F401  (it loads NVRTC 13)

    assert [load_nvrtc(driver).version[0] for driver in (12, 13, 14)] == [12, 13, 13]
    assert compile_cubin(load_nvrtc(12), get_kernel_source(), (8, 7)).startswith(b"\x7fELF")
    with pytest.raises(CudaError, match="no NVRTC for a CUDA 11 driver"):
        load_nvrtc(11)


@pytest.mark.parametrize("driver", [12, 13])
def test_the_kernels_compile_in_a_new_process(driver):
    program = f"from dualview_plugins.compiler import *; get_cubin((8, 7), {driver})"
    subprocess.run([sys.executable, "-c", program], check=True)
