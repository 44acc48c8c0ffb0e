"""A bounded queue of MQTT messages, with a thread that publishes them and reconnects."""

import logging
import secrets
import threading
from collections import deque
from collections.abc import Callable
from contextlib import closing

from paho.mqtt.enums import MQTTProtocolVersion

from dualview.streaming.sinks.broker import Broker
from dualview.streaming.sinks.context import SinkHealth
from dualview.streaming.sinks.mqtt_connection import Message, MqttConnection

log = logging.getLogger(__name__)
# MQTT 5 is preferred, because only it reports a rejected message.
PROTOCOL_VERSIONS = (MQTTProtocolVersion.MQTTv5, MQTTProtocolVersion.MQTTv311)
MAX_QUEUED_EVENTS = 1000  # messages that are not retained
DRAIN_TIMEOUT_SECONDS = 3.0
MIN_RETRY_SECONDS = 1.0
MAX_RETRY_SECONDS = 4.0
Subscription = tuple[str, Callable[[bytes], None]]


class MqttQueue:
    """Publishes messages over one connection at a time, and therefore with one last will.

    After an outage it publishes the latest message of each retained topic, and then up to
    `MAX_QUEUED_EVENTS` of the other messages.

    Args:
        broker: The broker's address and credentials.
        availability_topic: The topic that becomes "offline" when the connection ends.
        health: Receives errors and the count of dropped messages.
        subscription: A topic to subscribe to, and the callback for its payloads.
    """

    def __init__(
        self,
        broker: Broker,
        availability_topic: str,
        health: SinkHealth,
        subscription: Subscription | None = None,
    ) -> None:
        self.broker = broker
        self.last_will = Message(availability_topic, "offline")
        self.health = health
        self.subscription = subscription
        # Reusing the ID makes the broker discard a stale connection and its undelivered messages.
        self.client_id = f"dualview{secrets.token_hex(7)}"
        self.first_attempt_done = threading.Event()
        self.condition = threading.Condition()  # protects the attributes below
        self.retained_messages: dict[str, Message] = {}  # the latest for each topic
        self.pending_messages: deque[Message] = deque()
        self.accepted_count = 0
        self.rejected_count = 0
        self.is_closing = False
        self.is_drained = False
        self.thread = threading.Thread(target=self.run_publisher, name="dualview-mqtt", daemon=True)
        self.thread.start()

    def enqueue_message(self, message: Message) -> None:
        """Queue `message` without blocking."""
        with self.condition:
            if message.retain:
                self.retained_messages[message.topic] = message
            self.pending_messages.append(message)
            if len(self.pending_messages) > len(self.retained_messages) + 2 * MAX_QUEUED_EVENTS:
                self.compact_queue()
            self.condition.notify_all()

    def request_close(self) -> None:
        with self.condition:
            # A broker does not publish the last will after a clean disconnection.
            self.enqueue_message(self.last_will)
            self.is_closing = True

    def wait_until_drained(self) -> None:
        """Wait after `request_close`, until `DRAIN_TIMEOUT_SECONDS` pass without progress."""
        acknowledged_count = None
        while (
            self.thread.is_alive()
            and acknowledged_count != self.accepted_count + self.rejected_count
        ):
            acknowledged_count = self.accepted_count + self.rejected_count
            self.thread.join(DRAIN_TIMEOUT_SECONDS)

    def compact_queue(self) -> None:
        """Reduce the queue to the latest message per retained topic and the newest events."""
        events = [message for message in self.pending_messages if not message.retain]
        self.health.dropped_count += max(0, len(events) - MAX_QUEUED_EVENTS)
        self.pending_messages = deque(
            [*self.retained_messages.values(), *events[-MAX_QUEUED_EVENTS:]]
        )

    def run_publisher(self) -> None:
        retry_seconds = MIN_RETRY_SECONDS
        while True:
            is_last_attempt = self.is_closing
            with closing(self.open_connection()) as connection:
                if connection.is_accepted:
                    retry_seconds = MIN_RETRY_SECONDS
                    self.publish_messages(connection)
                if self.is_drained:
                    return
                self.report_error(connection.error, "retrying")
            self.first_attempt_done.set()
            if is_last_attempt:
                return
            with self.condition:
                self.pending_messages.extendleft(reversed(connection.inflight_messages))
                self.condition.wait_for(lambda: self.is_closing, retry_seconds)
            retry_seconds = min(2 * retry_seconds, MAX_RETRY_SECONDS)

    def open_connection(self) -> MqttConnection:
        for version in PROTOCOL_VERSIONS:
            connection = MqttConnection(
                self.broker, self.client_id, version, self.condition, self.record_acknowledgement
            )
            connection.open(self.last_will)
            if not connection.may_need_older_version:
                break
            connection.close()
        return connection

    def publish_messages(self, connection: MqttConnection) -> None:
        """Publish until `connection` fails, or the queue is closing and fully acknowledged."""

        def can_publish() -> bool:
            return bool(self.pending_messages) and connection.has_capacity()

        def is_finished() -> bool:
            return self.is_closing and not (self.pending_messages or connection.inflight_messages)

        if self.subscription:
            connection.subscribe(*self.subscription)
        with self.condition:
            self.compact_queue()  # a restarted broker may have lost every retained message
        self.first_attempt_done.set()
        while True:
            with self.condition:
                self.condition.wait_for(lambda: connection.error or can_publish() or is_finished())
                self.is_drained = is_finished()
                if self.is_drained or connection.error:
                    return
                message = self.pending_messages.popleft()
            connection.publish(message)

    def record_acknowledgement(self, rejection_reason: str | None) -> None:
        if rejection_reason:
            self.rejected_count += 1
            self.health.dropped_count += 1
            self.report_error(f"message rejected: {rejection_reason}", "continuing")
        else:
            self.accepted_count += 1
            # Otherwise one denied topic among allowed ones would be logged for every message.
            if not self.rejected_count:
                self.health.error = ""

    def report_error(self, error: str, next_action: str) -> None:
        if error != self.health.error:
            log.warning("%s: %s; %s", self.broker, error, next_action)
        self.health.error = error
