"""An estimate of the size of a source's clutter: raindrops, snowflakes, insects and leaves."""

from collections import deque

from dualview.streaming.motion.regions import MotionRegion
from dualview.streaming.tracking.config import TrackingConfig
from dualview.streaming.tracking.track import Track

MAX_SAMPLE_COUNT = 256
MIN_SAMPLE_COUNT = 3  # fewer discarded tracks are coincidences
MAX_SHRINK_RATIO = 3


class ClutterModel:
    """The areas of the recent tracks that ended without a visit."""

    def __init__(self, config: TrackingConfig) -> None:
        self.config = config
        self.samples: deque[tuple[float, float]] = deque(maxlen=MAX_SAMPLE_COUNT)  # time, area
        self.min_salient_pixels = 0.0
        self.has_precipitation = False

    def is_salient(self, region: MotionRegion) -> bool:
        """Return whether `region` is clearly larger than the recent clutter."""
        return region.pixel_count >= self.min_salient_pixels

    def is_distinct(self, track: Track) -> bool:
        """Return whether the matches of `track` are unlikely to be a chain of clutter."""
        return track.steady_count > 0 or (
            self.is_salient(track.region) and not self.has_precipitation
        )

    def allows_overlap(self, track: Track, region: MotionRegion) -> bool:
        """Return False if `region` is probably clutter where a larger object has left."""
        has_shrunk = MAX_SHRINK_RATIO * region.pixel_count < track.peak_pixel_count
        return self.is_salient(region) or not has_shrunk

    def allows_jump(self, track: Track, region: MotionRegion) -> bool:
        """Return whether `track` may match a `region` that it does not overlap."""
        return self.is_salient(region) and self.is_distinct(track)

    def add_sample(self, time: float, pixel_count: float) -> None:
        self.samples.append((time, pixel_count))

    def update_threshold(self, time: float) -> None:
        """Set `min_salient_pixels`, the area from which a region stands out from the clutter."""
        while self.samples and time - self.samples[0][0] > self.config.clutter_window_seconds:
            self.samples.popleft()
        areas = sorted(area for _, area in self.samples)
        clutter_area = areas[-MIN_SAMPLE_COUNT] if len(areas) >= MIN_SAMPLE_COUNT else 0
        self.min_salient_pixels = self.config.salient_area_ratio * clutter_area
