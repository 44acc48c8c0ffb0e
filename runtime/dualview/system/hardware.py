"""Detection of hardware and installed packages, without initialising CUDA."""

import ctypes
import math
import os
import re
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

JETSON_RELEASE = Path("/etc/nv_tegra_release")
GPU_NODES = (Path("/dev/nvidiactl"), Path("/usr/lib/wsl/lib/libcuda.so.1"), JETSON_RELEASE)
CPUS = Path("/sys/devices/system/cpu")
CGROUP_ROOT = Path("/sys/fs/cgroup")
PROCESS_CGROUPS = Path("/proc/self/cgroup")
MAX_CORES_VARIABLE = "DUALVIEW_MAX_CORES"  # set in each Ray worker, which shares its machine


def is_jetson() -> bool:
    return JETSON_RELEASE.exists()


def has_nvidia_gpu() -> bool:
    return any(node.exists() for node in GPU_NODES)


def get_package_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def parse_gpu_index(device: str | None) -> int:
    """Return N for `cuda:N`, and 0 for `cuda` or None.

    Raises:
        ValueError: `device` has any other form.
    """
    match = re.fullmatch(r"cuda(?::(\d+))?", device or "cuda")
    if not match:
        raise ValueError(f"device is {device!r}; it must be cpu, cuda or cuda:N")
    return int(match[1] or 0)


def get_jetson_release() -> int | None:
    """Return the major version of Jetson Linux (36 for JetPack 6, 38+ for 7), or None."""
    match = re.search(r"R(\d+)", JETSON_RELEASE.read_text()) if is_jetson() else None
    return int(match[1]) if match else None


def get_driver_cuda_version() -> tuple[int, int] | None:
    """Return the driver's (major, minor) CUDA version, or None if there is no driver.

    Uses ctypes, because the result determines which CUDA bindings to install.
    """
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    library.cuDriverGetVersion(ctypes.byref(version := ctypes.c_int()))
    return version.value // 1000, version.value % 1000 // 10


def get_gpu_extra() -> str:
    """Return the name of the package extra that provides GPU inference on this machine."""
    if (release := get_jetson_release()) is not None:
        return "jetpack6" if release <= 36 else "jetpack7"
    cuda = get_driver_cuda_version()
    return "tensorrt-cu12" if cuda and cuda[0] < 13 else "tensorrt"


def has_offline_cores() -> bool:
    """Return whether any CPU core is offline, as in a Jetson's low-power modes."""
    present = CPUS / "present"
    online = CPUS / "online"
    return present.exists() and online.exists() and present.read_text() != online.read_text()


def count_usable_cores() -> int:
    """Return the number of cores in the CPU affinity mask, limited by any cgroup CPU quota."""
    affinity_count = (
        len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    )
    max_count = int(os.environ.get(MAX_CORES_VARIABLE, affinity_count))
    return max(1, min([affinity_count, max_count, *map(math.ceil, read_cpu_quotas())]))


def read_cpu_quotas() -> Iterator[float]:
    """Yield the CPU quota, in cores, of this process's cgroups and their ancestors."""
    if not PROCESS_CGROUPS.exists():
        return
    for line in PROCESS_CGROUPS.read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers:
            root = CGROUP_ROOT
            files = ["cpu.max"]
        elif "cpu" in controllers.split(","):
            root = CGROUP_ROOT / "cpu"
            files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        group = Path(name.lstrip("/"))
        for level in (group, *group.parents):
            try:
                settings = " ".join((root / level / file).read_text() for file in files)
            except OSError:  # in a container, the process's cgroup is mounted as the root
                continue
            quota, period = settings.split()
            if quota not in ("max", "-1"):
                yield int(quota) / int(period)
