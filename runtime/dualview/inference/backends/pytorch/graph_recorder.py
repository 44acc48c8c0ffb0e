"""CUDA graph capture through PyTorch, whose allocator must be aware of the capture."""

import torch

from dualview.errors import get_first_line
from dualview.models.private_api import clear_cublas_workspaces
from dualview_plugins.device import Work
from dualview_plugins.graphs import CaptureError


class TorchGraphRecorder:
    """Captures graphs that run serially on one stream, and so can share one memory pool."""

    def __init__(self, stream: torch.cuda.Stream) -> None:
        self.stream = stream
        self.pool = torch.cuda.graph_pool_handle()

    def record(self, work: Work) -> Work:
        # cuBLAS keeps the workspace that it allocated during warm-up, outside the pool, and PyTorch
        # frees it when any graph on the stream is destroyed. Clearing it makes cuBLAS allocate a
        # new one from the pool during the capture, which lives as long as the graphs do.
        clear_cublas_workspaces()
        graph = torch.cuda.CUDAGraph()
        try:
            # `torch.cuda.graph` synchronises the device, which invalidates other threads' captures.
            with torch.cuda.stream(self.stream):
                graph.capture_begin(self.pool, capture_error_mode="thread_local")
                try:
                    work()
                finally:
                    graph.capture_end()
        except RuntimeError as error:
            self.pool = torch.cuda.graph_pool_handle()  # the old pool may still be marked in use
            raise CaptureError(get_first_line(error)) from error
        finally:
            clear_cublas_workspaces()

        def replay() -> None:
            with torch.cuda.stream(self.stream):
                graph.replay()

        return replay
