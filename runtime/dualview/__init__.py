"""Dual-view, fine-grained image classification for cameras. The entry point is `load`."""

from dualview.classifier import Classifier
from dualview.errors import (
    BackendError,
    DataError,
    DualViewError,
    FrameError,
    ModelError,
    SourceError,
)
from dualview.imaging.frames import Nv12
from dualview.imaging.images import SAMPLE_PHOTO, read_image
from dualview.loading import load
from dualview.results import Candidate, Inspection, Result, Sighting, Visit
from dualview.streaming.events import SourceEnded, SourceStatus
from dualview.streaming.stream import Stream

__all__ = [
    "SAMPLE_PHOTO",
    "BackendError",
    "Candidate",
    "Classifier",
    "DataError",
    "DualViewError",
    "FrameError",
    "Inspection",
    "ModelError",
    "Nv12",
    "Result",
    "Sighting",
    "SourceEnded",
    "SourceError",
    "SourceStatus",
    "Stream",
    "Visit",
    "load",
    "read_image",
]
