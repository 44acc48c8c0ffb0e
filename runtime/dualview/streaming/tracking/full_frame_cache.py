"""The prediction for a source's full frame, cached until the frame changes."""

import math

from dualview.arrays import Floats, Pixels
from dualview.inference.prediction import Prediction
from dualview.streaming.motion.image_ops import compute_max_difference
from dualview.streaming.smoothing import Smoother
from dualview.streaming.tracking.config import TrackingConfig
from dualview.streaming.tracking.task import Task


class FullFrameCache:
    """The latest full-frame prediction. Images are downscaled frames, and times are in seconds.

    Args:
        smoothing_seconds: Time constant of `get_smoothed_prediction`. 0 disables smoothing.
        config: Tuning parameters.
    """

    def __init__(self, smoothing_seconds: float, config: TrackingConfig) -> None:
        self.config = config
        self.smoother = Smoother(smoothing_seconds)
        self.prediction: Prediction | None = None
        self.reference_image: Floats | None = None  # at the last inference
        self.last_inference_at = -math.inf
        self.frames_since_inference = 0

    @property
    def in_distribution(self) -> bool:
        return self.prediction is not None and self.prediction.in_distribution

    def needs_inference(
        self, image: Floats, ignored: Pixels, time: float, task: Task, is_shedding: bool
    ) -> bool:
        """Return whether the prediction is stale. Call it once per frame: it counts frames.

        Args:
            image: The current frame.
            ignored: Non-zero at the pixels whose changes do not count.
            time: The frame's timestamp.
            task: The source's task. For "objects", the prediction only fills the result of an
                empty frame, and is stored as out of distribution unless the model is closed-set.
            is_shedding: Whether to treat an undecided task as "objects", which costs less.
        """
        config = self.config
        self.frames_since_inference += 1
        age_seconds = time - self.last_inference_at
        is_object_task = task == "objects" or (task == "auto" and is_shedding)
        if is_object_task and not self.in_distribution:
            return age_seconds >= config.reclassification_interval_seconds
        if self.reference_image is None or age_seconds >= config.full_frame_refresh_seconds:
            return True
        if task == "auto" and not self.in_distribution:
            return False  # changes in such a frame are classified as tracked objects
        difference = compute_max_difference(image, self.reference_image)
        difference[ignored > 0] = 0
        changed_count = int((difference > config.full_frame_difference_levels).sum())
        return changed_count >= config.full_frame_large_change_fraction * difference.size or (
            changed_count >= config.full_frame_small_change_pixels
            and self.frames_since_inference >= config.full_frame_small_change_frame_count
        )

    def store_prediction(self, prediction: Prediction, image: Floats, time: float) -> None:
        self.prediction = prediction
        self.reference_image = image
        self.last_inference_at = time
        self.frames_since_inference = 0

    def get_smoothed_prediction(self, time: float) -> Prediction:
        """Advance the moving average of the cached prediction to `time`, and return it."""
        assert self.prediction is not None
        return self.smoother(self.prediction, time)
