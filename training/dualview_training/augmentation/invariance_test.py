"""Tests which augmentations preserve the labels, before training uses any of them.

A linear probe is fitted to the backbone's embeddings of unaugmented images, and cross-validated on
unaugmented and augmented ones. An augmentation passes if the classes remain separable. Classes that
are mirror images fail a flip in either case: the flip swaps them, or they were never separable.

The separation of two classes is `2 * AUC - 1`: 1 if they are always distinguished, 0 at chance.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from dualview.datasets import Sample
from dualview_training.augmentation.transforms import Augmentation
from dualview_training.sampling import group_samples, select_stratified_subset

IMAGE_BUDGET = 1200  # over all classes, within the next two limits
MIN_IMAGES_PER_CLASS = 8  # if the class has that many
MAX_IMAGES_PER_CLASS = 40
MIN_TESTABLE_IMAGES = 4  # per class
FOLD_COUNT = 8
RIDGE_PENALTY = 0.5  # relative to the mean variance
MIN_SEPARATION = 0.3
FULL_SEPARATION = 0.99


@dataclass(frozen=True)
class AugmentationCandidate:
    """An augmentation and its pass criteria, as fractions of the unaugmented separation.

    Attributes:
        augmentation: Applies this one transform to every image.
        min_median_retention: The minimum for the median class's separation from its nearest class.
            Below it, every class fails.
        min_pair_retention: The minimum for each pair of classes. Below it, both classes fail.
    """

    augmentation: Augmentation
    min_median_retention: float
    min_pair_retention: float


class InvarianceTest:
    """Measures how augmentations change the separation of the classes.

    Args:
        samples: The training samples, of which a stratified subset is used.
        embed_samples: Returns the embeddings, (N, D), of samples under an augmentation.

    Attributes:
        samples: That subset.
        embeddings: Its unaugmented embeddings.
        is_fully_separable: Whether every testable pair of classes exceeds `FULL_SEPARATION`.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        embed_samples: Callable[[Sequence[Sample], Augmentation], Tensor],
    ) -> None:
        self.embed_samples = embed_samples
        self.labels = sorted({sample.label for sample in samples})
        images_per_class = min(
            max(IMAGE_BUDGET // len(self.labels), MIN_IMAGES_PER_CLASS), MAX_IMAGES_PER_CLASS
        )
        subset = select_stratified_subset(samples, images_per_class)
        self.samples = sorted(subset, key=lambda sample: sample.path)
        class_ids = {label: index for index, label in enumerate(self.labels)}
        self.targets = torch.tensor([class_ids[sample.label] for sample in self.samples])
        self.folds = assign_folds(self.samples)
        self.embeddings = embed_samples(self.samples, Augmentation.create_identity())
        counts = torch.bincount(self.targets)
        is_testable = counts >= MIN_TESTABLE_IMAGES
        # C, C: the other classes that each class is compared with.
        self.pair_mask = is_testable[None] & ~torch.eye(len(counts), dtype=torch.bool)
        self.baseline = self.measure_separations(self.embeddings)
        chance_level = 2 * ((1 / counts[:, None] + 1 / counts) / 3).sqrt()  # two standard errors
        is_confused = self.pair_mask & (self.baseline < chance_level.clamp_min(MIN_SEPARATION))
        self.is_separable = is_testable & self.pair_mask.any(1) & ~is_confused.any(1)
        self.is_fully_separable = bool(
            (self.baseline[self.pair_mask & is_testable[:, None]] > FULL_SEPARATION).all()
        )

    def find_invariant_labels(self, candidate: AugmentationCandidate) -> set[str]:
        """Return the labels of the classes that remain separable under `candidate`."""
        if not self.is_separable.any():
            return set()
        embeddings = self.embed_samples(self.samples, candidate.augmentation)
        augmented = self.measure_separations(embeddings)
        retention = self.get_min_separations(augmented) / self.get_min_separations(self.baseline)
        if retention.median() < candidate.min_median_retention:
            return set()
        is_confused = self.pair_mask & (augmented < candidate.min_pair_retention * self.baseline)
        is_invariant = self.is_separable & ~is_confused.any(1)
        return {label for label, passed in zip(self.labels, is_invariant, strict=True) if passed}

    def get_min_separations(self, separations: Tensor) -> Tensor:
        """Return each separable class's separation from its nearest class."""
        return separations.where(self.pair_mask, 1).amin(1)[self.is_separable]

    def measure_separations(self, test_embeddings: Tensor) -> Tensor:
        scores = cross_validate_probe(self.embeddings, test_embeddings, self.targets, self.folds)
        return compute_separations(scores, self.targets)


def assign_folds(samples: Sequence[Sample]) -> Tensor:
    """Return each sample's cross-validation fold.

    A group stays in one fold. Folds are contiguous, as adjacent files may be frames of one burst.
    """
    folds: dict[object, int] = {}
    for members in group_samples(samples, lambda sample: sample.label):
        objects = dict.fromkeys(sample.group or sample for sample in members)
        for index, key in enumerate(objects):
            folds.setdefault(key, index * FOLD_COUNT // len(objects))
    return torch.tensor([folds[sample.group or sample] for sample in samples])


def cross_validate_probe(
    train_embeddings: Tensor, test_embeddings: Tensor, targets: Tensor, folds: Tensor
) -> Tensor:
    """Return out-of-fold class scores, (N, C), for `test_embeddings`.

    Each fold is scored by a ridge regression fitted to the other folds of `train_embeddings`.
    """
    train_embeddings = functional.normalize(train_embeddings.double())
    test_embeddings = functional.normalize(test_embeddings.double())
    one_hot_targets = functional.one_hot(targets).double()
    scores = torch.zeros(one_hot_targets.shape)
    for fold in folds.unique():
        is_held_out = folds == fold
        if is_held_out.all():
            break
        mean = train_embeddings[~is_held_out].mean(0)
        centered = train_embeddings[~is_held_out] - mean
        scatter = centered.T @ centered
        ridge = RIDGE_PENALTY * scatter.diagonal().mean() + 1e-9
        weights = torch.linalg.solve(
            scatter + ridge * torch.eye(len(scatter)), centered.T @ one_hot_targets[~is_held_out]
        )
        scores[is_held_out] = ((test_embeddings[is_held_out] - mean) @ weights).float()
    return scores


def compute_separations(scores: Tensor, targets: Tensor) -> Tensor:
    """Return the separation of every pair of classes, (C, C), from class `scores`, (N, C)."""
    class_ids = range(scores.shape[1])
    margins = [scores[targets == i, i, None] - scores[targets == i] for i in class_ids]
    padded = torch.nn.utils.rnn.pad_sequence(margins, True, torch.nan)  # class, image, other class
    rows = []
    for i in class_ids:
        # Two images are ranked correctly if their margins over each other's class sum to above 0.
        sums = margins[i].T[:, :, None] + padded[:, None, :, i]  # other class, image, other image
        rows.append(sums.sign().where(~sums.isnan(), torch.nan).nanmean((1, 2)))
    return torch.stack(rows)
