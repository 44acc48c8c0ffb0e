import pytest

from dualview.streaming.sinks import writer
from dualview_testing.sinks import create_live_context


@pytest.fixture
def context(monkeypatch):
    """A sink context with the live source "door", and a short backoff for failed writes."""
    monkeypatch.setattr(writer, "MAX_RETRY_SECONDS", 0.1)
    return create_live_context()
