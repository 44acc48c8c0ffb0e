"""The scheduler that shares the processor between the cameras of a stream."""

import logging
import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dualview.streaming.sources.scheduling.channel import ChangeDetector, Channel, Request, Work
from dualview.streaming.sources.scheduling.packet_buffer import PacketBuffer
from dualview.streaming.state import SourceRegistry, describe_shedding

log = logging.getLogger(__name__)
POLL_SECONDS = 0.2  # a request changes as its packets age, and a signal handler cannot notify
REPORT_DELAY_SECONDS = 5.0  # until then, not every affected camera has skipped a frame


class DecodeScheduler:
    """Grants a fixed number of slots to the most urgent requests. Thread-safe.

    A camera holds a slot while it decodes one packet and detects motion in it. No load is
    estimated: idle cameras get whatever capacity remains, and skip to a keyframe if that is too
    little.

    Args:
        slot_count: The number of cameras that may work at once.
        registry: Receives the counts of skipped frames.
    """

    def __init__(self, slot_count: int, registry: SourceRegistry) -> None:
        self.free_slot_count = slot_count
        self.registry = registry
        self.lock = threading.RLock()  # protects the channels, and the attributes below
        self.channels: dict[str, Channel] = {}
        self.requests: dict[Request, Channel] = {}
        self.requests_by_name: dict[str, Request] = {}
        self.awaiting_inference: set[str] = set()
        self.is_shedding = False
        self.report_due_at = math.inf
        self.has_reported = False

    def open_channel(self, name: str) -> Channel:
        """Return the channel for a new connection of the source `name`, with an empty buffer."""
        with self.lock:
            if name not in self.channels:
                condition = threading.Condition(self.lock)
                self.channels[name] = Channel(name, len(self.channels), condition)
            channel = self.channels[name]
            channel.buffer = PacketBuffer()
            channel.has_ended = False
            channel.replay_end_number = 0
            return channel

    def add_packet(self, channel: Channel, packet: Any) -> None:
        received_at = time.perf_counter()
        with self.lock:
            channel.buffer.append(packet, received_at)
            self._record_skipped_packets(channel)
            self._update_request(channel)

    def end_channel(self, channel: Channel) -> None:
        """Record that the connection delivers no more packets."""
        with self.lock:
            channel.has_ended = True
            self._update_request(channel)
            channel.condition.notify()

    def record_analysis(
        self, name: str, change_detector: ChangeDetector | None, awaits_inference: bool = False
    ) -> None:
        """Record the state of a source's tracker. `change_detector` is None unless it is idle."""
        with self.lock:
            if channel := self.channels.get(name):
                channel.change_detector = change_detector
                channel.inference_requested_at = time.perf_counter() if awaits_inference else None
                if awaits_inference:
                    self.awaiting_inference.add(name)
                else:
                    self.awaiting_inference.discard(name)
                self._update_request(channel)

    @contextmanager
    def acquire_slot(self, channel: Channel, stop_event: threading.Event) -> Iterator[Work | None]:
        """Wait for a slot, and yield the work to do in it.

        Yields None once `stop_event` is set, or the channel has ended and its backlog is empty.
        """
        try:
            with self.lock:
                channel.is_waiting = True
                self._update_request(channel)
                while channel.granted_work is None and not stop_event.is_set():
                    if channel.has_ended and not channel.buffer.backlog:
                        break
                    if not channel.condition.wait(POLL_SECONDS):
                        self._update_request(channel)
            yield None if stop_event.is_set() else channel.granted_work
        finally:
            with self.lock:
                self.free_slot_count += channel.granted_work is not None
                channel.granted_work = None
                channel.is_waiting = False
                self._record_skipped_packets(channel)
                # The slot is granted with the camera's next request, which then competes for it.
                self._withdraw_request(channel)

    def close_channel(self, channel: Channel) -> None:
        """Free the buffer of a connection that is no longer decoded, and pass its slot on."""
        with self.lock:
            channel.buffer = PacketBuffer()
            self._update_request(channel)

    # The caller of each method below holds the lock.

    def _withdraw_request(self, channel: Channel) -> None:
        if request := self.requests_by_name.pop(channel.name, None):
            del self.requests[request]

    def _update_request(self, channel: Channel) -> None:
        self._withdraw_request(channel)
        if channel.is_waiting and (
            request := channel.build_request(time.perf_counter(), self.is_shedding)
        ):
            self.requests[request] = channel
            self.requests_by_name[channel.name] = request
        self._grant_slots()

    def _grant_slots(self) -> None:
        while self.free_slot_count and self.requests:
            request = min(self.requests)
            if request.work is Work.IDLE and self.awaiting_inference and self.free_slot_count == 1:
                return  # the last core is for the network
            channel = self.requests[request]
            self._withdraw_request(channel)
            self.free_slot_count -= 1
            channel.is_waiting = False
            channel.granted_work = request.work
            channel.condition.notify()

    def _record_skipped_packets(self, channel: Channel) -> None:
        buffer = channel.buffer
        now = time.perf_counter()
        if buffer.skipped_count:
            self.registry.record_skipped_frames(
                channel.name, buffer.skipped_count, buffer.keyframe_interval_seconds
            )
            buffer.skipped_count = 0
            if not self.is_shedding:
                self.is_shedding = True
                self.report_due_at = now + REPORT_DELAY_SECONDS
        if now >= self.report_due_at:
            self.report_due_at = now + REPORT_DELAY_SECONDS
            self._report_shedding()

    def _report_shedding(self) -> None:
        """Log the start and the end of a period of load shedding."""
        description = describe_shedding(self.registry.get_live_snapshots())
        if description and not self.has_reported:
            log.warning("%s", description)
        elif not description:
            log.info("load shedding has ended")
            self.report_due_at = math.inf
        self.is_shedding = self.has_reported = bool(description)
