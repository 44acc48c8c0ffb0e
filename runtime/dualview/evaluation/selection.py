"""Selection of the evaluation samples, and detection of overlap with the training data."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dualview.datasets import Level, Sample, read_dataset
from dualview.datasets.names import normalize_to_nfc
from dualview.datasets.validation import fingerprint_samples
from dualview.errors import DataError, SourceError
from dualview.formats.artifact import read_index
from dualview.formats.bundle import Manifest
from dualview.formats.checkpoint import TrainingRecord
from dualview.formats.fingerprints import (
    SeenImages,
    compute_file_digest,
    pack_digests,
    unpack_digests,
)
from dualview.formats.lookup import find_source_checkpoint, is_bundle

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Selection:
    """The samples to evaluate, and those among them that were used in training or validation."""

    split: str
    samples: list[Sample]
    trained_on: set[Sample] | None = None  # None if the model does not record its images
    validated_on: set[Sample] | None = None
    excluded_count: int = 0  # samples excluded because they were trained on

    def get_overlap_metrics(self, evaluated: Sequence[Sample]) -> dict[str, str | int | None]:
        """Return the `dv-eval --json` fields on the overlap of `evaluated` with the training data.

        Samples are compared by path, because `evaluated` has the model's spelling of each label.
        """

        def count_overlap(subset: set[Sample] | None) -> int | None:
            if subset is None:
                return None
            return len({sample.path for sample in subset} & {sample.path for sample in evaluated})

        return {
            "split": self.split,
            "trained_on": count_overlap(self.trained_on),
            "validated_on": count_overlap(self.validated_on),
            "left_out_as_trained_on": self.excluded_count,
        }


def select_evaluation_samples(
    data: Path, split: str | None, model: str, level: Level | None = None
) -> Selection:
    """Select the samples on which to evaluate `model`.

    Unreadable images cannot be fingerprinted, so they stay selected and evaluation reports them.

    Args:
        data: The data set's path.
        split: The split to select in full. If `data` has no val split, `"val"` selects the images
            that training held out. None selects test, else val, else all, and excludes training
            images unless no others remain.
        model: The model's name or path.
        level: See `read_dataset`. Defaults to the level that `model` was trained with on `data`.

    Raises:
        DataError: `data` cannot be read, or lacks `split`.
    """
    all_samples = read_dataset(data, level or get_training_level(model, data))
    available_splits = {sample.split for sample in all_samples}
    uses_held_out = split == "val" and "val" not in available_splits and "train" in available_splits
    name, samples = select_split(all_samples, "train" if uses_held_out else split, data)
    seen = load_seen_images(model, data, all_samples)
    if seen is None and uses_held_out:
        raise DataError(f"{data} has no val split, and {model} does not record its held-out images")
    if seen is None:
        return Selection(name, samples)
    fingerprints = fingerprint_samples(samples, quiet=True)
    trained = unpack_digests(seen.trained)
    validated = unpack_digests(seen.validated)
    trained_on = {
        sample for sample, digests in fingerprints.items() if trained.intersection(digests)
    }
    validated_on = {
        sample for sample, digests in fingerprints.items() if validated.intersection(digests)
    }
    validated_on -= trained_on
    if uses_held_out:
        if not validated_on:
            raise DataError(
                f"{data} has no val split, and none of the images that {model} held out"
            )
        held_out = [
            sample for sample in samples if sample in validated_on or sample not in fingerprints
        ]
        return Selection("val", held_out, set(), validated_on)
    if split or not trained_on or len(trained_on) == len(fingerprints):
        return Selection(name, samples, trained_on, validated_on)
    unseen = [sample for sample in samples if sample not in trained_on]
    return Selection(name, unseen, set(), validated_on, excluded_count=len(trained_on))


def get_training_level(model: str, data: Path) -> Level | None:
    checkpoint = find_source_checkpoint(model)
    sources = checkpoint.training.all_sources if checkpoint and checkpoint.training else ()
    return next((source.level for source in sources if Path(source.data) == data.resolve()), None)


def warn_if_trained_on_crops(model: str) -> None:
    checkpoint = find_source_checkpoint(model)
    if checkpoint and checkpoint.training and checkpoint.training.detections:
        log.warning(
            "the model was trained on the boxes in %s; pass --detections to evaluate it on boxes",
            Path(checkpoint.training.detections).name,
        )


def select_split(
    samples: Sequence[Sample], split: str | None, data: Path
) -> tuple[str, list[Sample]]:
    for name in [split] if split else ["test", "val", "all"]:
        if selected := [sample for sample in samples if name in ("all", sample.split)]:
            return name, selected
    raise DataError(f"{data} has no {split} split")


def load_seen_images(model: str, data: Path, samples: Sequence[Sample]) -> SeenImages | None:
    """Return the digests of the model's training and validation images, or None if unrecorded."""
    if is_bundle(model) and (seen := read_index(Manifest, Path(model)).seen_images):
        return seen
    checkpoint = find_source_checkpoint(model)
    if checkpoint is None or checkpoint.training is None:
        return None
    return checkpoint.training.seen_images or reconstruct_seen_images(
        checkpoint.training, data, samples
    )


def reconstruct_seen_images(
    training: TrainingRecord, data: Path, samples: Sequence[Sample]
) -> SeenImages | None:
    """Compute the digests for a checkpoint that records only a data path and held-out names.

    The images are read from the recorded path, or else from `data` if it has all those names.
    """
    training_data = Path(training.data)
    if training_data != data.resolve():
        with suppress(DataError, OSError):
            if seen := compute_digests_by_name(
                training, training_data, read_dataset(training_data)
            ):
                return seen
    return compute_digests_by_name(training, data, samples)


def compute_digests_by_name(
    training: TrainingRecord, data: Path, samples: Sequence[Sample]
) -> SeenImages | None:
    held_out = set(map(normalize_to_nfc, training.held_out))
    samples_by_name = {
        normalize_to_nfc(os.path.relpath(sample.path, data)): sample for sample in samples
    }
    is_same_data = Path(training.data) == data.resolve() or (
        held_out and held_out <= samples_by_name.keys()
    )
    if not is_same_data:
        return None
    trained = []
    validated = []
    for name, sample in samples_by_name.items():
        with suppress(SourceError):
            if name in held_out:
                validated.append(compute_file_digest(sample.path))
            elif sample.split == "train":
                trained.append(compute_file_digest(sample.path))
    return SeenImages(trained=pack_digests(trained), validated=pack_digests(validated))
