"""`SourceRegistry`: status transitions, counters and snapshots."""

import time
from dataclasses import FrozenInstanceError
from types import SimpleNamespace

import pytest

from dualview import SourceStatus
from dualview.streaming import state
from dualview.streaming.state import SourceRegistry
from dualview_testing.sinks import build_result


@pytest.fixture
def registry():
    registry = SourceRegistry(["clip.mp4", "door"], fps=0.5, timeout_seconds=5)
    registry.record_liveness("door", is_live=True)
    return registry


def test_snapshot_is_immutable_and_unaffected_by_later_events(registry):
    snapshot = registry.get_snapshot("door")
    registry.record_frame("door", 100.0)
    assert (snapshot.status, snapshot.received_count) == ("offline", 0)
    with pytest.raises(FrozenInstanceError):
        snapshot.status = "online"


def test_status_event_is_returned_only_on_a_change(registry):
    assert registry.record_frame("door", 100.0) == SourceStatus("door", "online")
    assert registry.record_frame("door", 102.0) is None
    assert registry.record_disconnection("door", "timed out").status == "offline"
    assert registry.record_disconnection("door", "timed out") is None


def test_outage_keeps_its_start_time_until_the_source_is_online(registry):
    registry.record_frame("door", 100.0)
    assert registry.record_disconnection("door", "timed out").since == 102.0
    assert registry.record_disconnection("door", "connection refused").since == 102.0
    assert registry.record_frame("door", 200.0, frozen_since=190.0).since == 102.0
    assert registry.record_frame("door", 202.0).since is None
    assert registry.get_snapshot("door").reconnect_count == 1


def test_online_source_is_stalled_when_frames_arrive_but_results_do_not(registry, monkeypatch):
    def advance_clock(seconds):
        clock = SimpleNamespace(time=time.time, monotonic=lambda: time.monotonic() + seconds)
        monkeypatch.setattr(state, "time", clock)
        registry.record_frame("door", time.time())

    advance_clock(0)
    advance_clock(30)
    assert registry.get_snapshot("door").is_healthy
    advance_clock(38)  # the limit is the 2 s frame interval, the 5 s timeout, and 30 s
    assert not registry.get_snapshot("door").is_healthy
    registry.record_result(build_result(0))
    assert registry.get_snapshot("door").is_healthy


def test_snapshots_are_in_input_order_and_only_live_sources_outlast_their_end(registry):
    registry.record_opened("clip.mp4")
    assert [snapshot.name for snapshot in registry.get_snapshots()] == ["clip.mp4", "door"]
    registry.record_end("clip.mp4")
    registry.record_end("door")
    assert [snapshot.name for snapshot in registry.get_snapshots()] == ["door"]
