"""A fake `torch.cuda`. Networks run on the CPU, in stream order.

It models PyTorch's cuBLAS workspace: one per stream, allocated at the first matrix product and
freed when any graph is destroyed. Only a workspace that was allocated from the graph pool during a
capture remains usable after that.
"""

from contextlib import nullcontext
from types import SimpleNamespace

import torch
from cuda.bindings import driver

from dualview.inference.backends.pytorch import cuda_backend, graph_recorder
from dualview.models import private_api
from dualview.models.network import SingleViewModule
from dualview_testing.fake_cuda.engines import enqueue_on_host, view_floats


class FakeTorch:
    OutOfMemoryError, AcceleratorError = torch.OutOfMemoryError, torch.AcceleratorError
    no_grad = torch.no_grad

    def __init__(self, monkeypatch):
        self.workspace, self.capturing, self.stream = None, False, None
        self._C = SimpleNamespace(_cuda_clearCublasWorkspaces=self.clear_workspace)
        self.cuda = SimpleNamespace(
            device=lambda _: nullcontext(),
            stream=lambda _: nullcontext(),
            current_stream=lambda _: SimpleNamespace(synchronize=lambda: None),
            ExternalStream=lambda handle, _: setattr(self, "stream", handle),
            graph_pool_handle=object,
            CUDAGraph=lambda: FakeCudaGraph(self),
        )
        for module in (cuda_backend, private_api, graph_recorder):
            monkeypatch.setattr(module, "torch", self)
        monkeypatch.setattr(
            cuda_backend, "SingleViewModule", lambda *arguments: FakeNetwork(self, *arguments)
        )
        monkeypatch.setattr(
            "dualview.inference.backends.pytorch.backend.select_device",
            lambda name: torch.device("cpu" if name == "cpu" else "cuda:0"),
        )

    def device(self, kind, index):
        return f"{kind}:{index}"

    def as_tensor(self, array, device):
        view = view_floats(array.address, array.shape)

        def copy_(compute):
            if not enqueue_on_host(self.stream, lambda: view.__setitem__(..., compute())):
                raise RuntimeError("CUDA error: operation failed during capture")

        return SimpleNamespace(view=view, copy_=copy_)

    def acquire_workspace(self):
        self.workspace = self.workspace or SimpleNamespace(pooled=self.capturing, usable=True)
        return self.workspace

    def clear_workspace(self):
        if self.workspace:
            # The allocator is stream-ordered, so work that is already queued is unaffected.
            if not self.capturing:
                driver.cuStreamSynchronize(self.stream)
            self.workspace.usable = self.workspace.pooled
        self.workspace = None


class FakeNetwork:
    def __init__(self, library, net, view):
        self.library, self.module = library, SingleViewModule(net.float(), view)
        self.output_count = len(net.spec.get_output_names(view))

    def to(self, device):
        return self

    def __call__(self, pixels):
        workspace = self.library.acquire_workspace()

        @torch.no_grad()
        def compute(index):
            output = self.module(torch.from_numpy(pixels.view))[index].numpy()
            return output if workspace.usable else float("nan")

        return [lambda index=index: compute(index) for index in range(self.output_count)]


class FakeCudaGraph:
    def __init__(self, library):
        self.library, self.stream = library, library.stream

    def capture_begin(self, pool, capture_error_mode):
        self.library.capturing = True
        driver.cuStreamBeginCapture(self.stream, driver.CUstreamCaptureMode(1))

    def capture_end(self):
        self.library.capturing = False
        status, graph = driver.cuStreamEndCapture(self.stream)
        if status:
            raise RuntimeError(f"CUDA error: {status.name}")
        self.executable = driver.cuGraphInstantiate(graph, 0)[1]

    def replay(self):
        driver.cuGraphLaunch(self.executable, self.stream)

    def __del__(self):
        self.library.clear_workspace()
