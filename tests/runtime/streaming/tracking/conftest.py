from pathlib import Path

import cv2
import numpy as np
import pytest

from dualview import Result, Visit
from dualview_testing.fake_backend import create_fake_classifier
from dualview_testing.fake_scenes import BACKGROUND

NOISE = np.random.default_rng(0).normal(0, 3, (5, *BACKGROUND.shape)).astype(np.float32)


@pytest.fixture
def run_video(monkeypatch):
    """Return a function that streams `draw_frame(time)`, with sensor noise, as a video.

    It returns the results and the finished visits. Its `events` attribute holds all events.
    """

    def run(draw_frame, duration_seconds, classifier=None, fps=10, **options):
        def decode_frames(*_):
            for index in range(round(duration_seconds * fps)):
                frame = draw_frame(index / fps)
                noise = NOISE[index % 5, : len(frame), : frame.shape[1]]
                yield cv2.add(frame, noise, dtype=cv2.CV_8U), index / fps

        monkeypatch.setattr("dualview.streaming.sources.readers.decode_frames", decode_frames)
        Path("a.mp4").touch()
        classifier = classifier or create_fake_classifier()
        run.events = list(classifier.stream("a.mp4", **options).events())
        results = [event for event in run.events if isinstance(event, Result)]
        return results, [e for e in run.events if isinstance(e, Visit) and e.finished]

    return run
