import functools

import pytest

from dualview.formats.bundle import Bundle
from dualview.models.checkpoints import load_checkpoint
from dualview_export import pipeline
from dualview_export.graph.tracing import trace_view
from dualview_testing import tiny


@functools.cache
def trace_tiny_view(view):
    return trace_view(load_checkpoint(tiny.CHECKPOINT), view)


@pytest.fixture
def cached_tracing(monkeypatch):
    """Reuse the tiny checkpoint's traced graphs, because tracing dominates an export's time."""
    monkeypatch.setattr(pipeline, "trace_view", lambda network, view: trace_tiny_view(view))


@pytest.fixture(scope="session")
def get_bundle(shapes, tmp_path_factory):
    """Return a function that exports the tiny checkpoint, once per precision."""

    @functools.cache
    def export_once(precision):
        output_directory = tmp_path_factory.mktemp(precision)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(pipeline, "trace_view", lambda network, view: trace_tiny_view(view))
            pipeline.export_bundle(str(tiny.CHECKPOINT), output_directory, precision, data=shapes)
        return Bundle.open(output_directory)

    return export_once
