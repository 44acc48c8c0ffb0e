"""The cascade's requests and predictions, and their conversion to results."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from dualview.arrays import Box
from dualview.imaging.frames import Frame
from dualview.inference.decision import OOD_THRESHOLD, DecisionRule
from dualview.results import Candidate, Result

MIN_PROBABILITY = 1e-4


class SearchMode(Enum):
    """How to search an ROI for a small object. See `search.needs_search` for when."""

    NONE = auto()
    ZOOM = auto()  # zoom into the attended region
    TILED = auto()  # zoom, then classify overlapping tiles
    ALL_OBJECTS = auto()  # find every object, and return them in `Prediction.objects`


class RoiRequest(NamedTuple):
    """A region of interest (ROI) to classify, in frame pixels."""

    roi: Box
    search_mode: SearchMode = SearchMode.NONE
    max_escalation_distance: float = math.inf  # a greater OOD distance prevents escalation
    needs_crop: bool = False  # escalate at any confidence, to locate the object


class FrameRequest(NamedTuple):
    frame: Frame
    rois: Sequence[RoiRequest]
    is_rate_limited: bool = True  # whether an `EscalationRateLimiter` applies to it


@dataclass(slots=True)
class Prediction:
    """The cascade's output for one ROI. A distance above 1 is out of distribution (OOD)."""

    roi: Box
    class_ids: list[int]  # in descending order of probability
    probabilities: list[float]
    global_distance: float
    distance: float  # fused from both views if escalated, otherwise `global_distance`
    crop: Box | None = None  # the local view's box, if escalated
    forward_pass_count: int = 1  # including the passes of a search
    latency_ms: float = 0.0
    objects: tuple["Prediction", ...] = ()  # from `SearchMode.ALL_OBJECTS`, each with its `crop`

    @property
    def in_distribution(self) -> bool:
        return self.distance <= OOD_THRESHOLD


def average_predictions(
    previous: Prediction, current: Prediction, previous_weight: float
) -> Prediction:
    """Return `current` with its probabilities and distance averaged with those of `previous`.

    `previous` has the weight `previous_weight`, and `current` has `1 - previous_weight`.
    """
    pairs = zip(previous.class_ids, previous.probabilities, strict=True)
    scores = {
        class_id: previous_weight * score
        for class_id, score in pairs
        if previous_weight * score > MIN_PROBABILITY
    }
    for class_id, probability in zip(current.class_ids, current.probabilities, strict=True):
        scores[class_id] = scores.get(class_id, 0) + (1 - previous_weight) * probability
    ranked = sorted(scores, key=lambda class_id: -scores[class_id])[: len(current.class_ids)]
    return replace(
        current,
        class_ids=ranked,
        probabilities=[scores[class_id] for class_id in ranked],
        distance=previous_weight * previous.distance + (1 - previous_weight) * current.distance,
    )


@dataclass(frozen=True)
class Postprocessor:
    """Converts predictions to results: looks up labels, and applies the acceptance rule."""

    labels: Sequence[str]
    top_k: int
    min_confidence: float

    @cached_property
    def rule(self) -> DecisionRule:
        """The last stage only: the cascade has already escalated, fused and masked distances."""
        return DecisionRule(min_confidence=self.min_confidence)

    def get_top_candidates(self, prediction: Prediction) -> tuple[Candidate, ...]:
        labels = map(self.labels.__getitem__, prediction.class_ids[: self.top_k])
        return tuple(map(Candidate, labels, prediction.class_ids, prediction.probabilities))

    def is_accepted(self, prediction: Prediction) -> bool:
        return bool(self.rule.is_accepted(prediction.probabilities[0], prediction.distance))

    def build_result(self, prediction: Prediction) -> Result:
        top = self.get_top_candidates(prediction)
        is_accepted = self.is_accepted(prediction)
        return Result(
            label=top[0].label if is_accepted else None,
            class_id=top[0].class_id if is_accepted else None,
            confidence=top[0].confidence,
            top=top,
            views=1 if prediction.crop is None else 2,
            box=prediction.crop,
            latency_ms=prediction.latency_ms,
            looks=prediction.forward_pass_count,
        )
