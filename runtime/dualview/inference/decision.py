"""The decision rule: when to run the local view, how to fuse views, and when to return unknown.

Inference calls its methods in stages. Evaluation, training and export apply it to stored outputs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dualview.arrays import BoolArray, Floats, fuse
from dualview.formats.spec import ModelSpec

OOD_THRESHOLD = 1.0  # a greater distance is out of distribution (OOD)
OOD_ESCALATION_THRESHOLD = 0.85  # a greater global distance escalates at any confidence
BURST_FRAMES = 30  # the token bucket holds the allowance of this many frames
Doubles = NDArray[np.float64]


class ViewScores(NamedTuple):
    """One view's outputs for a batch."""

    probabilities: Floats  # B, C
    distances: Floats  # B; 0 for a model without OOD detection


class TopScores(NamedTuple):
    """Each sample's highest probability and OOD distance."""

    confidences: ArrayLike  # B
    distances: ArrayLike  # B


class Decisions(NamedTuple):
    escalated: BoolArray  # B
    distances: Doubles  # B: the value that was compared with OOD_THRESHOLD
    accepted: BoolArray  # B: False where the result is unknown


@dataclass(frozen=True)
class DecisionRule:
    threshold: float = 0.0
    local_weight: float = 0.5
    min_confidence: float = 0.0
    closed_set: bool = False

    @classmethod
    def from_spec(
        cls, spec: ModelSpec, *, min_confidence: float = 0.0, closed_set: bool = False
    ) -> "DecisionRule":
        threshold = spec.threshold if spec.dual_view else 0.0
        return cls(threshold, spec.local_weight, min_confidence, closed_set or not spec.open_set)

    def mask_distances(self, distances: ArrayLike) -> Doubles:
        """Return `distances`, or zeros if `closed_set` disables OOD detection."""
        values = np.asarray(distances, np.float64)
        return np.zeros_like(values) if self.closed_set else values

    def should_escalate(self, confidences: ArrayLike, distances: ArrayLike) -> BoolArray:
        """Return a mask of the samples that need the local view.

        True where `confidence < threshold` or `distance > OOD_ESCALATION_THRESHOLD`.
        `threshold=0` disables escalation; `threshold=1` escalates every sample, even one whose
        softmax has rounded to 1.
        """
        is_low_confidence = np.asarray(confidences, np.float32) < np.float32(self.threshold)
        is_near_ood = self.mask_distances(distances) > OOD_ESCALATION_THRESHOLD
        mask: BoolArray = (is_low_confidence | is_near_ood | (self.threshold >= 1)) & (
            self.threshold > 0
        )
        return mask

    def fuse_probabilities(self, global_view: Floats, local_view: Floats) -> Floats:
        return fuse(global_view, local_view, self.local_weight)

    def fuse_distances(self, global_view: ArrayLike, local_view: ArrayLike) -> Doubles:
        """Return the distances of escalated samples.

        The crop can miss the object, so a global distance within OOD_ESCALATION_THRESHOLD keeps
        the sample in distribution whatever its local distance.
        """
        scaled = self.mask_distances(global_view) / OOD_ESCALATION_THRESHOLD
        return np.minimum(self.mask_distances(local_view), scaled)

    def is_accepted(self, confidences: ArrayLike, distances: ArrayLike) -> BoolArray:
        """Return a mask of the samples that get a label."""
        is_confident = np.asarray(confidences, np.float64) >= self.min_confidence
        mask: BoolArray = is_confident & (self.mask_distances(distances) <= OOD_THRESHOLD)
        return mask

    def decide_top(self, global_view: TopScores, both_views: TopScores) -> Decisions:
        """Apply the rule. `both_views` has the fused confidences and the local distances."""
        escalated = self.should_escalate(*global_view)
        fused_distances = self.fuse_distances(global_view.distances, both_views.distances)
        distances = np.where(escalated, fused_distances, self.mask_distances(global_view.distances))
        confidences = np.where(escalated, both_views.confidences, global_view.confidences)
        return Decisions(escalated, distances, self.is_accepted(confidences, distances))

    def decide_batch(
        self, global_view: ViewScores, local_view: ViewScores
    ) -> tuple[NDArray[np.intp], Decisions]:
        """Return each sample's best class and the decisions, as the cascade does without search.

        For a single-view model, pass the global view twice.
        """
        fused = self.fuse_probabilities(global_view.probabilities, local_view.probabilities)
        decisions = self.decide_top(
            TopScores(global_view.probabilities.max(1), global_view.distances),
            TopScores(fused.max(1), local_view.distances),
        )
        global_ids = global_view.probabilities.argmax(1)
        return np.where(decisions.escalated, fused.argmax(1), global_ids), decisions


class EscalationRateLimiter:
    """A token bucket that limits escalations to the fraction `max_rate` of all frames."""

    def __init__(self, max_rate: float) -> None:
        self.max_rate = max_rate
        self.token_count = 0.0

    def add_tokens(self, frame_count: int) -> None:
        self.token_count = (
            min(self.token_count, max(1.0, self.max_rate * BURST_FRAMES))
            + self.max_rate * frame_count
        )

    def select_indices(self, candidates: list[int], confidences: Sequence[float]) -> list[int]:
        """Spend one token on each of the least confident `candidates`, and return those."""
        selected = sorted(candidates, key=confidences.__getitem__)[: int(self.token_count + 1e-9)]
        self.token_count -= len(selected)
        return selected
