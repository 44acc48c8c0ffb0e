"""Selects a run's augmentations, learning rate and fusion weight from the invariance test."""

import logging
import math
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache

from dualview.evaluation.class_metrics import format_name_list
from dualview_training.augmentation.invariance_test import AugmentationCandidate, InvarianceTest
from dualview_training.augmentation.transforms import MIN_CROP_FRACTION, PROBABILITIES, Augmentation
from dualview_training.config import (
    BACKBONE_LR,
    CROP_SENSITIVE_BACKBONE_LR,
    LOCAL_WEIGHT,
    TrainingConfig,
)

log = logging.getLogger(__name__)
IDENTITY = Augmentation.create_identity()
# The numbers are `min_median_retention` and `min_pair_retention`.
CANDIDATES = {
    "hflip": AugmentationCandidate(replace(IDENTITY, hflip=1), 0.9, 0.6),
    "crop": AugmentationCandidate(replace(IDENTITY, crop=1), 0.9, 0.6),
    "exposure_jitter": AugmentationCandidate(replace(IDENTITY, exposure_jitter=1), 0.9, 0.6),
    "pad": AugmentationCandidate(replace(IDENTITY, pad=1), 0.8, 0.6),
    # These two are rare in pretraining, so they always lower the separation. Low limits suffice,
    # because a transform that changes the label leaves no separation at all.
    "vflip": AugmentationCandidate(replace(IDENTITY, vflip=1), 0.6, 0.5),
    "transpose": AugmentationCandidate(replace(IDENTITY, transpose=1), 0.6, 0.5),
    # These two make an image harder by design, and the backbone is not yet trained on them.
    "degrade": AugmentationCandidate(replace(IDENTITY, degrade=1), 0.8, 0.4),
    "zoom_out": AugmentationCandidate(replace(IDENTITY, zoom_out=1), 0.45, 0.05),
    # No pair is excluded: two classes that differ only in colour learn to be uncertain in grey.
    "grayscale": AugmentationCandidate(replace(IDENTITY, grayscale=1), 0.45, -math.inf),
}
# Every reflection reverses a part's handedness, but the test may detect that only for `hflip`.
PREREQUISITES = {"vflip": "hflip", "transpose": "vflip"}


@dataclass(frozen=True)
class AugmentationPolicy:
    """The augmentation of a run, and the hyperparameters that depend on the invariance test.

    Attributes:
        augmentation: The transforms to train with.
        is_crop_sensitive: Whether cropping failed the test, because the backbone cannot separate
            the classes in cropped images, or at all. Typical of defects and mirror-image parts.
    """

    augmentation: Augmentation
    is_crop_sensitive: bool

    def select_backbone_lr(self, config: TrainingConfig) -> float:
        if config.backbone_lr is not None:
            return config.backbone_lr
        return CROP_SENSITIVE_BACKBONE_LR if self.is_crop_sensitive else BACKBONE_LR

    @property
    def local_weight(self) -> float:
        """The fusion weight of the local view, which is a crop and so can miss a small feature."""
        return 0.5 if self.is_crop_sensitive else LOCAL_WEIGHT


def get_user_overrides(config: TrainingConfig) -> dict[str, bool]:
    """Return the transforms that `config` enables or disables regardless of the test."""
    overrides = {}
    if config.flips not in (None, "auto"):
        overrides["hflip"] = config.flips in ("horizontal", "both")
        overrides["vflip"] = config.flips in ("vertical", "both")
        if config.flips != "both":
            overrides["transpose"] = False
    if config.crop is not None:
        overrides["pad"] = False
        overrides["crop"] = config.crop < 1
    if config.camera is not None:
        overrides |= dict.fromkeys(("exposure_jitter", "degrade", "zoom_out"), config.camera)
    if config.camera is False:  # True leaves it to the test, because colour can be the label
        overrides["grayscale"] = False
    return overrides


def select_policy(config: TrainingConfig, test: InvarianceTest) -> AugmentationPolicy:
    """Return a policy with the transforms that `config` requests or that pass `test`."""
    all_labels = set(test.labels)

    @cache
    def find_passing_labels(name: str) -> set[str]:
        labels = test.find_invariant_labels(CANDIDATES[name])
        # A transform applied to a minority of the classes would itself leak their labels.
        return labels if 2 * len(labels) >= len(all_labels) else set()

    is_crop_sensitive = not find_passing_labels("crop")
    skipped = ["degrade", "zoom_out"] if is_crop_sensitive else []  # they erase small features
    if not is_crop_sensitive or test.is_fully_separable:
        # These slow convergence, which is worthwhile only for hard classes that cannot be cropped.
        skipped += ["vflip", "transpose", "pad"]
    overrides = get_user_overrides(config)
    labels_by_transform = {name: all_labels for name in overrides if overrides[name]}
    for name in (name for name in CANDIDATES if name not in (*overrides, *skipped)):
        allowed = labels_by_transform[PREREQUISITES[name]] if name in PREREQUISITES else all_labels
        labels_by_transform[name] = allowed and allowed & find_passing_labels(name)
    enabled = [name for name in CANDIDATES if labels_by_transform.get(name)]
    augmentation = Augmentation(
        **{name: PROBABILITIES[name] if name in enabled else 0 for name in CANDIDATES},
        min_crop_fraction=config.crop or MIN_CROP_FRACTION,
        max_rotation_degrees=config.rotation or 0,
        excluded_labels={
            name: frozenset(all_labels - labels_by_transform[name]) for name in enabled
        },
    )
    return AugmentationPolicy(augmentation, is_crop_sensitive)


def log_policy(policy: AugmentationPolicy, config: TrainingConfig) -> None:
    if policy.is_crop_sensitive:
        log.info(
            "the classes are crop-sensitive: they differ in small features, or the pretrained "
            "backbone does not separate them"
        )
    augmentation = policy.augmentation
    enabled = [name for name in CANDIDATES if getattr(augmentation, name)]
    rotation = ["rotation"] if augmentation.max_rotation_degrees else []
    log.info("augmentations: %s", ", ".join(enabled + rotation) or "none")
    overrides = get_user_overrides(config)
    if unused := [name for name in CANDIDATES if name not in [*enabled, *overrides]]:
        log.info(
            "augmentations not used (failed the invariance test, or not needed): %s",
            ", ".join(unused),
        )
    transforms_by_labels = defaultdict(list)
    for name, labels in augmentation.excluded_labels.items():
        if labels:
            transforms_by_labels[format_name_list(sorted(labels))].append(name)
    for label_list, names in transforms_by_labels.items():
        log.info(
            "classes excluded from %s (failed the invariance test): %s",
            *(", ".join(names), label_list),
        )
