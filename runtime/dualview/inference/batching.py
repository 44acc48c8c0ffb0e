"""Dynamic batching: the concurrent calls of several threads share forward passes."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import islice

from dualview.inference.decision import EscalationRateLimiter
from dualview.inference.prediction import FrameRequest, Prediction

ClassifyFunction = Callable[
    [Sequence[FrameRequest], EscalationRateLimiter | None], list[Prediction]
]


@dataclass(eq=False)
class Call:
    """One thread's requests, which may span several batches."""

    pending_requests: deque[FrameRequest]
    rate_limiter: EscalationRateLimiter | None
    predictions: list[Prediction] = field(default_factory=list)
    error: BaseException | None = None
    is_done: bool = False


Batch = dict[Call, list[FrameRequest]]


class DynamicBatcher:
    """Merges concurrent calls into batches, with the leader/follower pattern.

    A caller that finds the backend idle runs the next batch itself, so a lone call has no queueing
    delay and no thread switch. A batch holds all requests of one stream, and about `capacity` ROIs
    of the other calls, taken round-robin. So neither kind of caller can starve the other, and a
    large call cannot starve a small one.

    Args:
        capacity: The number of ROIs that fill the backend.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.condition = threading.Condition()  # protects the attributes below
        self.stream_calls: deque[Call] = deque()
        self.other_calls: deque[Call] = deque()
        self.has_leader = False

    def run(
        self,
        classify: ClassifyFunction,
        requests: Sequence[FrameRequest],
        rate_limiter: EscalationRateLimiter | None,
        is_stream: bool,
    ) -> list[Prediction]:
        """Return `classify(requests, rate_limiter)`. Every caller must pass the same `classify`."""
        parts = deque(requests if is_stream else self.split_requests(requests))
        call = Call(parts, rate_limiter, is_done=not parts)
        with self.condition:
            if parts:
                (self.stream_calls if is_stream else self.other_calls).append(call)
        while batch := self.wait_for_leadership(call):
            try:
                run_batch(classify, batch)
            finally:
                self.release_leadership(batch)
        if call.error:
            raise call.error
        return call.predictions

    def split_requests(self, requests: Sequence[FrameRequest]) -> list[FrameRequest]:
        """Return `requests` in parts of up to `capacity` ROIs, exempt from any stream's limiter."""
        return [
            FrameRequest(frame, rois[start : start + self.capacity], is_rate_limited=False)
            for frame, rois, _ in requests
            for start in range(0, len(rois), self.capacity)
        ]

    def wait_for_leadership(self, call: Call) -> Batch | None:
        """Return the next batch to run, or None once `call` is done."""
        with self.condition:
            self.condition.wait_for(lambda: call.is_done or not self.has_leader)
            if call.is_done:
                return None
            self.has_leader = True
            return self.pop_batch()

    def pop_batch(self) -> Batch:
        batch: Batch = {}
        if self.stream_calls:
            call = self.stream_calls.popleft()
            batch[call] = list(call.pending_requests)
            call.pending_requests.clear()
        roi_count = 0
        while self.other_calls and roi_count < self.capacity:
            call = self.other_calls.popleft()
            request = call.pending_requests.popleft()
            batch.setdefault(call, []).append(request)
            roi_count += len(request.rois)
            if call.pending_requests:
                self.other_calls.append(call)
        return batch

    def release_leadership(self, batch: Batch) -> None:
        with self.condition:
            for call in batch:
                if call.error and call.pending_requests:
                    call.pending_requests.clear()
                    self.other_calls.remove(call)
                call.is_done = not call.pending_requests
            self.has_leader = False
            self.condition.notify_all()


def run_batch(classify: ClassifyFunction, batch: Batch) -> None:
    """Store the predictions or the error of each call. One call's error does not fail another."""
    requests = [request for call_requests in batch.values() for request in call_requests]
    try:
        predictions = iter(classify(requests, next(iter(batch)).rate_limiter))
    except BaseException as error:  # `DynamicBatcher.run` raises it on the caller's thread
        for call, call_requests in batch.items():
            if len(batch) > 1 and isinstance(error, Exception):
                run_batch(classify, {call: call_requests})
            else:
                call.error = error
        return
    for call, call_requests in batch.items():
        call.predictions += islice(predictions, sum(len(each.rois) for each in call_requests))
