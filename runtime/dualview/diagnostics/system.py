"""Checks of the installed libraries and attached hardware, with a fix for each problem."""

import os
import platform
import re
import subprocess
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import cv2

from dualview.errors import BackendError, DualViewError, get_first_line
from dualview.inference.backends import onnx_runtime
from dualview.inference.backends.tensorrt.library import load_tensorrt, require_support
from dualview.streaming.sources import gstreamer_child
from dualview.streaming.sources.argus import find_sensor_id
from dualview.streaming.sources.v4l2 import list_cameras
from dualview.system.cache import get_cache_directory
from dualview.system.hardware import (
    count_usable_cores,
    get_driver_cuda_version,
    get_gpu_extra,
    get_jetson_release,
    get_package_version,
    has_nvidia_gpu,
    is_jetson,
)
from dualview.system.version import VERSION
from dualview_plugins.errors import CudaError

PIP_OPENCV_PACKAGES = ("opencv-python", "opencv-python-headless", "opencv-contrib-python")


@dataclass(frozen=True)
class Finding:
    """One line of the system report. `fix` is set only if the check found a problem."""

    topic: str
    value: str
    fix: str | None = None


def collect_findings() -> Iterator[Finding]:
    yield Finding("dualview", VERSION)
    yield Finding("Python", f"{platform.python_version()} on {platform.platform()}")
    yield Finding("CPU", f"{get_cpu_name()}, {count_usable_cores()} cores")
    for package in ("numpy", "openvino", "av", "torch"):
        yield Finding(package, get_package_version(package) or "not installed")
    yield check_onnxruntime()
    yield from check_jetson()
    yield from check_gpu()
    yield from check_video()
    try:
        yield Finding("Cache", str(get_cache_directory("engines").parent))
    except OSError as error:
        yield Finding("Cache", get_first_line(error), "export DUALVIEW_CACHE=$(mktemp -d)")


def get_command_output(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=20).stdout.strip()
    except (OSError, subprocess.TimeoutExpired):
        return ""


def get_cpu_name() -> str:
    match = re.search(r"Model name:\s*(.+)", get_command_output("lscpu"))
    return match[1] if match else platform.machine()


def check_onnxruntime() -> Finding:
    version = get_package_version("onnxruntime") or "not installed"
    try:
        onnx_runtime.require_onnxruntime_starts()
    except BackendError:
        value = f"{version}, which fails to start; only CPU inference needs it"
        return Finding("onnxruntime", value, onnx_runtime.get_startup_fix())
    return Finding("onnxruntime", version)


def check_jetson() -> Iterator[Finding]:
    if not is_jetson():
        return
    release = get_jetson_release() or 0
    version = (
        get_command_output("dpkg-query", "-Wf", "${Version}", "nvidia-jetpack") or "runtime only"
    )
    fix = None if release >= 36 else "flash JetPack 6.1 or later with NVIDIA SDK Manager"
    yield Finding("JetPack", f"{version} (Jetson Linux R{release})", fix)
    mode = re.search(r"Power Mode:\s*(\S+)", get_command_output("nvpmodel", "-q"))
    name = mode[1] if mode else "unknown"
    hint = (
        "" if name.startswith("MAXN") else "; for full speed select MAXN with: sudo nvpmodel -m N"
    )
    yield Finding("Power mode", name + hint)


def check_gpu() -> Iterator[Finding]:
    cuda_version = get_driver_cuda_version()
    if cuda_version is None:
        vendors = Path("/sys/bus/pci/devices").glob("*/vendor")
        if has_nvidia_gpu() or any(vendor.read_text().strip() == "0x10de" for vendor in vendors):
            yield Finding("GPU", "an NVIDIA device, but no driver", "sudo ubuntu-drivers install")
        else:
            yield Finding("GPU", "none; bundles run on the CPU")
        return
    driver = get_command_output("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader")
    driver_fix = "sudo ubuntu-drivers install" if cuda_version[0] < 12 else None
    yield Finding(
        "Driver",
        f"{driver.partition(chr(10))[0]} (CUDA {cuda_version[0]}.{cuda_version[1]})".strip(),
        driver_fix,
    )
    install_command = f"pip install '.[{get_gpu_extra()}]'"
    bindings = get_package_version("cuda-bindings")
    is_compatible = bindings is not None and int(bindings.partition(".")[0]) <= cuda_version[0]
    yield Finding(
        "cuda-bindings", bindings or "not installed", None if is_compatible else install_command
    )
    capability = None
    if is_compatible:
        finding, capability = check_device(install_command)
        yield finding
    yield check_tensorrt(capability, install_command)


def check_device(install_command: str) -> tuple[Finding, tuple[int, int] | None]:
    """Launch a test kernel. Return the finding and, if the GPU opens, its compute capability."""
    from dualview.inference.backends.cuda.validation import check_launch
    from dualview_plugins.device import Device

    try:
        device = Device()
    except CudaError as error:
        fix = "sudo usermod -aG video,render $USER && sudo reboot"
        return Finding("GPU", str(error), fix), None
    value = f"{device.name}, compute capability {device.capability[0]}.{device.capability[1]}"
    try:
        with closing(device), device.activate():
            check_launch(device)
    except (BackendError, CudaError, OSError) as error:
        return Finding(
            "GPU", f"{value}; {get_first_line(error)}", install_command
        ), device.capability
    return Finding("GPU", value), device.capability


def check_tensorrt(capability: tuple[int, int] | None, install_command: str) -> Finding:
    try:
        trt = load_tensorrt()
        if capability:
            require_support(trt, capability)
    except DualViewError as error:
        if is_jetson():
            venv = "python3 -m venv --system-site-packages .venv"
            install_command = f"sudo apt install nvidia-jetpack && {venv} && {install_command}"
        return Finding("TensorRT", str(error).partition(". ")[0], install_command)
    return Finding("TensorRT", f"{trt.__name__} {trt.__version__}")


def check_gstreamer() -> Finding:
    """Load GStreamer in the child process that also runs pipelines."""
    install_command = gstreamer_child.INSTALL_COMMAND
    output = get_command_output(*gstreamer_child.COMMAND, gstreamer_child.PROBE_OPTION)
    version, *missing = output.split("\n")
    if missing:
        return Finding("GStreamer", f"{version} without {', '.join(missing)}", install_command)
    if version:
        return Finding("GStreamer", version)
    if is_jetson():
        return Finding("GStreamer", "not installed, and CSI cameras need it", install_command)
    return Finding("GStreamer", f"not installed; only pipelines need it: {install_command}")


def check_hardware_decoder() -> Finding:
    """Report what `--decoder auto` can use. Decoding in software is not a problem."""
    topic = "Hardware decoder"
    if is_jetson():
        elements = ("h264parse", "h265parse", *gstreamer_child.JETSON_DECODER_ELEMENTS)
        output = get_command_output(
            *gstreamer_child.COMMAND, gstreamer_child.PROBE_OPTION, *elements
        )
        version, *missing = output.split("\n")
        if missing or not version:
            fix = "sudo apt install nvidia-l4t-gstreamer gstreamer1.0-plugins-bad"
            return Finding(topic, f"none: GStreamer lacks {', '.join(missing or elements)}", fix)
        return Finding(topic, "nvv4l2decoder, for H.264 and H.265")
    from dualview.decoding.nvdec import find_missing_requirement

    if reason := find_missing_requirement():
        return Finding(topic, f"none, so video is decoded on the CPU: {reason}")
    return Finding(topic, "NVDEC")


def check_video() -> Iterator[Finding]:
    pip_packages = [package for package in PIP_OPENCV_PACKAGES if get_package_version(package)]
    if is_jetson() and pip_packages:
        value = f"{cv2.__version__} from pip, which shadows JetPack's build"
        yield Finding("OpenCV", value, f"pip uninstall {' '.join(pip_packages)}")
    else:
        yield Finding("OpenCV", cv2.__version__)
    yield check_gstreamer()
    yield check_hardware_decoder()
    cameras = list_cameras()
    if not cameras:
        yield Finding("Cameras", "none")
    for node, title in cameras.items():
        sensor = find_sensor_id(node)
        usage = f"--camera {node.removeprefix('video')}" if sensor is None else f"csi://{sensor}"
        is_accessible = os.access(f"/dev/{node}", os.R_OK | os.W_OK)
        yield Finding(
            f"/dev/{node}",
            f"{title} ({usage})",
            None if is_accessible else "sudo usermod -aG video $USER",
        )
