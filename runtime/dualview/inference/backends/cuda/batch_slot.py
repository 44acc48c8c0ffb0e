"""One batch on the GPU: upload the frames, replay a CUDA graph, download the top-k output."""

from bisect import bisect_left
from collections.abc import Sequence
from concurrent.futures import Executor

import numpy as np

from dualview.arrays import Floats
from dualview.formats.spec import View
from dualview.imaging.frames import Frame, build_table_row
from dualview.inference.backends.base import Target, TopKOutput
from dualview.inference.backends.cuda.upload import Uploader
from dualview.inference.backends.cuda.workspace import Workspace
from dualview_plugins.device import Work

Graphs = dict[tuple[View, int], Work]  # by batch bucket


class CudaBatchSlot:
    """A `BatchSlot` on the GPU.

    All slots share one compute stream and its buffers, so each slot saves the attention maps and
    probabilities that its local view needs.
    """

    def __init__(
        self, slot_index: int, workspace: Workspace, graphs: Graphs, copy_pool: Executor
    ) -> None:
        self.workspace = workspace
        self.graphs = graphs
        self.first_index = (
            slot_index * workspace.config.max_batch
        )  # in the workspace's saved_* arrays
        self.uploader = Uploader(workspace, slot_index, copy_pool)
        device = workspace.device
        self.host_rows = device.allocate_pinned(workspace.rows.shape, np.int32)
        self.host_boxes = device.allocate_pinned(workspace.boxes.shape, np.int32)
        self.host_rankings = device.allocate_pinned(workspace.rankings.shape, np.int32)
        self.host_distances = device.allocate_pinned(workspace.distances.shape, np.float32)
        self.host_distances[:] = 0
        self.done_event = device.create_event()

    def load(self, frames: Sequence[Frame]) -> None:
        self.frames_and_offsets = list(zip(frames, self.uploader.upload(frames), strict=True))

    def start_global(self, targets: Sequence[Target]) -> None:
        workspace = self.workspace
        stream = workspace.compute
        spec = workspace.config.spec
        self.table = [
            build_table_row(*self.frames_and_offsets[frame_index], roi, map_index)
            for map_index, (frame_index, roi) in enumerate(targets, self.first_index)
        ]
        self.run_view("global", self.table)
        if spec.dual_view:
            for source, saved in (
                (workspace.maps, workspace.saved_maps),
                (workspace.probabilities, workspace.saved_probabilities),
            ):
                target = saved.slice(self.first_index, self.batch_size)
                stream.copy(target.address, source.address, target.nbytes)
        self.done_event.record(stream.handle)

    def start_local(self, indices: Sequence[int]) -> None:
        stream = self.workspace.compute
        self.run_view("local", [self.table[index] for index in indices])
        stream.download(self.host_boxes[: self.batch_size], self.workspace.boxes.address)
        self.done_event.record(stream.handle)

    def run_view(self, view: View, rows: Sequence[Sequence[int]]) -> None:
        workspace = self.workspace
        self.view = view
        self.batch_size = len(rows)
        bucket = workspace.buckets[bisect_left(workspace.buckets, self.batch_size)]
        self.host_rows[: self.batch_size] = rows
        self.host_rows[self.batch_size : bucket] = 0  # padding rows produce blank inputs
        workspace.compute.upload(workspace.rows.address, self.host_rows[:bucket])
        self.graphs[view, bucket]()
        workspace.compute.download(
            self.host_rankings[: self.batch_size], workspace.rankings.address
        )
        if workspace.config.spec.open_set:
            workspace.compute.download(
                self.host_distances[: self.batch_size], workspace.distances.address
            )

    def wait_for_top_k(self) -> TopKOutput:
        self.done_event.wait()
        rank_count = self.workspace.config.rank_count
        rankings = self.host_rankings[: self.batch_size]
        return TopKOutput(
            class_ids=rankings[:, :rank_count],
            probabilities=rankings.view(np.float32)[:, rank_count:],
            distances=self.host_distances[: self.batch_size],
            boxes=self.host_boxes[: self.batch_size] if self.view == "local" else None,
        )

    def get_outputs(self) -> list[Floats]:
        arrays = self.workspace.get_network_outputs(self.view, self.batch_size)
        return [self.workspace.compute.read(array) for array in arrays.values()]
