"""`TrackState` transitions, driven through `TrackedObject.add_prediction`."""

from itertools import pairwise, product

import numpy as np
import pytest

from dualview.inference.prediction import Prediction
from dualview.streaming.motion.regions import MotionRegion
from dualview.streaming.tracking.config import TrackingConfig
from dualview.streaming.tracking.track import Track
from dualview.streaming.tracking.track_state import TrackState
from dualview.streaming.tracking.tracked_object import TrackedObject

BOX = (0, 0, 10, 10)
INPUTS = {  # top-1 probability, OOD distance
    "high": (0.99, 0.5),
    "medium": (0.9, 0.5),
    "low": (0.6, 0.5),
    "marginal": (0.99, 0.95),
    "ood": (0.99, 1.5),
}


def trace_states(input_names, config):
    """Return a new object's initial state, and its state after each prediction."""
    region = MotionRegion(BOX, 100, np.zeros(3, np.float32), 5000)
    obj = TrackedObject(Track(region, np.zeros((10, 10, 3), np.float32), 0, config), config)
    states = [obj.state]
    for time, name in enumerate(input_names):
        probability, distance = INPUTS[name]
        prediction = Prediction(BOX, [0, 1], [probability, 1 - probability], distance, distance)
        obj.add_prediction(prediction, time)
        states.append(obj.state)
    return states


@pytest.mark.parametrize(
    ("inputs", "expected", "overrides"),
    [
        ("high", "CLASSIFIED", {}),
        ("medium medium", "PROVISIONAL CLASSIFIED", {}),
        ("low low low low", "PROVISIONAL PROVISIONAL PROVISIONAL CLASSIFIED", {}),
        ("high low", "CLASSIFIED PROVISIONAL", {}),
        ("marginal marginal", "TENTATIVE CLASSIFIED", {}),
        ("ood ood high", "SUSPECTED_OOD OOD CLASSIFIED", {}),
        ("marginal ood marginal ood", "TENTATIVE SUSPECTED_OOD TENTATIVE OOD", {}),
        # After the initial predictions, a single one no longer confirms the object.
        ("ood ood ood ood high high", "SUSPECTED_OOD OOD OOD OOD TENTATIVE CLASSIFIED", {}),
        ("high ood high", "CLASSIFIED SUSPECTED_LOST CLASSIFIED", {}),
        ("high ood ood high", "CLASSIFIED SUSPECTED_LOST LOST CLASSIFIED", {}),
        ("low ood ood ood", "PROVISIONAL SUSPECTED_LOST SUSPECTED_LOST LOST", {}),
        ("medium", "CLASSIFIED", {"single_prediction_confidence": 0.9}),
        ("low low", "PROVISIONAL CLASSIFIED", {"max_initial_prediction_count": 2}),
        ("ood high ood", "OOD CLASSIFIED LOST", {"ood_confirmation_count": 1}),
    ],
)
def test_prediction_sequence_gives_expected_states(inputs, expected, overrides):
    states = trace_states(inputs.split(), TrackingConfig(**overrides))
    assert [state.name for state in states] == ["TENTATIVE", *expected.split()]


def test_invariants_hold_for_every_sequence_of_five_predictions():
    config = TrackingConfig()
    reached_states = set()
    for input_names in product(INPUTS, repeat=5):
        states = trace_states(input_names, config)
        reached_states.update(states)
        for name, (previous, current) in zip(input_names, pairwise(states), strict=True):
            assert current.is_latest_ood == (name == "ood")
            assert current.is_confirmed or not previous.is_confirmed
    assert reached_states == set(TrackState)


def test_only_classified_ood_and_lost_are_settled():
    assert {state.name for state in TrackState if state.is_settled} == {"CLASSIFIED", "OOD", "LOST"}
