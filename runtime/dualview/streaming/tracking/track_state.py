"""The classification state of a tracked object, and its transition function."""

from dataclasses import dataclass
from enum import Enum, auto

from dualview.inference.decision import OOD_ESCALATION_THRESHOLD
from dualview.inference.prediction import Prediction
from dualview.streaming.tracking.config import TrackingConfig


class TrackState(Enum):
    """What the predictions so far establish about an object. OOD means out of distribution.

                            latest prediction in distribution    latest prediction OOD
                            unsettled       settled              unsettled         settled
        not confirmed       TENTATIVE                            SUSPECTED_OOD     OOD
        confirmed           PROVISIONAL     CLASSIFIED           SUSPECTED_LOST    LOST

    An object starts as TENTATIVE. Only predictions change the state, and none returns it to the
    first row: a LOST object is removed instead, when `TrackedObject.has_label_expired`.
    """

    TENTATIVE = auto()  # no prediction yet, or one in-distribution prediction that needs a second
    SUSPECTED_OOD = auto()
    OOD = auto()  # none of the model's classes
    PROVISIONAL = auto()  # one of the model's classes, with low confidence in which
    CLASSIFIED = auto()
    SUSPECTED_LOST = auto()
    LOST = auto()  # no longer recognised: it may have turned away, or left only a residual region

    @property
    def is_confirmed(self) -> bool:
        """Whether the object has been established as one of the model's classes."""
        return self not in _UNCONFIRMED_STATES

    @property
    def is_settled(self) -> bool:
        """Whether the object needs no further inference until it changes."""
        return self in _SETTLED_STATES

    @property
    def is_latest_ood(self) -> bool:
        """Whether the latest prediction was OOD."""
        return self in _LATEST_OOD_STATES


_UNCONFIRMED_STATES = TrackState.TENTATIVE, TrackState.SUSPECTED_OOD, TrackState.OOD
_SETTLED_STATES = TrackState.OOD, TrackState.CLASSIFIED, TrackState.LOST
_LATEST_OOD_STATES = (
    TrackState.SUSPECTED_OOD,
    TrackState.OOD,
    TrackState.SUSPECTED_LOST,
    TrackState.LOST,
)


@dataclass
class PredictionCounts:
    """Counts of one object's predictions."""

    total: int = 0
    averaged: int = 0  # in-distribution predictions in the object's mean prediction
    consecutive_ood: int = 0  # since the last in-distribution prediction


def compute_next_state(
    state: TrackState,
    prediction: Prediction,
    counts: PredictionCounts,
    mean_confidence: float,
    config: TrackingConfig,
) -> TrackState:
    """Return the state of an object after a new prediction.

    Args:
        state: The state before `prediction`.
        prediction: The new prediction.
        counts: The object's counts, including `prediction`.
        mean_confidence: Top-1 probability of the object's updated mean prediction.
        config: Tuning parameters.
    """
    is_at_prediction_limit = counts.total >= config.max_initial_prediction_count
    is_ood_repeated = counts.consecutive_ood >= config.ood_confirmation_count
    if not state.is_confirmed:
        if not prediction.in_distribution:
            is_ood = is_ood_repeated or is_at_prediction_limit
            return TrackState.OOD if is_ood else TrackState.SUSPECTED_OOD
        # An OOD object that stays is classified many times, so some prediction will pass by
        # chance. A single prediction therefore confirms only if it is early and has a wide margin.
        is_conclusive = (
            prediction.distance <= OOD_ESCALATION_THRESHOLD
            and counts.total <= config.max_initial_prediction_count
        )
        if not is_conclusive and counts.averaged == 1:
            return TrackState.TENTATIVE
    required_confidence = (
        config.single_prediction_confidence
        if counts.averaged == 1
        else config.mean_prediction_confidence
    )
    is_class_settled = mean_confidence >= required_confidence or is_at_prediction_limit
    if prediction.in_distribution:
        return TrackState.CLASSIFIED if is_class_settled else TrackState.PROVISIONAL
    return TrackState.LOST if is_ood_repeated and is_class_settled else TrackState.SUSPECTED_LOST
