"""The CUDA pipeline with PyTorch modules as its networks."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from dualview.errors import BackendError, get_first_line
from dualview.formats.spec import View
from dualview.inference.backends.base import BackendInfo, InferenceConfig
from dualview.inference.backends.cuda.backend import CudaBackend
from dualview.inference.backends.pytorch.graph_recorder import TorchGraphRecorder
from dualview.models.network import DualViewNet, SingleViewModule
from dualview_plugins.device import Work
from dualview_plugins.graphs import capture

log = logging.getLogger(__name__)


class TorchCudaBackend(CudaBackend):
    def __init__(
        self, net: DualViewNet, config: InferenceConfig, device_index: int, compiled: bool
    ) -> None:
        """`compiled` uses `torch.compile`, which takes a minute or more."""
        self.torch_device = torch.device("cuda", device_index)
        self.networks: dict[View, Any] = {
            view: SingleViewModule(net.to_half(), view) for view in config.spec.views
        }
        self.compiled = compiled
        super().__init__(config, device_index)

    def load_networks(self) -> None:
        device = f"{self.torch_device} ({self.workspace.device.name})"
        self.info = BackendInfo("torch-compile" if self.compiled else "torch", device, "fp16")
        if self.compiled:
            log.info("compiling the networks; the first time takes a minute or more")
        for view, network in self.networks.items():
            network.to(self.torch_device)
            self.networks[view] = torch.compile(network) if self.compiled else network
        # The compute stream does not wait for other streams, so finish the weight upload first.
        torch.cuda.current_stream(self.torch_device).synchronize()
        handle = self.workspace.compute.handle
        self.torch_stream = torch.cuda.ExternalStream(handle, self.torch_device)
        self.recorder = TorchGraphRecorder(self.torch_stream)

    def bind_network(self, view: View, batch_size: int) -> Work:
        pixels = torch.as_tensor(
            self.workspace.get_network_input(view, batch_size), device=self.torch_device
        )
        targets = [
            torch.as_tensor(output, device=self.torch_device)
            for output in self.workspace.get_network_outputs(view, batch_size).values()
        ]

        def run() -> None:
            with torch.no_grad(), torch.cuda.stream(self.torch_stream):
                for target, value in zip(targets, self.networks[view](pixels), strict=True):
                    target.copy_(value)

        return run

    def capture(self, work: Work) -> Work:
        return capture(self.workspace.compute, work, self.recorder.record)

    @contextmanager
    def session(self) -> Iterator[None]:
        try:
            with torch.cuda.device(self.torch_device), super().session():
                yield
        except (torch.OutOfMemoryError, torch.AcceleratorError) as error:
            raise BackendError(f"the GPU failed: {get_first_line(error)}") from error

    def release_networks(self) -> None:
        self.networks.clear()
