"""Selects PyTorch's device and thread count."""

import logging
import os

import torch

from dualview.errors import BackendError
from dualview.system.hardware import count_usable_cores, has_nvidia_gpu, parse_gpu_index

log = logging.getLogger(__name__)


def select_device(name: str | None) -> torch.device:
    """Return the PyTorch device for `name`, and limit the thread count to the usable cores.

    Args:
        name: `cpu`, `cuda` or `cuda:N`. None selects a GPU if one is usable, else the CPU.

    Raises:
        BackendError: `name` is a GPU that PyTorch cannot use.
    """
    limit_thread_count()
    if name == "cpu":
        return torch.device("cpu")
    if torch.cuda.is_available():
        if (index := parse_gpu_index(name)) >= torch.cuda.device_count():
            raise BackendError(f"there is no {name}; PyTorch sees {torch.cuda.device_count()} GPUs")
        return torch.device("cuda", index)
    reason = f"PyTorch {torch.__version__} finds no usable GPU"
    if name is not None:
        raise BackendError(f"cannot use {name}: {reason}; run dv-doctor")
    if has_nvidia_gpu():
        log.warning("running on the CPU: %s; run dv-doctor", reason)
    return torch.device("cpu")


def limit_thread_count() -> None:
    """Use at most one thread per usable core, unless `OMP_NUM_THREADS` is set.

    PyTorch defaults to the host's core count, and a container's CPU quota then throttles it.
    """
    if not os.environ.get("OMP_NUM_THREADS") and torch.get_num_threads() > count_usable_cores():
        torch.set_num_threads(count_usable_cores())
