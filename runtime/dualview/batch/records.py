"""The values that the planner, the workers and the writers exchange."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from dualview.datasets.detections import DetectorEntry, DetectorInfo
from dualview.imaging.boxes import NormalizedBox
from dualview.inference.prediction import Prediction

ANIMAL_CATEGORY = "1"
DEFAULT_DETECTOR_INFO = DetectorInfo(categories={ANIMAL_CATEGORY: "animal"})


@dataclass(frozen=True)
class JobConfig:
    """The settings of a job.

    Attributes:
        root: The absolute directory that file names are relative to.
        model: The model's name or absolute path.
        model_digest: Identifies the model's weights, wherever they are stored.
        load_options: The keyword arguments of `dualview.load`.
        sequence_gap_seconds: Stills that are less than this apart are one sequence.
        uses_background: Whether to locate objects by background subtraction.
        detector: The description of the `--detections` file, if there is one.
    """

    root: Path
    model: str
    model_digest: str
    load_options: dict[str, Any]
    sequence_gap_seconds: float
    uses_background: bool
    detector: DetectorInfo | None

    @property
    def min_confidence(self) -> float:
        return float(self.load_options["min_confidence"])

    def get_result_settings(self) -> dict[str, Any]:
        """Return the settings that stored results depend on, keyed by command-line option."""
        names = "threshold", "framing", "closed_set", "min_confidence", "classes"
        return {
            "--model": self.model_digest,
            **{f"--{name.replace('_', '-')}": self.load_options[name] for name in names},
            "--sequence-gap": self.sequence_gap_seconds,
            "--background": self.uses_background,
            "--detections": self.detector and self.detector.model_dump(),
        }


class FileRequest(NamedTuple):
    """One file to classify. Its observation depends on nothing else but the `JobConfig`."""

    name: str
    is_clip: bool
    is_first_in_sequence: bool
    reference_names: tuple[str, ...]  # stills of other sequences, for the background model
    detector_entry: DetectorEntry | None


class Scores(BaseModel):
    """The part of a `Prediction` that determines its label."""

    class_ids: list[int]
    probabilities: list[float]
    distance: float

    @classmethod
    def from_prediction(cls, prediction: Prediction) -> "Scores":
        return cls(
            class_ids=prediction.class_ids,
            probabilities=[round(probability, 6) for probability in prediction.probabilities],
            distance=round(prediction.distance, 6),
        )

    def to_prediction(self) -> Prediction:
        return Prediction(
            (0, 0, 1, 1), self.class_ids, self.probabilities, self.distance, self.distance
        )


class Detection(BaseModel):
    """One box in a still, or one visit in a clip."""

    bbox: NormalizedBox
    scores: Scores | None = None  # None if the box was not classified
    category: str = ANIMAL_CATEGORY
    detector_confidence: float | None = None  # None unless the box is from `--detections`
    is_object: bool = True  # False for a detector's box below its threshold
    frame_number: int | None = None
    interval_seconds: tuple[float, float] | None = None  # of a tracked visit


class Observation(BaseModel):
    """What one file shows. It is stored as JSON in the job's state."""

    detections: list[Detection] = []
    error: str | None = None
    frame_rate: float = 0.0
    frame_count: int = 0  # of a tracked clip


class TaskResult(NamedTuple):
    labels: tuple[str, ...]  # the model's, which `Scores.class_ids` index
    observations: dict[str, Observation]  # by file name


Task = list[FileRequest]  # the unit of work that is sent to a worker and committed to the state
