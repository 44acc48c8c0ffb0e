"""Synthetic negative images, which contain no object and should be classified as unknown."""

from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from torch import Tensor

from dualview.arrays import Pixels
from dualview.datasets import Sample
from dualview.imaging.resample import resize
from dualview_training.engine.forward import TrainingForward
from dualview_training.engine.validation import predict_samples

NEGATIVE_COUNT = 32
OCTAVE_CYCLE = 8  # an image has from 1 octave, a blank frame, up to this many
PERSISTENCE = 0.7  # the amplitude of each octave, relative to the one before


def draw_negative(index: int, size: int) -> Pixels:
    """Return a flat colour with fractal noise, which resembles sky, foliage or a wall."""
    rng = np.random.default_rng(index)
    image = np.full((size, size, 3), rng.uniform(30, 225) + rng.normal(0, 30, 3))
    for octave in range(1, 1 + index % OCTAVE_CYCLE):
        shape = 2**octave, 2**octave
        cells = rng.integers(0, 192, (*shape, 1)) + rng.integers(0, 64, (*shape, 3))
        image += PERSISTENCE**octave * (resize(cells.astype(np.uint8), size, size) - 127.0)
    return image.clip(0, 255).astype(np.uint8)


def embed_negatives(model: TrainingForward) -> list[Tensor]:
    """Return each view's embeddings of NEGATIVE_COUNT synthetic images."""
    spec = model.network.spec
    with TemporaryDirectory() as directory:
        samples = [
            Sample(Path(directory, f"{i}.png"), spec.labels[0]) for i in range(NEGATIVE_COUNT)
        ]
        for index, sample in enumerate(samples):
            encoded = cv2.imencode(".png", draw_negative(index, spec.max_input_size))[1]
            sample.path.write_bytes(encoded.tobytes())
        return predict_samples(model, samples, worker_count=0).embeddings
