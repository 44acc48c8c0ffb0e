"""Latency and per-stage timing at batch size 1."""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

from dualview.formats.spec import View
from dualview.imaging.frames import Frame
from dualview.inference.backends.base import Backend

MAX_STAGE_REPEATS = 200


def profile_views(
    backend: Backend, frames: Sequence[Frame], views: Sequence[View], seconds: float
) -> dict[str, Any]:
    """Time single frames without escalation ("sure") and with it ("unsure")."""
    frame_cycle = cycle(frames)
    latency = {}
    stages: dict[str, float] = {}

    def run_views(last_view: View) -> None:
        frame = next(frame_cycle)
        slot.load([frame])
        slot.start_global([(0, backend.config.spec.compute_global_box(frame.width, frame.height))])
        slot.wait_for_top_k()
        if last_view == "local":
            slot.start_local([0])
            slot.wait_for_top_k()

    with backend.session():
        slot = backend.get_slot(0)
        for name, view in zip(("sure", "unsure"), views, strict=False):
            durations = time_repeatedly(partial(run_views, view), seconds, min_repeats=10)
            latency[name] = {
                f"p{percentile}": 1000 * duration
                for percentile, duration in compute_percentiles(durations).items()
            }
            stages |= backend.time_stages(view, min(len(durations), MAX_STAGE_REPEATS))
        return {"latency_ms": latency, "stage_ms": stages, **backend.get_details()}


def time_repeatedly(
    action: Callable[[], object], seconds: float, min_repeats: int = 1
) -> list[float]:
    """Call `action` once to warm up, then for `seconds` and at least `min_repeats` times.

    Returns:
        The duration of each timed call in seconds.
    """
    action()
    durations: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(durations) < min_repeats or time.perf_counter() < deadline:
        started_at = time.perf_counter()
        action()
        durations.append(time.perf_counter() - started_at)
    return durations


def compute_percentiles(values: Iterable[float]) -> dict[int, float]:
    """Return the 50th, 95th and 99th percentiles, or an empty dictionary for no values."""
    array = np.fromiter(values, float)
    return (
        {percentile: float(np.percentile(array, percentile)) for percentile in (50, 95, 99)}
        if len(array)
        else {}
    )
