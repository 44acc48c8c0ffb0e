"""Detection of the inputs that a shutdown interrupted."""

from dualview import SAMPLE_PHOTO, Result, SourceError
from dualview.cli.shutdown import PendingInputs
from dualview.streaming.events import SourceEnded
from dualview.streaming.sources import parse_sources
from dualview_testing.support import (
    write_video,
)


def test_only_unfinished_files_make_a_stopped_run_incomplete():
    sources = parse_sources([SAMPLE_PHOTO, SAMPLE_PHOTO, write_video("a.mp4", ["red"]), 0])
    pending = PendingInputs(sources, lambda name: name == "0")
    still = Result("wren", 0, 0.9, (), 1, None, 1, str(SAMPLE_PHOTO))
    for event in (SourceEnded("a.mp4"), still, SourceError(SAMPLE_PHOTO, "damaged")):
        assert pending.has_files()
        pending.send(event)
    assert not pending.has_files()
