"""Array type aliases, softmax and probability fusion."""

from typing import cast

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
Floats = NDArray[np.float32]
Ints = NDArray[np.int32]
BoolArray = NDArray[np.bool_]
Box = tuple[int, int, int, int]  # x0, y0, x1, y1 in pixels; x1 and y1 are exclusive


def softmax(logits: Floats) -> Floats:
    with np.errstate(invalid="ignore"):
        weights = np.exp(logits - logits.max(-1, keepdims=True))
    return cast(Floats, weights / weights.sum(-1, keepdims=True))


def fuse(global_view: Floats, local_view: Floats, local_weight: float) -> Floats:
    """Return the weighted mean of the global and local views' class probabilities."""
    return (1 - local_weight) * global_view + local_weight * local_view
