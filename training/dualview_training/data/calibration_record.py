"""A checkpoint's calibration and its image counts, by which new estimates are weighted."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from dualview.formats.checkpoint import CheckpointConfig
from dualview.formats.fingerprints import Fingerprint, unpack_digests

# Per class, for a checkpoint that does not record them.
DEFAULT_TRAINING_COUNT = 20
DEFAULT_VALIDATION_COUNT = 2
CLASS_COUNT_KEY = "training_images_{}"  # in `training.figures`, by class id


@dataclass(frozen=True)
class CalibrationRecord:
    """The calibration of a parent checkpoint. The defaults describe a run with no parent.

    Attributes:
        values: The checkpoint's `training.figures`, and its escalation `threshold`.
        class_image_counts: The number of training images of each class.
        validation_count: The number of validation images that `values` were fitted on.
        recovered_count: How many of those validation images this run also has.
    """

    values: Mapping[str, float] = field(default_factory=dict)
    class_image_counts: tuple[float, ...] = ()
    validation_count: float = 0
    recovered_count: int = 0

    @classmethod
    def from_checkpoint(cls, config: CheckpointConfig, recovered_count: int) -> "CalibrationRecord":
        class_count = len(config.spec.labels)
        record = config.training
        values = {**(record.figures if record else {}), "threshold": config.spec.threshold}
        mean_count: float = DEFAULT_TRAINING_COUNT
        # `validation_images` alone may describe only the latest of several runs.
        validation_counts = [values.get("validation_images", 0)]
        if record:
            validation_counts.append(sum(len(source.held_out) for source in record.all_sources))
        if record and record.seen_images:
            mean_count = max(count_images(record.seen_images.trained) / class_count, 1)
            validation_counts.append(count_images(record.seen_images.validated))
        return cls(
            values,
            tuple(values.get(CLASS_COUNT_KEY.format(i), mean_count) for i in range(class_count)),
            max(validation_counts) or DEFAULT_VALIDATION_COUNT * class_count,
            recovered_count,
        )

    @property
    def missing_count(self) -> float:
        """The number of validation images that only the recorded values represent."""
        return max(self.validation_count - self.recovered_count, 0)

    def combine_estimates(self, name: str, estimates: Iterable[tuple[float, int]]) -> float:
        """Average `(value, image_count)` pairs and the recorded `name`, weighted by image count.

        The mean is geometric, so that one very large value has little effect.
        """
        pairs: list[tuple[float, float]] = list(estimates)
        if name in self.values:
            pairs.append((self.values[name], self.missing_count))
        total = sum(count for _, count in pairs)
        return math.prod(math.pow(value, count / total) for value, count in pairs)


def count_images(digests: str) -> float:
    return len(unpack_digests(digests)) / len(Fingerprint._fields)


def encode_class_counts(counts: Iterable[float]) -> dict[str, float]:
    """Return the training image count of each class as entries of `training.figures`."""
    return {CLASS_COUNT_KEY.format(index): float(count) for index, count in enumerate(counts)}
