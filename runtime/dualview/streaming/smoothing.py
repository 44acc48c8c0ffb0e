"""Temporal smoothing of predictions."""

import math

from dualview.inference.prediction import Prediction, average_predictions


class Smoother:
    """An exponential moving average of predictions.

    The weights depend on the frames' timestamps, so the response is independent of the frame rate.

    Args:
        time_constant_seconds: Time in which a prediction's weight decays to 1/e. 0 disables
            smoothing.
    """

    def __init__(self, time_constant_seconds: float) -> None:
        self.time_constant_seconds = time_constant_seconds
        self.last_time = -math.inf
        self.average: Prediction | None = None

    def __call__(self, prediction: Prediction, time: float) -> Prediction:
        """Add the `prediction` for the frame at `time` seconds, and return the new average."""
        elapsed_seconds = time - self.last_time
        self.last_time = time
        if self.average and self.time_constant_seconds:
            previous_weight = math.exp(-elapsed_seconds / self.time_constant_seconds)
            prediction = average_predictions(self.average, prediction, previous_weight)
        self.average = prediction
        return prediction
