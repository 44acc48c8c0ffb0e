"""The protocols and data types that every backend implements."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from dualview.arrays import BoolArray, Box, Floats, Ints
from dualview.formats.spec import ModelSpec, View
from dualview.imaging.frames import Frame

ARENA_BYTES = 2**28  # GPU memory for the frames of all batches in flight
# One batch uploads, one runs the global view, and one runs the local view.
GPU_SLOT_COUNT = 3
SLOT_BYTES = ARENA_BYTES // GPU_SLOT_COUNT // 4096 * 4096  # for the frames of one batch
# Backends return at least this many classes whatever `top_k` is, for averaging over time.
MIN_RANK_COUNT = 32
Target = tuple[int, Box]  # the index of a loaded frame, and an ROI of that frame
STAGES = {
    "global": ("resample", "global network", "gate"),
    "local": ("region and crop", "local network", "average"),
}


@dataclass(frozen=True)
class InferenceConfig:
    spec: ModelSpec
    top_k: int = 5
    max_batch: int = 32
    closed_set: bool = False  # disables out-of-distribution (OOD) detection
    class_ids: tuple[int, ...] | None = None  # the only classes to predict; None allows all

    @property
    def rank_count(self) -> int:
        """The number of classes that a backend returns for each ROI."""
        return min(max(self.top_k, MIN_RANK_COUNT), len(self.class_ids or self.spec.labels))

    @cached_property
    def excluded_classes(self) -> BoolArray | None:
        """A mask of the classes that are not in `class_ids`, or None if all are allowed."""
        if self.class_ids is None:
            return None
        return ~np.isin(np.arange(len(self.spec.labels)), self.class_ids)


# Takes the model's stored spec, and whether the backend runs on a GPU.
ConfigFactory = Callable[[ModelSpec, bool], InferenceConfig]


@dataclass(frozen=True)
class BackendInfo:
    backend: str
    device: str
    precision: str


class TopKOutput(NamedTuple):
    """The K most probable classes for each ROI of a batch."""

    class_ids: Ints  # B, K
    probabilities: Floats  # B, K; negative if the logits were not finite
    distances: Floats  # B; OOD distances, or 0 for a model without OOD detection
    boxes: Ints | None = None  # B, 4; set for the local view only


class BatchSlot(Protocol):
    """Holds the state of one batch in flight. The `start_*` methods may be asynchronous."""

    def load(self, frames: Sequence[Frame]) -> None:
        """Load the frames that targets refer to until the next call."""

    def start_global(self, targets: Sequence[Target]) -> None:
        """Start the global view for each target."""

    def start_local(self, indices: Sequence[int]) -> None:
        """Start the local view for the last targets at `indices`, and fuse both views."""

    def wait_for_top_k(self) -> TopKOutput:
        """Wait for the last view started. The arrays are valid until the next view starts."""

    def get_outputs(self) -> list[Floats]:
        """Return the last view's raw outputs, in the order of `ModelSpec.get_output_names`.

        Call it before another slot runs, because slots share their output buffers.
        """


class Backend(Protocol):
    config: InferenceConfig
    info: BackendInfo
    slot_count: int  # the maximum number of batches in flight

    def get_slot(self, index: int) -> BatchSlot: ...

    def session(self) -> AbstractContextManager[None]:
        """Return a context that must enclose every use of a slot, on any thread."""

    def time_stages(self, view: View, repeats: int) -> dict[str, float]:
        """Return the milliseconds of each stage of `view`, on the last frame that it ran on."""

    def get_details(self) -> dict[str, object]:
        """Return backend-specific entries for the `dv-bench` report."""

    def close(self) -> None: ...
