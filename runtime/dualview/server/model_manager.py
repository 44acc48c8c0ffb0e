"""Owns the model in service, and replaces it when its files change."""

import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from dualview.classifier import Classifier
from dualview.errors import BackendError, ModelError, get_first_line
from dualview.formats.lookup import read_model_id
from dualview.imaging.images import SAMPLE_PHOTO, read_image

log = logging.getLogger(__name__)
POLL_SECONDS = 1.0
FileState = tuple[str, int, int] | None  # path, size in bytes, change time in nanoseconds


class ModelManager:
    """Holds the current classifier. A replaced one is freed when its last call returns.

    Args:
        classifier: The initial model.
        load_model: Loads the model at a path, with the same options as `classifier`.
        classes_path: The `--classes` file, which is also watched.

    Attributes:
        classifier: The model in service. Read it once for each request.
        reload_error: Why the files on disk are not in service, or an empty string.
    """

    def __init__(
        self,
        classifier: Classifier,
        load_model: Callable[[str], Classifier],
        classes_path: Path | None = None,
    ) -> None:
        self.classifier = classifier
        self.load_model = load_model
        self.classes_path = classes_path
        self.reload_error = ""
        self.loaded_classes_state = read_file_state(classes_path)
        self.polled_state: list[FileState] | None = None
        self.attempted_state: list[FileState] | None = None

    def close(self) -> None:
        self.classifier.close()

    @contextmanager
    def watch_files(self) -> Iterator[None]:
        """Call `poll_files` on a background thread."""
        stop_event = threading.Event()

        def run_polls() -> None:
            while not stop_event.wait(POLL_SECONDS):
                self.poll_files()

        thread = threading.Thread(target=run_polls, name="dualview-reload", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop_event.set()
            thread.join()

    def poll_files(self) -> None:
        """Load the files if they have changed, and have been stable since the previous call."""
        classes_state = read_file_state(self.classes_path)
        state = [classes_state, *read_directory_state(Path(self.classifier.model))]
        is_stable = state == self.polled_state
        self.polled_state = state
        if not is_stable or state == self.attempted_state:
            return
        self.attempted_state = state
        is_same_model = read_model_id(self.classifier.model) == self.classifier.model_id
        try:
            if not is_same_model or classes_state != self.loaded_classes_state:
                self.switch_model()
        except Exception as error:  # no failure of the new model may stop the old one
            self.reload_error = (
                f"the new model was rejected, and {self.classifier.model_id} stays in service: "
                f"{get_first_line(error)}"
            )
            log.error("%s", self.reload_error)
        else:
            self.loaded_classes_state = classes_state
            self.reload_error = ""

    def switch_model(self) -> None:
        previous = self.classifier
        # `load_model` would download a timm model that has the name of a deleted directory.
        if previous.model_id != previous.model and not os.path.exists(previous.model):
            raise ModelError(f"{previous.model} no longer exists")
        candidate = self.load_model(previous.model)  # verifies the checksums
        if candidate.info.device == "cpu" != previous.info.device:
            raise BackendError("it does not run on the GPU beside the old one; restart dv-serve")
        candidate.inspect([read_image(SAMPLE_PHOTO)], color="rgb")  # runs both views
        candidate.enable_dynamic_batching()
        candidate.adopt_streams(previous)
        self.classifier = candidate
        log.info("switched to %s", candidate.model_id)


def read_file_state(path: Path | None) -> FileState:
    if path is None:
        return None
    try:
        status = path.stat()
    except OSError:
        return None
    return str(path), status.st_size, status.st_ctime_ns


def read_directory_state(directory: Path) -> list[FileState]:
    try:
        return [read_file_state(directory / name) for name in sorted(os.listdir(directory))]
    except OSError:
        return []
