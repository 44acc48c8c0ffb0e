"""The network outputs that calibration is fitted to. Small sets get augmented copies."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from dualview.datasets import Sample
from dualview_training.data.splits import Splits
from dualview_training.engine.forward import TrainingForward
from dualview_training.engine.validation import ViewOutputs, predict_samples
from dualview_training.sampling import select_stratified_subset

MIN_TRAINING_ROWS = 1000
MAX_TRAINING_ROWS = 4000  # more add time but no precision
MAX_TRAINING_PASSES = 16
MIN_IMAGES_PER_CLASS = 8
MIN_VALIDATION_ROWS = 500
MAX_VALIDATION_PASSES = 8


@dataclass(frozen=True)
class CalibrationData:
    """The outputs of `model` for `splits`, computed on first use.

    They remain valid while the encoders are unchanged; `recompute_logits` applies new heads.
    """

    model: TrainingForward
    splits: Splits
    worker_count: int

    @cached_property
    def training(self) -> ViewOutputs:
        samples = self.splits.train
        if not self.model.network.local_encoder:  # whose head is fitted to every image
            samples = select_training_subset(samples)
        return predict_training_set(self.model, samples, self.worker_count)

    @cached_property
    def validation(self) -> ViewOutputs:
        samples = self.splits.val
        pass_count = min(math.ceil(MIN_VALIDATION_ROWS / len(samples)), MAX_VALIDATION_PASSES)
        return predict_samples(self.model, samples, self.worker_count, pass_count)


def select_training_subset(samples: Sequence[Sample]) -> list[Sample]:
    class_count = len({sample.label for sample in samples})
    images_per_class = max(MIN_IMAGES_PER_CLASS, MAX_TRAINING_ROWS // class_count)
    return select_stratified_subset(samples, images_per_class)


def predict_training_set(
    model: TrainingForward, samples: Sequence[Sample], worker_count: int
) -> ViewOutputs:
    pass_count = min(math.ceil(MIN_TRAINING_ROWS / len(samples)), MAX_TRAINING_PASSES)
    return predict_samples(model, samples, worker_count, pass_count)
