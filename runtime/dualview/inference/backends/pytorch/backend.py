"""The `torch` backend, which runs a checkpoint's modules and is the reference for parity."""

import torch

from dualview.arrays import Floats
from dualview.errors import BackendError, require_extra
from dualview.formats.spec import View
from dualview.inference.backends.base import Backend, BackendInfo, ConfigFactory
from dualview.inference.backends.host import HostBackend
from dualview.models.checkpoints import open_network
from dualview.models.devices import select_device
from dualview.models.network import DualViewNet, SingleViewModule


class TorchNetworks:
    def __init__(self, net: DualViewNet) -> None:
        self.net = net

    def __call__(self, view: View, pixels: Floats) -> list[Floats]:
        with torch.inference_mode():
            outputs = SingleViewModule(self.net, view)(torch.from_numpy(pixels))
        return [output.numpy() for output in outputs]


def open_backend(
    name: str, device: str | None, config_factory: ConfigFactory, compiled: bool
) -> Backend:
    torch_device = select_device(device)
    if compiled and torch_device.type == "cpu":
        raise BackendError("torch-compile needs a GPU; on a CPU, run dv-export and use the bundle")
    net = open_network(name)
    config = config_factory(net.spec, torch_device.type == "cuda")
    if torch_device.type == "cpu":
        return HostBackend(TorchNetworks(net), config, BackendInfo("torch", "cpu", "fp32"))
    extra = f"cuda{str(torch.version.cuda).partition('.')[0]}"
    with require_extra("torch on a GPU", extra):
        from dualview.inference.backends.pytorch.cuda_backend import TorchCudaBackend
    return TorchCudaBackend(net, config, torch_device.index, compiled)
