"""The scheduling policy: what one camera should decode next, and how urgently."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from dualview.imaging.lazy_image import LazyImage
from dualview.streaming.sources.scheduling.packet_buffer import PacketBuffer

ChangeDetector = Callable[[LazyImage], bool]  # whether an image differs from the last analysed one

# The age of the oldest undecoded packet from which a camera skips to its newest keyframe:
MAX_IDLE_LAG_SECONDS = 0.5
MAX_ACTIVE_LAG_SECONDS = 1.5
# How long packets wait for their camera's inference, before they are decoded and dropped:
INFERENCE_WAIT_SECONDS = 0.25
SHEDDING_INFERENCE_WAIT_SECONDS = 1.5
ACTIVE_KEYFRAME_BONUS_SECONDS = 2.0  # bounded, so that active cameras cannot starve idle ones
MAX_REPLAY_SECONDS = 2.0  # a replay then loses its priority


class Work(IntEnum):
    """The kinds of work, most urgent first."""

    REPLAY = 0  # the packets before a keyframe that showed change
    KEYFRAME = 1  # the newest keyframe of a camera that has fallen behind
    ACTIVE = 2  # the next packet of a camera that is tracking an object
    IDLE = 3  # the next packet of any other camera


class Request(NamedTuple):
    """A camera's request for a decoding slot. The smallest is granted first."""

    work: Work
    rank: float
    channel_index: int


@dataclass
class Channel:
    """The scheduling state of one camera. The scheduler's lock protects it.

    Times are values of `time.perf_counter()`.

    Attributes:
        change_detector: Set while the camera is idle.
        inference_requested_at: Set while its tracker awaits predictions, and so accepts no frame.
        can_probe: Whether its decoder can decode one keyframe in isolation.
        replay_end_number: The packets before this one are being replayed.
        granted_work: Set while the camera holds a slot.
    """

    name: str
    index: int
    condition: threading.Condition
    buffer: PacketBuffer = field(default_factory=PacketBuffer)
    change_detector: ChangeDetector | None = None
    inference_requested_at: float | None = None
    can_probe: bool = True
    has_ended: bool = False
    replay_end_number: int = 0
    replay_started_at: float = -math.inf
    is_waiting: bool = False
    granted_work: Work | None = None

    def build_request(self, now: float, is_shedding: bool) -> Request | None:
        """Return the camera's current request, or None if it has nothing to decode yet."""
        buffer = self.buffer
        if not buffer.backlog:
            return None
        oldest = buffer.backlog[0]
        if self.inference_requested_at is not None:
            wait_seconds = (
                SHEDDING_INFERENCE_WAIT_SECONDS if is_shedding else INFERENCE_WAIT_SECONDS
            )
            # Under load a backlog is normal, so its age does not show how slow inference is.
            since = self.inference_requested_at if is_shedding else -math.inf
            if now - max(oldest.received_at, self.replay_started_at, since) < wait_seconds:
                return None
        is_replaying = oldest.number < self.replay_end_number
        if is_replaying and now - self.replay_started_at < MAX_REPLAY_SECONDS:
            return Request(Work.REPLAY, self.replay_started_at, self.index)
        is_idle = self.change_detector is not None and self.can_probe and not self.has_ended
        max_lag_seconds = MAX_IDLE_LAG_SECONDS if is_idle else MAX_ACTIVE_LAG_SECONDS
        if buffer.keyframes and now - oldest.received_at >= max_lag_seconds:
            bonus_seconds = 0 if is_idle else ACTIVE_KEYFRAME_BONUS_SECONDS
            return Request(
                Work.KEYFRAME, buffer.keyframes[0].received_at - bonus_seconds, self.index
            )
        if not is_idle:
            return Request(Work.ACTIVE, oldest.received_at, self.index)
        # A long interval can hide a whole visit. Rounding keeps the order stable under jitter, so
        # that the same cameras stay at their full frame rate.
        interval_seconds = min(buffer.keyframe_interval_seconds, 3600)
        return Request(Work.IDLE, -round(interval_seconds), self.index)
