"""The accuracy and speed of one deployed model."""

from dataclasses import dataclass

import numpy as np

ACCURACY_TOLERANCE = 0.5  # percentage points of top-1


@dataclass(frozen=True, eq=False)
class Measurement:
    """One model's accuracy and time at one precision.

    Attributes:
        model: The display name. Its first word is the family, such as "dual" or "ViT-S".
        is_correct: One element per image: a boolean, or its mean over seeds.
    """

    model: str
    precision: str
    is_correct: np.ndarray
    ms_per_frame: float

    @property
    def top1(self) -> float:
        """The top-1 accuracy, in percent."""
        return 100 * float(self.is_correct.mean())

    @property
    def family(self) -> str:
        return self.model.split()[0]

    @property
    def is_dual(self) -> bool:
        return self.family == "dual"

    def is_as_accurate_as(self, other: "Measurement") -> bool:
        """Return whether top-1 is at most `ACCURACY_TOLERANCE` below that of `other`."""
        return self.top1 >= other.top1 - ACCURACY_TOLERANCE - 1e-9

    def __str__(self) -> str:
        return f"{self.top1:.1f}%, {self.ms_per_frame:.3g} ms"
