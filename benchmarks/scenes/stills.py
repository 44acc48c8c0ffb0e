"""Generate synthetic 1080p RGB stills: cutouts composited on backgrounds, and empty patches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from benchmarks.scenes.cutouts import Cutout
from dualview.arrays import Box, Pixels
from dualview.imaging.boxes import compute_area, compute_intersection
from dualview.imaging.images import read_image
from dualview.imaging.resample import resize

BACKGROUND_DIRECTORY = Path("/usr/share/backgrounds/mate/nature")
WIDTH, HEIGHT = 1920, 1080
OBJECT_SIZES = 540, 270, 160  # the longer side of the box, in pixels
PATCH_SIZE_RANGE = 200, 720
EDGE_BLUR_SIGMA = 0.8  # pixels; imitates lens blur at the mask's edge


@dataclass(frozen=True)
class Scene:
    """A frame with one object, and that object's label and box."""

    frame: Pixels
    label: str
    box: Box


def read_backgrounds(directory: Path = BACKGROUND_DIRECTORY) -> list[Pixels]:
    """Return every JPEG in `directory` as a 1080p frame."""
    paths = sorted(directory.glob("*.jpg"))
    if not paths:
        raise FileNotFoundError(
            f"{directory} has no JPEG backgrounds; run apt install mate-backgrounds"
        )
    return [crop_to_frame(read_image(path)) for path in paths]


def read_background(name: str) -> Pixels:
    """Return one photograph of `BACKGROUND_DIRECTORY` as a 1080p frame."""
    return crop_to_frame(read_image(BACKGROUND_DIRECTORY / f"{name}.jpg"))


def crop_to_frame(image: Pixels) -> Pixels:
    """Resize `image` to cover a 1080p frame, and crop its centre."""
    scale = max(WIDTH / image.shape[1], HEIGHT / image.shape[0])
    height, width = (round(side * scale) for side in image.shape[:2])
    top, left = (height - HEIGHT) // 2, (width - WIDTH) // 2
    return resize(image, width, height)[top : top + HEIGHT, left : left + WIDTH].copy()


def generate_scenes(
    cutouts: Sequence[Cutout], backgrounds: Sequence[Pixels], object_size: int, seed: int = 0
) -> Iterator[Scene]:
    """Yield one scene per cutout. For one `seed`, its background is the same at every size."""
    for index, cutout in enumerate(cutouts):
        rng = np.random.default_rng([seed, index])
        yield compose_scene(
            cutout, backgrounds[int(rng.integers(len(backgrounds)))], object_size, rng
        )


def compose_scene(cutout: Cutout, background: Pixels, object_size: int, rng: Generator) -> Scene:
    """Composite `cutout` at a random position, with a longer side of `object_size` pixels."""
    foreground = resize_cutout(cutout, object_size)
    frame = background.copy()
    box = sample_box(frame, foreground.shape[1], foreground.shape[0], rng)
    composite_foreground(frame, foreground, box[0], box[1])
    return Scene(frame, cutout.label, box)


def resize_cutout(cutout: Cutout, object_size: int) -> Pixels:
    scale = object_size / max(cutout.pixels.shape[:2])
    height, width = (round(side * scale) for side in cutout.pixels.shape[:2])
    return resize(cutout.pixels, width, height)


def composite_foreground(frame: Pixels, foreground: Pixels, left: int, top: int) -> None:
    """Composite an RGBA `foreground` onto `frame` in place, clipping it at the frame's edges."""
    box = left, top, left + foreground.shape[1], top + foreground.shape[0]
    x0, y0, x1, y1 = visible_box = compute_intersection(box, (0, 0, frame.shape[1], frame.shape[0]))
    if not compute_area(visible_box):
        return
    alpha = foreground[..., 3].astype(np.float32) / 255
    opacity = cv2.GaussianBlur(alpha, (0, 0), EDGE_BLUR_SIGMA, borderType=cv2.BORDER_CONSTANT)
    visible_slice = np.s_[y0 - top : y1 - top, x0 - left : x1 - left]
    destination = frame[y0:y1, x0:x1]
    destination[:] = cv2.blendLinear(
        foreground[visible_slice][..., :3],
        destination,
        opacity[visible_slice],
        1 - opacity[visible_slice],
    )


def sample_empty_patches(
    backgrounds: Sequence[Pixels], count: int, seed: int = 0
) -> Iterator[Pixels]:
    """Yield `count` random squares, cycling through the backgrounds."""
    rng = np.random.default_rng(seed)
    for index in range(count):
        background = backgrounds[index % len(backgrounds)]
        side = int(rng.integers(*PATCH_SIZE_RANGE))
        x0, y0, x1, y1 = sample_box(background, side, side, rng)
        yield background[y0:y1, x0:x1]


def sample_box(frame: Pixels, width: int, height: int, rng: Generator) -> Box:
    left = int(rng.integers(frame.shape[1] - width + 1))
    top = int(rng.integers(frame.shape[0] - height + 1))
    return left, top, left + width, top + height
