"""`Writer`: buffering and retries."""

import errno
import threading

import pytest

from dualview import DualViewError
from dualview.streaming.sinks.context import SinkHealth
from dualview.streaming.sinks.writer import Writer
from dualview_testing.support import (
    wait_until,
)


def raise_disk_full(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("is_live", [True, False])
def test_outage_writes_queued_tasks_in_order_and_counts_dropped_tasks(is_live):
    health, has_space, written = SinkHealth(), threading.Event(), []
    queue = Writer("a.csv", health, 3, "rows")
    for index in range(5):
        queue.submit(
            lambda i=index: written.append(i) if has_space.is_set() else raise_disk_full(),
            1,
            is_live,
        )
        wait_until(lambda: health.error)
    assert (health.dropped_count, queue.is_congested()) == (2, False)
    has_space.set()
    wait_until(lambda: not queue.pending_tasks)
    assert (written, health.error) == ([0, 1, 2], "")
    with pytest.raises(DualViewError, match=r"a\.csv: No space.*; 2 rows were not written"):
        queue.close()
