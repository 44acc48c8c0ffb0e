"""Splits a data set for training and validation. Test images are read only to find duplicates."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dualview.datasets import Level, Sample, read_dataset
from dualview.datasets.validation import fingerprint_samples
from dualview.errors import DataError
from dualview.formats.checkpoint import DataSource
from dualview.formats.fingerprints import MAX_RECORDED_IMAGES, Fingerprint, SeenImages, pack_digests
from dualview_training.sampling import group_samples

log = logging.getLogger(__name__)
VALIDATION_FRACTION = 0.1
MAX_LISTED_CONFLICTS = 5
Fingerprints = Mapping[Sample, Fingerprint]


@dataclass(frozen=True)
class Splits:
    """The samples of a run, and what the checkpoint records about them."""

    labels: list[str]  # in class id order
    train: list[Sample]
    val: list[Sample]
    seen_images: SeenImages | None  # None if there are too many images to record
    sources: tuple[DataSource, ...]  # this run's data set, then those of earlier runs


def prepare_splits(
    data: Path,
    seed: int,
    level: Level | None = None,
    group: str | None = None,
    detections: Path | None = None,
) -> Splits:
    """Read a data set, and hold out validation images if it has no validation split.

    Args:
        data: The data set, in any layout that `dualview.datasets` reads.
        seed: Seeds the selection of the held-out images.
        level: The depth of the nested directories that are the classes.
        group: A regular expression for the part of a path that identifies an object.
        detections: A file in MegaDetector's format, whose boxes crop the images.

    Raises:
        DataError: The data set cannot be read, or has fewer than two classes.
    """
    fingerprints = read_fingerprints(data, level, group, detections)
    labels = get_training_labels(fingerprints)
    if len(labels) < 2:
        raise DataError(f"{data} has training images of {len(labels)} classes; it needs 2 or more")
    train, val = get_assigned_splits(fingerprints, labels)
    val = val or select_validation_samples(train, fingerprints, seed)
    train = exclude_overlap(train, val, fingerprints)
    source = build_data_source(data, val, level, group, detections)
    return Splits(labels, train, val, build_seen_images(train, val, fingerprints), (source,))


def read_fingerprints(
    data: Path,
    level: Level | None,
    group: str | None,
    detections: Path | None,
    model_labels: Sequence[str] = (),
) -> dict[Sample, Fingerprint]:
    """Return the data set's readable samples with their fingerprints, and warn about conflicts."""
    samples = sorted(
        read_dataset(data, level, group, model_labels, detections), key=lambda s: s.path
    )
    non_test_samples = [sample for sample in samples if sample.split != "test"]
    fingerprints = fingerprint_samples(non_test_samples)
    fingerprints |= fingerprint_samples(
        [sample for sample in samples if sample.split == "test"], quiet=True
    )
    listed_labels = {sample.label for sample in non_test_samples}
    for label in sorted(listed_labels - set(get_training_labels(fingerprints))):
        log.warning("class %s has no readable training images and is skipped", label)
    log_conflicts(fingerprints)
    return fingerprints


def get_training_labels(samples: Collection[Sample]) -> list[str]:
    return sorted({sample.label for sample in samples if sample.split == "train"})


def get_assigned_splits(
    fingerprints: Fingerprints,
    labels: Collection[str],
    previous_train: Collection[Sample] = (),
    previous_val: Collection[Sample] = (),
) -> tuple[list[Sample], list[Sample]]:
    """Return the training and validation samples that the data set or an earlier run assigned."""
    train = [sample for sample in fingerprints if sample.split == "train"]
    label_set = set(labels)
    val = [sample for sample in fingerprints if sample.split == "val" and sample.label in label_set]
    val = exclude_overlap(val, [*train, *previous_train], fingerprints)
    if val:
        return train, val
    val = exclude_overlap([s for s in train if s in previous_val], previous_train, fingerprints)
    return exclude_overlap(train, val, fingerprints), val


def exclude_overlap(
    samples: list[Sample], others: Collection[Sample], fingerprints: Fingerprints
) -> list[Sample]:
    """Return the `samples` that have neither the same pixels nor the same group as any `others`."""
    digests = {fingerprints[sample].pixels for sample in others}
    groups = {sample.group for sample in others} - {None}
    return [s for s in samples if fingerprints[s].pixels not in digests and s.group not in groups]


def build_data_source(
    data: Path,
    val: Sequence[Sample],
    level: Level | None,
    group: str | None,
    detections: Path | None,
) -> DataSource:
    held_out = tuple(os.path.relpath(sample.path, data) for sample in val)
    return DataSource(
        data=str(data.resolve()),
        held_out=held_out,
        level=level,
        group=group,
        detections=str(detections.resolve()) if detections else None,
    )


def log_conflicts(fingerprints: Fingerprints) -> None:
    """Warn about duplicates in different classes or splits, and groups in different splits."""
    duplicates = group_samples(fingerprints, lambda sample: fingerprints[sample].pixels)
    groups = group_samples([s for s in fingerprints if s.group], lambda sample: sample.group)
    checks = [
        (
            duplicates,
            "label",
            "the same image is in two classes (%d in all); remove the mislabelled copy: %s",
        ),
        (
            duplicates,
            "split",
            "the same image is in two splits (%d in all); validation and dv-eval exclude "
            "duplicates of training images: %s",
        ),
        (
            groups,
            "split",
            "a group is in two splits (%d in all); validation excludes the images of training "
            "groups, but they will inflate test accuracy: %s",
        ),
    ]
    for sample_sets, field, message in checks:
        conflicts = []
        for members in sample_sets:
            paths = {getattr(sample, field): sample.path for sample in members}
            if len(paths) > 1:
                conflicts.append(" = ".join(map(str, paths.values())))
        if conflicts:
            log.warning(message, len(conflicts), "; ".join(conflicts[:MAX_LISTED_CONFLICTS]))


def select_validation_samples(
    samples: list[Sample], fingerprints: Fingerprints, seed: int
) -> list[Sample]:
    """Return `VALIDATION_FRACTION` of each class, and at least one image if the class has two.

    Duplicates count once. A group is held out whole, unless that would leave one of its classes
    with no training image.
    """
    distinct = [
        first
        for first, *duplicates in group_samples(samples, lambda s: fingerprints[s].pixels)
        if all(other.label == first.label for other in duplicates)  # else its label is ambiguous
    ]
    objects = group_samples(distinct, lambda sample: sample.group or sample)
    object_indices_by_label = defaultdict(list)
    for index, members in enumerate(objects):
        for label in dict.fromkeys(sample.label for sample in members):
            object_indices_by_label[label].append(index)
    total_counts = Counter(sample.label for sample in distinct)
    rng = np.random.default_rng(seed)
    held_out: set[Sample] = set()
    held_out_counts: Counter[str] = Counter()
    for label, indices in object_indices_by_label.items():
        for members in (objects[index] for index in rng.permutation(indices)):
            if held_out_counts[label] >= max(1, round(VALIDATION_FRACTION * total_counts[label])):
                break
            counts = Counter(sample.label for sample in members if sample not in held_out)
            if all(held_out_counts[name] + counts[name] < total_counts[name] for name in counts):
                held_out.update(members)
                held_out_counts.update(counts)
    return [sample for sample in samples if sample in held_out]


def build_seen_images(
    train: list[Sample], val: list[Sample], fingerprints: Fingerprints
) -> SeenImages | None:
    """Return the digests of both splits, or None for more than `MAX_RECORDED_IMAGES` images."""
    if len(train) + len(val) > MAX_RECORDED_IMAGES:
        return None
    return SeenImages(
        trained=pack_digests(digest for sample in train for digest in fingerprints[sample]),
        validated=pack_digests(digest for sample in val for digest in fingerprints[sample]),
    )
