"""One classifier's GPU resources: its streams, kernels and buffers."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from dualview.errors import BackendError
from dualview.formats.spec import View
from dualview.imaging.region import RegionRule
from dualview.imaging.resample import InputFormat
from dualview.inference.backends.base import ARENA_BYTES, GPU_SLOT_COUNT, InferenceConfig
from dualview.system.cache import load_or_build_kernels
from dualview_plugins.device import Device, DeviceArray, Work
from dualview_plugins.errors import CudaError
from dualview_plugins.launcher import CropTensors, Kernels
from dualview_plugins.layout import ROW_FIELDS, CropFields


def compute_batch_buckets(max_batch: int) -> list[int]:
    """Return the batch sizes that get a CUDA graph, spaced closely to limit padding."""
    sizes = (
        1,
        2,
        3,
        *range(4, 16, 2),
        *range(16, 32, 4),
        *range(32, 64, 8),
        *range(64, max_batch, 16),
    )
    return [*(size for size in sizes if size < max_batch), max_batch]


def build_crop_fields(input_format: InputFormat, rule: RegionRule) -> CropFields:
    return CropFields(**vars(input_format), **vars(rule))


@contextmanager
def translate_cuda_errors() -> Iterator[None]:
    try:
        yield
    except CudaError as error:
        raise BackendError(str(error)) from error


class Workspace:
    """Buffers at fixed addresses that all batch slots share, so that they also share graphs."""

    def __init__(self, config: InferenceConfig, device_index: int) -> None:
        self.config = config
        self.buckets = compute_batch_buckets(config.max_batch)
        with translate_cuda_errors():
            self.device = Device(device_index)
        try:
            with self.session():
                self.kernels = Kernels(self.device, load_or_build_kernels)
                self.compute = self.device.create_stream()
                self.transfer = self.device.create_stream()
                self.allocate_buffers()
        except BaseException:
            self.close()
            raise

    def allocate_buffers(self) -> None:
        empty = self.device.empty
        spec = self.config.spec
        max_batch = self.config.max_batch
        class_count = len(spec.labels)
        self.arena = empty((ARENA_BYTES // 4,), np.int32)
        self.rows = empty((max_batch, len(ROW_FIELDS)), np.int32)
        size = spec.max_input_size  # both views use this buffer
        self.pixels = empty((max_batch, 3, size, size), np.float32)
        self.logits = empty((max_batch, class_count), np.float32)
        self.maps = empty((max_batch, spec.grid, spec.grid), np.float32)
        self.distances = empty((max_batch,), np.float32)
        self.probabilities = empty((max_batch, class_count), np.float32)
        self.rankings = empty((max_batch, 2 * self.config.rank_count), np.int32)
        self.boxes = empty((max_batch, 4), np.int32)
        # Each slot's global-view outputs, saved for its local view while other slots run.
        self.saved_maps = empty((GPU_SLOT_COUNT * max_batch, spec.grid, spec.grid), np.float32)
        self.saved_probabilities = empty((GPU_SLOT_COUNT * max_batch, class_count), np.float32)
        # Graph capture runs the kernels before any frame is loaded; a row of zeros is a blank
        # frame.
        for array in (self.rows, self.saved_maps, self.saved_probabilities):
            self.compute.write(array, np.zeros(array.shape))
        self.excluded_classes = None
        if self.config.excluded_classes is not None:
            self.excluded_classes = empty((class_count,), np.int32)
            self.compute.write(self.excluded_classes, self.config.excluded_classes)

    def get_network_input(self, view: View, batch_size: int) -> DeviceArray:
        size = self.config.spec.get_input_format(view).size
        return replace(self.pixels, shape=(batch_size, 3, size, size))

    def get_network_outputs(self, view: View, batch_size: int) -> dict[str, DeviceArray]:
        buffers = {"logits": self.logits, "attention": self.maps, "distance": self.distances}
        return {
            name: buffers[name].slice_first(batch_size)
            for name in self.config.spec.get_output_names(view)
        }

    def get_crop_tensors(self, batch_size: int) -> CropTensors:
        return CropTensors(
            maps=self.saved_maps,
            arena=self.arena,
            rows=self.rows.slice_first(batch_size),
            pixels=self.get_network_input("local", batch_size),
            boxes=self.boxes.slice_first(batch_size),
        )

    def bind_resample(self, batch_size: int) -> Work:
        return partial(
            self.kernels.resample,
            self.arena,
            self.rows.slice_first(batch_size),
            None,
            build_crop_fields(self.config.spec.get_input_format("global"), self.config.spec.region),
            self.pixels,
            self.compute.handle,
        )

    def bind_crop(self, batch_size: int) -> Work:
        spec = self.config.spec
        tensors = self.get_crop_tensors(batch_size)
        fields = build_crop_fields(spec.input, spec.region)
        return partial(self.kernels.crop, tensors, fields, self.compute.handle)

    def bind_ranking(self, view: View, batch_size: int) -> Work:
        return partial(
            self.kernels.rank_classes,
            self.logits.slice_first(batch_size),
            self.saved_probabilities if view == "local" else None,
            self.config.spec.local_weight,
            self.rows,
            self.probabilities,
            self.rankings,
            self.compute.handle,
            self.excluded_classes,
        )

    @contextmanager
    def session(self) -> Iterator[None]:
        with translate_cuda_errors(), self.device.activate():
            yield

    def close(self) -> None:
        self.device.close()
