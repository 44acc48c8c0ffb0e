"""Conversion of stored observations to labels: one for each sequence, and one for each visit."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from dualview.batch.records import Detection, JobConfig, Observation, Scores
from dualview.batch.state import JobState
from dualview.inference.prediction import Postprocessor, Prediction, average_predictions
from dualview.inference.search import AVERAGING_TEMPERATURE
from dualview.results import Candidate

Status = Literal["labeled", "unknown", "empty", "error"]
TOP_K = 5
BEST_FRAME_FRACTION = 1 / 3  # of a sequence's frames, whose mean distance decides if it is known
SEQUENCE_CACHE_SIZE = 1024


class Verdict(NamedTuple):
    status: Status
    top: tuple[Candidate, ...] = ()

    @property
    def label(self) -> str | None:
        return self.top[0].label if self.status == "labeled" else None

    @property
    def confidence(self) -> float | None:
        return round(self.top[0].confidence, 4) if self.top else None


class FileRecord(NamedTuple):
    """A classified file. `verdict` is that of a still's sequence, or of all boxes in a clip."""

    name: str
    site: str
    capture_time: str | None
    sequence_id: str
    is_clip: bool
    observation: Observation
    verdict: Verdict


def select_primary_detection(detections: Iterable[Detection]) -> Detection | None:
    """Return the object that is closest to a class. Among equals, the detector's best is first."""
    return min(
        (detection for detection in detections if detection.is_object),
        key=lambda each: (
            each.scores.distance if each.scores else math.inf,
            -(each.detector_confidence or 0),
        ),
        default=None,
    )


def fuse_scores(frames: Sequence[Scores]) -> Prediction:
    """Average the frames' probabilities, weighting the frames that show the object best.

    An animal is often cut off or blurred in some frames, so the distance is the mean of the best
    `BEST_FRAME_FRACTION`. The minimum would let one frame give a label to an unknown species.
    """
    best, *others = sorted(frames, key=lambda scores: scores.distance)
    fused = best.to_prediction()
    total_weight = 1.0
    for scores in others:
        weight = math.exp((best.distance - scores.distance) / AVERAGING_TEMPERATURE)
        total_weight += weight
        fused = average_predictions(fused, scores.to_prediction(), 1 - weight / total_weight)
    best_frames = [best, *others][: math.ceil(BEST_FRAME_FRACTION * len(frames))]
    fused.distance = sum(scores.distance for scores in best_frames) / len(best_frames)
    return fused


class Labeler:
    """Reads a finished job's files, and applies the decision rule to their detections."""

    def __init__(self, state: JobState, config: JobConfig) -> None:
        self.state = state
        self.root_name = config.root.name
        self.labels: list[str] = state.get_property("labels")
        self.postprocessor = Postprocessor(self.labels, TOP_K, config.min_confidence)
        self.get_sequence_verdict = lru_cache(SEQUENCE_CACHE_SIZE)(self.classify_sequence)

    def classify_object(self, detections: Iterable[Detection | None]) -> Verdict:
        """Return the verdict on one object, from its detection in each frame or None."""
        objects = [detection for detection in detections if detection and detection.is_object]
        # A visit that the tracker never classified has no classes.
        frames = [each.scores for each in objects if each.scores and each.scores.class_ids]
        if not frames:
            return Verdict("unknown" if objects else "empty")
        prediction = fuse_scores(frames)
        return Verdict(
            "labeled" if self.postprocessor.is_accepted(prediction) else "unknown",
            self.postprocessor.get_top_candidates(prediction),
        )

    def classify_sequence(self, sequence_id: bytes) -> Verdict:
        rows = self.state.database.execute(
            "SELECT observation FROM files WHERE sequence_id = ? ORDER BY name", (sequence_id,)
        )
        return self.classify_object(
            select_primary_detection(Observation.model_validate_json(text).detections)
            for (text,) in rows
        )

    def read_records(self) -> Iterator[FileRecord]:
        """Yield every file, in name order."""
        for name, site, capture_time, sequence_id, is_clip, text in self.state.database.execute(
            "SELECT name, site, capture_time, sequence_id, is_clip, observation FROM files "
            "ORDER BY name"
        ):
            observation = Observation.model_validate_json(text)
            if observation.error is not None:
                verdict = Verdict("error")
            elif is_clip:
                verdict = self.classify_object(observation.detections)
            else:
                verdict = self.get_sequence_verdict(sequence_id)
            yield FileRecord(
                os.fsdecode(name),
                os.fsdecode(site) or self.root_name,
                capture_time,
                os.fsdecode(sequence_id),
                bool(is_clip),
                observation,
                verdict,
            )
