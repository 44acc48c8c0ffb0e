"""The splits for `dv-train --from`: the new images, and the parent's that are still available."""

import logging
import os
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from dualview.datasets import Level, Sample
from dualview.datasets.names import normalize_to_nfc
from dualview.errors import DataError
from dualview.evaluation.class_metrics import format_name_list
from dualview.formats.checkpoint import CheckpointConfig, DataSource
from dualview.formats.fingerprints import (
    MAX_RECORDED_IMAGES,
    Fingerprint,
    SeenImages,
    pack_digests,
    unpack_digests,
)
from dualview_training.data.calibration_record import CalibrationRecord
from dualview_training.data.splits import (
    Fingerprints,
    Splits,
    build_data_source,
    build_seen_images,
    exclude_overlap,
    get_assigned_splits,
    get_training_labels,
    read_fingerprints,
    select_validation_samples,
)

log = logging.getLogger(__name__)
MIN_RECOVERED_FRACTION = 0.5  # of the parent's training images
MIN_NEW_IMAGES = 20  # of a class, to replace its earlier images
MIN_GROWTH_RATIO = 2  # new images of a class per earlier image, for some to be held out


@dataclass(frozen=True)
class History:
    """How a run's samples relate to the parent checkpoint. The defaults mean no parent."""

    calibration: CalibrationRecord = field(default_factory=CalibrationRecord)
    trained_on: Collection[Sample] = ()
    validated_on: Collection[Sample] = ()
    additions: tuple[Sample, ...] = ()  # DATA's training images, except the parent's data set


@dataclass(frozen=True)
class IncrementalData:
    splits: Splits
    is_encoder_frozen: bool  # old classes lack images, so fine-tuning would forget them
    history: History


def prepare_incremental_data(
    data: Path,
    seed: int,
    level: Level | None,
    group: str | None,
    parent: CheckpointConfig,
    detections: Path | None,
) -> IncrementalData:
    """Merge the data set `data` with the data sets that `parent` was trained on.

    Old classes keep their ids, and no image that `parent` was trained on is used for validation.
    The other arguments are those of `prepare_splits`.

    Raises:
        DataError: `data` has no readable training image, or has a new label that differs from an
            old one only in letter case.
    """
    old_labels = parent.spec.labels
    earlier_sources = {s.data: s for s in parent.training.all_sources} if parent.training else {}
    seen_images = parent.training.seen_images if parent.training else None
    same_source = earlier_sources.pop(str(data.resolve()), None)
    if same_source:
        level = level or same_source.level
        group = group or same_source.group
        detections = detections or same_source.detections_path
    fingerprints = read_fingerprints(data, level, group, detections, old_labels)
    labels = [*old_labels, *find_new_labels(get_training_labels(fingerprints), old_labels, data)]
    trained_on, validated_on = recover_previous_splits(fingerprints, same_source, seen_images)
    is_earlier_data = has_recovered_training_set(trained_on, fingerprints, seen_images)
    class_sizes = Counter(sample.label for sample in fingerprints)
    # Any other earlier validation image in `data` is a correction, and is trained on.
    retained_val = {
        sample
        for sample in validated_on
        if is_earlier_data or (same_source and class_sizes[sample.label] >= MIN_NEW_IMAGES)
    }
    current_train, current_val = get_assigned_splits(fingerprints, labels, trained_on, retained_val)

    earlier_train: list[Sample] = []
    earlier_val: list[Sample] = []
    sources = []
    for source in earlier_sources.values():
        source_fingerprints = read_earlier_source(source, fingerprints, old_labels)
        previous_train, previous_val = recover_previous_splits(
            source_fingerprints, source, seen_images
        )
        source_train, source_val = get_assigned_splits(
            source_fingerprints, old_labels, previous_train, previous_val
        )
        fingerprints |= source_fingerprints
        trained_on |= previous_train
        validated_on |= previous_val
        earlier_train += source_train
        earlier_val += source_val
        sources.append(
            build_data_source(
                Path(source.data), source_val, source.level, source.group, source.detections_path
            )
            if source_fingerprints
            else source
        )

    validated_on = validated_on.intersection(current_val + earlier_val)
    calibration = CalibrationRecord.from_checkpoint(parent, len(validated_on))
    is_recovered = has_recovered_training_set(trained_on, fingerprints, seen_images)
    min_count = 1 if is_recovered else MIN_NEW_IMAGES
    counts = Counter(sample.label for sample in current_train + earlier_train)
    scarce_labels = [label for label in old_labels if counts[label] < min_count]
    if all(sample.split == "train" for sample in current_val):  # `data` has no validation split
        unseen = exclude_overlap(current_train, [*trained_on, *current_val], fingerprints)
        # With a frozen encoder, nothing is calibrated on the old classes.
        eligible = [s for s in unseen if not (scarce_labels and s.label in old_labels)]
        bulk_additions = select_bulk_additions(eligible, trained_on)
        current_val += select_validation_samples(bulk_additions, fingerprints, seed)
        current_train = exclude_overlap(current_train, current_val, fingerprints)
    train = current_train + earlier_train
    val = current_val + earlier_val
    is_encoder_frozen = bool(scarce_labels or not val)
    if is_encoder_frozen:
        log.warning(
            "too few images are available for %s. To prevent forgetting, the encoder is frozen "
            "and only the heads are fitted, using the checkpoint's class statistics in place of "
            "the missing images. Restore the earlier images to train the whole network",
            format_name_list(scarce_labels) or "the old classes' validation set",
        )
    sources.insert(0, build_data_source(data, current_val, level, group, detections))
    all_seen_images = merge_seen_images(build_seen_images(train, val, fingerprints), seen_images)
    splits = Splits(labels, train, val, all_seen_images, tuple(sources))
    additions = tuple(s for s in current_train if not (is_earlier_data and s in trained_on))
    history = History(calibration, trained_on, validated_on, additions)
    return IncrementalData(splits, is_encoder_frozen, history)


def has_recovered_training_set(
    trained_on: Collection[Sample], fingerprints: Fingerprints, seen_images: SeenImages | None
) -> bool:
    """Return whether `trained_on` has `MIN_RECOVERED_FRACTION` of the parent's training images."""
    digests = {digest for sample in trained_on for digest in fingerprints[sample]}
    if not seen_images:
        return bool(digests)
    return len(digests) >= MIN_RECOVERED_FRACTION * len(unpack_digests(seen_images.trained))


def select_bulk_additions(unseen: list[Sample], trained_on: Collection[Sample]) -> list[Sample]:
    """Return the `unseen` samples of the classes that consist mostly of them, for validation.

    Smaller additions are corrections, and all of them are trained on.
    """
    new_counts = Counter(sample.label for sample in unseen)
    old_counts = Counter(sample.label for sample in trained_on)
    return [
        s
        for s in unseen
        if new_counts[s.label] >= max(MIN_NEW_IMAGES, MIN_GROWTH_RATIO * old_counts[s.label])
    ]


def find_new_labels(data_labels: list[str], old_labels: tuple[str, ...], data: Path) -> list[str]:
    if not data_labels:
        raise DataError(f"{data} has no readable training images")
    old_labels_by_casefold = {label.casefold(): label for label in old_labels}
    new_labels = [label for label in data_labels if label not in old_labels]
    for label in new_labels:
        if old_label := old_labels_by_casefold.get(label.casefold()):
            raise DataError(
                f"{data}: the class {label!r} differs only in letter case from the checkpoint's "
                f"{old_label!r}; use the same spelling, or a different name"
            )
    log.info(
        "%d classes keep their ids; new: %s",
        *(len(old_labels), format_name_list(new_labels) or "none"),
    )
    return new_labels


def read_earlier_source(
    source: DataSource, newer_fingerprints: Fingerprints, labels: tuple[str, ...]
) -> dict[Sample, Fingerprint]:
    """Return the samples of an earlier run's data set, or none if it cannot be read.

    An image that is also in `newer_fingerprints` is omitted, as its label may be corrected there.
    """
    try:
        fingerprints = read_fingerprints(
            Path(source.data), source.level, source.group, source.detections_path, labels
        )
    except (DataError, OSError) as error:
        log.warning("the earlier images cannot be used: %s", error)
        return {}
    log.info("also using the earlier images in %s", source.data)
    superseded = {fingerprint.pixels for fingerprint in newer_fingerprints.values()}
    label_set = set(labels)
    return {
        sample: fingerprint
        for sample, fingerprint in fingerprints.items()
        if sample.label in label_set and fingerprint.pixels not in superseded
    }


def recover_previous_splits(
    fingerprints: Fingerprints, source: DataSource | None, seen_images: SeenImages | None
) -> tuple[set[Sample], set[Sample]]:
    """Return the samples that the parent was trained on, and those that it was validated on.

    They are matched by digest, or by path for a checkpoint that has no `seen_images`.
    """
    if seen_images:
        trained = unpack_digests(seen_images.trained)
        validated = unpack_digests(seen_images.validated)
        return (
            {sample for sample, digests in fingerprints.items() if trained.intersection(digests)},
            {sample for sample, digests in fingerprints.items() if validated.intersection(digests)},
        )
    if source is None:
        return set(), set()
    held_out_paths = set(map(normalize_to_nfc, source.held_out))
    held_out = {
        sample
        for sample in fingerprints
        if normalize_to_nfc(os.path.relpath(sample.path, source.data)) in held_out_paths
    }
    return {sample for sample in fingerprints if sample.split == "train"} - held_out, held_out


def merge_seen_images(current: SeenImages | None, previous: SeenImages | None) -> SeenImages | None:
    """Return the union, which keeps deleted images, or None if it is too large to record."""
    if current is None or previous is None:
        return current
    trained = unpack_digests(current.trained) | unpack_digests(previous.trained)
    validated = unpack_digests(current.validated) | unpack_digests(previous.validated)
    if len(trained) + len(validated) > len(Fingerprint._fields) * MAX_RECORDED_IMAGES:
        return None
    return SeenImages(trained=pack_digests(trained), validated=pack_digests(validated - trained))
