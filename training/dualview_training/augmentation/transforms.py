"""Geometric and photometric augmentations of training images.

They use only the image's own pixels and drawn shapes, so no other class can appear in the result.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import cast

import cv2
import numpy as np
from numpy.random import Generator

from dualview.arrays import Floats, Pixels
from dualview.imaging.resample import resize

ZOOM_OUT_SCALE_RANGE = 0.3, 0.9  # relative to the largest size that fits the canvas
CANVAS_ASPECT_RANGE = 1.0, 16 / 9
CANVAS_HEIGHT_FACTOR = 2.5  # relative to the input size
FEATHER_FRACTION = 0.08  # of the image's side; more would fade a defect at the edge
DEGRADED_SIZE_RANGE = 0.5, 1.3  # of the shorter side, relative to the input size
MIN_CROP_FRACTION = 0.65
PADDING_RANGE = -0.02, 0.06  # as a fraction of the side; a negative value means no padding
# Dirichlet parameters of the red, green and blue weights. Infrared is closest to the red channel.
GRAYSCALE_CONCENTRATIONS = 2, 2, 0.6
PROBABILITIES = {
    "crop": 1.0,
    "hflip": 0.5,
    "vflip": 0.5,
    "zoom_out": 0.35,
    "degrade": 0.4,
    "exposure_jitter": 0.5,
    "pad": 1.0,
    "transpose": 0.5,
    "grayscale": 0.15,
}


@dataclass(frozen=True)
class Augmentation:
    """The probability of each transform, and their parameters. `policy.py` selects them.

    Attributes:
        crop: Random crop.
        hflip: Horizontal flip.
        vflip: Vertical flip.
        zoom_out: Downscale the image and paste it on a larger, cluttered background.
        degrade: Blur, noise and JPEG compression, for images that are not zoomed out.
        exposure_jitter: Random gamma and gain.
        pad: Reflection padding, which shifts and shrinks the content without removing any.
        transpose: Swap rows and columns. With both flips, this gives every 90-degree rotation.
        grayscale: A random mixture of the channels, as from a camera in infrared mode.
        min_crop_fraction: The minimum fraction of each side that a crop keeps.
        max_rotation_degrees: The maximum rotation in either direction. 0 disables rotation.
        excluded_labels: For each transform's name, the labels that it is never applied to.
    """

    crop: float = PROBABILITIES["crop"]
    hflip: float = PROBABILITIES["hflip"]
    vflip: float = 0
    zoom_out: float = PROBABILITIES["zoom_out"]
    degrade: float = PROBABILITIES["degrade"]
    exposure_jitter: float = PROBABILITIES["exposure_jitter"]
    pad: float = 0
    transpose: float = 0
    grayscale: float = 0
    min_crop_fraction: float = MIN_CROP_FRACTION
    max_rotation_degrees: float = 0
    excluded_labels: Mapping[str, frozenset[str]] = field(default_factory=dict)

    @staticmethod
    def create_identity() -> "Augmentation":
        return Augmentation(crop=0, hflip=0, zoom_out=0, degrade=0, exposure_jitter=0)

    def copy_for_calibration(self) -> "Augmentation":
        """Disable the transforms that obscure the object, which would inflate the OOD limit."""
        return replace(self, zoom_out=0, degrade=0, grayscale=0)

    def is_enabled(self) -> bool:
        return bool(self.max_rotation_degrees) or any(getattr(self, n) for n in PROBABILITIES)

    def apply(self, image: Pixels, input_size: int, rng: Generator, label: str = "") -> Pixels:
        """Return a randomly augmented `image`, whose shape may differ.

        Args:
            image: An RGB image.
            input_size: The network's input side in pixels, which scales `zoom_out` and `degrade`.
            rng: The source of randomness. Seeded results depend on the order of the transforms.
            label: The image's label, to look up in `excluded_labels`.
        """

        def should_apply(name: str) -> bool:
            is_selected: bool = rng.random() < getattr(self, name)
            return is_selected and label not in self.excluded_labels.get(name, ())

        if max_degrees := self.max_rotation_degrees:
            image = rotate_image(image, rng.uniform(-max_degrees, max_degrees))
        if should_apply("crop"):
            rows, columns = (self.sample_crop_slice(length, rng) for length in image.shape[:2])
            image = image[rows, columns]
        if should_apply("hflip"):
            image = cast(Pixels, cv2.flip(image, 1))
        if should_apply("vflip"):
            image = cast(Pixels, cv2.flip(image, 0))
        if should_apply("zoom_out"):
            image = zoom_out_image(image, round(CANVAS_HEIGHT_FACTOR * input_size), rng)
        elif should_apply("degrade"):
            image = degrade_image(image, input_size, rng)
        if should_apply("exposure_jitter"):
            image = jitter_exposure(image, rng)
        if should_apply("pad"):
            image = pad_image(image, rng)
        if should_apply("transpose"):
            image = cast(Pixels, cv2.transpose(image))
        if should_apply("grayscale"):
            image = remove_color(image, rng)
        return image

    def sample_crop_slice(self, length: int, rng: Generator) -> slice:
        crop_length = max(1, round(length * rng.uniform(self.min_crop_fraction, 1)))
        start = int(rng.integers(length - crop_length + 1))
        return slice(start, start + crop_length)


def rotate_image(image: Pixels, degrees: float) -> Pixels:
    """Rotate `image` on a canvas that is large enough to keep its corners."""
    size = np.array(image.shape[1::-1])
    matrix = cv2.getRotationMatrix2D(((size - 1) / 2).tolist(), degrees, 1)
    canvas_size = np.maximum(np.abs(matrix[:, :2]) @ size, 1).round().astype(int)
    matrix[:, 2] += (canvas_size - size) / 2
    fill_color = cv2.mean(image)
    return cast(Pixels, cv2.warpAffine(image, matrix, canvas_size.tolist(), borderValue=fill_color))


def pad_image(image: Pixels, rng: Generator) -> Pixels:
    sides = np.repeat(image.shape[:2], 2)
    top, bottom, left, right = (rng.uniform(*PADDING_RANGE, 4).clip(0) * sides).astype(int).tolist()
    return cast(Pixels, cv2.copyMakeBorder(image, top, bottom, left, right, cv2.BORDER_REFLECT))


def zoom_out_image(image: Pixels, canvas_height: int, rng: Generator) -> Pixels:
    """Blend `image`, at a random scale and position, into a synthetic background."""
    canvas_width = round(canvas_height * rng.uniform(*CANVAS_ASPECT_RANGE))
    canvas = draw_background(image, canvas_width, canvas_height, rng)
    max_scale = min(canvas_width / image.shape[1], canvas_height / image.shape[0])
    scale = max_scale * rng.uniform(*ZOOM_OUT_SCALE_RANGE)
    height, width = (max(1, round(side * scale)) for side in image.shape[:2])
    top, left = rng.integers(canvas_height - height + 1), rng.integers(canvas_width - width + 1)
    region = canvas[top : top + height, left : left + width]
    opacity = np.outer(build_feather_ramp(height), build_feather_ramp(width)).astype(np.float32)
    region[:] = cv2.blendLinear(resize(image, width, height), region, opacity, 1 - opacity)
    return canvas


def build_feather_ramp(length: int) -> Floats:
    """Return opacities that rise from 0 at both ends to 1 over `FEATHER_FRACTION` of `length`."""
    position = (np.arange(length) + 0.5) / length
    return cast(Floats, np.minimum(np.minimum(position, 1 - position) / FEATHER_FRACTION, 1))


def draw_background(image: Pixels, width: int, height: int, rng: Generator) -> Pixels:
    """Tile a corner of `image`, which rarely contains the object, and add random clutter."""
    row_count, column_count = (
        max(1, round(side * rng.uniform(0.15, 0.3))) for side in image.shape[:2]
    )
    flipped = image[:: rng.choice([-1, 1]), :: rng.choice([-1, 1])]
    corner = np.ascontiguousarray(flipped[:row_count, :column_count])
    scale = height / max(row_count, column_count) * rng.uniform(0.25, 1)
    matrix = cv2.getRotationMatrix2D((0, 0), rng.uniform(0, 360), scale)
    canvas = cv2.warpAffine(corner, matrix, (width, height), borderMode=cv2.BORDER_REFLECT)
    if rng.random() < 0.5:
        canvas = cv2.transform(canvas, np.diag(rng.uniform(0.5, 1.5, 3)))
    if rng.random() < 0.5:
        for _ in range(rng.integers(10, 80)):
            center = rng.integers((width, height))
            color = canvas[center[1], center[0]] * rng.uniform(0.5, 1.5) + rng.normal(0, 20, 3)
            axes = height * np.exp(rng.uniform(np.log(0.005), np.log(0.4), 2))
            ellipse = center.tolist(), axes.tolist(), rng.uniform(0, 180)
            cv2.ellipse(canvas, ellipse, color.clip(0, 255).tolist(), -1)
    return cast(Pixels, canvas)


def degrade_image(image: Pixels, input_size: int, rng: Generator) -> Pixels:
    """Downscale and blur `image`, add noise, and compress it as a JPEG."""
    height, width = image.shape[:2]
    scale = min(1, input_size * rng.uniform(*DEGRADED_SIZE_RANGE) / min(height, width))
    downscaled = resize(image, max(1, round(width * scale)), max(1, round(height * scale)))
    blurred = cv2.GaussianBlur(downscaled, (0, 0), rng.uniform(0.1, 0.8))
    noisy = blurred + rng.standard_normal(blurred.shape, np.float32) * rng.uniform(0, 6)
    quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(35, 95))]
    _, encoded = cv2.imencode(".jpg", noisy.clip(0, 255).astype(np.uint8), quality)
    return cast(Pixels, cv2.imdecode(encoded, cv2.IMREAD_COLOR))


def jitter_exposure(image: Pixels, rng: Generator) -> Pixels:
    """Apply a random gamma and gain."""
    levels = np.linspace(0, 1, 256) ** np.exp(rng.uniform(-0.2, 0.2))
    table = (255 * levels * np.exp(rng.uniform(-0.3, 0.2))).clip(0, 255).round()
    return cast(Pixels, cv2.LUT(image, table.astype(np.uint8)))


def remove_color(image: Pixels, rng: Generator) -> Pixels:
    """Replace each channel with one random mixture of the three."""
    weights = rng.dirichlet(GRAYSCALE_CONCENTRATIONS)
    return cast(Pixels, cv2.transform(np.ascontiguousarray(image), np.tile(weights, (3, 1))))
