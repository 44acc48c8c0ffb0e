"""The policy enables an augmentation only where it preserves the labels."""

from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from dualview.datasets import Sample
from dualview.imaging.images import read_image
from dualview_training.augmentation.invariance_test import InvarianceTest
from dualview_training.augmentation.policy import select_policy
from dualview_training.augmentation.transforms import PROBABILITIES
from dualview_training.config import TrainingConfig

SIDE = 32
COLORS = {"red": (200, 60, 60), "green": (60, 200, 60), "blue": (60, 60, 200)}
MARKS = {
    "left": np.s_[:, :12],
    "right": np.s_[:, -12:],
    "chipped": np.s_[:2],
    "rimmed": np.pad(np.zeros((SIDE - 2, SIDE - 2), bool), 1, constant_values=True),
    "across": np.s_[[0, -1]],
    "along": np.s_[:, [0, -1]],
    "left-edged": np.s_[:, :1],
    "right-edged": np.s_[:, -1:],
}
REFLECTIONS = {"hflip", "vflip", "transpose"}


def draw_image(label, rng):
    image = np.full((SIDE, SIDE, 3), COLORS.get(label, 120)) + rng.normal(0, 8, 3)
    image += rng.normal(0, 5, image.shape)
    if label in MARKS:
        image[MARKS[label]] = 255
    return image.clip(0, 255).astype(np.uint8)


def extract_features(image):
    return cv2.resize(image, (4, 4), interpolation=cv2.INTER_AREA).ravel()


def extract_flip_invariant_features(image):
    return extract_features(image) / 2 + extract_features(cv2.flip(image, 1)) / 2


@pytest.fixture
def build_policy():
    """Return a policy factory that embeds with thumbnails, whose invariances are known."""

    def build(labels, extract=extract_features, images_per_class=24, unmarked_count=0, **options):
        def embed_samples(samples, augmentation):
            rng = np.random.default_rng(0)
            augmented = [augmentation.apply(read_image(s.path), SIDE, rng) for s in samples]
            return torch.tensor(np.stack([extract(image) for image in augmented]) - 100.0)

        rng = np.random.default_rng(0)
        samples = [
            Sample(Path(f"{label}{n}.bmp"), label)
            for label in labels
            for n in range(images_per_class)
        ]
        for index, sample in enumerate(samples):
            drawn_label = "good" if index % images_per_class < unmarked_count else sample.label
            cv2.imwrite(str(sample.path), draw_image(drawn_label, rng))
        return select_policy(TrainingConfig(**options), InvarianceTest(samples, embed_samples))

    return build


def get_enabled(policy):
    return {name for name in PROBABILITIES if getattr(policy.augmentation, name)}


def test_separable_classes_get_hflip_crop_and_camera_effects(build_policy):
    policy = build_policy(COLORS)
    assert get_enabled(policy) == {"hflip", "crop", "exposure_jitter", "degrade", "zoom_out"}
    assert not policy.is_crop_sensitive
    assert not any(policy.augmentation.excluded_labels.values())


@pytest.mark.parametrize("extract", [extract_features, extract_flip_invariant_features])
def test_mirror_image_classes_are_never_flipped(build_policy, extract):
    assert "hflip" not in get_enabled(build_policy(["left", "right"], extract))
    mixed_classes = build_policy([*COLORS, "left", "right"], extract).augmentation
    assert mixed_classes.hflip and mixed_classes.excluded_labels["hflip"] == {"left", "right"}


def test_defect_at_the_edge_disables_cropping(build_policy):
    policy = build_policy(["good", "chipped"])
    assert "hflip" in get_enabled(policy)
    assert not get_enabled(policy) & {"crop", "zoom_out", "degrade"}
    assert (
        policy.select_backbone_lr(TrainingConfig()) == 1e-4
        and policy.select_backbone_lr(TrainingConfig(backbone_lr=0)) == 0
    )


def test_isotropic_defect_gets_every_reflection(build_policy):
    build = partial(build_policy, ["good", "rimmed"], unmarked_count=2)
    assert get_enabled(build()) >= REFLECTIONS
    assert get_enabled(build(flips="horizontal")) & REFLECTIONS == {"hflip"}
    assert not get_enabled(build(flips="none", crop=1, camera=False))


def test_fully_separable_classes_skip_augmentations_that_slow_convergence(build_policy):
    policy = build_policy(["good", "rimmed"])
    assert policy.is_crop_sensitive and get_enabled(policy) & {*REFLECTIONS, "pad"} == {"hflip"}


def test_directional_defects_are_flipped_but_not_transposed(build_policy):
    policy = build_policy(["good", "across", "along"], unmarked_count=2)
    assert get_enabled(policy) & REFLECTIONS == {"hflip", "vflip"}


def test_chiral_parts_get_no_reflection(build_policy):
    policy = build_policy(["left-edged", "right-edged"], unmarked_count=2)
    assert policy.is_crop_sensitive and not get_enabled(policy) & REFLECTIONS


def test_too_few_images_enable_no_augmentation(build_policy):
    assert not get_enabled(build_policy(COLORS, images_per_class=2))


def test_options_override_the_invariance_test(build_policy):
    policy = build_policy(["left", "right"], flips="both", crop=0.9, camera=False, rotation=10)
    assert get_enabled(policy) == {"hflip", "vflip", "crop"}
    assert policy.augmentation.min_crop_fraction == 0.9
    assert policy.augmentation.max_rotation_degrees == 10
    assert not get_enabled(build_policy(COLORS, flips="none", crop=1, camera=False))
