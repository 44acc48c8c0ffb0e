"""Progress without a terminal."""

import logging
import re

from dualview.batch import progress


def test_log_has_the_rate_and_the_remaining_time(monkeypatch, caplog):
    monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", 1e-9)
    caplog.set_level(logging.INFO, "dualview")
    with progress.create_progress("classifying", 100, 40) as counter:
        counter.update(10)
    (message,) = caplog.messages
    assert re.fullmatch(r"classifying: 50 of 100 files, +[\d.]+ files/s, [\d:]+ left", message)
