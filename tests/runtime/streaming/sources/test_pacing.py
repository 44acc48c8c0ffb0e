"""Frame rate limiting."""

from itertools import count
from types import SimpleNamespace

from dualview.streaming.sources import pacing


def test_jitter_drops_no_frames_at_requested_rate(monkeypatch):
    arrival_times = (index / 30 + 0.007 * (-1) ** index for index in count())
    monkeypatch.setattr(pacing, "time", SimpleNamespace(monotonic=lambda: next(arrival_times)))
    assert list(pacing.limit_frame_rate(iter(range(90)), 30)) == list(range(90))
