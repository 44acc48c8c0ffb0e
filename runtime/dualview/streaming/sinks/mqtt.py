"""A sink that publishes labels, visits and availability to MQTT topics."""

import json
import logging
from typing import Any
from urllib.parse import quote

import cv2

from dualview.errors import DualViewError
from dualview.results import Result, Visit
from dualview.streaming.events import Event, SourceStatus
from dualview.streaming.sinks import home_assistant
from dualview.streaming.sinks.broker import Broker
from dualview.streaming.sinks.context import SinkContext
from dualview.streaming.sinks.mqtt_connection import Message
from dualview.streaming.sinks.mqtt_queue import MqttQueue
from dualview.streaming.state import get_state_key

log = logging.getLogger(__name__)
STARTUP_TIMEOUT_SECONDS = 2.0
MAX_IMAGE_SIDE = 640  # pixels
EMPTY_RESULT_FIELDS: dict[str, Any] = {
    "label": None,
    "class_id": None,
    "confidence": 0.0,
    "top": [],
    "subjects": [],
    "views": 1,
    "box": None,
    "looks": 0,
}


class MqttSink:
    """Publishes a stream's events.

    A connection has only one last will, so each live source has its own connection. Files share
    the process's connection.

    Args:
        broker: The broker's address, credentials and topic prefix.
        context: The stream's shared state.
        discovery: Whether to announce the live sources through Home Assistant's MQTT discovery.
    """

    def __init__(self, broker: Broker, context: SinkContext, discovery: bool = False) -> None:
        self.broker = broker
        self.registry = context.source_registry
        self.health = context.register_sink("mqtt")
        self.discovery = discovery
        self.last_records: dict[str, dict[str, Any]] = {}  # the last label message, by state key
        self.open_visit_ids: set[int] = set()  # visits that have had a "new" event but no "end"
        self.source_queues: dict[str, MqttQueue] = {}
        availability_topic = f"{broker.topic}/available"
        subscription = (home_assistant.STATUS_TOPIC, self.on_home_assistant_status)
        self.process_queue = MqttQueue(
            broker, availability_topic, self.health, subscription if discovery else None
        )
        self.process_queue.enqueue_message(Message(availability_topic, "online"))
        for snapshot in self.registry.get_live_snapshots():
            self.ensure_queue(snapshot.key)
        # Connecting compacts the queue, which would discard the first label changes of a short run.
        self.process_queue.first_attempt_done.wait(STARTUP_TIMEOUT_SECONDS)

    def send(self, event: Event) -> None:
        if isinstance(event, Result):
            self.publish_label_change(get_state_key(event), event)
        elif isinstance(event, Visit) and event.start is not None:
            self.publish_visit(event)
        elif isinstance(event, SourceStatus):
            is_online = event.status == "online"
            if not is_online:
                self.clear_label(event.source)
            topic = f"{self.build_topic(event.source)}/available"
            message = Message(topic, "online" if is_online else "offline")
            self.ensure_queue(event.source).enqueue_message(message)

    def close(self) -> None:
        """Drain the queues for as long as the broker keeps acknowledging messages.

        Raises:
            DualViewError: If the broker accepted no message during the whole run.
        """
        for source in self.source_queues:
            if self.registry.is_live(source):
                self.clear_label(source)
        queues = [self.process_queue, *self.source_queues.values()]
        for queue in queues:
            queue.request_close()
        for queue in queues:
            queue.wait_until_drained()
        reason = self.health.error or "no response"
        if not any(queue.accepted_count for queue in queues):
            raise DualViewError(f"{self.broker} accepted no message: {reason}")
        if not all(queue.is_drained for queue in queues):
            log.warning("%s may not have received the last labels: %s", self.broker, reason)

    def build_topic(self, key: str) -> str:
        # Percent-encoding makes the name a single topic level with no wildcard.
        level = quote(self.registry.get_display_name(key), safe="", errors="replace")
        # A source named "available" must not overwrite the process's availability topic.
        return f"{self.broker.topic}/{'%61vailable' if level == 'available' else level}"

    def ensure_queue(self, key: str) -> MqttQueue:
        """Return the queue for a source, and create one on the first use of a live source."""
        if key not in self.source_queues and self.registry.is_live(key):
            availability_topic = f"{self.build_topic(key)}/available"
            self.source_queues[key] = MqttQueue(self.broker, availability_topic, self.health)
            self.source_queues[key].enqueue_message(Message(availability_topic, "offline"))
            self.clear_label(key)  # the broker may retain one from an earlier run
            if self.discovery:
                self.publish_discovery(key)
        return self.source_queues.get(key, self.process_queue)

    def publish_label_change(self, key: str, result: Result) -> None:
        previous = self.last_records.get(key)
        # A cleared label has an empty `top`, which distinguishes it from an unknown result.
        has_changed = previous is None or previous["label"] != result.label or not previous["top"]
        if has_changed and not self.registry.is_frozen(key):
            self.publish_record(key, result.to_json())

    def clear_label(self, source: str) -> None:
        initial_record = {"source": source, "frame": None, "time": None, "latency_ms": None}
        record = self.last_records.get(source, initial_record) | EMPTY_RESULT_FIELDS
        self.publish_record(source, record)

    def publish_record(self, key: str, record: dict[str, Any]) -> None:
        queue = self.ensure_queue(key)
        self.last_records[key] = record
        queue.enqueue_message(Message(self.build_topic(key), json.dumps(record)))

    def publish_visit(self, visit: Visit) -> None:
        if visit.finished:
            event_type = "end"
            self.open_visit_ids.discard(visit.id)
        else:
            event_type = "update" if visit.id in self.open_visit_ids else "new"
            self.open_visit_ids.add(visit.id)
        queue = self.ensure_queue(visit.source)
        topic = self.build_topic(visit.source)
        jpeg = cv2.imencode(".jpg", visit.picture.resize_to_fit(MAX_IMAGE_SIDE))[1].tobytes()
        # The image goes first, so that an automation triggered by the event can use it.
        is_live = queue is not self.process_queue
        queue.enqueue_message(Message(f"{topic}/picture", jpeg, retain=is_live))
        record = {"event_type": event_type, **visit.to_json()}
        queue.enqueue_message(Message(f"{topic}/events", json.dumps(record), retain=False))

    def publish_discovery(self, source: str) -> None:
        topic, config = home_assistant.build_discovery_message(source, self.build_topic(source))
        self.source_queues[source].enqueue_message(Message(topic, json.dumps(config)))

    def on_home_assistant_status(self, payload: bytes) -> None:
        if payload == b"online":
            for source in list(self.source_queues):
                self.publish_discovery(source)
