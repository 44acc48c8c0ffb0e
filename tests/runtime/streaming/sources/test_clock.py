"""The monotonic clock of a recording."""

import numpy as np
import pytest

from dualview import SourceError
from dualview.streaming.sources.clock import repair_timestamps

REGULAR = np.arange(30) / 10


def repair(timestamps, is_live=False):
    frames = ((index, timestamp) for index, timestamp in enumerate(timestamps))
    indices, times = zip(*repair_timestamps(frames, "a.ts", lambda: is_live), strict=True)
    assert indices == tuple(range(len(timestamps)))
    return list(times)


@pytest.mark.parametrize("error_seconds", [37_600, 20, -20, -37_600])
@pytest.mark.parametrize("indices", [[1], [7, 8, 9], [5, 15, 25]])
def test_outliers_are_replaced_with_one_warning(error_seconds, indices, caplog):
    timestamps = REGULAR.copy()
    timestamps[indices] += error_seconds
    assert repair(timestamps) == pytest.approx(REGULAR)
    assert len(caplog.messages) == 1 and caplog.messages[0].startswith("a.ts: invalid timestamp")


@pytest.mark.parametrize("step_seconds", [-0.1, -5, 3600, -37_600])
@pytest.mark.parametrize("index", [1, 12, 29])
def test_clock_step_advances_by_one_frame(step_seconds, index):
    timestamps = REGULAR + step_seconds * (np.arange(30) >= index)
    assert repair(timestamps) == pytest.approx(REGULAR, abs=0.11)


@pytest.mark.parametrize(
    "timestamps", [[0, 0.1, 0.2, 90, 90.1, 90.2], [0, 3600, 7200, 50_000], [0, 0.04, 1, 1.5, 9]]
)
def test_gaps_and_variable_rates_are_preserved(timestamps, caplog):
    assert repair(np.add(timestamps, 1.5)) == pytest.approx(timestamps)
    assert not caplog.messages


@pytest.mark.parametrize("seed", range(20))
def test_any_timestamps_become_strictly_increasing(seed):
    rng = np.random.default_rng(seed)
    errors = rng.choice([0, 0, 0, -0.1, 0.3, -7, 1e5, -1e5], 30)
    times = repair(REGULAR + (errors.cumsum() if seed % 2 else errors))
    assert times[0] == 0 and (np.diff(times) > 0).all()


def test_live_timestamps_are_unchanged():
    assert repair([5, 3, 9], is_live=True) == [5, 3, 9]


def test_frames_that_were_read_ahead_precede_an_error():
    def decode_frames():
        yield from [(None, 0), (None, 0.1), (None, 0.2)]
        raise SourceError("a.ts", "truncated")

    times = []
    with pytest.raises(SourceError, match="truncated"):
        for _, time in repair_timestamps(decode_frames(), "a.ts", lambda: False):
            times.append(time)
    assert times == [0, 0.1, 0.2]
