"""A bounded write queue with its own thread, which retries failed writes with backoff."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from dualview.errors import DualViewError, get_first_line
from dualview.streaming.sinks.context import SinkHealth

log = logging.getLogger(__name__)
MIN_RETRY_SECONDS = 0.1
MAX_RETRY_SECONDS = 5.0
WARNING_INTERVAL_SECONDS = 60
DRAIN_TIMEOUT_SECONDS = 2.0


class SkippedError(Exception):
    """A task declined to write because of a configured limit. It counts as dropped, not failed."""


class Task(NamedTuple):
    run: Callable[[], None]
    size: int
    is_live: bool


class Writer:
    """Runs write tasks in order on a background thread.

    A task that raises `OSError` is retried, so it must be repeatable. Any other exception drops
    only that task.

    Args:
        target: The output's name or path, for messages.
        health: Receives errors and the count of dropped tasks.
        capacity: The queue limit, in the unit of the tasks' `size`. It applies separately to live
            sources and to files. Beyond it, live tasks are dropped. File tasks are dropped only
            while writes fail; otherwise `is_congested` pauses their readers.
        item_name: The plural noun for what a task writes, for messages.
        is_lossy: Whether the sink stays healthy when it drops live tasks.
    """

    def __init__(
        self,
        target: object,
        health: SinkHealth,
        capacity: int,
        item_name: str,
        is_lossy: bool = False,
    ) -> None:
        self.target = target
        self.health = health
        self.capacity = capacity
        self.item_name = item_name
        self.is_lossy = is_lossy
        # Never log while holding this: the log handler may submit to a writer.
        self.condition = threading.Condition()  # protects the attributes below
        self.pending_tasks: deque[Task] = deque()  # the first one is running
        self.pending_size = {False: 0, True: 0}  # by `Task.is_live`
        self.is_retrying = False
        self.is_closing = False
        self.last_error = ""
        self.has_failed = False  # whether an error caused data loss
        self.reported_dropped_count = 0
        self.warned_at: dict[str, float] = {}  # by kind of warning
        self.thread = threading.Thread(target=self.run_tasks, name="dualview-write", daemon=True)
        self.thread.start()

    def submit(self, run: Callable[[], None], size: int = 0, is_live: bool = False) -> bool:
        """Queue `run` without blocking, and return False if it is dropped instead.

        A task of `size` 0 has no data, and is never dropped.
        """
        with self.condition:
            is_full = size > 0 and self.pending_size[is_live] >= self.capacity
            if not (is_full and (is_live or self.is_retrying)):
                self.pending_tasks.append(Task(run, size, is_live))
                self.pending_size[is_live] += size
                self.condition.notify_all()
                return True
            self.health.dropped_count += 1
            self.has_failed |= self.is_retrying
            if not (self.is_retrying or self.is_lossy):
                self.health.error = f"{self.target} is stalled or too slow"
        if self.is_warning_due("dropped"):
            self.report_dropped()
        return False

    def is_congested(self) -> bool:
        return self.pending_size[False] >= self.capacity and not self.is_retrying

    def has_pending_file_tasks(self) -> bool:
        return self.pending_size[False] > 0

    def close(self, is_interrupted: Callable[[], bool] = lambda: False) -> None:
        """Give each pending task a last attempt, and raise `DualViewError` if an error lost data.

        Once `is_interrupted()`, tasks still pending after `DRAIN_TIMEOUT_SECONDS` are dropped.
        """
        with self.condition:
            self.is_closing = True
            self.condition.notify_all()
        while self.thread.is_alive() and not is_interrupted():
            self.thread.join(0.1)
        self.thread.join(DRAIN_TIMEOUT_SECONDS)
        with self.condition:
            self.health.dropped_count += sum(task.size > 0 for task in self.pending_tasks)
        if self.has_failed:
            raise DualViewError(
                f"{self.last_error}; {self.health.dropped_count} {self.item_name} were not written"
            )
        self.report_dropped()

    def run_tasks(self) -> None:
        retry_delay = MIN_RETRY_SECONDS
        while True:
            with self.condition:
                self.condition.wait_for(lambda: self.pending_tasks or self.is_closing)
                if not self.pending_tasks:
                    return
                task, is_last_attempt = self.pending_tasks[0], self.is_closing
            if self.attempt_task(task, is_last_attempt):
                retry_delay = MIN_RETRY_SECONDS
                with self.condition:
                    self.pending_tasks.popleft()
                    self.pending_size[task.is_live] -= task.size
                    self.is_retrying = False
            else:
                with self.condition:
                    self.condition.wait_for(lambda: self.is_closing, retry_delay)
                retry_delay = min(2 * retry_delay, MAX_RETRY_SECONDS)

    def attempt_task(self, task: Task, is_last_attempt: bool) -> bool:
        """Return whether `task` is finished, by success or by a permanent failure."""
        try:
            task.run()
        except SkippedError as error:
            with self.condition:
                self.health.error = str(error)
                self.health.dropped_count += 1
            if self.is_warning_due("dropped"):
                self.report_dropped()
            return True
        except Exception as error:  # `close` reports it on the caller's thread
            will_retry = isinstance(error, OSError) and not is_last_attempt
            with self.condition:
                self.last_error = f"cannot write to {self.target}: {get_first_line(error)}"
                self.health.error = self.last_error
                self.is_retrying = will_retry
                if not will_retry:
                    self.has_failed = True
                    self.health.dropped_count += task.size > 0
            if not is_last_attempt and self.is_warning_due(self.last_error):
                log.warning("%s; %s", self.last_error, "retrying" if will_retry else "continuing")
            return not will_retry
        if task.size or self.is_retrying:
            self.health.error = ""
        if self.is_retrying and self.is_warning_due("recovered"):
            log.info("writing to %s has resumed", self.target)
        return True

    def is_warning_due(self, kind: str) -> bool:
        """Rate-limit each `kind` of message to one in `WARNING_INTERVAL_SECONDS`."""
        now = time.monotonic()
        if now - self.warned_at.get(kind, -math.inf) < WARNING_INTERVAL_SECONDS:
            return False
        self.warned_at[kind] = now
        return True

    def report_dropped(self) -> None:
        if dropped_count := self.health.dropped_count - self.reported_dropped_count:
            self.reported_dropped_count += dropped_count
            reason = self.health.error or f"{self.target} is stalled or too slow"
            log.warning("%d %s were not written: %s", dropped_count, self.item_name, reason)
