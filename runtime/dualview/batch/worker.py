"""The worker that converts tasks to observations, in the driver's process or in a Ray actor."""

import hashlib
import logging
import os
from collections.abc import Generator, Iterable
from contextlib import closing
from pathlib import Path

from dualview.batch.clips import classify_clip_boxes, track_clip
from dualview.batch.detector_boxes import build_detector_detections
from dualview.batch.records import FileRequest, JobConfig, Observation, Task, TaskResult
from dualview.batch.scanning import read_stamp
from dualview.batch.stills import StillProcessor
from dualview.errors import DataError, ModelError
from dualview.formats.lookup import read_model_id
from dualview.loading import load

log = logging.getLogger(__name__)


def read_model_digest(model: str) -> str:
    """Return the checksum of a bundle or checkpoint, a digest of other weights, or a timm name."""
    if (model_id := read_model_id(model)) != model:
        return model_id.rpartition("@")[2]
    path = Path(model)
    if not path.exists():
        return model
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    stamps = [(file.name, read_stamp(file)) for file in files]
    return hashlib.sha256(repr(stamps).encode()).hexdigest()[:12]


class Worker:
    """Owns one classifier.

    Raises:
        DataError: The job's directory does not exist on this machine.
        ModelError: The model cannot be loaded, or has changed since the job started.
    """

    def __init__(self, config: JobConfig) -> None:
        if not config.root.is_dir():
            raise DataError(f"{config.root} is not a directory on this worker's machine")
        self.config = config
        self.classifier = load(config.model, **config.load_options)
        if read_model_digest(config.model) != config.model_digest:
            self.close()
            raise ModelError(f"{config.model} is not the model that the job started with")
        self.still_processor = StillProcessor(self.classifier, config)

    def run_task(self, task: Task) -> TaskResult:
        observations = {}
        stills = []
        for request in task:
            if observation := self.observe_without_decoding(request):
                observations[request.name] = observation
            elif request.is_clip:
                observations[request.name] = self.observe_clip(request)
            else:
                stills.append(request)
        if stills:
            observations |= self.still_processor.observe_stills(stills)
        return TaskResult(self.classifier.labels, observations)

    def observe_without_decoding(self, request: FileRequest) -> Observation | None:
        """Return the observation of a file whose pixels cannot or need not be read, else None."""
        path = os.path.join(self.config.root, request.name)
        if not os.path.isfile(path):  # opening a named pipe would block
            is_directory = os.path.isdir(path)
            reason = "the directory cannot be listed" if is_directory else "not a regular file"
            return Observation(error=reason)
        detector, entry = self.config.detector, request.detector_entry
        if detector is None:
            return None
        if entry is None:
            return Observation(error="not listed in --detections")
        if entry.failure is not None or entry.detections is None:
            return Observation(error=f"the detector failed: {entry.failure or 'no detections'}")
        if request.is_clip or any(map(detector.is_animal, entry.detections)):
            return None
        return Observation(detections=build_detector_detections(detector, entry.detections, ()))

    def observe_clip(self, request: FileRequest) -> Observation:
        path = os.path.join(self.config.root, request.name)
        if self.config.detector and request.detector_entry:
            boxes = request.detector_entry.detections or []
            return classify_clip_boxes(self.classifier, path, self.config.detector, boxes)
        return track_clip(self.classifier, path)

    def close(self) -> None:
        self.classifier.close()


def run_tasks_locally(
    config: JobConfig, tasks: Iterable[Task]
) -> Generator[TaskResult, None, None]:
    with closing(Worker(config)) as worker:
        log.info("%s", worker.classifier)
        yield from map(worker.run_task, tasks)
