"""Writes a run's metrics as TensorBoard events."""

import os
import time
from collections.abc import Mapping
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from dualview.errors import ModelError, get_first_line


class TensorBoardWriter:
    """Writes events in the caller's thread, and raises `ModelError` if a write fails.

    `SummaryWriter` uses a background thread, which prints a traceback on a full disk.

    Args:
        directory: The log directory, which is created if necessary.
        first_step: TensorBoard discards the events of earlier runs from this step on.
    """

    def __init__(self, directory: Path, first_step: int) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.path = directory / f"events.out.tfevents.{time.time():.6f}.{os.getpid()}"
        self.write_event(Event(file_version="brain.Event:2"))
        self.write_event(Event(step=first_step, session_log=SessionLog(status=SessionLog.START)))

    def add_scalars(self, scalars: Mapping[str, float], step: int) -> None:
        values = [Summary.Value(tag=name, simple_value=value) for name, value in scalars.items()]
        self.write_event(Event(step=step, summary=Summary(value=values)))

    def write_event(self, event: Event) -> None:
        event.wall_time = time.time()
        try:
            with self.path.open("ab") as file:
                RecordWriter(file).write(event.SerializeToString())
        except OSError as error:
            raise ModelError(f"{self.path} cannot be written: {get_first_line(error)}") from error
