"""Loads batches. An image's augmentation depends only on the seed, the epoch and its index."""

import multiprocessing
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, get_worker_info

from dualview.datasets import Sample
from dualview.errors import DataError, DualViewError, SourceError, get_first_line
from dualview.formats.spec import ModelSpec
from dualview.imaging.resample import resample, resize
from dualview_training.augmentation.transforms import Augmentation

# A crop is at least a quarter of a side, so at 8 x the input size it is still 2 x oversampled.
# Keeping more would only make a batch of 24-megapixel photographs take gigabytes.
MAX_OVERSAMPLING = 8

SampleKey = tuple[int | None, int]  # (epoch, sample index); an epoch of None disables augmentation


class Batch(NamedTuple):
    """Global views, and the full frames that the local views are cropped from."""

    views: Tensor  # B, size, size, 3; uint8
    labels: Tensor  # B
    pixels: Tensor  # the frames, flattened and concatenated to use one shared memory segment
    shapes: Tensor  # B, 2: each frame's height and width

    def split_frames(self) -> list[Tensor]:
        chunks = self.pixels.split((self.shapes.prod(1) * 3).tolist())
        return [p.view(h, w, 3) for p, (h, w) in zip(chunks, self.shapes.tolist(), strict=True)]


class BatchDataset(Dataset[Batch]):
    """Decodes and augments `samples`. It is indexed by a list of keys, and returns a `Batch`."""

    def __init__(
        self, samples: Sequence[Sample], spec: ModelSpec, seed: int, augmentation: Augmentation
    ) -> None:
        self.augmentation = augmentation
        self.samples = samples
        self.spec = spec
        self.seed = seed
        self.class_ids = {label: index for index, label in enumerate(spec.labels)}

    def __getitem__(self, keys: list[SampleKey]) -> Batch:
        size = self.spec.get_input_format("global").size
        views = []
        frames = []
        for epoch, index in keys:
            frame = self.samples[index].read_pixels()
            if epoch is not None:
                rng = np.random.default_rng([self.seed, epoch, index])
                label = self.samples[index].label
                frame = self.augmentation.apply(frame, self.spec.max_input_size, rng, label)
            left, top, right, bottom = self.spec.compute_global_box(*frame.shape[1::-1])
            frame = frame[top:bottom, left:right]  # an imported model may have a centre framing
            height, width = frame.shape[:2]
            views.append(resample(frame, (0, 0, width, height), size))
            if self.spec.dual_view:
                max_side = MAX_OVERSAMPLING * self.spec.input.size
                frames.append(resize(frame, min(width, max_side), min(height, max_side)))
        return Batch(
            torch.from_numpy(np.stack(views)),
            torch.tensor([self.class_ids[self.samples[index].label] for _, index in keys]),
            torch.from_numpy(np.concatenate([f.ravel() for f in frames] or [np.empty(0, "u1")])),
            torch.tensor([frame.shape[:2] for frame in frames]),
        )


def build_epoch_keys(
    image_count: int, batch_size: int, seed: int, epoch: int
) -> list[list[SampleKey]]:
    """Return the keys of one epoch's shuffled batches, without the last incomplete batch."""
    order = np.random.default_rng([seed, epoch]).permutation(image_count).tolist()
    starts = range(0, image_count - batch_size + 1, batch_size)
    return [[(epoch, index) for index in order[start : start + batch_size]] for start in starts]


class ErrorForwardingDataset(Dataset[Batch | DualViewError]):
    """Returns errors as values, because `DataLoader` puts a traceback in a worker's exception."""

    def __init__(self, dataset: BatchDataset) -> None:
        self.dataset = dataset

    def __getitem__(self, keys: list[SampleKey]) -> Batch | DualViewError:
        try:
            batch = self.dataset[keys]
        except SourceError as error:
            return error
        if get_worker_info() is not None:
            try:
                # Otherwise the queue's thread does this, and a failure there hangs the run.
                for tensor in batch:
                    tensor.share_memory_()
            except RuntimeError as error:
                return DataError(
                    f"not enough shared memory for a batch ({get_first_line(error)}); "
                    "enlarge /dev/shm, or pass --workers 0"
                )
        return batch


def load_batches(
    dataset: BatchDataset, keys: Iterable[list[SampleKey]], worker_count: int
) -> Iterator[Batch]:
    """Yield the batch for each list of `keys`. With `worker_count=0`, load it in this process.

    Raises:
        DataError: There is not enough shared memory for a batch.
        SourceError: An image cannot be read.
    """
    # Python 3.14 starts workers from a fork server, and each would import torch at every epoch.
    multiprocessing.set_forkserver_preload([__name__])
    loader = DataLoader(
        ErrorForwardingDataset(dataset),
        batch_size=None,
        sampler=keys,
        num_workers=worker_count,
        worker_init_fn=initialize_worker,
    )
    for batch in loader:
        if isinstance(batch, DualViewError):
            raise batch
        yield batch


def initialize_worker(_: int) -> None:
    cv2.setNumThreads(0)  # the workers already use all the cores
