"""The backend-independent cascade: batching, the global view, escalation and object search."""

import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from dualview.errors import BackendError
from dualview.inference.backends.base import SLOT_BYTES, Backend, BatchSlot, Target, TopKOutput
from dualview.inference.decision import DecisionRule, EscalationRateLimiter
from dualview.inference.object_search import search_for_all_objects
from dualview.inference.prediction import (
    FrameRequest,
    Postprocessor,
    Prediction,
    RoiRequest,
    SearchMode,
)
from dualview.inference.search import SearchGenerator, needs_search, search_for_object
from dualview.results import Inspection

IndexedRoi = tuple[int, RoiRequest]  # the frame's index in its job, and an ROI of that frame


@dataclass
class Job:
    """One batch of requests in progress, whose frames are loaded in `slot`."""

    slot: BatchSlot
    requests: Sequence[FrameRequest]
    rois: list[IndexedRoi]
    started_at: float
    predictions: list[Prediction] = field(default_factory=list)
    escalated_indices: list[int] = field(default_factory=list)


class Cascade:
    """Runs the global view on each region of interest (ROI), and the local view where needed.

    The global view is the whole ROI, resized. The local view is a crop of the region that it
    attended to. Boxes are in the frame's pixels, and a distance above 1 is out of distribution.
    It is not thread-safe; `Classifier` serialises its calls.
    """

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.config = backend.config
        self.rule = DecisionRule.from_spec(self.config.spec, closed_set=self.config.closed_set)

    def run(
        self, requests: Sequence[FrameRequest], rate_limiter: EscalationRateLimiter | None = None
    ) -> list[Prediction]:
        """Return one prediction per ROI of each request, in order.

        Up to `backend.slot_count` batches are in flight at once. `rate_limiter` limits the number
        of escalations to the local view, except those within a search.
        """
        predictions: list[Prediction] = []
        jobs: deque[Job] = deque()
        slot_count = self.backend.slot_count
        with self.backend.session():
            for batch_index, batch in enumerate(self.split_into_batches(requests)):
                while jobs and (
                    len(jobs) == slot_count
                    or needs_whole_arena(batch)
                    or needs_whole_arena(jobs[0].requests)
                ):
                    predictions += self.finish_job(jobs.popleft(), rate_limiter)
                job = self.start_job(self.backend.get_slot(batch_index % slot_count), batch)
                # The GPU runs this batch while the host selects the previous one's escalations.
                if jobs:
                    self.escalate(jobs[-1], rate_limiter)
                jobs.append(job)
            for job in jobs:
                predictions += self.finish_job(job, rate_limiter)
        return predictions

    def split_into_batches(
        self, requests: Sequence[FrameRequest]
    ) -> Iterator[Sequence[FrameRequest]]:
        """Split `requests` into batches within `max_batch` ROIs and `SLOT_BYTES` of frames.

        A request that exceeds either limit forms a batch of its own.
        """
        start = 0
        byte_count = 0
        roi_count = 0
        for index, request in enumerate(requests):
            byte_count += request.frame.nbytes
            roi_count += len(request.rois)
            if index > start and (roi_count > self.config.max_batch or byte_count > SLOT_BYTES):
                yield requests[start:index]
                start = index
                byte_count = request.frame.nbytes
                roi_count = len(request.rois)
        if requests:
            yield requests[start:]

    def start_job(self, slot: BatchSlot, requests: Sequence[FrameRequest]) -> Job:
        """Load the frames and start the global view for the first `max_batch` ROIs."""
        rois = [
            (index, roi_request)
            for index, request in enumerate(requests)
            for roi_request in request.rois
        ]
        job = Job(slot, requests, rois, time.perf_counter())
        slot.load([request.frame for request in requests])
        slot.start_global(build_targets(rois[: self.config.max_batch]))
        return job

    def escalate(self, job: Job, rate_limiter: EscalationRateLimiter | None) -> None:
        """Wait for the global view, then start the local view for the ROIs that need it."""
        top_k = self.read_top_k(job.slot)
        job.predictions = build_global_predictions(job.rois, top_k)
        indices = set(self.select_escalated_indices(top_k))
        if self.rule.threshold > 0:
            indices |= {
                index for index in range(len(top_k.distances)) if job.rois[index][1].needs_crop
            }
        job.escalated_indices = [
            index
            for index in sorted(indices)
            if job.predictions[index].distance <= job.rois[index][1].max_escalation_distance
        ]
        if rate_limiter:
            limited: list[int] = []
            exempt: list[int] = []
            for index in job.escalated_indices:
                request = job.requests[job.rois[index][0]]
                (limited if request.is_rate_limited else exempt).append(index)
            confidences = top_k.probabilities[:, 0].tolist()
            job.escalated_indices = exempt + rate_limiter.select_indices(limited, confidences)
        if job.escalated_indices:
            job.slot.start_local(job.escalated_indices)

    def select_escalated_indices(self, top_k: TopKOutput) -> list[int]:
        mask = self.rule.should_escalate(top_k.probabilities[:, 0], top_k.distances)
        indices: list[int] = np.flatnonzero(mask).tolist()
        return indices

    def collect_predictions(
        self, job: Job, rate_limiter: EscalationRateLimiter | None
    ) -> list[Prediction]:
        """Wait for the job's first batch of ROIs, then classify its remaining ROIs."""
        if not job.predictions:
            self.escalate(job, rate_limiter)
        if job.escalated_indices:
            escalated = [job.predictions[index] for index in job.escalated_indices]
            add_local_views(escalated, self.read_top_k(job.slot), self.rule)
        return job.predictions + self.classify_rois(
            job, job.rois[len(job.predictions) :], rate_limiter
        )

    def classify_rois(
        self, job: Job, rois: list[IndexedRoi], rate_limiter: EscalationRateLimiter | None
    ) -> list[Prediction]:
        """Classify further ROIs of the frames that are still loaded in the job's slot."""
        predictions = []
        for start in range(0, len(rois), self.config.max_batch):
            batch = rois[start : start + self.config.max_batch]
            job.slot.start_global(build_targets(batch))
            predictions += self.collect_predictions(
                replace(job, rois=batch, predictions=[], escalated_indices=[]), rate_limiter
            )
        return predictions

    def finish_job(self, job: Job, rate_limiter: EscalationRateLimiter | None) -> list[Prediction]:
        return self.run_searches(job, self.collect_predictions(job, rate_limiter))

    def run_searches(self, job: Job, predictions: list[Prediction]) -> list[Prediction]:
        """Replace each prediction that needs a search with its result, and set latencies.

        The searches advance in lockstep so that their ROIs share batches.
        """
        input_size = self.config.spec.max_input_size
        searches: dict[int, SearchGenerator] = {}
        for index, ((_, roi_request), prediction) in enumerate(
            zip(job.rois, predictions, strict=True)
        ):
            if roi_request.search_mode is SearchMode.ALL_OBJECTS:
                searches[index] = search_for_all_objects(prediction)
            elif roi_request.search_mode is not SearchMode.NONE and needs_search(
                prediction, input_size
            ):
                searches[index] = search_for_object(prediction, roi_request.search_mode, input_size)
        pending = {index: next(search) for index, search in searches.items()}
        while pending:
            rois = [
                (job.rois[index][0], roi_request)
                for index, requested in pending.items()
                for roi_request in requested
            ]
            results = iter(self.classify_rois(job, rois, None))
            for index, requested in list(pending.items()):
                try:
                    pending[index] = searches[index].send(list(islice(results, len(requested))))
                except StopIteration as stop:
                    predictions[index] = stop.value
                    del pending[index]
        latency_ms = (time.perf_counter() - job.started_at) * 1000
        for prediction in predictions:
            prediction.latency_ms = latency_ms
        return predictions

    def read_top_k(self, slot: BatchSlot) -> TopKOutput:
        """Wait for the slot's output, check that it is finite, and apply `closed_set`."""
        top_k = slot.wait_for_top_k()
        # Backends mark logits that are not finite with probabilities of -1.
        if not ((top_k.probabilities >= 0).all() and np.isfinite(top_k.distances).all()):
            raise BackendError("the network's output is not finite; export the model with --fp32")
        distances = self.rule.mask_distances(top_k.distances).astype(np.float32)
        return top_k._replace(distances=distances)

    def inspect(
        self, requests: Sequence[FrameRequest], postprocessor: Postprocessor
    ) -> list[Inspection]:
        """Run both views and return their raw outputs. Each request must have exactly one ROI."""
        with self.backend.session():
            batches = self.split_into_batches(requests)
            return [
                inspection
                for batch in batches
                for inspection in self.inspect_batch(batch, postprocessor)
            ]

    def inspect_batch(
        self, requests: Sequence[FrameRequest], postprocessor: Postprocessor
    ) -> list[Inspection]:
        spec = self.config.spec
        job = self.start_job(self.backend.get_slot(0), requests)
        top_k = self.read_top_k(job.slot)
        predictions = build_global_predictions(job.rois, top_k)
        escalated_indices = self.select_escalated_indices(top_k)
        outputs = dict(zip(spec.get_output_names("global"), job.slot.get_outputs(), strict=True))
        fields = {"global_logits": outputs["logits"], "global_distance": outputs.get("distance")}
        fused_predictions = [replace(prediction) for prediction in predictions]
        if spec.dual_view:
            job.slot.start_local(range(len(predictions)))
            add_local_views(fused_predictions, self.read_top_k(job.slot), self.rule)
            fields["attention"] = outputs["attention"]
            outputs = dict(zip(spec.get_output_names("local"), job.slot.get_outputs(), strict=True))
            fields |= {"local_logits": outputs["logits"], "local_distance": outputs.get("distance")}
        for index in escalated_indices:
            predictions[index] = fused_predictions[index]
        return [
            Inspection(
                postprocessor.build_result(prediction),
                **{name: rows[index] for name, rows in fields.items() if rows is not None},
                box=fused_predictions[index].crop,
                local_weight=spec.local_weight,
            )
            for index, prediction in enumerate(self.run_searches(job, predictions))
        ]


def needs_whole_arena(batch: Sequence[FrameRequest]) -> bool:
    """Return whether the batch overflows one slot, so that no other batch may be in flight.

    The arena is the frame memory of all slots. A frame that large is alone in its batch.
    """
    return batch[0].frame.nbytes > SLOT_BYTES


def build_targets(rois: Sequence[IndexedRoi]) -> list[Target]:
    return [(frame_index, roi_request.roi) for frame_index, roi_request in rois]


def build_global_predictions(rois: Sequence[IndexedRoi], top_k: TopKOutput) -> list[Prediction]:
    distances = top_k.distances.tolist()
    boxes = [roi_request.roi for _, roi_request in rois]
    class_ids = top_k.class_ids.tolist()
    # Until a local view is added, the fused distance equals the global distance.
    return list(
        map(Prediction, boxes, class_ids, top_k.probabilities.tolist(), distances, distances)
    )


def add_local_views(
    predictions: Sequence[Prediction], top_k: TopKOutput, rule: DecisionRule
) -> None:
    """Update `predictions` in place with the fused outputs of both views."""
    assert top_k.boxes is not None
    distances = rule.fuse_distances(
        [prediction.global_distance for prediction in predictions], top_k.distances
    )
    columns = top_k.class_ids, top_k.probabilities, distances, top_k.boxes
    rows = zip(predictions, *(column.tolist() for column in columns), strict=True)
    for prediction, class_ids, probabilities, distance, box in rows:
        prediction.class_ids = class_ids
        prediction.probabilities = probabilities
        prediction.distance = distance
        prediction.crop = tuple(box)
        prediction.forward_pass_count = 2
