"""Classifies Frigate's tracked objects, sets their sub labels, and reports them as visits."""

import logging
import math
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from io import BytesIO
from typing import Annotated, Literal

from pydantic import BaseModel, Field, ValidationError

from dualview.errors import DualViewError, get_first_line
from dualview.formats.artifact import format_validation_error
from dualview.formats.labels import format_label
from dualview.imaging.images import decode_image
from dualview.imaging.lazy_image import LazyImage
from dualview.results import Visit
from dualview.server.frigate_client import FrigateClient
from dualview.server.frigate_url import FrigateUrl
from dualview.server.model_manager import ModelManager
from dualview.streaming.events import Event, SourceStatus
from dualview.streaming.sinks.broker import Broker
from dualview.streaming.sinks.context import SinkContext
from dualview.streaming.sinks.mqtt_queue import MqttQueue

log = logging.getLogger(__name__)
MAX_TRACKED_EVENTS = 256
RETRY_SECONDS = 5.0
EVENT_TIMEOUT_SECONDS = 3600  # without a message; Frigate sends no end message if it restarts
UnixTime = Annotated[float, Field(ge=0, lt=2**33)]


class Snapshot(BaseModel):
    frame_time: UnixTime
    box: tuple[int, int, int, int]


class TrackedObject(BaseModel):
    """The fields of a message's `after` that are used here."""

    id: Annotated[str, Field(pattern=r"^\w[\w.-]{0,99}$")]
    camera: Annotated[str, Field(min_length=1, max_length=200)]
    label: str
    start_time: UnixTime
    end_time: UnixTime | None = None
    frame_time: UnixTime | None = None
    box: tuple[int, int, int, int] = (0, 0, 0, 0)
    snapshot: Snapshot | None = None
    false_positive: bool = False


class EventMessage(BaseModel):
    type: Literal["new", "update", "end"]
    after: TrackedObject


@dataclass
class EventState:
    """The progress of one Frigate event."""

    message: EventMessage
    received_at: float  # monotonic time
    visit: Visit | None = None  # from the best snapshot so far
    snapshot_time: float | None = None  # of the snapshot that was classified last
    announced_status: tuple[str | None, bool] = (None, False)  # the label, and whether finished
    labeled_visit: Visit | None = None  # the last one whose sub label Frigate has accepted


@dataclass(frozen=True)
class FrigateOptions:
    """Attributes are named after the flags. `min_confidences` is by camera name."""

    url: FrigateUrl
    broker: Broker
    topic_prefix: str
    labels: Collection[str]
    min_confidences: Mapping[str, float | None]


class FrigateBridge:
    """Processes Frigate's events on a background thread, from construction until `close`.

    Args:
        options: The addresses, and the events to classify.
        models: Supplies the classifier.
        visit_ids: Generates the visit IDs.
        context: The stream's shared state.
        dispatch: Sends an event to the sinks.
    """

    def __init__(
        self,
        options: FrigateOptions,
        models: ModelManager,
        visit_ids: Iterator[int],
        context: SinkContext,
        dispatch: Callable[[Event], None],
    ) -> None:
        self.options = options
        self.models = models
        self.visit_ids = visit_ids
        self.registry = context.source_registry
        self.stats = context.stats
        self.dispatch = dispatch
        self.health = context.register_sink("frigate")
        self.client = FrigateClient(options.url)
        self.states: dict[str, EventState] = {}  # by event ID; only the worker thread uses it
        self.condition = threading.Condition()  # protects the two attributes below
        self.pending_messages: dict[str, EventMessage] = {}  # the latest for each event ID
        self.is_closing = False
        self.subscriber = MqttQueue(
            options.broker,
            f"{options.broker.topic}/available/frigate",
            context.register_sink("frigate-mqtt"),
            (f"{options.topic_prefix}/events", self.receive_message),
        )
        self.subscriber.enqueue_message(self.subscriber.last_will._replace(payload="online"))
        self.thread = threading.Thread(target=self.run_worker, name="dualview-frigate", daemon=True)
        self.thread.start()

    def close(self) -> None:
        with self.condition:
            self.is_closing = True
            self.condition.notify()
        self.subscriber.request_close()
        self.thread.join()
        self.subscriber.wait_until_drained()
        self.client.close()

    def receive_message(self, payload: bytes) -> None:
        try:
            message = EventMessage.model_validate_json(payload)
        except ValidationError as error:
            log.warning("ignoring an invalid Frigate event: %s", format_validation_error(error))
            return
        if message.after.label in self.options.labels and not message.after.false_positive:
            with self.condition:
                self.pending_messages[message.after.id] = message
                self.condition.notify()

    def run_worker(self) -> None:
        due_ids: list[str] = []  # the events whose latest message is unprocessed
        retry_time = 0.0  # the monotonic time of the next request; infinite while healthy
        while True:
            with self.condition:
                self.condition.wait_for(
                    lambda: self.pending_messages or self.is_closing,
                    min(max(0, retry_time - time.monotonic()), RETRY_SECONDS),
                )
                messages, self.pending_messages = self.pending_messages, {}
            for event_id, message in messages.items():
                state = self.states.setdefault(event_id, EventState(message, 0))
                state.message, state.received_at = message, time.monotonic()
            self.evict_events()
            due_ids = [each for each in dict.fromkeys([*due_ids, *messages]) if each in self.states]
            if self.is_closing:
                break
            if time.monotonic() >= retry_time or (due_ids and retry_time == math.inf):
                is_successful = self.process_events(due_ids)
                retry_time = math.inf if is_successful else time.monotonic() + RETRY_SECONDS
        for event_id in list(self.states):
            self.finish_event(event_id)

    def process_events(self, due_ids: list[str]) -> bool:
        """Process and remove the entries of `due_ids`. Return False if Frigate failed."""
        try:
            if not due_ids:
                self.client.check_connection()
            while due_ids and not self.is_closing:
                event_id = due_ids.pop(0)
                try:
                    self.process_event(event_id)
                except OSError:
                    due_ids.append(event_id)  # last, so that it cannot block the others
                    raise
        except Exception as error:  # the thread must survive, and /healthz must show the failure
            self.report_error(f"{self.options.url.base}: {get_first_line(error)}")
            return False
        self.health.error = ""
        return True

    def report_error(self, message: str) -> None:
        if message != self.health.error:
            log.warning("%s; retrying", message)
        self.health.error = message

    def process_event(self, event_id: str) -> None:
        state = self.states[event_id]
        self.classify_snapshot(state)
        visit = state.visit
        is_finished = state.message.type == "end"
        self.announce_visit(state, is_finished)
        if visit and visit.label is not None and state.labeled_visit is not visit:
            self.client.set_sub_label(event_id, format_label(visit.label), visit.confidence)
            state.labeled_visit = visit
        if is_finished:
            self.finish_event(event_id)

    def classify_snapshot(self, state: EventState) -> None:
        """Classify a new snapshot, and keep it if it is labelled and the most confident so far."""
        tracked = state.message.after
        snapshot_time = tracked.snapshot.frame_time if tracked.snapshot else tracked.frame_time
        is_classified = snapshot_time is not None and snapshot_time == state.snapshot_time
        # Before version 0.18, an ended event's snapshot may be uncropped and annotated.
        if is_classified or (state.message.type == "end" and state.visit):
            return
        if (jpeg := self.client.fetch_snapshot(tracked.id)) is None:
            return
        state.snapshot_time = snapshot_time
        classifier = self.models.classifier
        try:
            image = decode_image(BytesIO(jpeg), "BGR", name=f"the snapshot of {tracked.id}")
            min_confidence = self.options.min_confidences.get(tracked.camera)
            result = classifier(image, min_confidence=min_confidence)
        except DualViewError as error:
            self.health.dropped_count += 1
            log.error("cannot classify a Frigate event: %s", error)
            return
        best = state.visit
        rank = result.label is not None, result.confidence
        if best is None or rank > (best.label is not None, best.confidence):
            state.visit = Visit(
                source=tracked.camera,
                id=best.id if best else next(self.visit_ids),
                label=result.label,
                class_id=result.class_id,
                confidence=result.confidence,
                top=result.top,
                start=tracked.start_time,
                end=get_last_seen_time(tracked),
                box=tracked.snapshot.box if tracked.snapshot else tracked.box,
                picture=LazyImage(image),
                finished=False,
                model=classifier.model_id,
            )

    def announce_visit(self, state: EventState, is_finished: bool) -> None:
        """Dispatch the visit if it has gained or changed its label, or has finished."""
        if not state.visit or (state.visit.label, is_finished) == state.announced_status:
            return
        state.announced_status = state.visit.label, is_finished
        end = get_last_seen_time(state.message.after)
        visit = replace(state.visit, end=end, finished=is_finished)
        if not self.registry.is_live(visit.source):
            self.registry.record_external_camera(visit.source)
            self.dispatch(SourceStatus(visit.source, "online"))
        self.stats.record_visit(visit)
        self.dispatch(visit)

    def finish_event(self, event_id: str) -> None:
        state = self.states.pop(event_id)
        self.announce_visit(state, is_finished=True)
        if not state.visit:
            self.health.dropped_count += 1

    def evict_events(self) -> None:
        """Finish the events that have timed out, and the oldest beyond `MAX_TRACKED_EVENTS`."""
        for event_id, state in list(self.states.items()):
            has_timed_out = time.monotonic() - state.received_at > EVENT_TIMEOUT_SECONDS
            if has_timed_out or len(self.states) > MAX_TRACKED_EVENTS:
                self.finish_event(event_id)


def get_last_seen_time(tracked: TrackedObject) -> float:
    return max(tracked.start_time, tracked.end_time or tracked.frame_time or 0)
