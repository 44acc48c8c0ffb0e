"""`DynamicBatcher`. Its frames and ROIs are opaque, so these tests use strings and integers."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from dualview.imaging.frames import describe_frame
from dualview.inference.batching import DynamicBatcher
from dualview.inference.decision import EscalationRateLimiter
from dualview.inference.prediction import FrameRequest, RoiRequest
from dualview_testing.fake_backend import create_fake_classifier, draw_background
from dualview_testing.support import wait_until


def run_concurrently(calls, capacity=4):
    """Queue `calls`, each (name, ROI count), behind a blocked batch. Return futures and batches."""
    batcher = DynamicBatcher(capacity)
    batches = []
    unblocked = threading.Event()

    def classify(requests, _rate_limiter):
        batches.append([request.frame for request in requests])
        unblocked.wait()
        if "bad" in batches[-1]:
            raise ValueError("bad frame")
        return [(request.frame, roi) for request in requests for roi in request.rois]

    futures = {}
    with ThreadPoolExecutor(len(calls) + 1) as pool:
        for index, (name, roi_count) in enumerate([("first", 1), *calls]):
            requests = [FrameRequest(name, range(roi_count))]
            futures[name] = pool.submit(batcher.run, classify, requests, None, name == "camera")
            wait_until(
                lambda count=index: (
                    batches and len(batcher.other_calls + batcher.stream_calls) == count
                )
            )
        unblocked.set()
    return futures, batches[1:]


def test_camera_joins_the_next_batch_despite_a_backlog():
    _, batches = run_concurrently([*((name, 1) for name in "abcdef"), ("camera", 9)])
    assert batches == [["camera", *"abcd"], ["e", "f"]]


def test_large_call_does_not_starve_a_small_one():
    _, batches = run_concurrently([("large", 12), ("small", 1)])
    assert batches == [["large"], ["small", "large"], ["large"]]


def test_error_fails_only_its_own_call():
    futures, _ = run_concurrently([("a", 1), ("bad", 9), ("camera", 1)])
    assert futures["a"].result() + futures["camera"].result() == [("a", 0), ("camera", 0)]
    with pytest.raises(ValueError, match="bad frame"):
        futures["bad"].result()


@pytest.mark.parametrize("seed", range(3))
def test_each_call_receives_its_own_predictions_in_order(seed):
    rng = random.Random(seed)
    calls = [(name, rng.randint(1, 20)) for name in ("camera", *"abcde")]
    futures, _ = run_concurrently(calls, rng.randint(1, 8))
    for name, roi_count in calls:
        assert futures[name].result() == [(name, index) for index in range(roi_count)]


def test_rate_limiter_spares_exempt_requests_of_the_batch():
    frame, rois = describe_frame(draw_background(), "bgr"), [RoiRequest((0, 0, 64, 64))]
    requests = [FrameRequest(frame, rois), FrameRequest(frame, rois, is_rate_limited=False)]
    predictions = create_fake_classifier(threshold=1)._run_batch(requests, EscalationRateLimiter(0))
    assert [prediction.forward_pass_count for prediction in predictions] == [1, 2]
