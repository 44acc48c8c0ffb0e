"""Decoding of one live connection, in the slots that the scheduler grants."""

import math
import threading
import time
from collections import deque
from collections.abc import Generator, Iterator
from typing import Any

from dualview.decoding.decoder import VideoDecoder
from dualview.decoding.interface import DecodedImage
from dualview.imaging.lazy_image import LazyImage
from dualview.streaming.sources.scheduling.channel import Work
from dualview.streaming.sources.scheduling.packet_buffer import BufferedPacket
from dualview.streaming.sources.scheduling.scheduler import DecodeScheduler

# A keyframe that waited longer shows that there is no capacity for a replay.
MAX_REPLAY_ADMISSION_SECONDS = 0.75
MAX_DECODER_DELAY_PACKETS = 32
MIN_FRAME_INTERVAL_SECONDS = 1e-4  # the tracker needs strictly increasing times


class ScheduledDecoder:
    """Receives packets on a thread of its own, and decodes those that the scheduler selects.

    Args:
        decoder: The connection's decoder.
        scheduler: The stream's scheduler.
        stop_event: When set, ends the iteration.
    """

    def __init__(
        self, decoder: VideoDecoder, scheduler: DecodeScheduler, stop_event: threading.Event
    ) -> None:
        self.decoder = decoder
        self.scheduler = scheduler
        self.stop_event = stop_event
        self.channel = scheduler.open_channel(decoder.source_name)
        self.buffer = self.channel.buffer
        self.next_number = 0  # of the packet that the decoder can continue with, or -1
        self.recent_entries: deque[BufferedPacket] = deque(maxlen=MAX_DECODER_DELAY_PACKETS)
        self.last_received_at = -math.inf
        self.error: Exception | None = None
        self.is_closing = False

    @property
    def can_probe(self) -> bool:
        """Whether draining and resetting are cheap. It changes with a change of decoder."""
        return not self.decoder.frame_decoder.is_asynchronous

    def decode_packets(
        self, packets: Iterator[Any]
    ) -> Generator[tuple[LazyImage, float], None, None]:
        """Yield images with the `time.perf_counter()` at which their packets arrived.

        The caller processes each image within the slot, so it must not block. An error from
        `packets` is raised after the images that precede it.
        """
        receiver = threading.Thread(
            target=self.receive_packets, args=(packets,), name="dualview-receiver", daemon=True
        )
        receiver.start()
        try:
            while True:
                with self.scheduler.acquire_slot(self.channel, self.stop_event) as work:
                    if work is None:
                        break
                    yield from (
                        self.decode_keyframe() if work is Work.KEYFRAME else self.decode_next()
                    )
                    self.channel.can_probe = self.can_probe
        finally:
            self.is_closing = True
            self.scheduler.close_channel(self.channel)
            receiver.join()  # the container must not be closed during a read
        if self.error:
            raise self.error
        if not self.stop_event.is_set():
            if self.next_number >= 0:
                yield from self.stamp_images(self.decode_packet(None), time.perf_counter())
            self.decoder.finish()

    def receive_packets(self, packets: Iterator[Any]) -> None:
        try:
            for packet in self.decoder.filter_video_packets(packets):
                if self.is_closing:
                    break
                self.scheduler.add_packet(self.channel, packet)
        except Exception as error:  # `decode_packets` raises it
            self.error = error
        finally:
            self.scheduler.end_channel(self.channel)

    def decode_next(self) -> Iterator[tuple[LazyImage, float]]:
        """Decode the oldest packet, after restoring the reference frames that it needs."""
        with self.scheduler.lock:
            if not self.buffer.backlog:  # it has overflowed since the slot was granted
                return
            entry = self.buffer.pop_next()
            references = self.buffer.history[:-1]
            if entry.number != self.next_number and not self.buffer.history:
                self.buffer.skipped_count += 1
                return
        if entry.number != self.next_number:
            self.reset_decoder()
            for reference in references:
                self.decode_packet(reference)
        yield from self.stamp_images(self.decode_packet(entry), entry.received_at)

    def decode_keyframe(self) -> Iterator[tuple[LazyImage, float]]:
        """Skip to the newest keyframe or, if it shows change, start to replay the backlog."""
        channel, buffer = self.channel, self.buffer
        with self.scheduler.lock:
            if not buffer.keyframes:
                return
            keyframe = buffer.keyframes[-1]
            wait_seconds = time.perf_counter() - buffer.keyframes[0].received_at
            may_replay = (
                wait_seconds < MAX_REPLAY_ADMISSION_SECONDS
                and self.can_probe
                and keyframe is not buffer.backlog[0]
                and (bool(buffer.history) or buffer.backlog[0].is_keyframe)
            )
            has_changed = channel.change_detector if may_replay else None
        self.reset_decoder()
        images = self.decode_packet(keyframe)
        if not images and self.can_probe:  # a decoder that reorders frames has withheld it
            images = self.decode_packet(None)
        is_replay_needed = has_changed is not None and any(
            has_changed(each.image) for each in images
        )
        with self.scheduler.lock:
            if is_replay_needed:
                channel.replay_end_number = buffer.received_count
                channel.replay_started_at = time.perf_counter()
                return
            buffer.skip_to(keyframe.number)
            if buffer.backlog and buffer.backlog[0] is keyframe:
                buffer.pop_next()
        yield from self.stamp_images(images, keyframe.received_at)

    def reset_decoder(self) -> None:
        if self.can_probe:  # otherwise the next keyframe resynchronises it
            self.decoder.frame_decoder.reset()

    def decode_packet(self, entry: BufferedPacket | None) -> list[DecodedImage]:
        """Decode `entry`, or drain the decoder if it is None."""
        self.next_number = entry.number + 1 if entry else -1
        if entry and not self.can_probe:
            self.recent_entries.append(entry)
        return list(self.decoder.decode_packet(entry.packet if entry else None))

    def stamp_images(
        self, images: list[DecodedImage], packet_received_at: float
    ) -> Iterator[tuple[LazyImage, float]]:
        # An asynchronous decoder returns the images of earlier packets.
        arrival_times = {each.packet.pts: each.received_at for each in self.recent_entries}
        for image, pts, _ in images:
            received_at = arrival_times.get(pts, packet_received_at)
            earliest = self.last_received_at + MIN_FRAME_INTERVAL_SECONDS
            self.last_received_at = max(received_at, earliest)
            yield image, self.last_received_at
