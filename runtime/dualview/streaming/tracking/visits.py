"""Accumulation of per-frame observations into a `Visit`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from dualview.arrays import Box
from dualview.imaging.boxes import expand_box
from dualview.imaging.lazy_image import LazyImage
from dualview.inference.prediction import Postprocessor, Prediction
from dualview.results import Sighting, Visit
from dualview.streaming.sources import SourceFrame
from dualview.streaming.tracking.config import TrackingConfig

MAX_CLOCK_DRIFT_SECONDS = 1


class SnapshotQuality(NamedTuple):
    """The rank of a frame as a visit's snapshot. Instances compare lexicographically."""

    is_clear: bool  # the object is stationary and entirely inside the frame
    score: float  # an object's area in pixels, or a full-frame label's probability


LOWEST_QUALITY = SnapshotQuality(False, -1.0)


class VisitBuilder:
    """The latest label and the best snapshot of an open visit.

    Args:
        visit_ids: The stream's ID generator, from which one ID is taken.
        start_time: The `monotonic_time` of the visit's first frame.
        postprocessor: Converts predictions to labels.
        config: Tuning parameters.
    """

    def __init__(
        self,
        visit_ids: Iterator[int],
        start_time: float,
        postprocessor: Postprocessor,
        config: TrackingConfig,
    ) -> None:
        self.id = next(visit_ids)
        self.start_time = start_time
        self.postprocessor = postprocessor
        self.config = config
        self.visit: Visit | None = None
        self.snapshot_quality = LOWEST_QUALITY
        self.reported_label: str | None = None

    def add_observation(
        self, frame: SourceFrame, prediction: Prediction, box: Box, quality: SnapshotQuality
    ) -> Sighting:
        """Extend the visit to `frame`, and return its sighting in that frame.

        Args:
            frame: The current frame.
            prediction: Replaces the visit's label and confidence.
            box: The object's box, in source pixels.
            quality: Decides whether the crop around `box` replaces the snapshot.
        """
        candidates = self.postprocessor.get_top_candidates(prediction)
        accepted = candidates[0] if self.postprocessor.is_accepted(prediction) else None
        sighting = Sighting(
            id=self.id,
            label=accepted.label if accepted else None,
            class_id=accepted.class_id if accepted else None,
            confidence=candidates[0].confidence,
            box=box,
        )
        is_clear, score = self.snapshot_quality
        required_quality = is_clear, self.config.snapshot_improvement_ratio * score
        if self.visit is None or quality > required_quality:
            self.snapshot_quality = quality
            region = expand_box(box, frame.roi)
            size = max(frame.lazy_image.width, frame.lazy_image.height)  # full resolution
            pixels, (x0, y0, x1, y1) = frame.lazy_image.get_region_pixels(region, size)
            snapshot = LazyImage(pixels[y0:y1, x0:x1].copy())
        else:
            box = self.visit.box
            snapshot = self.visit.picture
        assert frame.time is not None
        # If the system clock is set during a visit, its start moves too and its duration holds.
        start = self.start_time + (frame.time - frame.monotonic_time)
        if self.visit and self.visit.start is not None:
            is_clock_set = abs(start - self.visit.start) > MAX_CLOCK_DRIFT_SECONDS
            start = start if is_clock_set else self.visit.start
        self.visit = Visit(
            source=frame.source,
            id=self.id,
            label=sighting.label,
            class_id=sighting.class_id,
            confidence=sighting.confidence,
            top=candidates,
            start=min(start, frame.time),
            end=frame.time,
            box=box,
            picture=snapshot,
            finished=False,
        )
        return sighting

    def discard_snapshot(self) -> None:
        """Let the next observation replace the snapshot, whatever its quality."""
        self.snapshot_quality = LOWEST_QUALITY

    def pop_updates(self) -> list[Visit]:
        """Return the unfinished visit if it has a label other than the one last returned."""
        if self.visit is None or self.visit.label in (None, self.reported_label):
            return []
        self.reported_label = self.visit.label
        return [self.visit]

    def finish(self, trimmed_seconds: float = 0) -> list[Visit]:
        """Return the finished visit, less `trimmed_seconds` at its end, if it was observed."""
        if self.visit is None:
            return []
        assert self.visit.start is not None and self.visit.end is not None
        end = max(self.visit.start, self.visit.end - trimmed_seconds)
        return [replace(self.visit, end=end, finished=True)]
