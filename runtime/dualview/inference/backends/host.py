"""The CPU pre- and postprocessing pipeline, around any network function on NumPy arrays."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from dualview.arrays import BoolArray, Floats, fuse, softmax
from dualview.errors import FrameError
from dualview.formats.spec import View
from dualview.imaging.frames import Frame, GpuPixels, wrap_nv12
from dualview.imaging.lazy_image import LazyImage
from dualview.imaging.region import locate_region
from dualview.imaging.resample import normalize, resample
from dualview.inference.backends.base import (
    STAGES,
    BackendInfo,
    InferenceConfig,
    Target,
    TopKOutput,
)
from dualview_plugins.layout import PixelFormat

RunNetwork = Callable[[View, Floats], list[Floats]]  # see `ModelSpec.get_output_names`


def rank_classes(
    logits: Floats,
    global_probabilities: Floats | None,
    local_weight: float,
    rank_count: int,
    excluded: BoolArray | None = None,
) -> tuple[Floats, TopKOutput]:
    """Return all class probabilities and the top `rank_count`.

    The probabilities are fused with `global_probabilities` if those are given. Softmax omits the
    classes in the mask `excluded`, which get -1. `rank_classes.cu` is the GPU implementation, and
    must match.
    """
    probabilities = softmax(logits if excluded is None else np.where(excluded, -np.inf, logits))
    if global_probabilities is not None:
        probabilities = fuse(global_probabilities, probabilities, local_weight)
    probabilities[~np.isfinite(logits).all(1)] = -1
    if excluded is not None:
        probabilities[:, excluded] = -1
    class_ids = np.array([select_top_k_indices(row, rank_count) for row in probabilities], np.int32)
    top_probabilities = np.take_along_axis(probabilities, class_ids, 1)
    return probabilities, TopKOutput(
        class_ids, top_probabilities, np.zeros(len(logits), np.float32)
    )


def select_top_k_indices(values: Floats, count: int) -> np.ndarray:
    """Return the indices of the `count` largest values. Ties go to the lower index."""
    candidates = np.flatnonzero(values >= np.partition(values, -count)[-count])
    return candidates[np.argsort(-values[candidates], kind="stable")[:count]]


def get_host_image(frame: Frame) -> tuple[LazyImage, PixelFormat]:
    """Return a frame's image, and the format of the pixels that it gives."""
    if isinstance(frame.pixels, GpuPixels):
        raise FrameError("this frame is on the GPU, but the classifier runs on the CPU")
    if isinstance(frame.pixels, LazyImage):
        return frame.pixels, PixelFormat.BGR
    if frame.format is PixelFormat.NV12:
        return wrap_nv12(frame, frame.pixels), PixelFormat.BGR
    return LazyImage(frame.pixels), frame.format


class HostBackend:
    """A synchronous backend that is also its own single `BatchSlot`."""

    slot_count = 1
    maps: Floats

    def __init__(self, run_network: RunNetwork, config: InferenceConfig, info: BackendInfo) -> None:
        self.run_network = run_network
        self.config = config
        self.info = info

    def get_slot(self, index: int) -> "HostBackend":
        return self

    def session(self) -> AbstractContextManager[None]:
        return nullcontext()

    def load(self, frames: Sequence[Frame]) -> None:
        self.frames = [get_host_image(frame) for frame in frames]

    def start_global(self, targets: Sequence[Target]) -> None:
        self.targets = targets
        self.run_view("global", range(len(targets)))

    def start_local(self, indices: Sequence[int]) -> None:
        self.run_view("local", indices)

    def run_view(self, view: View, indices: Sequence[int]) -> None:
        spec = self.config.spec
        started_at = time.perf_counter()
        input_format = spec.get_input_format(view)
        boxes = []
        images = []
        for index in indices:
            frame_index, box = self.targets[index]
            image, color = self.frames[frame_index]
            boxes.append(
                box if view == "global" else locate_region(self.maps[index], box, spec.region)
            )
            pixels, region_box = image.get_region_pixels(boxes[-1], input_format.size)
            images.append(resample(pixels, region_box, input_format.size, color))
        batch = normalize(images, input_format)
        resampled_at = time.perf_counter()
        self.last_outputs = self.run_network(view, batch)
        inferred_at = time.perf_counter()
        logits = self.last_outputs[0]
        excluded = self.config.excluded_classes
        if view == "global":
            if spec.dual_view:
                self.maps = self.last_outputs[1]
            self.global_probabilities, self.last_top_k = rank_classes(
                logits, None, 1, self.config.rank_count, excluded
            )
        else:
            global_probabilities = self.global_probabilities[list(indices)]
            _, fused = rank_classes(
                logits, global_probabilities, spec.local_weight, self.config.rank_count, excluded
            )
            self.last_top_k = fused._replace(boxes=np.array(boxes, np.int32))
        if spec.open_set:
            self.last_top_k = self.last_top_k._replace(distances=self.last_outputs[-1])
        self.stage_times = (started_at, resampled_at, inferred_at, time.perf_counter())

    def time_stages(self, view: View, repeats: int) -> dict[str, float]:
        runs = []
        for _ in range(repeats):
            self.run_view(view, [0])
            runs.append(np.diff(self.stage_times))
        return dict(zip(STAGES[view], (1000 * np.median(runs, 0)).tolist(), strict=True))

    def wait_for_top_k(self) -> TopKOutput:
        return self.last_top_k

    def get_outputs(self) -> list[Floats]:
        return self.last_outputs

    def get_details(self) -> dict[str, object]:
        return {}

    def close(self) -> None:
        vars(self).pop("run_network", None)  # frees the weights
        self.frames = []
