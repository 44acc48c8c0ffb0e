"""The bounded buffer of compressed packets."""

import random
from types import SimpleNamespace

import pytest

from dualview.streaming.sources.scheduling import packet_buffer


@pytest.mark.parametrize("seed", range(5))
def test_buffer_is_bounded_and_accounts_for_every_packet(seed, monkeypatch):
    monkeypatch.setattr(packet_buffer, "MAX_BUFFER_BYTES", 1000)
    rng = random.Random(seed)
    buffer = packet_buffer.PacketBuffer()
    popped_count = 0
    for index in range(2000):
        buffer.append(
            SimpleNamespace(is_keyframe=rng.random() < 0.05, size=rng.randint(1, 90)), index
        )
        if buffer.backlog and rng.random() < 0.5:
            buffer.pop_next()
            popped_count += 1
        entries = [*buffer.history, *buffer.backlog]
        assert sum(entry.size for entry in entries) <= 1000
        assert popped_count + buffer.skipped_count + len(buffer.backlog) == index + 1
        assert list(buffer.keyframes) == [entry for entry in buffer.backlog if entry.is_keyframe]
        if buffer.history:  # it must be decodable
            assert entries[0].is_keyframe
            assert entries[-1].number - entries[0].number == len(entries) - 1
    assert buffer.skipped_count
