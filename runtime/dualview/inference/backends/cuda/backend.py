"""The base class of the GPU backends."""

from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress

from dualview.errors import BackendError
from dualview.formats.spec import View
from dualview.inference.backends.base import GPU_SLOT_COUNT, STAGES, BackendInfo, InferenceConfig
from dualview.inference.backends.cuda.batch_slot import CudaBatchSlot, Graphs
from dualview.inference.backends.cuda.workspace import Workspace
from dualview_plugins.device import Work, get_used_memory
from dualview_plugins.graphs import capture


class CudaBackend(ABC):
    """Runs each view as a CUDA graph. Subclasses supply the networks.

    All graphs are captured at start-up. A later capture would stall a frame, and would make the
    application's `torch.cuda.synchronize()` fail on another thread.
    """

    slot_count = GPU_SLOT_COUNT
    info: BackendInfo

    def __init__(self, config: InferenceConfig, device_index: int) -> None:
        self.config = config
        self.workspace = Workspace(config, device_index)
        self.copy_pool = ThreadPoolExecutor(4, "dualview-copy")
        self.graphs: Graphs = {}
        try:
            with self.session():
                self.slots = [
                    CudaBatchSlot(slot_index, self.workspace, self.graphs, self.copy_pool)
                    for slot_index in range(self.slot_count)
                ]
                self.load_networks()
                for view in config.spec.views:
                    for bucket in self.workspace.buckets:
                        self.graphs[view, bucket] = self.capture_view(view, bucket)
        except BaseException:
            self.close()
            raise

    @abstractmethod
    def load_networks(self) -> None:
        """Load the networks and set `info`. Called once, with the CUDA context current."""

    @abstractmethod
    def bind_network(self, view: View, batch_size: int) -> Work:
        """Return a function that enqueues a network on the compute stream and workspace buffers."""

    @abstractmethod
    def release_networks(self) -> None:
        """Free the networks, even after `load_networks` failed.

        Called with the CUDA context current and the GPU idle.
        """

    def bind_crop(self, batch_size: int) -> Work:
        return self.workspace.bind_crop(batch_size)

    def capture(self, work: Work) -> Work:
        return capture(self.workspace.compute, work)

    def bind_stages(self, view: View, batch_size: int) -> list[Work]:
        bind_preprocessing = self.workspace.bind_resample if view == "global" else self.bind_crop
        return [
            bind_preprocessing(batch_size),
            self.bind_network(view, batch_size),
            self.workspace.bind_ranking(view, batch_size),
        ]

    def capture_view(self, view: View, batch_size: int) -> Work:
        stages = self.bind_stages(view, batch_size)

        def run_stages() -> None:
            for stage in stages:
                stage()

        return self.capture(run_stages)

    def get_slot(self, index: int) -> CudaBatchSlot:
        return self.slots[index]

    def time_stages(self, view: View, repeats: int) -> dict[str, float]:
        stream = self.workspace.compute
        start = self.workspace.device.create_event(timed=True)
        end = self.workspace.device.create_event(timed=True)
        milliseconds = {}
        for name, stage in zip(STAGES[view], self.bind_stages(view, 1), strict=True):
            replay = self.capture(stage)
            start.record(stream.handle)
            for _ in range(repeats):
                replay()
            end.record(stream.handle)
            milliseconds[name] = end.get_elapsed_ms(start) / repeats
        return milliseconds

    def get_details(self) -> dict[str, object]:
        return {"gpu_memory_mb": get_used_memory() / 1e6}

    def session(self) -> AbstractContextManager[None]:
        return self.workspace.session()

    def close(self) -> None:
        self.copy_pool.shutdown()
        # Destroy TensorRT and PyTorch objects first, while their CUDA context still exists.
        with suppress(BackendError), self.workspace.session():
            try:
                self.workspace.compute.wait()
            finally:
                self.graphs.clear()
                self.release_networks()
        self.workspace.close()
