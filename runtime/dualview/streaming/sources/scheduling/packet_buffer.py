"""A bounded buffer of one connection's compressed packets."""

import math
from collections import deque
from typing import Any, NamedTuple

MAX_BUFFER_BYTES = 2**24
MAX_PACKET_COUNT = 1000


class BufferedPacket(NamedTuple):
    number: int  # consecutive, in order of arrival
    received_at: float  # `time.perf_counter()`
    is_keyframe: bool
    size: int  # bytes
    packet: Any


class PacketBuffer:
    """The packets that await decoding, and the earlier ones that they depend on. Not thread-safe.

    Attributes:
        backlog: The packets that have been neither decoded nor skipped.
        keyframes: The keyframes in `backlog`.
        history: The packets before `backlog`, from the last keyframe. Empty if any is missing.
        skipped_count: The number of skipped packets. The owner resets it.
        keyframe_interval_seconds: The latest interval, or infinity before the second keyframe.
    """

    def __init__(self) -> None:
        self.backlog: deque[BufferedPacket] = deque()
        self.keyframes: deque[BufferedPacket] = deque()
        self.history: list[BufferedPacket] = []
        self.backlog_bytes = self.history_bytes = 0
        self.received_count = self.skipped_count = 0
        self.last_keyframe_at = -math.inf
        self.keyframe_interval_seconds = math.inf
        self.needs_keyframe = False

    def append(self, packet: Any, received_at: float) -> None:
        """Add `packet`. If the buffer is full, discard the history and then the oldest packets."""
        entry = BufferedPacket(
            self.received_count, received_at, packet.is_keyframe, packet.size, packet
        )
        self.received_count += 1
        if entry.is_keyframe:
            self.keyframe_interval_seconds = received_at - self.last_keyframe_at
            self.last_keyframe_at = received_at
            self.keyframes.append(entry)
            self.needs_keyframe = False
        elif self.needs_keyframe:
            self.skipped_count += 1
            return
        self.backlog.append(entry)
        self.backlog_bytes += entry.size
        if self.is_full():
            self.clear_history()
        while self.is_full() and len(self.backlog) > 1:
            oldest_number = self.backlog[0].number
            later_numbers = (each.number for each in self.keyframes if each.number > oldest_number)
            self.skip_to(next(later_numbers, self.received_count))
            self.needs_keyframe = not self.backlog

    def is_full(self) -> bool:
        return (
            self.backlog_bytes + self.history_bytes > MAX_BUFFER_BYTES
            or len(self.backlog) + len(self.history) > MAX_PACKET_COUNT
        )

    def pop_next(self) -> BufferedPacket:
        """Move the oldest packet of the backlog to the history, and return it."""
        entry = self._pop_backlog()
        if entry.is_keyframe:
            self.clear_history()
        if entry.is_keyframe or self.history:
            self.history.append(entry)
            self.history_bytes += entry.size
        return entry

    def skip_to(self, number: int) -> None:
        """Discard the packets before the one with `number`."""
        while self.backlog and self.backlog[0].number < number:
            self._pop_backlog()
            self.skipped_count += 1
            self.clear_history()

    def clear_history(self) -> None:
        self.history = []
        self.history_bytes = 0

    def _pop_backlog(self) -> BufferedPacket:
        entry = self.backlog.popleft()
        self.backlog_bytes -= entry.size
        if entry.is_keyframe:
            self.keyframes.popleft()
        return entry
