"""Non-blocking line output to stdout or stderr."""

import select
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import TextIO

from tqdm import tqdm

from dualview.streaming.sinks.context import SinkHealth
from dualview.streaming.sinks.writer import Writer

MAX_QUEUE_BYTES = 2**20


class Console:
    """Writes lines on a background thread, so that a stalled reader blocks no other thread.

    Args:
        stream: The text stream to write to.
        name: The name of `stream` in messages.
        health: Receives errors and the count of dropped lines.
        is_interrupted: Returns whether a signal has requested shutdown.
        on_broken_pipe: Called when the reader has closed `stream`.
    """

    def __init__(
        self,
        stream: TextIO,
        name: str,
        health: SinkHealth,
        is_interrupted: Callable[[], bool],
        on_broken_pipe: Callable[[], None] = lambda: None,
    ) -> None:
        self.stream = stream
        # Unbuffered: a thread blocked in a buffered write holds a lock that Python needs to exit.
        self.raw_stream = getattr(stream.buffer, "raw", stream.buffer)
        self.is_terminal = stream.isatty()
        self.is_interrupted = is_interrupted
        self.on_broken_pipe = on_broken_pipe
        self.writer = Writer(name, health, MAX_QUEUE_BYTES, "lines")

    def write_line(self, line: str, is_live: bool) -> None:
        """Queue `line`. If `is_live`, it is dropped while the queue is full."""
        data = bytearray(f"{line}\n", self.stream.encoding, "backslashreplace")
        self.writer.submit(partial(self.write_bytes, data), len(data), is_live)

    def close(self) -> None:
        """Wait until the queue is written. A timeout applies only once `is_interrupted()`."""
        self.writer.close(self.is_interrupted)

    def write_bytes(self, remaining: bytearray) -> None:
        """Consume `remaining`, so that a retry continues after a partial write."""
        # On a terminal, the line goes above the progress bar.
        with tqdm.external_write_mode(self.stream) if self.is_terminal else nullcontext():
            try:
                while remaining:
                    byte_count = self.raw_stream.write(remaining)
                    if byte_count is None:  # a full pipe in non-blocking mode
                        select.select([], [self.raw_stream], [])
                    else:
                        del remaining[:byte_count]
            except (BrokenPipeError, ConnectionResetError):
                self.on_broken_pipe()
